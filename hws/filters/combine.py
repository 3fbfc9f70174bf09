"""The `combine` encoder, which merges records of equal keys before they leave the producer."""

from __future__ import annotations

from collections.abc import Iterable
from sys import getsizeof
from typing import TYPE_CHECKING, Any

from hws import Encoder, InputError, batches
from hws.filters.version1 import with_dict_keys
from hws.keys import PLAIN, dict_key, original_key
from hws.reducers import REDUCERS, Function, add, find_function, summand
from hws.values import checked_count, snapshot, weigh

if TYPE_CHECKING:
    from hws.filters.tables.sums import PartialSums
    from hws.filters.words.tally import StringSums

_DICT_ENTRY_BYTES = 40
# A dict of this many strings has outgrown the processor's cache, and loading a kernel for them begins to pay.
_MANY_KEYS = 100_000
_TALLIED_AT_ONCE = 4096
# A total this many times the size of the value just merged is sent at once, since each further merge would copy it.
_LARGE_TOTAL_RATIO = 64
_SMALL_BYTES = 256


class Combine(Encoder):
    """Merges `(key, value)` records by `function`, and sends the totals whenever they fill `memory` bytes.

    The consumer may therefore get several totals for one key, and must merge them in the same way.
    """

    borrows = True
    takes_marked_batches = True

    def __init__(self, function: str | Function = "sum", memory: int = 128 * 2**20) -> None:
        self.function = find_function(function)
        self.memory = checked_count("memory", memory)
        self.totals: dict[Any, Any] = {}
        #: An upper bound on the size of `totals`: merged values are counted as if they were all kept.
        self.bytes_held = 0
        #: int or float while such numbers are being summed, which needs no copy and no more memory.
        self.plain_type: type | None = None
        #: Takes over the sums of integers by string once they are many. Pairs wait for it in `keys` and `values`.
        self.tally: StringSums | None = None
        self.keys: list[str] = []
        self.values: list[int] = []
        #: Sums batches by their columns.
        self.sums: PartialSums | None = None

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
                self._use_memory(0)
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
            self._use_memory(getsizeof(key) + value.__sizeof__() + _DICT_ENTRY_BYTES)
            if len(totals) == _MANY_KEYS and type(value) is int and self.tally is None:
                self._start_tally()
        elif isinstance(record, str | bytes | dict | set | frozenset):
            raise _not_a_pair(record)
        else:
            self._merge(key if type(key) in PLAIN else dict_key(key), snapshot(batches.unmasked(value)))

    def encode_batch(self, batch: Any) -> None:
        if self.function is add and len(batch) >= _TALLIED_AT_ONCE and _holds_texts_and_ints(batch):
            if self.tally is None:
                self._start_tally()
            assert self.tally
            for key, value in self.tally.add_columns(*batch.columns):
                self._merge(key, value)
            self._use_memory(0)
            return
        width = len(batches.column_names(batch)) or (batch.shape[1] if batch.ndim == 2 else 0)
        if self.function is add and width == 2:
            from hws.filters.tables import sums

            self.sums = self.sums or sums.PartialSums(1, self.memory)
            if (table := sums.summable(batch, [0, 1])) is not None and self.sums.takes(table):
                self._send_sums(self.sums.add(table))
                return
        for row in batches.rows(batch):
            self.encode(tuple(row.values()) if isinstance(row, dict) else row)

    def flush(self) -> None:
        send = self.send
        if self.sums:
            self._send_sums(self.sums.flush())
        if self.tally is not None:
            has_only_columns = not self.keys and self.tally.has_only_columns
            self._tally_waiting()
            for batch in self.tally.take_batches() if has_only_columns else ():
                self.send_batch(batches.as_tuples(batch))
            for item in self.tally.take():
                send(item)
        totals, self.totals, self.bytes_held = self.totals, {}, 0
        for item in zip(map(original_key, totals), totals.values(), strict=True):
            send(item)

    def finish(self) -> None:
        self.flush()

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self.totals = with_dict_keys(self.totals, self.function)

    def _send_sums(self, results: Iterable[tuple[Any, list[tuple[Any, ...]]]]) -> None:
        for table, huge in results:
            for batch in batches.pieces(table):
                self.send_batch(batches.as_tuples(batch))
            for pair in huge:
                self.send(pair)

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
            self.plain_type = type(value) if type(value) in (int, float) else None
        size = weigh(value)
        if key not in self.totals:
            self.totals[key] = value
            self._use_memory(weigh(key) + size + _DICT_ENTRY_BYTES)
            return
        total = self.totals[key]
        if self.function in REDUCERS.values() and (total is None or value is None):
            total = value if total is None else total
        else:
            total = self.function(total, value)
        self.totals[key] = total
        if getsizeof(total) > _LARGE_TOTAL_RATIO * max(size, _SMALL_BYTES):
            self.send((original_key(key), self.totals.pop(key)))
        else:
            self._use_memory(size)

    def _use_memory(self, size: int) -> None:
        """Counts `size` more bytes as used, and sends the totals if `memory` is full."""
        self.bytes_held += size
        if self.tally is not None and self.tally.is_full(self.memory - self.bytes_held):
            self.flush()
        elif self.bytes_held > self.memory:
            if self.plain_type is None:
                self.bytes_held = weigh(self.totals)
            # Going on from nearly full would mean weighing everything again at once.
            if self.bytes_held > self.memory // 2:
                self.flush()


def _holds_texts_and_ints(batch: Any) -> bool:
    is_typed = batches.is_table(batch) and list(map(str, batch.schema.types)) == ["string", "int64"]
    return is_typed and not any(column.null_count for column in batch.columns)


def _not_a_pair(record: Any) -> InputError:
    return InputError(f"combine takes (key, value) pairs with hashable keys, and got {record!r:.80}")
