"""Frames over TCP, built on the public `Transport` interface alone. There is one connection for each lane.

The deliverer greets with a random challenge, and the sender answers with its HMAC under a secret that reached
it with the address, through the job's own link. Only then are frames read, each after its length.
"""

import hmac
import os
import selectors
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hws.errors import InputError
from hws.parts import Deliverer, Sender, Transport

CHALLENGE_BYTES = ANSWER_BYTES = 32
LENGTH = struct.Struct("<Q")
_CONNECT_SECONDS = 60
_POLL_SECONDS = 0.2
#: Connections that have not proved themselves. Past this, the oldest is dropped.
_MOST_UNPROVEN = 256


class Address(NamedTuple):
    host: str
    port: int
    secret: bytes


def answer(secret: bytes, challenge: bytes | bytearray) -> bytes:
    return hmac.digest(secret, challenge, "sha256")


def read_exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError("the other end closed the connection")
        rest = rest[count:]
    return data


class TcpSender(Sender):
    address: Address

    def __init__(self, host: str | None = None) -> None:
        """`host` concerns only the deliverer."""

    def start(self) -> None:
        host, port, secret = self.address
        try:
            self.connection = socket.create_connection((host, port), _CONNECT_SECONDS)
        except OSError as error:
            raise InputError(f'"{self.stream}" cannot connect to {host} port {port}: {error}') from None
        self.connection.settimeout(None)  # The consumer's rank may be in a long call.
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection.sendall(answer(secret, read_exactly(self.connection, CHALLENGE_BYTES)))

    def send(self, record: bytes) -> None:
        self.connection.sendall(LENGTH.pack(len(record)), getattr(socket, "MSG_MORE", 0))
        self.connection.sendall(record)

    def finish(self) -> None:
        self.connection.close()


class TcpDeliverer(Deliverer):
    #: Every rank of the job is on one host. hws sets it.
    one_host = True

    def __init__(self, host: str | None = None) -> None:
        self.host = host

    def start(self) -> None:
        host = self.host or ("127.0.0.1" if self.one_host else "")
        self.server = socket.create_server((host, 0), backlog=socket.SOMAXCONN)
        self.server.setblocking(False)
        self.address = Address(host or socket.gethostname(), self.server.getsockname()[1], os.urandom(32))
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.server, selectors.EVENT_READ)
        #: For each, the answer that it owes and what it has sent of it.
        self.unproven: dict[socket.socket, tuple[bytes, bytearray]] = {}

    def generate(self) -> Iterator[bytearray]:
        try:
            while not self.halted:
                for key, _ in self.selector.select(_POLL_SECONDS):
                    if key.data is None:
                        self._send_challenge()
                    elif key.data in self.unproven:
                        self._check_answer(key.data)
                    elif key.data.fileno() >= 0:
                        yield from self._read(key.data)
        finally:
            for key in self.selector.get_map().values():
                (key.data or self.server).close()
            self.selector.close()

    def _send_challenge(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = self.server.accept()
            connection.setblocking(True)
            challenge = os.urandom(CHALLENGE_BYTES)
            self.selector.register(connection, selectors.EVENT_READ, connection)
            self.unproven[connection] = (answer(self.address.secret, challenge), bytearray())
            connection.sendall(challenge)
        if len(self.unproven) > _MOST_UNPROVEN:
            self._drop(next(iter(self.unproven)))

    def _check_answer(self, connection: socket.socket) -> None:
        expected, given = self.unproven[connection]
        more = b""
        with suppress(OSError):
            more = connection.recv(ANSWER_BYTES - len(given))
        given += more
        if hmac.compare_digest(given, expected):
            del self.unproven[connection]
        elif not more or len(given) == ANSWER_BYTES:
            self._drop(connection)

    def _read(self, connection: socket.socket) -> Iterator[bytearray]:
        """A sender writes a frame in one go, so waiting for the rest of it is short."""
        if connection.recv(1, socket.MSG_PEEK):
            (length,) = LENGTH.unpack(read_exactly(connection, LENGTH.size))
            yield read_exactly(connection, length)
        else:
            self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        self.unproven.pop(connection, None)
        self.selector.unregister(connection)
        connection.close()


class Tcp(Transport):
    """`host` is the address to listen on. By default it is loopback on one host, and else the host's own."""

    sender = TcpSender
    deliverer = TcpDeliverer
