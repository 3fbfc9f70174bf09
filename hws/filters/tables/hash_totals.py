"""Counts, sums, minima and maxima of plain numbers by many keys, in a hash table that is kept up to date.

With many keys, the time goes on waiting for memory. So a row becomes a record of 64-bit words, which has the layout of
a slot, and needs no other memory:

    | count of rows, 0 in an empty slot | the key's words | the totals |

Records wait in buckets, by their hashes. A bucket's keys lie in one stretch of the table, which is small enough for the
processor's cache, and is visited only when the bucket is full. The table never grows. When it is full, its totals
are set aside as a lot, and it begins again: at twice the size, if its keys have seldom come again.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.filters.compiling import kernel
from hws.filters.tables.aggregates import total_name
from hws.filters.tables.keys import PARTIAL
from hws.filters.words.instructions import folded_product, load, prefetch, store

_BUCKETS = 512
#: A bucket has about as many records as its stretch has keys, within these limits. With a power of two for their size,
#: the buckets would compete for the same lines of the cache.
_LEAST_BUCKET_WORDS, _BUCKET_WORDS = 4168, 49_224
_MAX_LOAD = 0.65
_ROWS_AT_ONCE = 1 << 16
_MOST_WORDS = 16
_LOOK_AHEAD = 16
_MIX = 0x5851F42D4CFF7F2D
_ADD, _MIN, _MAX, _ADD_FLOAT, _MIN_FLOAT, _MAX_FLOAT = range(6)
#: By function and type: how two values merge, and the one that changes nothing. As in DuckDB, NaN is the largest.
_OPERATIONS: dict[tuple[str, str], tuple[int, float]] = {
    ("rows", "i8"): (_ADD, 0),
    ("count", "i8"): (_ADD, 0),
    ("sum", "i8"): (_ADD, 0),
    ("min", "i8"): (_MIN, 2**63 - 1),
    ("max", "i8"): (_MAX, -(2**63)),
    ("sum", "f8"): (_ADD_FLOAT, 0),
    ("min", "f8"): (_MIN_FLOAT, np.nan),
    ("max", "f8"): (_MAX_FLOAT, -np.inf),
}
#: By a count of bytes, the mask that keeps so many of a word's first.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)

#: A function, and the name of its column. A "count" of None counts rows, and "rows" sums such counts.
Total = tuple[str, str | None]


def can_keep(table: pa.Table, key: Sequence[str], totals: Sequence[Total]) -> bool:
    return (
        all(_is_text(table[name].type) or _is_whole(table[name].type) for name in key)
        and all((total[0], _kind(table.schema, *total)) in _OPERATIONS for total in totals)
        and 0 < sum(_words_needed(table[name]) for name in key) < _MOST_WORDS - len(totals)
    )


class HashTotals:
    """For tables like the `first`: of its schema, with keys no longer, and with nulls only where it has any."""

    def __init__(
        self, first: pa.Table, key: Sequence[str], totals: Sequence[Total], keys: float, most_bytes: float = math.inf
    ) -> None:
        """It makes room for so many `keys`, if they fit in `most_bytes`."""
        self.schema, self.totals = first.schema, totals
        self.nullable = {name for name in first.schema.names if first[name].null_count}
        #: Each column's words in a record. If it is nullable, the word after those says whether it has a value.
        self.key: dict[str, slice] = {}
        self.first_total = 1
        for name in key:
            self.key[name] = slice(self.first_total, self.first_total + _words_needed(first[name]))
            self.first_total = self.key[name].stop + (name in self.nullable)
        counts = [("count", name) for _, name in totals if name in self.nullable]
        kept = dict.fromkeys([*counts, *(total for total in totals if total[0] not in ("count", "rows"))])
        #: Each total's word in a record. A column with no nulls has the count of rows.
        self.places = {total: at for at, total in enumerate(kept, self.first_total)}
        self.operations = np.array([_OPERATIONS[it[0], _kind(self.schema, *it)][0] for it in kept], np.int64)
        self.width = self.first_total + len(kept)
        self.most_keys = _MAX_LOAD * most_bytes / (8 * self.width)
        wanted = int(min(keys, self.most_keys) * self.width / _BUCKETS)
        bucket_words = min(max(wanted, _LEAST_BUCKET_WORDS), _BUCKET_WORDS)
        self.buckets = np.empty((_BUCKETS, bucket_words // self.width, self.width), np.int64)
        self.waiting_counts = np.zeros(_BUCKETS, np.int64)
        self._make_room(keys)
        #: Tables of partial totals that have been set aside, for the owner to take.
        self.lots: list[pa.Table] = []
        #: No sum of integers is further from 0.
        self.largest_sum = 0
        #: The input may be in the order of another table's slots. With that table's hash it would crowd one end.
        self.seed = zlib.crc32(first.select(key)[:16].to_string(preview_cols=len(key)).encode())

    def add(self, table: pa.Table) -> bool:
        """False, with nothing added, if the table is unlike the first, or a sum might overflow."""
        if (
            table.schema != self.schema
            or any(table[name].null_count and name not in self.nullable for name in table.schema.names)
            or any(_words_needed(table[name]) > words.stop - words.start for name, words in self.key.items())
        ):
            return False
        summed = (table[it[1]] for it in self.places if it[0] == "sum" and _kind(self.schema, *it) == "i8")
        largest = max((abs(end or 0) for it in summed for end in pc.min_max(it).as_py().values()), default=0)
        self.largest_sum += largest * len(table)
        if self.largest_sum >= 2**63:
            return False
        for batch in filter(len, table.to_batches(_ROWS_AT_ONCE)):
            words, dealt = self._as_words(batch), 0
            while dealt < len(batch):
                dealt, last = _deal(words, dealt, self.first_total, self.seed, self.buckets, self.waiting_counts)
                if self.waiting_counts[last] == self.buckets.shape[1]:
                    self._empty_bucket(last)
        return True

    def finish(self) -> list[pa.Table]:
        """The lots, with the last one. It cannot be used afterwards."""
        for number in range(_BUCKETS):
            self._empty_bucket(number)
        del self.buckets
        self._set_aside()
        return self.lots

    def _make_room(self, keys: float) -> None:
        #: With more keys than this the table is full. Its last bucket may bring some more.
        self.room = int(min(keys, self.most_keys))
        self.key_count = self.record_count = 0
        self.slots = np.zeros((int((self.room + self.buckets.shape[1]) / _MAX_LOAD) + 1, self.width), np.int64)

    def _empty_bucket(self, number: int) -> None:
        if self.key_count > self.room:
            self._set_aside()
            self._make_room(self.key_count * 2 if self.record_count < 3 * self.key_count else self.room)
        records = self.buckets[number, : self.waiting_counts[number]]
        places = np.zeros(len(records) + _LOOK_AHEAD, np.int64)
        self.key_count += _merge(self.slots, self.slots.ravel().view("f8"), self.operations, self.seed, records, places)
        self.record_count += len(records)
        self.waiting_counts[number] = 0

    def _set_aside(self) -> None:
        words = np.empty((self.width, self.key_count + 1), np.int64)
        _copy_used(self.slots, words)
        del self.slots
        starts = range(0, max(1, self.key_count), 2 * _ROWS_AT_ONCE)
        lot = [self._as_table(words[:, start : min(start + starts.step, self.key_count)]) for start in starts]
        self.lots.append(pa.concat_tables(lot))

    def _as_words(self, batch: pa.RecordBatch) -> np.ndarray:
        """With a row for each word of a record."""
        words = np.empty((self.width, len(batch)), np.int64)
        words[0] = next((batch[name].to_numpy() for function, name in self.totals if function == "rows"), 1)
        for name, own in self.key.items():
            _write_words(batch[name], words[own])
            if name in self.nullable:
                words[own.stop] = batch[name].is_valid().to_numpy(zero_copy_only=False)
        for (function, argument), at in self.places.items():
            kind = _kind(self.schema, function, argument)
            values = (batch[argument].is_valid() if function == "count" else batch[argument]).cast(kind)
            words[at].view(kind)[:] = _filled(values, _OPERATIONS[function, kind][1]).to_numpy()
        return words

    def _as_table(self, words: np.ndarray) -> pa.Table:
        found = {}
        for name, own in self.key.items():
            column = _from_words(words[own], self.schema.field(name).type)
            found[name] = pc.if_else(words[own.stop] != 0, column, None) if name in self.nullable else column
        for number, (function, argument) in enumerate(self.totals):
            column = counts = words[self.places.get(("count", argument), 0)]
            if (function, argument) in self.places and function != "count":
                values = words[self.places[function, argument]].view(_kind(self.schema, function, argument))
                column = pa.array(values, mask=counts == 0 if argument in self.nullable else None)
                column = column if function == "sum" else column.cast(self.schema.field(argument).type)
            found[total_name(number)] = column
        return pa.table({**found, PARTIAL: pa.nulls(words.shape[1])})


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())


def _is_whole(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def _kind(schema: pa.Schema, function: str, name: str | None) -> str:
    """The type in which a total is kept, or "" if there is none."""
    if function == "count":
        return "i8"
    kind = schema.field(name).type if name else pa.null()
    return "f8" if pa.types.is_floating(kind) else "i8" if pa.types.is_integer(kind) and kind != pa.uint64() else ""


def _filled(column: pa.Array, value: float | bytes) -> pa.Array:
    return column.fill_null(value) if column.null_count else column


def _words_needed(column: pa.ChunkedArray) -> int:
    """Text has its length in the last byte."""
    return (pc.max(pc.binary_length(column)).as_py() or 0) // 8 + 1 if _is_text(column.type) else 1


def _write_words(column: pa.Array, words: np.ndarray) -> None:
    if not _is_text(column.type):
        words[0] = _filled(column.view(f"int{column.type.bit_width}"), 0).to_numpy()
        return
    column = _filled(column, b"")
    _, offsets, data = column.buffers()
    is_large = column.type in (pa.large_string(), pa.large_binary())
    bounds = np.frombuffer(offsets, "i8" if is_large else "i4", column.offset + len(column) + 1)[column.offset :]
    text = np.append(np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], np.zeros(8 * len(words), np.uint8))
    _cut_into_words(text, np.subtract(bounds, bounds[0], dtype=np.int64), words)


def _from_words(words: np.ndarray, kind: pa.DataType) -> pa.Array:
    if not _is_text(kind):
        return pa.array(words[0].astype(f"int{kind.bit_width}", copy=False)).view(kind)
    padded = np.ascontiguousarray(words.T).view(np.uint8)
    offsets = np.append(0, np.cumsum(padded[:, -1], dtype=np.int64))
    data = padded[np.arange(padded.shape[1], dtype=np.uint8) < padded[:, -1:]]
    return pa.Array.from_buffers(pa.large_binary(), len(padded), [None, *map(pa.py_buffer, (offsets, data))]).cast(kind)


# `load` and `store` take an array of any shape as flat.


@kernel(_nrt=False)
def _cut_into_words(text: np.ndarray, bounds: np.ndarray, words: np.ndarray) -> None:
    count, rows = words.shape
    for word in range(count):
        for row in range(rows):
            first, length = load(bounds, row) + 8 * word, load(bounds, row + 1) - load(bounds, row)
            part = load(text, first) & load(_FIRST_BYTES, min(max(load(bounds, row + 1) - first, 0), 8))
            store(words, word * rows + row, part | length << 56 if word == count - 1 else part)


@kernel(_nrt=False)
def _copy_used(slots: np.ndarray, words: np.ndarray) -> None:
    """`words` has one place to spare in each row, which saves a branch for each slot."""
    width, places = words.shape
    used = 0
    for at in range(0, slots.size, width):
        store(words, used, load(slots, at))
        store(words, places + used, load(slots, at + 1))
        for word in range(2, width):
            store(words, word * places + used, load(slots, at + word))
        used += load(slots, at) != 0


@kernel(_nrt=False)
def _place(words: np.ndarray, at: int, step: int, first_total: int, seed: int, places: int) -> int:
    """One of so many `places`, by the hash of the record whose words are `step` apart from `at` on."""
    mixed = folded_product(seed ^ load(words, at + step), _MIX)
    for word in range(2, first_total):
        mixed = folded_product(mixed ^ load(words, at + word * step), _MIX)
    return (mixed * _MIX >> 33 & 0x7FFFFFFF) * places >> 31


@kernel(_nrt=False)
def _deal(
    words: np.ndarray, start: int, first_total: int, seed: int, buckets: np.ndarray, counts: np.ndarray
) -> tuple[int, int]:
    """Stops when a bucket is full. Returns the row to go on from, and the bucket of the last."""
    (width, rows), capacity, number = words.shape, buckets.shape[1], 0
    for row in range(start, rows):
        number = _place(words, row, rows, first_total, seed, len(buckets))
        count = load(counts, number)
        at = (number * capacity + count) * width
        prefetch(buckets, at + 16)
        store(buckets, at, load(words, row))
        store(buckets, at + 1, load(words, rows + row))
        for word in range(2, width):
            store(buckets, at + word, load(words, word * rows + row))
        store(counts, number, count + 1)
        if count + 1 == capacity:
            return row + 1, number
    return rows, number


@kernel(_nrt=False)
def _merge(
    slots: np.ndarray, floats: np.ndarray, operations: np.ndarray, seed: int, records: np.ndarray, places: np.ndarray
) -> int:
    """Returns how many keys were new. There must be room for all. `floats` is the memory of the slots."""
    rows, width = records.shape
    first_total, new = width - len(operations), 0
    for row in range(rows):
        store(places, row, _place(records, row * width, 1, first_total, seed, len(slots)) * width)
    for row in range(rows):
        prefetch(slots, load(places, row + _LOOK_AHEAD))
        prefetch(slots, load(places, row + _LOOK_AHEAD) + 8)
        at, source = load(places, row), row * width
        while True:
            differences = load(slots, at + 1) ^ load(records, source + 1)
            for word in range(2, first_total):
                differences |= load(slots, at + word) ^ load(records, source + word)
            # Whether the key is new cannot be foreseen, so with one word and no totals, no branch depends on it.
            if (differences == 0) | (load(slots, at) == 0):
                break
            at = at + width if at + width < slots.size else 0
        count = load(slots, at)
        new += count == 0
        store(slots, at, count + load(records, source))
        store(slots, at + 1, load(records, source + 1))
        if width == 2:
            continue
        if count == 0:
            for word in range(2, width):
                store(slots, at + word, load(records, source + word))
            continue
        for word in range(first_total, width):
            operation, value = load(operations, word - first_total), load(records, source + word)
            if operation < _ADD_FLOAT:
                store(slots, at + word, _merged(operation, load(slots, at + word), value))
            else:
                place = np.uint64(at + word)
                floats[place] = _merged(operation - _ADD_FLOAT, floats[place], np.int64(value).view(np.float64))
    return new


@kernel(_nrt=False)
def _merged(operation: int, total: float, value: float) -> float:
    if operation == _ADD:
        return total + value
    is_larger = value > total or value != value
    return value if is_larger == (operation == _MAX) else total
