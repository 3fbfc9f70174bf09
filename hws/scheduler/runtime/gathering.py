"""Gathers what a producer sends into frames, each record as it was when it was sent.

`Pending.add` is the hot path of every record. Immutable records are only appended; the rest are copied first.
"""

import datetime
import sys
from collections.abc import Callable
from typing import Any

from hws import batches, nanoseconds
from hws.channels import frames
from hws.values import IMMUTABLE, snapshot

#: Immutable types whose values are small.
_FIXED = {int, float, bool, complex, type(None), datetime.date, datetime.datetime, datetime.timedelta}
_FIXED |= {datetime.time, nanoseconds.Datetime, nanoseconds.Time, nanoseconds.Timedelta}
_LARGE = 16 << 10
_DEEPEST = 4


class Pending:
    __slots__ = ("limit", "on_full", "on_large", "records", "room")

    def __init__(
        self, limit: int, on_full: Callable[[], None], on_large: Callable[[Any, frames.Pieces, int], None]
    ) -> None:
        self.limit = limit
        self.on_full = on_full
        #: Gets a record that is a frame by itself, with its payload, which still aliases it.
        self.on_large = on_large
        self.records: list[Any] = []
        self.room = limit

    def add(self, record: Any) -> None:
        kind = type(record)
        if kind is tuple:
            if len(record) == 2:  # A key and a number is the commonest record, and is worth a way round the loop.
                key, value = record
                if type(value) in _FIXED and ((type(key) is str and len(key) < 32) or type(key) in _FIXED):
                    self.records.append(record)
                    self.room = room = self.room - 24
                    return self.on_full() if room < 0 else None
            room = self.room - 8
            for item in record:
                if type(item) is str:
                    room -= len(item) + 2
                elif type(item) in _FIXED:
                    room -= 8
                else:
                    return self._add_other(record)
        elif kind is str:
            room = self.room - 8 - len(record)
        elif kind in _FIXED:
            room = self.room - 16
        elif kind is dict:
            room = self.room - 8
            for name, item in record.items():
                if type(name) is not str:
                    return self._add_other(record)
                if type(item) in _FIXED:
                    room -= 16
                elif type(item) is str:
                    room -= len(item) + 10
                else:
                    return self._add_other(record)
            record = record.copy()
        else:
            return self._add_other(record)
        self.records.append(record)
        self.room = room
        return self.on_full() if room < 0 else None

    def add_copies(self, records: list[Any]) -> None:
        """Small records that nothing else refers to. Each counts as their mean size."""
        size, start = frames.pack(records)[1] // len(records) + 8, 0
        while some := records[start : start + max(self.room, 0) // size + 1]:
            self.records += some
            self.room, start = self.room - size * len(some), start + len(some)
            if self.room < 0:
                self.on_full()

    def take(self) -> tuple[list[Any], int]:
        """The records, and about how many bytes they are."""
        taken = self.records, self.limit - self.room
        self.records, self.room = [], self.limit
        return taken

    def _add_other(self, record: Any) -> None:
        kind = type(record)
        if kind is dict:
            size = _frozen_size((*record, *record.values()))
        else:
            size = _frozen_size(record if kind is list else (record,))
        if size:
            self.records.append(record.copy() if kind is dict or kind is list else record)
        else:
            pieces, size = frames.pack([record])
            if size > _LARGE:
                self.on_large(record, pieces, size)
                return
            self.records += frames.unpack(frames.join(pieces))
        self.room -= size
        if self.room < 0:
            self.on_full()


def copy_of(value: Any) -> Any:
    """The value as it is now. One that cannot be pickled is left alone, since an encoder may be meant to convert it."""
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    try:
        # Arrow's own pickle of a slice holds the whole table.
        return frames.unpack(frames.join(frames.pack(value)[0])) if batches.is_table(value) else snapshot(value)
    except Exception:
        return value


def _frozen_size(items: Any, depth: int = 0) -> int:
    """About how many bytes the items are, or 0 if one of them could change."""
    size = 8
    for item in items:
        kind = type(item)
        if kind is str or kind is bytes:
            size += len(item) + 2
        elif kind in _FIXED or _learn_fixed(kind):
            size += 8
        elif kind is tuple and depth < _DEEPEST and (inner := _frozen_size(item, depth + 1)):
            size += inner
        else:
            return 0
    return size


def _learn_fixed(kind: type) -> bool:
    """NumPy's scalars count too, but NumPy is not loaded just to list them."""
    if kind.__module__ == "numpy" and issubclass(kind, (sys.modules["numpy"].number, sys.modules["numpy"].bool_)):
        _FIXED.add(kind)
    return kind in _FIXED
