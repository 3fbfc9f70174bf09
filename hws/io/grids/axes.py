"""Joins the pieces along one dimension: it finds where each one's steps go, and the steps that none of them has.

Pieces that were cut from one file go back in the order that they had there, whatever their coordinate is like. The
files, and any piece whose place is not known, are then put in order by their coordinates.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.grids.pieces import Span
from hws.io.grids.spool import Axis

#: How much the steps of an even coordinate may differ. Those between months differ by a tenth.
_EVEN = 0.15
#: In the years that datetime64[ns] can hold, these have its dates.
_GREGORIAN = {"standard", "proleptic_gregorian"}


class _Run(NamedTuple):
    """Steps whose order is known: those of one file, or of a piece that knows no place."""

    length: int
    labels: pd.Index | None
    #: Where the steps of each piece's axis are in the run.
    positions: dict[Axis, np.ndarray]
    is_file: bool


class JoinedAxis:
    def __init__(self, axes: Sequence[Axis], contents_of: Callable[[Axis], Hashable]) -> None:
        """With no coordinate, files follow each other if `contents_of` is equal for them, and else lie side by side."""
        self.name = axes[0].name
        runs = _runs(axes, _labels_in_one_type(self.name, {it: it.labels for it in axes if it.labels is not None}))
        labelled = [run for run in runs if run.labels is not None]
        self.labels = None
        if labelled:
            self.labels, placed = _joined(self.name, labelled)
            self.length = len(self.labels)
            places = [next(placed) if run.labels is not None else np.arange(run.length) for run in runs]
            lengths = {run.length for run in runs if run.labels is None}
        else:
            ends: Counter[Hashable] = Counter()
            places = []
            for number, run in enumerate(runs):
                contents = frozenset(map(contents_of, run.positions)) if run.is_file else number
                places.append(ends[contents] + np.arange(run.length))
                ends[contents] += run.length
            lengths = set(ends.values())
            self.length = max(lengths)
        if lengths - {self.length}:
            raise Unfit(
                f'pieces differ in their length along "{self.name}", and no coordinate says where they go; '
                "give them one with `assign_coords`"
            )
        #: Where each step of a piece's axis goes.
        self.positions = {
            axis: place[steps] for run, place in zip(runs, places, strict=True) for axis, steps in run.positions.items()
        }

    def describe(self, position: int) -> str:
        return f"{self.name} = {position if self.labels is None else self.labels[position]}"

    def refuse_gaps(self, spans: Sequence[Span | None]) -> None:
        """`spans` are those of all pieces, empty ones too. If they make up the input, any hole in it is real.

        Otherwise a gap is a long step from one piece to another, in a coordinate whose other steps are even.
        """
        known = [span for span in spans if span]
        if len(known) == len(spans):
            if not (missing := _first_missing(known)):
                return
            if self.labels is None and len(self.positions) > 1:
                raise Unfit(
                    f'there is a gap: no piece has {missing} along "{self.name}", which has no coordinate to show it; '
                    'send what is missing, or write with gaps = "allow"'
                )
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


def _labels_in_one_type(name: str, labels: dict[Axis, pd.Index]) -> dict[Axis, pd.Index]:
    if len({(part.dtype, type(part[0])) for part in labels.values() if len(part)}) < 2:
        return labels
    converted = in_one_type(name, list(map(np.asarray, labels.values())))
    return {axis: xr.IndexVariable(name, part).to_index() for axis, part in zip(labels, converted, strict=True)}


def _runs(axes: Sequence[Axis], labels: dict[Axis, pd.Index]) -> list[_Run]:
    """In the order of the files."""
    by_file = defaultdict(list)
    for axis in axes:
        by_file[axis.span.file if axis.span else (-1, "")].append(axis)
    runs = []
    for _, own in sorted(by_file.items()):
        spans = {axis: axis.span for axis in own if axis.span}
        join = _labelled_run if labels.keys() >= spans.keys() else _bare_run
        if spans and (run := join(spans, labels)):
            runs.append(run)
        else:
            runs += [_Run(it.length, labels.get(it), {it: np.arange(it.length)}, is_file=False) for it in own]
    return runs


def _labelled_run(spans: dict[Axis, Span], labels: dict[Axis, pd.Index]) -> _Run | None:
    """None if a function has sorted the steps or made new ones, so that their places in the input count no longer."""
    if any(span.steps is None or (np.diff(span.steps) <= 0).any() for span in spans.values()):
        return None
    steps = np.concatenate([span.steps for span in spans.values()])
    _, firsts, places = np.unique(steps, return_index=True, return_inverse=True)
    first, *others = (labels[axis] for axis in spans)
    given = first.append(others) if others else first
    joined = given[firsts]
    if not joined[places].equals(given) or (joined.has_duplicates and any(it.is_relabelled for it in spans.values())):
        return None
    ends = np.cumsum([axis.length for axis in spans])
    return _Run(len(joined), joined, dict(zip(spans, np.split(places, ends[:-1]), strict=True)), is_file=True)


def _bare_run(spans: dict[Axis, Span], labels: dict[Axis, pd.Index]) -> _Run | None:
    """The pieces follow each other, however many steps a function has left them."""
    lengths = dict(sorted((span.own.start, axis.length) for axis, span in spans.items()))
    if labels.keys() & spans.keys() or any(lengths[span.own.start] != axis.length for axis, span in spans.items()):
        return None
    starts = dict(zip(lengths, itertools.accumulate(lengths.values(), initial=0), strict=False))
    positions = {axis: starts[span.own.start] + np.arange(axis.length) for axis, span in spans.items()}
    return _Run(sum(lengths.values()), None, positions, is_file=True)


def _joined(name: str, runs: list[_Run]) -> tuple[pd.Index, Iterator[np.ndarray]]:
    """The coordinate, and where each run goes in it."""
    parts: list[pd.Index] = [run.labels for run in runs]
    if all(part.equals(parts[0]) for part in parts):
        return parts[0], (np.arange(len(part)) for part in parts)
    _refuse_near_misses(name, runs)
    are_files = all(run.is_file for run in runs)
    if are_files and any(part.hasnans or part.has_duplicates for part in parts):
        return _end_to_end(parts)
    for part in parts:
        if part.hasnans:
            raise Unfit(f'a piece has a missing value in its coordinate "{name}", which names no place')
        if part.has_duplicates:
            raise Unfit(f"there is an overlap: a piece has {name} = {part[part.duplicated()][0]} twice")
    longer = [part for part in parts if len(part) > 1]
    descends = bool(longer) and all(part.is_monotonic_decreasing for part in longer)
    labels = parts[0].append(parts[1:]).unique()
    if descends or not are_files or all(part.is_monotonic_increasing for part in longer):
        try:
            labels = labels.sort_values(ascending=not descends)
        except TypeError as error:
            raise Unfit(f'the pieces\' values of "{name}" cannot be put in order: {error}') from None
    return labels, map(labels.get_indexer, parts)


def _end_to_end(parts: list[pd.Index]) -> tuple[pd.Index, Iterator[np.ndarray]]:
    """For files whose labels name no places, as with several observations at one time. Equal ones lie side by side."""
    keys = [pd.util.hash_pandas_object(part).values.tobytes() for part in parts]
    distinct = list(dict(zip(keys, parts, strict=True)).items())
    if all(part.is_monotonic_increasing for part in parts):
        distinct.sort(key=lambda pair: pair[1][0])
    order, (first, *others) = zip(*distinct, strict=True)
    starts = dict(zip(order, itertools.accumulate(map(len, [first, *others]), initial=0), strict=False))
    return first.append(others), (starts[key] + np.arange(len(part)) for key, part in zip(keys, parts, strict=True))


def _refuse_near_misses(name: str, runs: list[_Run]) -> None:
    """Grids that are meant to be the same would be interleaved, and leave every variable full of gaps."""
    one = np.asarray(runs[0].labels)
    if one.dtype.kind != "f" or len(one) < 2:
        return
    for run in runs:
        other = np.asarray(run.labels)
        is_like = other.dtype.kind == "f" and other.shape == one.shape
        if is_like and 0 < (difference := abs(one - other)).max() < abs(np.diff(one)).min() / 100:
            at, files = difference.argmax(), [next(iter(it.positions)).file for it in (runs[0], run)]
            raise Unfit(
                f'the grids differ only in the last digits of "{name}": {files[0] or "one piece"} has '
                f"{float(one[at])!r} where {files[1] or 'another'} has {float(other[at])!r}; "
                f'round "{name}" in a function, with `assign_coords`'
            )


def _first_missing(spans: Sequence[Span]) -> str | None:
    """Names what the pieces lack of the files that they come from, or of those between."""
    by_file = defaultdict(set)
    for span in spans:
        by_file[span.file, span.total].add((span.own.start, span.own.stop))
    for ((_, file), total), owned in sorted(by_file.items()):
        reached = 0
        for start, stop in (*sorted(owned), (total, total)):
            if start > reached:
                return f"step {reached} of {file or 'the input'}"
            reached = max(reached, stop)
    files = sorted(file for file, _ in by_file)
    return next((f"the file after {one[1]}" for one, other in itertools.pairwise(files) if other[0] > one[0] + 1), None)


def _steps(labels: pd.Index) -> np.ndarray | None:
    """None for labels, such as names, that have no distances."""
    values = np.asarray(labels)
    if values.dtype.kind in "iuf":
        return abs(np.diff(values.astype(np.float64)))
    if values.dtype.kind in "mM" or hasattr(values[0], "calendar"):
        return abs(np.diff(values).astype("timedelta64[us]" if values.dtype == object else "timedelta64").astype(float))
    return None


def in_one_type(name: str, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Only times change. xarray gives cftime's objects where datetime64 cannot hold the dates, as after 2262."""
    samples = {part.flat[0].calendar: part.flat[0] for part in parts if part.size and hasattr(part.flat[0], "calendar")}
    types = {part.dtype for part in parts if part.dtype.kind == "M"}
    if len(samples) + len(types) < 2:
        return list(parts)
    if samples and not samples.keys() <= _GREGORIAN:
        one, other, *_ = *sorted(samples), "standard"
        raise Unfit(
            f'"{name}" has the calendar "{one}" in one piece, and "{other}" in another; '
            "give them one with `convert_calendar`"
        )
    if not samples:
        return [arrays.cast(part, np.result_type(*types)) if part.dtype in types else part for part in parts]
    return [_as_cftime(name, part, samples[min(samples)]) for part in parts]


def _as_cftime(name: str, times: np.ndarray, sample: Any) -> np.ndarray:
    if times.dtype.kind not in "MO":
        return times
    if pd.isnull(times).any():
        raise Unfit(f'"{name}" has missing times, and dates that only cftime holds; read with decode_times = false')
    if times.dtype.kind == "O":
        converted = [it if it.calendar == sample.calendar else it.change_calendar(sample.calendar) for it in times.flat]
    else:
        dates = pd.DatetimeIndex(times.ravel()).round("us").to_pydatetime()  # As cftime rounds when it decodes.
        converted = [type(sample)(*date.timetuple()[:6], date.microsecond) for date in dates]
    return np.array(converted, object).reshape(times.shape)
