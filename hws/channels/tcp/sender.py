"""One connection for each lane."""

import socket

from hws.channels.tcp import wire
from hws.errors import InputError
from hws.parts import Sender

_CONNECT_SECONDS = 60


class TcpSender(Sender):
    address: wire.Address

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
        self.connection.sendall(wire.answer(secret, wire.read_exactly(self.connection, wire.CHALLENGE_BYTES)))

    def send(self, record: bytes) -> None:
        self.connection.sendall(wire.LENGTH.pack(len(record)), getattr(socket, "MSG_MORE", 0))
        self.connection.sendall(record)

    def finish(self) -> None:
        self.connection.close()
