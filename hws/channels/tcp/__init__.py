"""Frames over TCP, built on the public `Transport` interface alone."""

from hws.channels.tcp.deliverer import TcpDeliverer
from hws.channels.tcp.sender import TcpSender
from hws.parts import Transport


class Tcp(Transport):
    """`host` is the address to listen on. By default it is loopback on one host, and else the host's own."""

    sender = TcpSender
    deliverer = TcpDeliverer
