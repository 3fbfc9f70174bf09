"""Windows of so many records of one key."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import hws
from hws.filters.windows.totals import Aggregate, KeyPicker
from hws.keys import original_key
from hws.reducers import Function
from hws.values import Fields, checked_count, snapshot


@dataclass(slots=True)
class OpenWindow:
    """The records of a key's next window so far."""

    #: A total for each `CountWindow.width` records.
    panes: list[Any]
    count: int = 0
    #: True if some of the records have been in no window yet.
    is_fresh: bool = True


class CountWindow(hws.Filter):
    """Sends a dict of key, count and value for every `size` records of a key, and again after every `slide`.

    At the end, records that have been in no window make a last, shorter one.
    """

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False
    transient = ("keys",)

    def __init__(
        self,
        size: int,
        slide: int | None = None,
        key: Fields | bool | None = None,
        aggregate: str | Function = "list",
        value: Fields | None = None,
    ) -> None:
        self.size = checked_count("size", size)
        self.slide = size if slide is None else checked_count("slide", slide)
        if self.slide > size:
            raise hws.InputError(f"slide may be at most size, which is {size}, not {slide}")
        #: The records in a pane, which is the longest piece that every window is made of.
        self.width = math.gcd(size, self.slide)
        self.keys = KeyPicker(key)
        self.aggregate = Aggregate(aggregate, value)
        self.runs: dict[Any, OpenWindow] = {}

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.keys.partition}

    def process_records(self, port: str, records: list[Any]) -> None:
        if not records:
            return
        for key, single in zip(self.keys.of(records), self.aggregate.singles(records), strict=True):
            window = self.runs.get(key) or self.runs.setdefault(key, OpenWindow([]))
            if window.count % self.width:
                window.panes[-1] = self.aggregate.plus(window.panes[-1], single)
            else:
                window.panes.append(single)
            window.count += 1
            window.is_fresh = True
            if window.count == self.size:
                self._send(key, window)
                del window.panes[: self.slide // self.width]
                window.count -= self.slide
                if not window.count:
                    del self.runs[key]

    def finish(self) -> None:
        for key, window in self.runs.items():
            if window.is_fresh:
                self._send(key, window)

    def rescale(self, states: list[dict[str, Any]]) -> None:
        for state in states:
            owned = {key: window for key, window in state["runs"].items() if self.owns(original_key(key))}
            if shared := owned.keys() & self.runs.keys():
                key = original_key(shared.pop())
                raise hws.InputError(f"several instances hold the key {key!r}, so their stream is not labeled")
            self.runs |= owned

    def _send(self, key: Any, window: OpenWindow) -> None:
        panes = window.panes if self.slide == self.size else map(snapshot, window.panes)
        value = self.aggregate.result(reduce(self.aggregate.plus, panes))
        self.send({"key": original_key(key), "count": window.count, "value": value})
        window.is_fresh = False
