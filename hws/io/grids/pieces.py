"""Where a piece of an array belongs, and how that knowledge gets through a user's function.

A piece is an xarray object with a `Place` in its `encoding`. Most computations drop the encoding, so the engine calls
a filter inside `in_hand`, and what the filter sends meanwhile gets the place of the piece that it was given. The
function may have selected steps, or dropped a dimension, so a place is always fitted to the object before it is used.

Most jobs have no arrays, so nothing here imports xarray.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hws.errors import InputError

_KEY = "hws_place"


@dataclass(frozen=True, eq=False)
class Span:
    """A piece along one dimension that was cut. Steps are counted from the start of `file`."""

    #: The number and the name of the file. Files that were joined before they were cut count as one.
    file: tuple[int, str]
    #: How many steps the file has, and those that are this piece's and no other's.
    total: int
    own: range
    #: The number of each step that the piece has, as an array. None after a function that made other steps of them.
    steps: Any
    #: The piece's coordinate, as a pandas index, if it has one.
    labels: Any
    has_overlap: bool = False
    #: The coordinate is a function's, and no longer the input's.
    is_relabelled: bool = False

    def is_own(self) -> Any:
        return (self.steps >= self.own.start) & (self.steps < self.own.stop)

    def trimmed(self) -> Span:
        if not self.has_overlap or self.steps is None:
            return replace(self, has_overlap=False)
        labels = None if self.labels is None else self.labels[self.is_own()]
        return replace(self, steps=self.steps[self.is_own()], labels=labels, has_overlap=False)

    def describes(self, length: int, labels: Any) -> bool:
        if self.labels is not None and labels is not None:
            return bool(self.labels.equals(labels))
        return self.steps is not None and len(self.steps) == length

    def fitted(self, length: int, labels: Any, may_be_core: bool) -> Span:
        """For what a function has made of the piece. `may_be_core` says that the function has called `core`."""
        forms = [self, self.trimmed()] if may_be_core else [self]
        if same := next((form for form in forms if form.describes(length, labels)), None):
            is_new = same.labels is None and labels is not None
            return replace(same, labels=labels, is_relabelled=same.is_relabelled or is_new)
        if self.steps is not None and self.labels is not None and labels is not None:
            if (chosen := _positions(labels, self.labels)) is not None:
                return replace(self, steps=self.steps[chosen], labels=labels)
            if same := next((form for form in forms if len(form.steps) == length), None):
                return replace(same, labels=labels, is_relabelled=True)
        return replace(forms[-1], steps=None, labels=labels)


@dataclass(frozen=True, eq=False)
class Place:
    #: By dimension. The piece has all of any other.
    spans: Mapping[str, Span] = field(default_factory=dict)
    #: The dimensions that may grow in the input's files.
    unlimited: frozenset[str] = frozenset()
    #: Cut dimensions that a function has dropped, and so has seen only a part of.
    dropped: frozenset[str] = frozenset()
    #: The input was an array with no coordinates, so a NumPy array of the piece's shape may stand for a piece.
    is_plain: bool = False

    def describes(self, piece: Any) -> bool:
        shared = [dim for dim in self.spans if dim in piece.dims]
        return bool(shared) and all(self.spans[dim].describes(piece.sizes[dim], _labels(piece, dim)) for dim in shared)

    def fitted(self, piece: Any, may_be_core: bool = False) -> Place:
        spans, dropped = {}, set(self.dropped)
        for dim, span in self.spans.items():
            # A dimension that was renamed is known by its coordinate.
            new = (it for it in piece.dims if it not in self.spans and span.labels is not None)
            renamed = (it for it in new if span.labels.equals(_labels(piece, it)))
            if (name := dim if dim in piece.dims else next(renamed, None)) is None:
                dropped.add(dim)
            else:
                spans[name] = span.fitted(piece.sizes[name], _labels(piece, name), may_be_core)
        return replace(self, spans=spans, dropped=frozenset(dropped))


@dataclass
class Cut:
    """How a reader of arrays cuts its input. It is the `layout` of the reader's plan."""

    #: For the summary and for `hws check`.
    text: str
    #: The size of the largest piece, if the options ask for one so large, and what would make it smaller.
    piece_bytes: int = 0
    remedy: str = ""
    #: The pieces run across the stored chunks, so the instances do best to exchange what they read.
    needs_shuffle: bool = False

    def check_fits(self, budget: int) -> None:
        """A piece is in memory with a function's result, and with the copy of that which is sent on."""
        if 0 < budget < 3 * self.piece_bytes:
            raise InputError(
                f"a piece would have {self.piece_bytes / 1e6:,.1f} MB, which needs three times as much memory, and the "
                f"budget of a rank is {budget / 1e6:,.1f} MB; {self.remedy}, or raise --memory"
            )


@dataclass
class _Call:
    """One call of a filter with a piece."""

    piece: Any
    place: Place
    has_taken_core: bool = False


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def core(piece: Any) -> Any:
    """The part of a piece that is its own: the piece without its `overlap`. Each step of the input is in one such part.

    Within a function, it also takes what has been computed from the function's piece.
    """
    call = _call.get()
    if not is_piece(piece):
        if not call or (labelled := _labelled_like(piece, call.piece)) is None:
            raise InputError(f"hws.core takes a piece of an array, or an array of its shape, not {piece!r:.80}")
        return core(labelled).values
    place = _place_within(call, piece) if call else place_of(piece)
    if call:
        call.has_taken_core = True
    return without_overlap(piece, place)


def without_overlap(piece: Any, place: Place | None) -> Any:
    """`place` has been fitted to the piece."""
    if place is None:
        return piece
    chosen = {}
    for dim, span in place.spans.items():
        if span.has_overlap and span.steps is None:
            raise InputError(
                f'a function has changed the steps of "{dim}", so its result cannot be told from the overlap; '
                "call hws.core(piece) in it before they change, or read with no `overlap`"
            )
        if span.has_overlap:
            (own,) = span.is_own().nonzero()
            chosen[dim] = slice(own[0], own[-1] + 1) if len(own) and own[-1] - own[0] < len(own) else own
    return placed(piece.isel(chosen), replace(place, spans={dim: it.trimmed() for dim, it in place.spans.items()}))


def is_piece(record: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return isinstance(record, (getattr(xarray, "Dataset", ()), getattr(xarray, "DataArray", ())))


def placed(piece: Any, place: Place) -> Any:
    same = piece.copy(deep=False)
    # A variable that is taken out of a Dataset has its own encoding.
    for holder in same, *(() if _is_array(same) else same.data_vars.variables.values()):
        holder.encoding = {**holder.encoding, _KEY: place}
    return same


def place_of(piece: Any) -> Place | None:
    place = piece.encoding.get(_KEY)
    return place and place.fitted(piece)


def without_place(encoding: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in encoding.items() if key != _KEY}


def among(records: Sequence[Any]) -> bool:
    """Whether to hand these over `in_hand`. All jobs ask, so of tuples only the first is looked into."""
    if "xarray" not in sys.modules or not records:
        return False
    kinds = set(map(type, records))
    return any(kind.__module__.startswith("xarray") for kind in kinds) or _only_piece(records[0]) is not None


@contextmanager
def in_hand(receiver: Any, record: Any) -> Iterator[None]:
    """Around a call of the filter `receiver` with the record."""
    piece = _only_piece(record)
    place = None if piece is None else place_of(piece)
    call, senders = _Call(piece, place) if place else None, receiver._hws_send
    placing = copy.copy(senders)
    if call:
        placing.update({port: partial(_send_placed, call, send) for port, send in senders.items()})
    token = _call.set(call)
    object.__setattr__(receiver, "_hws_send", placing)
    try:
        yield
    finally:
        object.__setattr__(receiver, "_hws_send", senders)
        _call.reset(token)


def _send_placed(call: _Call, send: Callable[[Any], None], record: Any) -> None:
    if call.place.is_plain and type(record) is sys.modules["numpy"].ndarray:
        forms = [call.piece, without_overlap(call.piece, call.place)] if call.has_taken_core else [call.piece]
        record = next((it for form in forms if (it := _labelled_like(record, form)) is not None), record)
    if type(record) is tuple:
        send(tuple(placed(it, _place_within(call, it)) if is_piece(it) else it for it in record))
    else:
        send(placed(record, _place_within(call, record)) if is_piece(record) else record)


def _place_within(call: _Call, result: Any) -> Place:
    """Its own place, if it still has one that holds, as a piece does that a filter has kept from an earlier call."""
    own = result.encoding.get(_KEY)
    return own.fitted(result) if own and own.describes(result) else call.place.fitted(result, call.has_taken_core)


def _only_piece(record: Any) -> Any:
    """The record, or the one piece in a tuple such as (key, piece)."""
    found = list(filter(is_piece, record if type(record) is tuple else [record]))
    return found[0] if len(found) == 1 else None


def _is_array(piece: Any) -> bool:
    return isinstance(piece, sys.modules["xarray"].DataArray)


def _labelled_like(values: Any, piece: Any) -> Any:
    """A NumPy array as a DataArray, if the piece or one of its variables has its shape. Otherwise None."""
    variables = [piece] if _is_array(piece) else piece.data_vars.values()
    is_numpy = type(values) is sys.modules["numpy"].ndarray
    return next((it.copy(deep=False, data=values) for it in variables if is_numpy and it.shape == values.shape), None)


def _labels(piece: Any, dim: str) -> Any:
    coordinate = piece.coords.variables.get(dim)
    return coordinate.to_index() if coordinate is not None and coordinate.dims == (dim,) else None


def _positions(chosen: Any, labels: Any) -> Any:
    """Where the chosen labels are among the others, or None if that cannot be told."""
    try:
        if labels.is_unique:
            found = labels.get_indexer(chosen)
            return found if (found >= 0).all() else None
        (found,) = labels.isin(chosen).nonzero()
    except (TypeError, ValueError):  # Dates of two calendars cannot even be compared.
        return None
    return found if labels[found].equals(chosen) else None
