"""Joins the pieces' coordinates along one dimension into the output's, and finds the steps that none of them has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from hws.io.columns.records import Unfit
from hws.io.grids import times
from hws.io.grids.spool import Axis

#: How much the steps of an even coordinate may differ. Those between months differ by a tenth.
_EVEN = 0.15


class JoinedAxis:
    """Coordinates that all pieces share stay in their order. Any others are sorted, downwards if the pieces' are."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        first, *others = axes
        self.name, self.labels, self.length = first.name, first.labels, first.length
        own = {axis: axis.labels for axis in axes if axis.labels is not None}
        if len({(part.dtype, type(part[0])) for part in own.values() if len(part)}) > 1:
            converted = times.in_one_type(self.name, list(map(np.asarray, own.values())))
            own = {
                axis: xr.IndexVariable(self.name, part).to_index() for axis, part in zip(own, converted, strict=True)
            }
        if own:
            self.labels = _joined(self.name, list(own.values()))
            self.length = len(self.labels)
        #: Where each step of a piece's axis goes.
        self.positions = {axis: self._positions(axis, own.get(axis)) for axis in (first, *others)}

    def describe(self, position: int) -> str:
        return f"{self.name} = {position if self.labels is None else self.labels[position]}"

    def refuse_gaps(self) -> None:
        """A gap is a long step from one piece to another, in a coordinate whose other steps are even."""
        if self.labels is None or self.length < 3 or (steps := _steps(self.labels)) is None:
            return
        is_within = np.zeros(len(steps), bool)
        for positions in map(np.sort, self.positions.values()):
            is_within[positions[:-1][np.diff(positions) == 1]] = True
        usual = np.quantile(steps[is_within] if is_within.any() else steps, 0.5, method="lower")
        is_gap = ~is_within & (steps > 1.5 * usual)
        if is_gap.any() and (abs(steps[~is_gap] - usual) <= _EVEN * usual).all():
            at = int(is_gap.argmax())
            raise Unfit(
                f"there is a gap: no piece has anything between {self.describe(at)} and {self.labels[at + 1]}; "
                'send what is missing, or write with gaps = "allow"'
            )

    def _positions(self, axis: Axis, labels: pd.Index | None) -> np.ndarray:
        if labels is None and axis.length != self.length:
            raise Unfit(
                f'pieces differ in their length along "{self.name}", and no coordinate says where they go; '
                "give them one with `assign_coords`, or read with numbered = true"
            )
        if labels is None or labels.equals(self.labels):
            return np.arange(self.length)
        assert self.labels is not None
        return self.labels.get_indexer(labels)


def _joined(name: str, parts: list[pd.Index]) -> pd.Index:
    if all(part.equals(parts[0]) for part in parts):
        return parts[0]
    for part in parts:
        if part.hasnans:
            raise Unfit(f'a piece has a missing value in its coordinate "{name}", which names no place')
        if part.has_duplicates:
            raise Unfit(f"there is an overlap: a piece has {name} = {part[part.duplicated()][0]} twice")
    longer = [part for part in parts if len(part) > 1]
    descends = bool(longer) and all(part.is_monotonic_decreasing for part in longer)
    try:
        return parts[0].append(parts[1:]).unique().sort_values(ascending=not descends)
    except TypeError as error:
        raise Unfit(f'the pieces\' values of "{name}" cannot be put in order: {error}') from None


def _steps(labels: pd.Index) -> np.ndarray | None:
    """None for labels, such as names, that have no distances."""
    values = np.asarray(labels)
    if values.dtype.kind in "iuf":
        return abs(np.diff(values.astype(np.float64)))
    if values.dtype.kind in "mM" or hasattr(values[0], "calendar"):
        return abs(np.diff(values).astype("timedelta64[us]" if values.dtype == object else "timedelta64").astype(float))
    return None
