"""Totals by key. `Totals` merges values in a dict and watches its size, and all else here is a form of it.

| form | runs | once its memory is full |
|---|---|---|
| `Combine`, `CountEach`, `ReduceShare` | before a stream | sends its totals, which the consumer merges again |
| `ReduceByKey`, `SumByKey`, `ValueCounts`, `Reduce` | after it | puts them on disk, and merges them at the end |

Sums have two faster ways with the same results: the word table for integers by string, and for other batches the
mechanism of `GroupBy`, through `tables/sums.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from sys import getsizeof
from typing import TYPE_CHECKING, Any

import hws
from hws import batches
from hws.keys import PLAIN, dict_key, hash_key, original_key
from hws.reducers import Function, add, field_summand, find_function, summand
from hws.resumable import Resumable
from hws.values import IMMUTABLE, Fields, checked_count, checked_fields, listed, pick, snapshot, weigh

if TYPE_CHECKING:
    from hws.filters.tables.sums import Sums
    from hws.filters.words.tally import StringSums

_DICT_ENTRY_BYTES, _NUMBER_BYTES = 40, 32
_NUMBERS = (int, float)
#: What totals may take before a stream, where more would gain little.
_COMBINING_BYTES = 128 << 20
#: What the word table's compiler takes of a budget.
_KERNEL_BYTES = 128 << 20
# A dict of this many strings has outgrown the processor's cache, and loading a kernel for them begins to pay.
_MANY_KEYS = 100_000
_TALLIED_AT_ONCE = 4096
# A total this many times the size of the value just merged is sent at once, since each further merge would copy it.
_LARGE_TOTAL_RATIO = 64
_SMALL_BYTES = 256


class Totals(Resumable):
    """The totals of a filter or an encoder, which writes `make_room`."""

    #: None is no value, as in SQL.
    skips_none = True

    def __init__(self, function: str | Function) -> None:
        self.function = find_function(function)
        #: By `dict_key`.
        self.totals: dict[Any, Any] = {}
        #: An upper bound on the size of `totals`: merged values are counted as if they were all kept.
        self.bytes_held = 0
        #: Has the batches that can be summed by their columns.
        self.sums: Sums | None = None

    def most_bytes(self) -> int | None:
        """The rest of its memory is for the dict to grow, and for its copy on the way out."""
        return None if self.memory is None else self.memory // 2

    def make_room(self) -> None:
        raise NotImplementedError

    def first_total(self, value: Any) -> Any:
        """Records that came together may share a value, and the function may change the total in place."""
        return snapshot(summand(value) if self.function is add else value)

    def merge(self, key: Any, value: Any) -> None:
        if type(key) not in PLAIN:
            key = dict_key(key)
        totals = self.totals
        total = totals.get(key)
        if total is None and (self.skips_none or key not in totals):
            if type(value) in _NUMBERS and type(key) in PLAIN:
                totals[key] = value
                self.use_memory(getsizeof(key) + _NUMBER_BYTES + _DICT_ENTRY_BYTES)
            else:
                totals[key] = self.first_total(value)
                self.use_memory(weigh(key) + weigh(value) + _DICT_ENTRY_BYTES)
        elif value is not None or not self.skips_none:
            totals[key] = total = self.function(total, value)
            if type(total) not in _NUMBERS:
                self.use_memory(weigh(value))

    def use_memory(self, size: int) -> None:
        self.bytes_held += size
        if (most := self.most_bytes()) is not None and self.bytes_held > most:
            if not set(map(type, self.totals.values())).issubset(_NUMBERS):
                self.bytes_held = weigh(self.totals)
            # Going on from nearly full would mean weighing everything again at once.
            if self.bytes_held > most // 2:
                self.make_room()

    def take_totals(self) -> tuple[list[Any], list[Any]]:
        """The keys and their totals, which it then forgets."""
        totals, self.totals, self.bytes_held = self.totals, {}, 0
        return list(map(original_key, totals)), list(totals.values())

    def merged_parts(self, store: hws.BatchStore) -> Iterator[tuple[Any, Any]]:
        """Each key of the pieces that the store holds, with its total. A part fits in memory, so it needs no room."""
        from hws.filters import regrouping  # It loads NumPy.

        memory, self.memory = self.memory, None
        for part in regrouping.parts_of(store, memory):
            for _, keys, totals in part:
                for key, total in zip(keys, totals, strict=True):
                    self.merge(key, total)
            yield from zip(*self.take_totals(), strict=True)
        self.memory = memory

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        if self.sums:
            self.sums.shrinker.memory = self.memory


class _Combining(Totals):
    """Merges `(key, value)` pairs, and sends the totals as pairs whenever they fill its memory."""

    send: Callable[..., None]
    send_batch: Callable[..., None]
    takes_marked_batches = True
    may_load_kernel = True

    def __init__(self, function: str | Function) -> None:
        super().__init__(function)
        #: int or float while such numbers are being summed, which needs no copy and no more memory.
        self.plain_type: type | None = None
        #: Takes over the sums of integers by string once they are many. Pairs wait for it in `keys` and `values`.
        self.tally: StringSums | None = None
        self.keys: list[str] = []
        self.values: list[int] = []

    def encode(self, record: Any) -> None:
        try:
            key, value = record
        except (TypeError, ValueError):
            raise _not_a_pair(record) from None
        if self.tally is not None and type(value) is int and type(key) is str:
            self.keys.append(key)
            self.values.append(value)
            if len(self.keys) >= _TALLIED_AT_ONCE:
                self._tally_waiting()
                self.use_memory(0)
            return
        totals = self.totals
        try:
            total = totals.get(key)
        except TypeError:
            raise _not_a_pair(record) from None
        # A `dict_key` equals only what is equal by value, so a key that is found needs no conversion.
        if type(total) is type(value) is self.plain_type:
            totals[key] = total + value  # type: ignore[operator]
        elif type(value) is self.plain_type and type(key) is str and key not in totals:
            totals[key] = value
            self.use_memory(getsizeof(key) + value.__sizeof__() + _DICT_ENTRY_BYTES)
            if len(totals) == _MANY_KEYS and type(value) is int and self.tally is None and self.may_load_kernel:
                self._start_tally()
        elif isinstance(record, str | bytes | dict | set | frozenset):
            raise _not_a_pair(record)
        else:
            self._merge(key if type(key) in PLAIN else dict_key(key), snapshot(batches.unmasked(value)))

    def encode_batch(self, batch: Any) -> None:
        is_large = len(batch) >= (_TALLIED_AT_ONCE if self.tally is None else 1)
        if self.function is add and is_large and self.may_load_kernel and _holds_texts_and_ints(batch):
            if self.tally is None:
                self._start_tally()
            assert self.tally
            for key, value in self.tally.add_columns(*batch.columns):
                self._merge(key, value)
            self.use_memory(0)
            return
        width = len(batches.column_names(batch)) or (batch.shape[1] if batch.ndim == 2 else 0)
        if self.function is add and width == 2:
            self.sums = self.sums or _new_sums(2, self.memory, is_at_producer=True)
            if (table := self.sums.table_of(batch, [0, 1])) is not None:
                self._send_sums(self.sums.shrinker.add(table))
                return
        for row in batches.rows(batch):
            self.encode(tuple(row.values()) if isinstance(row, dict) else row)

    def flush(self) -> None:
        send = self.send
        if self.sums:
            self._send_sums(self.sums.shrinker.flush())
        if self.tally is not None:
            has_only_columns = not self.keys and self.tally.has_only_columns
            self._tally_waiting()
            for batch in self.tally.take_batches() if has_only_columns else ():
                self.send_batch(batches.as_tuples(batch))
            for item in self.tally.take():
                send(item)
        for item in zip(*self.take_totals(), strict=True):
            send(item)

    def finish(self) -> None:
        self.flush()

    def most_bytes(self) -> int:
        return self.memory

    def make_room(self) -> None:
        self.flush()

    def first_total(self, value: Any) -> Any:
        """`encode` has copied it."""
        return value

    def use_memory(self, size: int) -> None:
        if self.tally is not None and self.tally.is_full(self.most_bytes() - self.bytes_held - size):
            self.flush()
        else:
            super().use_memory(size)

    def _send_sums(self, tables: Iterable[Any]) -> None:
        assert self.sums
        for batch in filter(len, self.sums.as_batches(tables)):
            self.send_batch(batches.as_tuples(batch))

    def _start_tally(self) -> None:
        from hws.filters.words.tally import StringSums

        self.tally = StringSums()
        self.keys = [key for key, total in self.totals.items() if type(key) is str and type(total) is int]
        self.values = list(map(self.totals.pop, self.keys))
        self.totals = dict(self.totals)  # A dict does not shrink when keys are removed.
        self.bytes_held = weigh(self.totals)

    def _tally_waiting(self) -> None:
        assert self.tally
        keys, values, self.keys, self.values = self.keys, self.values, [], []
        for key, value in self.tally.add(keys, values):
            self._merge(key, value)

    def _merge(self, key: Any, value: Any) -> None:
        if self.function is add:
            value = summand(value)
            self.plain_type = type(value) if type(value) in _NUMBERS else None
        self.merge(key, value)
        share = getsizeof(self.totals.get(key)) // _LARGE_TOTAL_RATIO
        if share > _SMALL_BYTES and share > weigh(value):
            self.send((original_key(key), self.totals.pop(key)))


def _new_sums(field_count: int, memory: int | None, is_at_producer: bool) -> Sums:
    from hws.filters.tables.sums import Sums  # It loads Arrow.

    return Sums(field_count, memory, is_at_producer)


def _holds_texts_and_ints(batch: Any) -> bool:
    is_typed = batches.is_table(batch) and list(map(str, batch.schema.types)) == ["string", "int64"]
    return is_typed and not any(column.null_count for column in batch.columns)


def _not_a_pair(record: Any) -> hws.InputError:
    return hws.InputError(f"combine takes (key, value) pairs with hashable keys, and got {record!r:.80}")


class Combine(_Combining, hws.Encoder):
    """Merges `(key, value)` records by `function`, and sends the totals whenever they fill `memory` bytes.

    The consumer may therefore get several totals for one key, and must merge them in the same way.
    """

    borrows = True

    def __init__(self, function: str | Function = "sum", memory: int = _COMBINING_BYTES) -> None:
        super().__init__(function)
        self.memory = checked_count("memory", memory)


class ReduceByKey(Totals, hws.Filter):
    """At the end it sends `(key, total)`, or a dict if the fields have names. None is no value, as in SQL."""

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False
    takes_marked_batches = spills = True

    def __init__(self, function: str | Function, key: Fields = 0, value: int | str = 1) -> None:
        super().__init__(function)
        self.key = checked_fields("key", key)
        if type(value) not in (int, str) or value in listed(key):
            raise hws.InputError(f"value must be one field's name or position, apart from the key, not {value!r}")
        self.value = value
        #: The totals that outgrew its memory. A key may be there several times.
        self.spilled = hws.BatchStore(0)

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.key}

    def process(self, port: str, record: Any) -> None:
        if type(record) is tuple and len(record) == 2 and self.key == 0 and self.value == 1:
            key, value = record
            self.merge(key, value if type(value) in IMMUTABLE else batches.unmasked(value))
        else:
            self.merge(pick(record, self.key), pick(record, self.value))

    def process_batch(self, port: str, batch: Any) -> None:
        self._merge_batch(batch, [*listed(self.key), self.value])

    def finish(self) -> None:
        if self.spilled.partitions():
            self.make_room()
        names = self._names()
        is_named = all(isinstance(name, str) for name in names)
        in_memory = zip(*self.take_totals(), strict=True)
        for key, total in self.merged_parts(self.spilled) if self.spilled.partitions() else in_memory:
            if is_named:
                parts = (key,) if isinstance(self.key, int | str) else key
                self.send(dict(zip(names, (*parts, total), strict=True)))
            else:
                self.send((key, total))

    def rescale(self, states: list[Any]) -> None:
        for state in states:
            spilled = (pair for _, keys, totals in state["spilled"].take() for pair in zip(keys, totals, strict=True))
            for key, total in chain(spilled, state["totals"].items()):
                if self.owns(original_key(key)):
                    self.merge(key, total)

    def first_total(self, value: Any) -> Any:
        return snapshot(field_summand(self.value, value) if self.function is add else value)

    def make_room(self) -> None:
        from hws.filters import regrouping

        keys, totals = self.take_totals()
        self.spilled.add_value(regrouping.piece_of(list(map(_any_hash, keys)), keys, totals))

    def _names(self) -> list[Any]:
        """Of the fields that it sends."""
        return [*listed(self.key), self.value]

    def _merge_batch(self, batch: Any, fields: Iterable[int | str]) -> None:
        *keys, values = (batches.field_values(batch, field) for field in fields)
        row_keys = keys[0] if isinstance(self.key, int | str) else zip(*keys, strict=True)
        for key, value in zip(row_keys, values, strict=True):
            self.merge(key, value)


def _any_hash(key: Any) -> int:
    """An only instance takes keys that no stream could label."""
    with suppress(hws.InputError):
        return hash_key(key)
    return 0


class SumByKey(ReduceByKey):
    """Sums numbers or arrays. Integers and decimals are exact at any size."""

    def __init__(self, key: Fields = 0, value: int | str = 1) -> None:
        super().__init__(add, key, value)

    def input_parts(self, port: str) -> dict[str, Any]:
        fields = [*listed(self.key), self.value]
        return {"encoder": {"use": SumBatches, "fields": fields}} if len(set(map(type, fields))) == 1 else {}

    def rescale(self, states: list[Any]) -> None:
        super().rescale(states)
        for old in filter(None, (state["sums"] for state in states)):
            from hws.filters.tables.keys import owned

            key = old.names[0] if isinstance(self.key, int | str) else old.names[:-1]
            for batch in old.as_batches(owned(table, key, self) for table in old.results()):
                self._merge_batch(batch, old.names)

    def finish(self) -> None:
        names = self._names()
        is_named = all(isinstance(name, str) for name in names)
        # Records may have had the same keys. Nor can a batch stand for pairs whose key is a tuple.
        must_merge = bool(self.totals or self.spilled.partitions()) or not (is_named or isinstance(self.key, int | str))
        for batch in self.sums.as_batches(self.sums.results()) if self.sums else ():
            if must_merge or batches.holds_integers(batch.field(-1)):
                super()._merge_batch(batch, range(len(names)))
            else:
                self.send_batch(batch.rename_columns(names) if is_named else batches.as_tuples(batch))
        super().finish()

    def _merge_batch(self, batch: Any, fields: Iterable[int | str]) -> None:
        self.sums = self.sums or _new_sums(len(self._names()), self.memory, is_at_producer=False)
        if (table := self.sums.table_of(batch, fields)) is None:
            super()._merge_batch(batch, fields)
        else:
            self.sums.add(table)


class SumBatches(hws.Encoder):
    """Before a `SumByKey`: sums the batches' rows where keys repeat, and sends the fields where that finds them."""

    borrows = takes_marked_batches = True
    spills = 0.5
    transient = ("encode",)

    def __init__(self, fields: list[Any]) -> None:
        #: All are names, or all are positions.
        self.fields = fields
        self.sums: Sums | None = None
        # Records pass at no cost. There is no `send` in an encoder that is only being checked.
        vars(self)["encode"] = getattr(self, "send", None)

    def encode_batch(self, batch: Any) -> None:
        self.sums = self.sums or _new_sums(len(self.fields), self.memory, is_at_producer=True)
        if (table := self.sums.table_of(batch, self.fields)) is None:
            self.send_batch(batch)
        else:
            self._send(self.sums.shrinker.add(table))

    def flush(self) -> None:
        if self.sums:
            self._send(self.sums.shrinker.flush())

    def finish(self) -> None:
        self.flush()

    def _send(self, tables: Iterable[Any]) -> None:
        import pyarrow as pa

        assert self.sums
        fields = self.fields
        sent = (
            [*range(max(fields) + 1), *range(min(fields), 0)] if isinstance(fields[0], int) else dict.fromkeys(fields)
        )
        for batch in self.sums.as_batches(tables):
            # The column after its own fills the positions that are not fields.
            batch = batch.append_column("none", pa.nulls(len(batch)))
            batch = batch.select([fields.index(it) if it in fields else len(fields) for it in sent])
            schema = pa.schema(field.with_name(str(name)) for field, name in zip(batch.schema, sent, strict=True))
            self.send_batch(pa.record_batch(batch.columns, schema=schema))


class ValueCounts(SumByKey):
    """At the end it sends a row for each distinct value: the value as `column`, and its "count".

    Of rows it counts that column. Any other record is a value itself.
    """

    class Planning(hws.Planning):
        def stages(self) -> dict[str, Any]:
            counting = {"use": CountEach, "params": {"column": self.filter.column}}
            return {"filters": {"count": counting}, "streams": [{"from": "count", "route": "labeled"}]}

    def __init__(self, column: str = "value") -> None:
        if not isinstance(column, str) or column == "count":
            raise hws.InputError(f'column must be a name other than "count", not {column!r:.80}')
        super().__init__()
        self.column = column

    def _names(self) -> list[Any]:
        return [self.column, "count"]


class CountEach(_Combining, hws.Filter):
    """Before `ValueCounts`: counts its share of the values, and sends `(value, count)`."""

    inputs = ("in",)
    outputs = ("out",)
    any_instance = spills = True

    def __init__(self, column: str) -> None:
        super().__init__(add)
        self.column = column

    def output_schema(self, schemas: Any) -> None:
        """Only a filter that has this is asked for its `columns_used`."""

    def columns_used(self, schemas: Any, wanted: set[str] | None) -> dict[str, list[str]]:
        return {"in": [self.column]} if self.column in (schemas["in"].names or ()) else {}

    @property
    def may_load_kernel(self) -> bool:  # type: ignore[override]
        return self.memory is None or self.memory >= _KERNEL_BYTES

    def most_bytes(self) -> int:
        return _COMBINING_BYTES if self.memory is None else min(self.memory // 2, _COMBINING_BYTES)

    def process_records(self, port: str, records: list[Any]) -> None:
        if not PLAIN.issuperset(map(type, records)):
            records = [dict_key(self._value_of(record)) for record in records]
        for key, count in Counter(records).items():
            self.encode((original_key(key), count))

    def _value_of(self, record: Any) -> Any:
        is_row = isinstance(record, dict) or self.column in getattr(record, "_fields", ())
        return pick(record, self.column) if is_row else record

    def process_batch(self, port: str, batch: Any) -> None:
        form = batches.row_form(batch)
        if form == "tuples" or not batches.column_names(batch):
            self.process_records(port, batches.rows(batch))
        elif batches.is_array(batch):
            self.process_records(port, batches.field_values(batch, self.column))
        else:
            import numpy as np
            import pyarrow as pa

            ones = pa.Array.from_buffers(pa.int64(), len(batch), [None, pa.py_buffer(np.ones(len(batch), np.int64))])
            values = batches.raw_column(batch, 0 if form else self.column)
            self.encode_batch(pa.RecordBatch.from_arrays([values, ones], ["value", "count"]))
