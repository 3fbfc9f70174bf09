"""Reads lines from standard input and from sockets. What they gave cannot be read again."""

from __future__ import annotations

import fcntl
import json
import math
import os
import selectors
import socket
import struct
import termios
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hws.errors import InputError
from hws.io import options
from hws.io.endless.reader import EndlessTextReader
from hws.io.reading.parsers import LineParser
from hws.support.staging import write_json

MOST_CLIENTS = 512


@dataclass(eq=False, kw_only=True)
class DescriptorReader(EndlessTextReader):
    """Each open descriptor has a parser of its own, so that lines from two of them never mix."""

    #: After a stop, how long input is still taken that comes without a pause.
    drain_seconds = 0.5

    def start(self) -> None:
        self._ready = selectors.PollSelector()  # Unlike epoll, it takes ordinary files too.
        self._parsers: dict[int, LineParser] = {}

    def generate(self) -> Iterator[Any]:
        while self._ready.get_map() and not self.stopping:
            if self._ready.select(0):
                yield from self._read_ready()
            else:
                yield self.wait()
        deadline = time.monotonic() + self.drain_seconds
        self.accept()
        for number, waiting in [(number, self.bytes_waiting(number)) for number in self._parsers]:
            for _ in range(math.ceil(waiting / self.read_bytes)):
                if any(key.fd == number for key, _ in self._ready.select(0)):
                    yield self._read(number)
        while time.monotonic() < deadline and self._ready.select(0):
            yield from self._read_ready()

    def finish(self) -> None:
        for number in list(self._parsers):
            self.warn_of_unread(self._parsers[number])
            self._close(number)
        super().finish()

    def save_state(self) -> None:
        return None

    def restore_state(self, state: None) -> None:
        self.log.warning("what was sent between the checkpoint and now is lost, unless it is sent again")

    def add(self, number: int, origin: str) -> None:
        self._parsers[number] = self.new_parser(origin)
        self._ready.register(number, selectors.EVENT_READ)

    def accept(self) -> None:
        """Adds descriptors that are new."""

    def bytes_waiting(self, number: int) -> int:
        return self.read_bytes

    def _read_ready(self) -> Iterator[Any]:
        for key, _ in self._ready.select(0):
            if key.fd in self._parsers:
                yield self._read(key.fd)
            else:
                self.accept()

    def _read(self, number: int) -> Any:
        parser, records = self._parsers[number], []
        try:
            if data := os.read(number, self.read_bytes):
                return self.item(parser.feed(data, self.fault))
            records = parser.end(self.fault)
        except BlockingIOError:
            return self.item([])
        except (OSError, InputError) as error:
            self.on_broken(parser, error)
        self._close(number)
        return self.item(records)

    def on_broken(self, parser: LineParser, error: Exception) -> None:
        raise error if isinstance(error, InputError) else InputError(f"{parser.origin}: cannot be read: {error}")

    def _close(self, number: int) -> None:
        del self._parsers[number]
        self._ready.unregister(number)
        os.close(number)


class StdinReader(DescriptorReader):
    """Ends when its input does."""

    def start(self) -> None:
        super().start()
        self.add(os.dup(0), "standard input")


@dataclass(eq=False, kw_only=True)
class SocketReader(DescriptorReader):
    """A TCP server. By default one client's bad line does not end the job."""

    port: int = 0
    host: str = "127.0.0.1"
    longest_line: int = 1 << 20
    errors: str = "skip"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, str, "a name or an address", "host")
        if type(self.port) is not int or not 0 <= self.port < 1 << 16:
            raise ValueError(f"`port` must be a number from 0 to 65535, not {self.port!r}")

    def plan(self) -> None:
        self._listen().close()

    def start(self) -> None:
        super().start()
        self._server = self._listen()
        self._server.setblocking(False)
        self._ready.register(self._server, selectors.EVENT_READ)
        host, port, *_ = self._server.getsockname()
        self._publish({"host": host, "port": port, "node": socket.gethostname()})
        self.log.info("listening on %s:%d", host, port)

    def finish(self) -> None:
        self._server.close()
        self._publish(None)
        super().finish()

    def accept(self) -> None:
        with suppress(BlockingIOError, ConnectionAbortedError):
            for _ in range(MOST_CLIENTS):
                client, (host, port, *_) = self._server.accept()
                if len(self._parsers) < MOST_CLIENTS:
                    client.setblocking(False)
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    self.add(client.detach(), f"the client at {host}:{port}")
                else:
                    client.close()
                    self.fault(f"the client at {host}:{port} is one more than the limit of {MOST_CLIENTS}")

    def bytes_waiting(self, number: int) -> int:
        return struct.unpack("i", fcntl.ioctl(number, termios.FIONREAD, bytes(4)))[0]

    def on_broken(self, parser: LineParser, error: Exception) -> None:
        if isinstance(error, InputError) and self.errors == "fail":
            raise error
        self.log.warning("%s is cut off: %s", parser.origin, error)
        self.warn_of_unread(parser)

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family, backlog=MOST_CLIENTS)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise InputError(f"cannot listen on {self.host}:{self.port}: {cause}") from None

    def _publish(self, address: dict[str, Any] | None) -> None:
        """All of a job's sockets are on its first rank, so nobody else writes this file."""
        if not self.run_dir:
            return
        path = self.run_dir / "sockets.json"
        known = {
            **(json.loads(path.read_text()) if path.exists() else {}),
            self.stream.removesuffix(" (file)"): address,
        }
        write_json(path, {stream: found for stream, found in known.items() if found})
