"""Holds back what a call sends until the call has succeeded. It stands in for the filter's `Ports`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.scheduler.coordination.failure import FatalError
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.runtime.ports import Ports
from hws.support.spill import SpillFile
from hws.values import IMMUTABLE

#: Past either of these, what one call has sent waits on disk.
_MOST_SENDS = 100_000
_MOST_BYTES = 32 << 20

#: A method of `HeldSends`, the value and the port.
_Send = tuple[str, Any, str]


class Senders(dict[str, Callable[[Any], None]]):
    """A filter's table of ports, in which an unknown port is for `send` to refuse."""

    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send

    def add_ports(self, ports: Iterable[str]) -> None:
        self.update({port: self[port] for port in ports})

    def __missing__(self, port: str) -> Callable[[Any], None]:
        return partial(self._send, port=port)


class HeldSends:
    """Between `hold` and `release` or `drop`, nothing reaches a stream, so no error of the engine's can arise."""

    def __init__(self, ports: Ports, fatal: FatalError) -> None:
        self.senders = Senders(self.send)
        self._ports = ports
        self._fatal = fatal
        self._is_holding = False
        self._sends: list[_Send] = []
        self._bytes = 0
        self._file: SpillFile | None = None
        self._offsets: list[int] = []

    def hold(self) -> None:
        self._is_holding = True

    def release(self) -> None:
        sends, offsets, file = self._sends, self._offsets, self._file
        self._reset()
        if file:
            for offset in offsets:
                self._pass_on(file.read_value(offset))
            file.close()
        self._pass_on(sends)

    def drop(self) -> None:
        if self._file:
            self._file.close()
        self._reset()

    def send(self, record: Any, port: str) -> None:
        self._check(port)
        if self._is_holding:
            self._add("send", record, port)
        else:
            self._ports.senders[port](record)

    def send_copies(self, records: list[Any], port: str) -> None:
        for record in records:
            self.send(record, port)

    def send_batch(self, batch: Any, port: str) -> None:
        self._check(port)
        if self._is_holding:
            self._add("send_batch", batch, port)
        else:
            self._ports.send_batch(batch, port)

    def send_watermark(self, time: Any, port: str) -> None:
        self._check(port)
        if self._is_holding:
            self._add("send_watermark", time, port)
        else:
            self._ports.send_watermark(time, port)

    def send_watermark_everywhere(self, time: Any) -> None:
        for port in self._ports.outlets:
            self.send_watermark(time, port)

    def unknown(self, port: str) -> InputError:
        return self._ports.unknown(port)

    def _check(self, port: str) -> None:
        """A misspelt port is no fault of the record's, so it ends the job."""
        if port not in self._ports.outlets:
            with self._fatal:
                raise self.unknown(port)

    def _add(self, method: str, value: Any, port: str) -> None:
        self._sends.append((method, copy_of(value), port))
        self._bytes += _size_of(value)
        if len(self._sends) > _MOST_SENDS or self._bytes > _MOST_BYTES:
            with self._fatal:
                self._file = self._file or SpillFile()
                self._offsets.append(self._file.append_value(self._sends))
            self._sends, self._bytes = [], 0

    def _pass_on(self, sends: list[_Send]) -> None:
        for method, value, port in sends:
            getattr(self, method)(value, port)

    def _reset(self) -> None:
        self._is_holding, self._sends, self._bytes, self._file, self._offsets = False, [], 0, None, []


def _size_of(value: Any) -> int:
    """Counts only what may be large: texts and arrays, alone or as the fields of a record."""
    fields = value.values() if type(value) is dict else value if type(value) is tuple else (value,)
    size = 0
    for field in fields:
        if isinstance(field, str | bytes):
            size += len(field)
        elif type(field) not in IMMUTABLE and (batches.is_array(field) or batches.is_table(field)):
            size += field.nbytes
    return size
