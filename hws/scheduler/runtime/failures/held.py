"""Holds back what a call sends until the call has succeeded."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

from hws import batches
from hws.batch_store import BatchStore
from hws.errors import InputError
from hws.scheduler.coordination.failure import FatalError
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.runtime.outlet import Ports
from hws.values import IMMUTABLE

#: Past either of these, what one call has sent waits on disk.
_MOST_SENDS = 100_000
_MOST_BYTES = 32 << 20


class RelayingPorts(Ports):
    """Stands in for a filter's ports. `relay` gets the name of each method that sends, with the value and the port."""

    def __init__(self, relay: Callable[[str, Any, str], None], fatal: FatalError) -> None:
        super().__init__()
        self._relay = relay
        self._fatal = fatal

    def declare(self, ports: Iterable[str]) -> None:
        for port in ports:
            self.outlets[port], self.senders[port] = [], partial(self.send, port=port)

    def send(self, record: Any, port: str) -> None:
        self._relay("send", record, port)

    def send_batch(self, batch: Any, port: str) -> None:
        self._outlets_of(port)
        self._relay("send_batch", batch, port)

    def send_watermark(self, time: Any, port: str) -> None:
        self._outlets_of(port)
        self._relay("send_watermark", time, port)

    def unknown(self, port: str) -> InputError:
        """A misspelt port is no fault of the record's, so it ends the job."""
        self._fatal.note(error := super().unknown(port))
        return error


class HeldSends:
    """Between `hold` and `release`, nothing reaches a stream, so no error of the engine's can arise."""

    def __init__(self, ports: Ports, fatal: FatalError) -> None:
        self._ports = ports
        self._fatal = fatal
        #: Each a method of `Ports`, a value and a port. None while it does not hold.
        self._sends: list[tuple[str, Any, str]] | None = None
        self._bytes = 0
        #: Earlier lists of them, on disk.
        self._spilled = BatchStore(0)

    def hold(self) -> None:
        self._sends, self._bytes = [], 0

    def add(self, method: str, value: Any, port: str) -> None:
        if self._sends is None:
            getattr(self._ports, method)(value, port)
            return
        self._sends.append((method, copy_of(value), port))
        self._bytes += _size_of(value)
        if len(self._sends) > _MOST_SENDS or self._bytes > _MOST_BYTES:
            with self._fatal:
                self._spilled.add_value(self._sends)
            self.hold()

    def release(self, *, is_kept: bool) -> None:
        """What is not kept is dropped."""
        sends, self._sends = self._sends or [], None
        for send in chain(chain.from_iterable(self._spilled.read()), sends) if is_kept else ():
            self.add(*send)
        self._spilled.drop()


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
