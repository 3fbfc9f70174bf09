"""An instance's output ports, each with the streams that leave it. A port that has none drops what it is sent."""

from collections.abc import Callable, Iterable
from typing import Any

from hws import batches
from hws.errors import InputError, suggest
from hws.io.writing.hints import Schema, schema_of
from hws.scheduler.runtime.outlet import Outlet


class Ports:
    def __init__(self, declared: Iterable[str]) -> None:
        self.outlets: dict[str, list[Outlet]] = {}
        #: The filter holds this very dict, so that `send()` is one lookup away from a stream.
        self.senders: dict[str, Callable[[Any], None]] = {}
        #: That of each port's first batch with named columns, as a hint for the writers downstream.
        self.schemas: dict[str, Schema] = {}
        self.declare(declared)

    def declare(self, ports: Iterable[str]) -> None:
        self.outlets |= {port: [] for port in ports if port not in self.outlets}

    def connect(self, outlets: list[Outlet]) -> None:
        """These become the only streams."""
        self.declare(outlet.port for outlet in outlets)
        for port in self.outlets:
            self.outlets[port] = [outlet for outlet in outlets if outlet.port == port and not outlet.is_detached]
            self.senders[port] = _to_all(self.outlets[port])

    def send_batch(self, batch: Any, port: str) -> None:
        outlets = self._outlets_of(port)
        for piece in batches.pieces(batch):
            if (
                port not in self.schemas
                and batches.column_names(piece)
                and not (batches.row_form(piece) or batches.is_of_dicts(piece))
            ):
                self.schemas[port] = schema_of(piece)
            for outlet in outlets:
                outlet.encoders.take_batch(piece)

    def send_copies(self, records: list[Any], port: str) -> None:
        """Like `send` of each, for records that are given away."""
        outlets = self._outlets_of(port)
        if len(outlets) == 1 and not outlets[0].encoders.stages:
            outlets[0].pending.add_copies(records)
        else:
            for record in records:
                self.senders[port](record)

    def send_watermark(self, time: Any, port: str) -> None:
        for outlet in self._outlets_of(port):
            outlet.send_watermark(time)

    def send_watermark_everywhere(self, time: Any) -> None:
        for port in self.outlets:
            self.send_watermark(time, port)

    def has_unsent(self) -> bool:
        return not all(outlet.is_empty() for outlets in self.outlets.values() for outlet in outlets)

    def unknown(self, port: str) -> InputError:
        return InputError(f'no stream leaves the port "{port}"; {suggest(port, self.outlets)}')

    def _outlets_of(self, port: str) -> list[Outlet]:
        if port not in self.outlets:
            raise self.unknown(port)
        return self.outlets[port]


def _to_all(outlets: list[Outlet]) -> Callable[[Any], None]:
    takers = [outlet.encoders.take for outlet in outlets]
    if len(takers) == 1:
        return takers[0]

    def send(record: Any) -> None:
        for take in takers:
            take(record)

    return send
