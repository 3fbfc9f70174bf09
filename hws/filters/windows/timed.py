"""Tumbling and sliding windows by key, on arrival time or on event time.

A record is folded into its pane once and forgotten, and a window merges its panes when it closes.
"""

from __future__ import annotations

import math
import time as wall_clock
from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any

import hws
from hws.filters.windows.times import TimeField, checked_seconds
from hws.filters.windows.totals import Aggregate, KeyPicker, Totals
from hws.keys import original_key
from hws.reducers import Function
from hws.values import Fields

#: On event time, a warning is logged if no watermark has come after this long.
_WARN_AFTER_SECONDS = 30
MOST_OVERLAP = 100_000


class Grid:
    """Cuts time into panes, the longest that every window is made of. Window n begins at pane n * stride.

    Edges are exact multiples of the decimal sizes that the user wrote.
    """

    def __init__(self, size: float, slide: float) -> None:
        length, step = Fraction(str(size)), Fraction(str(slide))
        if length / step > MOST_OVERLAP:
            raise hws.InputError(f"size may be at most {MOST_OVERLAP} times slide")
        #: A window has `span` panes, and the next begins `stride` panes later.
        self.span, self.stride = (length / step).as_integer_ratio()
        #: A pane lasts `top / bottom` seconds.
        self.top, self.bottom = (length / self.span).as_integer_ratio()

    def edge(self, pane: int) -> float:
        return pane * self.top if self.bottom == 1 else pane * self.top / self.bottom

    def pane_at(self, time: float) -> int:
        numerator, denominator = time.as_integer_ratio() if isinstance(time, float) else (time, 1)
        pane = numerator * self.bottom // (denominator * self.top)
        # The float 0.3 is a little less than three tenths, and yet belongs to the pane that begins there.
        return pane + 1 if time >= self.edge(pane + 1) else pane

    def first_window(self, pane: int) -> int:
        """The first window that ends after the pane begins."""
        return (pane - self.span) // self.stride + 1

    def panes(self, window: int) -> range:
        return range(window * self.stride, window * self.stride + self.span)


class SlidingWindow(hws.Filter):
    """Every `slide` seconds, sends a dict of key, start, end and value for each key of the last `size` seconds.

    A record is counted in all of its windows or, if one of them has closed, sent to the port "late" instead.
    """

    inputs = ("in",)
    outputs: tuple[str, ...] = ("out", "late")
    keeps_columns = False
    transient = ("grid", "keys")

    def __init__(
        self,
        size: float,
        slide: float,
        key: Fields | bool | None = None,
        time: int | str | None = None,
        aggregate: str | Function = "count",
        value: Fields | None = None,
        drop_late: bool = False,
    ) -> None:
        self.grid = Grid(checked_seconds("size", size), checked_seconds("slide", slide))
        self.keys = KeyPicker(key)
        self.times = None if time is None else TimeField(time)
        self.aggregate = Aggregate(aggregate, value)
        self.drop_late = drop_late
        self.panes: dict[int, Totals] = {}
        #: The first window that has not closed, once time has begun.
        self.open: int | None = None
        #: Results of windows that closed in a rescale, and are yet to be sent.
        self.owed: list[dict[str, Any]] = []
        self.dropped = 0

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.keys.partition}

    def start(self) -> None:
        self.set_timer(_WARN_AFTER_SECONDS if self.times else 0)

    def process_records(self, port: str, records: list[Any]) -> None:
        if not records:
            return
        shares = self._by_pane(records, self.times.of(records)) if self.times else {self._advance_to_now(): records}
        for pane, share in shares.items():
            if pane % self.grid.stride < self.grid.span:  # Otherwise the pane lies in a gap between windows.
                totals = self.panes.setdefault(pane, Counter())
                self.aggregate.fold(totals, self.keys.of(share), share)

    def on_watermark(self, time: float | None) -> None:
        if self.times and time is None:
            self.send_watermark(None)
        elif self.times and time is not None and math.isfinite(time):
            self._advance(self.grid.first_window(self.grid.pane_at(time)))

    def on_timer(self, tag: Any) -> None:
        if not self.times:
            window = self.grid.first_window(self._advance_to_now())
            self.set_timer(max(0, self.grid.edge(self.grid.panes(window).stop) - wall_clock.time()))
        elif self.open is None and self.panes:
            self.log.warning("no watermark has come, so no window closes before the input ends; see Watermarks")

    def finish(self) -> None:
        self._send_closed(math.inf)
        if self.dropped:
            self.log.warning("%d late records were dropped", self.dropped)

    def rescale(self, states: list[dict[str, Any]]) -> None:
        """Old instances may have closed different windows. Those that were behind catch up first."""
        furthest = max((state["open"] for state in states if state["open"] is not None), default=None)
        self.times = next((state["times"] for state in states if state["panes"]), self.times)
        shares: dict[int, list[Totals]] = defaultdict(list)
        for state in states:
            self.owed += [result for result in state["owed"] if self.owns(result["key"])]
            self.open, self.panes = state["open"], {}
            for pane, totals in state["panes"].items():
                self.panes[pane] = Counter(
                    {key: total for key, total in totals.items() if self.owns(original_key(key))}
                )
            while furthest is not None and (results := self._close_one(furthest)) is not None:
                self.owed += results
            for pane, totals in self.panes.items():
                shares[pane].append(totals)
        self.open = furthest
        self.panes = {pane: self.aggregate.merged(parts) for pane, parts in shares.items()}
        self.dropped = sum(state["dropped"] for state in states[self.instance :: self.instances])

    def _advance_to_now(self) -> int:
        """Closes what is due by the wall clock, and returns the pane of now, even if the clock was set back."""
        pane = self.grid.pane_at(wall_clock.time())
        self._advance(self.grid.first_window(pane))
        assert self.open is not None
        return max(pane, self.grid.panes(self.open - 1).stop)

    def _by_pane(self, records: list[Any], times: list[float]) -> dict[int, list[Any]]:
        """The records of each pane. Late ones go to the port "late" instead."""
        grid = self.grid
        shares: dict[int, list[Any]] = {}
        late: list[Any] = []
        # By rounded time: a pane's edges and the list for its records. This spares most calls of the exact `pane_at`.
        recent_panes: dict[float, tuple[float, float, list[Any]]] = {}
        width = grid.edge(1)
        low = high = 0.0
        share = late
        for record, time in zip(records, times, strict=True):
            if not low <= time < high:
                low, high, share = recent_panes.get(time // width, (0, 0, late))
                if not low <= time < high:
                    pane = grid.pane_at(time)
                    low, high = grid.edge(pane), grid.edge(pane + 1)
                    share = late if self._is_late(pane) else shares.setdefault(pane, [])
                    recent_panes[time // width] = low, high, share
            share.append(record)
        self._send_late(late)
        return shares

    def _is_late(self, pane: int) -> bool:
        """Whether a window that has the pane has closed. A pane in a gap between windows is in none."""
        last_window = pane // self.grid.stride
        return self.open is not None and self.grid.first_window(pane) < min(self.open, last_window + 1)

    def _send_late(self, records: list[Any]) -> None:
        if records and "late" not in self.outputs:
            if not self.drop_late:
                raise hws.InputError(
                    f"{records[0]!r:.80} came after its window had closed; allow more `lateness`, "
                    'keep such records with a stream from the port "late", or set drop_late = true'
                )
            self.dropped += len(records)
        for record in records:
            self.send(record, "late")

    def _advance(self, window: int) -> None:
        if self.open is None or window > self.open:
            self._send_closed(window)
            self.open = window
            self.send_watermark(self.grid.edge(self.grid.panes(window).start))

    def _send_closed(self, before: float) -> None:
        results: list[dict[str, Any]] | None = self.owed
        self.owed = []
        while results is not None:
            for result in results:
                self.send(result)
            results = self._close_one(before)

    def _close_one(self, before: float) -> list[dict[str, Any]] | None:
        """The results of the first window that has any records, unless it is not before the given one."""
        if not self.panes:
            return None
        window = self.grid.first_window(min(self.panes))
        window = window if self.open is None else max(window, self.open)
        if window >= before:
            return None
        panes, self.open = self.grid.panes(window), window + 1
        inside = sorted(filter(panes.__contains__, self.panes)) if len(panes) > len(self.panes) else panes
        totals = self.aggregate.merged([self.panes[pane] for pane in inside if pane in self.panes])
        for pane in inside:
            if pane >= panes.start + self.grid.stride:
                break
            self.panes.pop(pane, None)
        start, end = self.grid.edge(panes.start), self.grid.edge(panes.stop)
        if self.times:
            start, end = self.times.shown(start), self.times.shown(end)
        result = self.aggregate.result
        return [
            {"key": original_key(key), "start": start, "end": end, "value": result(total)}
            for key, total in totals.items()
        ]


class TumblingWindow(SlidingWindow):
    """Windows of `size` seconds that follow each other with no gap and no overlap."""

    def __init__(
        self,
        size: float,
        key: Fields | bool | None = None,
        time: int | str | None = None,
        aggregate: str | Function = "count",
        value: Fields | None = None,
        drop_late: bool = False,
    ) -> None:
        super().__init__(size, size, key, time, aggregate, value, drop_late)
