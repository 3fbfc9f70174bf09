"""A flow's `filter` by a function with `@hws.compiled`.

Compiled code gives rows types of its own. So only its verdicts are taken from it, and the rows leave as they came.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hws import batches
from hws.filters.apply import CompiledTest
from hws.filters.functions import KeepingSchema
from hws.reducers import Function


class CompiledKeep(KeepingSchema):
    inputs = ("in",)
    outputs = ("out",)
    transient = ("test",)
    _hws_compiled = True

    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        self.test = _Verdicts(function, arguments)

    def _hws_check(self) -> str:
        return self.test._hws_check()  # type: ignore[attr-defined]

    @property
    def _hws_interpreted(self) -> str:  # type: ignore[override]
        return self.test._hws_interpreted

    def process_records(self, port: str, records: list[Any]) -> None:
        self.has_had_input = True
        try:
            self.test.process_records(port, records)
        finally:  # After an error, those before the record at fault.
            for position in self.test.take_kept().tolist():
                self.send(records[position])

    def process_batch(self, port: str, batch: Any) -> None:
        self.has_had_input = True
        try:
            self.test.process_batch(port, batch)
        finally:
            self.send_batch(batches.take(batch, self.test.take_kept()))


class _Verdicts(CompiledTest):
    """Runs inside another filter, and keeps what it sends."""

    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        super().__init__(function, arguments)
        self.pieces: list[Any] = []
        # Compiled code sends straight to a filter's ports, so this one stands in for its own.
        self._hws_send = {"out": lambda verdict: self.pieces.append([verdict])}
        self._hws_ports = self

    def send_batch(self, batch: Any, port: str = "out") -> None:
        self.pieces.append(batches.column(batch, 0))

    def take_kept(self) -> np.ndarray:
        """The positions of the true verdicts since the last call."""
        pieces, self.pieces = self.pieces, []
        return np.flatnonzero(np.concatenate([np.empty(0, bool), *pieces]))
