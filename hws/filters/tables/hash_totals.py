"""Counts, sums, minima and maxima of plain numbers by many keys, in hash tables that are kept up to date.

With many keys, the time goes on waiting for memory. So a row becomes a record of 64-bit words, which has the layout of
a slot, and needs no other memory:

    | count of rows, 0 in an empty slot | the key's words | the totals |

Records wait in buckets, by their hashes. Each bucket has a table of its own, which is small enough for the processor's
cache, and is visited only when the bucket is full.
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
from hws.filters.words.instructions import folded_product, load, prefetch, store

_BUCKETS = 512
#: A bucket has about as many records as its table has keys, within these limits. With a power of two for their size,
#: the buckets would compete for the same lines of the cache.
_LEAST_BUCKET_WORDS, _BUCKET_WORDS = 4168, 32_840
_MAX_LOAD = 0.6
_ROWS_AT_ONCE = 1 << 15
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
        self, first: pa.Table, key: Sequence[str], totals: Sequence[Total], keys: float, most_bytes: float | None = None
    ) -> None:
        """It makes room for so many `keys`. Without `most_bytes`, it is for the one table `first`."""
        self.schema, self.totals, self.most_bytes = first.schema, totals, most_bytes or math.inf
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
        keys = min(keys, self.most_bytes / (32 * self.width))
        # One table is as a rule the totals of others, which come bucket by bucket.
        wanted = int(keys * self.width / _BUCKETS) if most_bytes else 0
        bucket_words = min(max(wanted, _LEAST_BUCKET_WORDS), _BUCKET_WORDS)
        self.buckets = np.zeros((_BUCKETS, bucket_words // self.width, self.width), np.int64)
        self.waiting_counts = np.zeros(_BUCKETS, np.int64)
        size = int(1.1 * keys / _BUCKETS / _MAX_LOAD) + 2
        self.tables = list(np.zeros((_BUCKETS, size, self.width), np.int64))  # One large array gets large pages.
        self.key_counts = [0] * _BUCKETS
        self.nbytes = self.buckets.nbytes + _BUCKETS * self.tables[0].nbytes
        #: No sum of integers is further from 0.
        self.largest_sum = 0
        #: The input may be in the order of another table's slots. With that table's hash it would crowd one end.
        self.seed = zlib.crc32(first.select(key)[:16].to_string(preview_cols=len(key)).encode())

    def add(self, table: pa.Table) -> bool:
        """False, with nothing added, if it is full, the table is unlike the first, or a sum might overflow."""
        if (
            self.nbytes > self.most_bytes
            or table.schema != self.schema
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
            records = self._as_records(batch)
            while len(records):
                dealt, last = _deal(records, self.first_total, self.buckets, self.waiting_counts)
                records = records[dealt:]
                if self.waiting_counts[last] == self.buckets.shape[1]:
                    self._empty_bucket(last)
        return True

    def as_table(self) -> pa.Table:
        """The key's columns, and then the totals. It cannot be used afterwards."""
        found, used = [], []
        while self.tables:
            self._empty_bucket(len(self.tables) - 1)
            used.append(_used(self.tables.pop()))
            if sum(map(len, used)) >= 2 * _ROWS_AT_ONCE or not self.tables:
                found.append(self._from_records(np.concatenate(used)))
                used = []
        return pa.concat_tables(found)

    def _from_records(self, records: np.ndarray) -> pa.Table:
        found = {}
        for name, words in self.key.items():
            column = _from_words(records[:, words], self.schema.field(name).type)
            found[name] = pc.if_else(records[:, words.stop] != 0, column, None) if name in self.nullable else column
        for number, (function, argument) in enumerate(self.totals):
            column = counts = records[:, self.places.get(("count", argument), 0)]
            if (function, argument) in self.places and function != "count":
                values = records.view(_kind(self.schema, function, argument))[:, self.places[function, argument]]
                column = pa.array(values, mask=counts == 0 if argument in self.nullable else None)
                column = column if function == "sum" else column.cast(self.schema.field(argument).type)
            found[total_name(number)] = column
        return pa.table(found)

    def _as_records(self, batch: pa.RecordBatch) -> np.ndarray:
        records = np.empty((len(batch), self.width), np.int64)
        records[:, 0] = next((batch[name].to_numpy() for function, name in self.totals if function == "rows"), 1)
        for name, words in self.key.items():
            _write_words(batch[name], records, words)
            if name in self.nullable:
                records[:, words.stop] = batch[name].is_valid().to_numpy(zero_copy_only=False)
        for (function, argument), at in self.places.items():
            kind = _kind(self.schema, function, argument)
            values = (batch[argument].is_valid() if function == "count" else batch[argument]).cast(kind)
            records.view(kind)[:, at] = _filled(values, _OPERATIONS[function, kind][1]).to_numpy()
        return records

    def _empty_bucket(self, number: int) -> None:
        self._merge(number, self.buckets[number, : self.waiting_counts[number]])
        self.waiting_counts[number] = 0

    def _merge(self, number: int, records: np.ndarray) -> None:
        while len(records):
            table = self.tables[number]
            room = int(len(table) * _MAX_LOAD) - self.key_counts[number]
            places = np.empty(len(records), np.int64)
            merged, new = _merge(table, table.ravel().view("f8"), room, self.operations, self.seed, records, places)
            records = records[merged:]
            self.key_counts[number] += new
            if len(records):
                self.tables[number], self.key_counts[number] = np.zeros((2 * len(table), self.width), np.int64), 0
                self.nbytes += table.nbytes * (1 if table.base is None else 2)
                self._merge(number, _used(table))


def _used(slots: np.ndarray) -> np.ndarray:
    """It is no hash table afterwards."""
    return slots[: _move_to_front(slots)]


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


def _write_words(column: pa.Array, records: np.ndarray, words: slice) -> None:
    if not _is_text(column.type):
        records[:, words.start] = _filled(column.view(f"int{column.type.bit_width}"), 0).to_numpy()
        return
    column = _filled(column, b"")
    _, offsets, data = column.buffers()
    is_large = column.type in (pa.large_string(), pa.large_binary())
    bounds = np.frombuffer(offsets, "i8" if is_large else "i4", column.offset + len(column) + 1)[column.offset :]
    text = np.append(np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], np.zeros(8 * words.stop, np.uint8))
    _cut_into_words(text, np.subtract(bounds, bounds[0], dtype=np.int64), records, words.start, words.stop)


def _from_words(words: np.ndarray, kind: pa.DataType) -> pa.Array:
    if not _is_text(kind):
        return pa.array(words[:, 0].astype(f"int{kind.bit_width}")).view(kind)
    padded = np.ascontiguousarray(words).view(np.uint8)
    offsets = np.append(0, np.cumsum(padded[:, -1], dtype=np.int64))
    data = padded[np.arange(padded.shape[1], dtype=np.uint8) < padded[:, -1:]]
    return pa.Array.from_buffers(pa.large_binary(), len(padded), [None, *map(pa.py_buffer, (offsets, data))]).cast(kind)


# `load` and `store` take an array of any shape as flat.


@kernel(_nrt=False)
def _cut_into_words(text: np.ndarray, bounds: np.ndarray, records: np.ndarray, start: int, stop: int) -> None:
    for word in range(start, stop):
        for row in range(len(records)):
            first, length = load(bounds, row) + 8 * (word - start), load(bounds, row + 1) - load(bounds, row)
            part = load(text, first) & load(_FIRST_BYTES, min(max(load(bounds, row + 1) - first, 0), 8))
            store(records, row * records.shape[1] + word, part | length << 56 if word == stop - 1 else part)


@kernel(_nrt=False)
def _move_to_front(slots: np.ndarray) -> int:
    width, used = slots.shape[1], 0
    for at in range(0, slots.size, width):
        for word in range(width):
            store(slots, used * width + word, load(slots, at + word))
        used += load(slots, at) != 0
    return used


@kernel(_nrt=False)
def _hash(records: np.ndarray, row: int, first_total: int, seed: int) -> int:
    for word in range(1, first_total):
        seed = folded_product(seed ^ load(records, row * records.shape[1] + word), _MIX)
    return folded_product(seed, _MIX)


@kernel(_nrt=False)
def _deal(records: np.ndarray, first_total: int, buckets: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Stops when a bucket is full. Returns how many records it has dealt, and the bucket of the last."""
    _, capacity, width = buckets.shape
    number = 0
    for row in range(len(records)):
        number = (_hash(records, row, first_total, _MIX) & 0xFFFFFFFF) * len(buckets) >> 32
        count = load(counts, number)
        at = (number * capacity + count) * width
        prefetch(buckets, at + 16)
        for word in range(width):
            store(buckets, at + word, load(records, row * width + word))
        store(counts, number, count + 1)
        if count + 1 == capacity:
            return row + 1, number
    return len(records), number


@kernel(_nrt=False)
def _merge(
    slots: np.ndarray,
    floats: np.ndarray,
    room: int,
    operations: np.ndarray,
    seed: int,
    records: np.ndarray,
    places: np.ndarray,
) -> tuple[int, int]:
    """Stops when it has no `room` for a key. Returns how many records it has merged, and how many keys were new."""
    rows, width = records.shape
    first_total, new = width - len(operations), 0
    for row in range(rows):
        store(places, row, (((_hash(records, row, first_total, seed) >> 32) & 0xFFFFFFFF) * len(slots) >> 32) * width)
    for row in range(rows):
        prefetch(slots, load(places, min(row + _LOOK_AHEAD, rows - 1)))
        prefetch(slots, load(places, min(row + _LOOK_AHEAD, rows - 1)) + 8)
        at, source = load(places, row), row * width
        while load(slots, at):
            differences = 0
            for word in range(1, first_total):
                differences |= load(slots, at + word) ^ load(records, source + word)
            if not differences:
                break
            at = at + width if at + width < slots.size else 0
        if not load(slots, at):
            if new == room:
                return row, new
            new += 1
            for word in range(width):
                store(slots, at + word, load(records, source + word))
            continue
        store(slots, at, load(slots, at) + load(records, source))
        for word in range(first_total, width):
            operation, value = load(operations, word - first_total), load(records, source + word)
            if operation < _ADD_FLOAT:
                store(slots, at + word, _merged(operation, load(slots, at + word), value))
            else:
                place = np.uint64(at + word)
                floats[place] = _merged(operation - _ADD_FLOAT, floats[place], np.int64(value).view(np.float64))
    return rows, new


@kernel(_nrt=False)
def _merged(operation: int, total: float, value: float) -> float:
    if operation == _ADD:
        return total + value
    is_larger = value > total or value != value
    return value if is_larger == (operation == _MAX) else total
