"""The filter that counts numbers into bins."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import hws
from hws import batches
from hws.values import checked_count, pick

_MOST_PENDING = 4096


class Histogram(hws.Filter):
    """At the end it sends `{"low", "high", "count"}` for each bin. `SumByKey` adds up many instances.

    `bins` lists the edges, or says how many equal bins to cut `range` into. As in NumPy, only the last bin
    includes its high edge. Numbers beyond the edges, if there are any, get a bin that reaches to infinity.
    """

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False
    partitioned_by = {"in": hws.Partition((), mergeable=True)}

    def __init__(
        self,
        bins: int | Sequence[float],
        range: Sequence[float] | None = None,
        field: int | str | None = None,
    ) -> None:
        if not isinstance(field, int | np.integer | str | None):
            raise hws.InputError(f"field must be one field's name or position, not {field!r:.80}")
        if isinstance(bins, int):
            if range is None or np.shape(range) != (2,) or any(isinstance(end, str) for end in range):
                raise hws.InputError("a number of bins needs range = [low, high]")
            self.edges = np.linspace(range[0], range[1], checked_count("bins", bins) + 1)
        elif range is None:
            self.edges = np.array(bins, np.float64)
        else:
            raise hws.InputError("give range only with a number of bins, not with their edges")
        if self.edges.ndim != 1 or len(self.edges) < 2 or not np.all(self.edges[:-1] < self.edges[1:]):
            raise hws.InputError(f"the bins need two or more edges that rise, not {self.edges.tolist()!r:.80}")
        self.field = field
        #: The counts below the first edge, in each bin, and above the last edge.
        self.counts = np.zeros(len(self.edges) + 1, np.int64)
        self.missing = 0
        #: Single values, which wait to be counted in bulk.
        self.pending: list[Any] = []

    def process(self, port: str, record: Any) -> None:
        self._add(pick(record, self.field))

    def process_batch(self, port: str, batch: Any) -> None:
        names = batches.column_names(batch)
        if self.field is None and len(names) > 1:
            raise hws.InputError(f'set "field" to the column to count: one of {names!r:.200}')
        self._add(batch if self.field is None and not names else batches.column(batch, self.field or 0))

    def finish(self) -> None:
        self._count_pending()
        if self.missing:
            self.log.warning("%d values were None, NaN or masked, and are in no bin", self.missing)
        if self.instance and not self.counts.any():
            return  # The empty bins are instance 0's to send.
        bounds = itertools.pairwise([-math.inf, *self.edges.tolist(), math.inf])
        for index, ((low, high), count) in enumerate(zip(bounds, self.counts.tolist(), strict=True)):
            if count or 0 < index < len(self.edges):
                self.send({"low": low, "high": high, "count": count})

    def _add(self, value: Any) -> None:
        if batches.is_masked(value):
            is_missing = np.ma.getmaskarray(value)
            self.missing += int(is_missing.sum())
            self._add(np.asarray(value)[~is_missing])
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            for item in value.flat:
                self._add(item)
        elif isinstance(value, np.ndarray):
            self._count(value)
        elif getattr(value, "shape", None) and hasattr(value, "__array__"):  # Such as a DataArray or a Series.
            self._add(np.asarray(value))
        elif value is None or (hasattr(value, "__float__") and not isinstance(value, str | bytes | np.void)):
            self.pending.append(value)
            if len(self.pending) >= _MOST_PENDING:
                self._count_pending()
        else:
            raise hws.InputError(f'{value!r:.80} is not a number; set "field" to a field of numbers')

    def _count_pending(self) -> None:
        self._count(np.array(self.pending, np.float64))
        self.pending.clear()

    def _count(self, values: np.ndarray) -> None:
        if values.dtype.kind not in "biuf":
            raise hws.InputError(f"the values are of type {values.dtype}, and not numbers")
        present = values[~np.isnan(values)].astype(np.float64, copy=False)
        self.missing += values.size - present.size
        self.counts[0] += np.count_nonzero(present < self.edges[0])
        self.counts[1:-1] += np.histogram(present, self.edges)[0]
        self.counts[-1] += np.count_nonzero(present > self.edges[-1])
