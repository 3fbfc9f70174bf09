"""Windows of so many records of one key."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import hws
from hws.filters.grouping import held_key, original_key
from hws.filters.windows.totals import Aggregate, Keys
from hws.reducers import Function
from hws.values import Fields, checked_count, snapshot


@dataclass(slots=True)
class Run:
    """The records of a key's next window so far, as totals of equally many."""

    panes: list[Any]
    count: int = 0
    #: Some of them have been in no window yet.
    is_fresh: bool = True


class CountWindow(hws.Filter):
    """Sends a dict of key, count and value for every `size` records of a key, and again after every `slide`.

    At the end, records that have been in no window make a last, shorter one.
    """

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False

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
        self.width = math.gcd(size, self.slide)
        self.keys = Keys(key)
        self.aggregate = Aggregate(aggregate, value)
        self.runs: dict[Any, Run] = {}

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.keys.partition}

    def process_records(self, port: str, records: list[Any]) -> None:
        if not records:
            return
        for key, single in zip(self.keys.of(records), self.aggregate.singles(records), strict=True):
            run = self.runs.get(key) or self.runs.setdefault(key, Run([]))
            if run.count % self.width:
                run.panes[-1] = self.aggregate.plus(run.panes[-1], single)
            else:
                run.panes.append(single)
            run.count += 1
            run.is_fresh = True
            if run.count == self.size:
                self._send(key, run)
                del run.panes[: self.slide // self.width]
                run.count -= self.slide
                if not run.count:
                    del self.runs[key]

    def finish(self) -> None:
        for key, run in self.runs.items():
            if run.is_fresh:
                self._send(key, run)

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        runs, self.runs = self.runs, {}
        for key, run in runs.items():  # Version 1 has the keys as they came. No run is dropped if two are now equal.
            self.runs[key if held_key(key) in self.runs else held_key(key)] = run

    def rescale(self, states: list[dict[str, Any]]) -> None:
        for state in states:
            owned = {key: run for key, run in state["runs"].items() if self.owns(original_key(key))}
            if shared := owned.keys() & self.runs.keys():
                key = original_key(shared.pop())
                raise hws.InputError(f"several instances hold the key {key!r}, so their stream is not labeled")
            self.runs |= owned

    def _send(self, key: Any, run: Run) -> None:
        panes = run.panes if self.slide == self.size else map(snapshot, run.panes)
        self.send(
            {
                "key": original_key(key),
                "count": run.count,
                "value": self.aggregate.result(reduce(self.aggregate.plus, panes)),
            }
        )
        run.is_fresh = False
