"""Listens for one consumer instance, and admits only the job's own senders."""

import hmac
import os
import selectors
import socket
from collections.abc import Iterator
from contextlib import suppress

from hws.channels.tcp import wire
from hws.parts import Deliverer

_POLL_SECONDS = 0.2
#: Connections that have not proved themselves. Past this, the oldest is dropped.
_MOST_UNPROVEN = 256


class TcpDeliverer(Deliverer):
    def __init__(self, host: str | None = None) -> None:
        self.host = host

    def start(self) -> None:
        host = self.host or ("127.0.0.1" if self.one_host else "")
        self.server = socket.create_server((host, 0), backlog=socket.SOMAXCONN)
        self.server.setblocking(False)
        self.address = wire.Address(host or socket.gethostname(), self.server.getsockname()[1], os.urandom(32))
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
            challenge = os.urandom(wire.CHALLENGE_BYTES)
            self.selector.register(connection, selectors.EVENT_READ, connection)
            self.unproven[connection] = (wire.answer(self.address.secret, challenge), bytearray())
            connection.sendall(challenge)
        if len(self.unproven) > _MOST_UNPROVEN:
            self._drop(next(iter(self.unproven)))

    def _check_answer(self, connection: socket.socket) -> None:
        expected, given = self.unproven[connection]
        more = b""
        with suppress(OSError):
            more = connection.recv(wire.ANSWER_BYTES - len(given))
        given += more
        if hmac.compare_digest(given, expected):
            del self.unproven[connection]
        elif not more or len(given) == wire.ANSWER_BYTES:
            self._drop(connection)

    def _read(self, connection: socket.socket) -> Iterator[bytearray]:
        """A sender writes a frame in one go, so waiting for the rest of it is short."""
        if connection.recv(1, socket.MSG_PEEK):
            (length,) = wire.LENGTH.unpack(wire.read_exactly(connection, wire.LENGTH.size))
            yield wire.read_exactly(connection, length)
        else:
            self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        self.unproven.pop(connection, None)
        self.selector.unregister(connection)
        connection.close()
