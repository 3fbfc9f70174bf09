"""One instance's share of a join of tables.

Rows are held while more may come on the other side. Once a side has ended, and if it fits in memory, it is kept whole,
and the other side's rows only pass through. They pass in lots that are several times its size, since DuckDB hashes it
anew for each query, unless a `KeyArray` can be kept for it. Otherwise both sides are cut into pieces by key, which are
joined in turn.

A job with no end cannot wait for that, so its pairs are also sent in rounds. Each row notes the round that it came in,
and a round sends the pairs that have a row of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.record_join import FILTERING, OTHER_SIDE
from hws.filters.tables import columns, keys, matching, pieces, sql
from hws.filters.tables.base import new_store, working_bytes

#: The rows of round 0 lack this column, or have a null in it.
_ROUND = f"{sql.OWN}round"
_PASSED_AT_ONCE_BYTES = 16 << 20
#: Hashing a row takes several times as long as looking one up, so a lot has this many rows for each that is hashed.
_LOOKUPS_EACH = 24
#: What DuckDB's hash table takes for a row.
_HASHED_ROW_BYTES = 48
_MOST_PAIRED_BYTES = 16 << 20
_UNMATCHED_AT_ONCE_ROWS = 1 << 17
_SAMPLED_IN_A_SPAN = 64


class Pairs(NamedTuple):
    """Row by row. The side that unmatched rows lack is None."""

    left: pa.Table | None
    right: pa.Table | None


class TableJoin:
    #: Checkpoints of 0.2.0 lack these two.
    how = "inner"
    where: str | None = None
    #: For the indexed side, and whether it has served the last lot.
    _array: matching.KeyArray | None = None
    _array_suits = False

    def __init__(
        self, how: str, kept_unmatched: Sequence[str], where: str | None, merge: bool, memory: int | None
    ) -> None:
        self.how, self.where = how, where
        self.kept_unmatched = kept_unmatched
        #: Merged pairs have the left side's key alone, so they need not be given the right side's.
        self.merge = merge
        self.memory = memory
        #: By side.
        self.store = new_store(memory)
        self.schemas: dict[str, pa.Schema] = {}
        self.key_names: dict[str, list[str]] = {}
        self.nbytes = dict.fromkeys(OTHER_SIDE, 0)
        self.round = 0
        self.has_news = False
        self.has_matched = False
        #: The side that has ended and is kept whole, and which of its rows have had a partner.
        self.indexed_side: str | None = None
        self.is_matched: np.ndarray | None = None
        self._indexed: pa.Table | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_indexed": None, "_array": None, "_array_suits": False}

    def add(self, side: str, table: pa.Table, key_names: list[str]) -> Iterator[Pairs]:
        self._hold(side, table, key_names, self.round)
        yield from self._pass_through() if self.indexed_side and self._has_a_lot() else ()

    def end_side(self, side: str) -> Iterator[Pairs]:
        """The other side goes on."""
        rows = self.store.rows(side)
        if self.nbytes[side] + _HASHED_ROW_BYTES * rows <= 4 * working_bytes(self.memory) and side in self.schemas:
            self.indexed_side, self.is_matched = side, np.zeros(rows, bool)
            yield from self._pass_through() if self._has_a_lot() else ()

    def send_round(self) -> Iterator[Pairs]:
        """All pairs that can be made so far."""
        if self.indexed_side:
            yield from self._pass_through()
        elif self.has_news and all(self.nbytes.values()):
            yield from self._filter_held() if self.how in FILTERING else self._join_held(unmatched=())
            self.round += 1
        self.has_news = False

    def finish(self) -> Iterator[Pairs]:
        for side in sorted(OTHER_SIDE, key=self.store.rows):
            yield from () if self.indexed_side else self.end_side(side)
        if self.indexed_side:
            yield from self._pass_through()
            if self.indexed_side in self.kept_unmatched:
                assert self.is_matched is not None
                yield from _alone(self.indexed_side, self._index(), ~self.is_matched)
        else:
            yield from self._join_held(self.kept_unmatched)
        self.store, self._indexed, self._array = new_store(self.memory), None, None

    def bytes_in_a_round(self) -> int:
        """What `send_round` would have to go through."""
        if self.indexed_side:  # Only its keys are looked at.
            return 8 * self.store.rows(self.indexed_side) + self.nbytes[OTHER_SIDE[self.indexed_side]]
        return sum(self.nbytes.values())

    def indexed_keys(self, names: Sequence[int | str]) -> pa.Table:
        """Those parts of the key that have names on the other side, under these."""
        assert self.indexed_side
        parts = zip(names, self.key_names[self.indexed_side], strict=True)
        return pa.table({name: self._index()[own] for name, own in parts if isinstance(name, str)})

    def held(self, side: str) -> Iterator[pa.Table]:
        return self._tables(side, pieces.Rows(self.store, side), min(working_bytes(self.memory), _PASSED_AT_ONCE_BYTES))

    def take_over(self, old: TableJoin, key: Mapping[str, keys.Key], owner: hws.Filter) -> None:
        """In a rescale. No key was at two old instances, so their rounds need not be told apart."""
        self.round, self.has_matched = 1, self.has_matched or old.has_matched
        for side, names in old.key_names.items():
            self._hold(side, empty_table(old.schemas[side]), names, 0)
            for table in old.held(side):
                hashes = keys.hashes_by_value(table, names[0] if isinstance(key[side], int | str) else names)
                table = table.filter(hashes % owner.instances == owner.instance)
                is_new = _rounds(table) == old.round
                self._hold(side, table.filter(~is_new), names, 0)
                self._hold(side, table.filter(is_new), names, 1)

    def _hold(self, side: str, table: pa.Table, key_names: list[str], in_round: int) -> None:
        table = without_rounds(table)
        self.key_names[side] = key_names
        self.schemas[side] = columns.common_schema([self.schemas.get(side, table.schema), table.schema])
        if len(table):
            if in_round:
                table = table.append_column(_ROUND, [np.full(len(table), in_round, np.int32)])
            self.store.add(table, side)
            self.nbytes[side] += table.nbytes
            self.has_news = True

    def _tables(self, side: str, rows: pieces.Rows, size: float) -> Iterator[pa.Table]:
        schema = self.schemas.get(side)
        for table in rows.tables(size):
            assert schema is not None
            has_rounds = _ROUND in table.schema.names
            yield columns.conform(table, schema.append(table.field(_ROUND)) if has_rounds else schema)

    def _index(self) -> pa.Table:
        if self._indexed is None:
            side = self.indexed_side
            assert side
            tables = self._tables(side, pieces.Rows(self.store, side), math.inf)
            self._indexed = next(tables, empty_table(self.schemas[side]))
        return self._indexed

    def _has_a_lot(self) -> bool:
        """Whether enough rows of the other side have gathered to be worth a pass."""
        assert self.indexed_side
        side, size = OTHER_SIDE[self.indexed_side], working_bytes(self.memory)
        if self.nbytes[side] < min(size, _PASSED_AT_ONCE_BYTES):
            return False
        share = self.store.rows(side) / max(1, self.store.rows(self.indexed_side))
        if share >= 1 and self._array is None and self._may_keep_array():
            self._indexed = self._index().combine_chunks()
            self._array = matching.KeyArray(self._indexed[self.key_names[self.indexed_side][0]])
            self._array_suits = bool(self._array.range)
        return share >= (1 if self._array_suits else _LOOKUPS_EACH) or self.nbytes[side] >= size

    def _may_keep_array(self) -> bool:
        is_asked = self.how not in FILTERING or self.indexed_side == "right"
        return is_asked and len(self.key_names["left"]) == 1 and not self.where

    def _pass_through(self) -> Iterator[Pairs]:
        assert self.indexed_side and self.is_matched is not None
        side = OTHER_SIDE[self.indexed_side]
        for table in self._tables(side, pieces.Rows(self.store, side), working_bytes(self.memory)):
            flags = {side: np.zeros(len(table), bool), self.indexed_side: self.is_matched}
            yield from self._pairs({side: table, self.indexed_side: self._index()}, flags)
            if side in self.kept_unmatched:
                yield from _alone(side, table, ~flags[side])
        self.store.drop(side)
        self.nbytes[side] = 0

    def _join_held(self, unmatched: Sequence[str]) -> Iterator[Pairs]:
        if not all(self.nbytes.values()):
            for side in unmatched:
                for table in self.held(side):
                    yield from _alone(side, table, np.ones(len(table), bool))
            return
        held = {side: pieces.Rows(self.store, side) for side in OTHER_SIDE}
        hashers = {side: partial(keys.hashes_by_value, names=names) for side, names in self.key_names.items()}
        for piece in pieces.cut(held, hashers, self.memory) if self.key_names["left"] else [held]:
            yield from self._join_piece(piece, unmatched)

    def _filter_held(self) -> Iterator[Pairs]:
        """A round of a semi or anti join. A left row is settled by its first partner, so only the others stay."""
        waiting = new_store(self.memory)
        for table in self._tables("left", pieces.Rows(self.store, "left"), working_bytes(self.memory)):
            has_partner = np.zeros(len(table), bool)
            for right in self._tables("right", pieces.Rows(self.store, "right"), working_bytes(self.memory)):
                yield from self._pairs({"left": table, "right": right}, {"left": has_partner})
            waiting.add(table.filter(~has_partner))
        self.store.drop("left")
        self.nbytes["left"] = 0
        for table in columns.gathered(waiting.read(), _PASSED_AT_ONCE_BYTES):
            self._hold("left", table, self.key_names["left"], 0)

    def _join_piece(self, piece: Mapping[str, pieces.Rows], unmatched: Sequence[str]) -> Iterator[Pairs]:
        """A piece with a hot key may be of any size on both sides, so each part of one meets each part of the other."""
        size = working_bytes(self.memory)
        flags = {side: np.zeros(rows.count, bool) for side, rows in piece.items()}

        def parts(side: str) -> Iterator[tuple[pa.Table, np.ndarray]]:
            start = 0
            for table in self._tables(side, piece[side], size):
                yield table, flags[side][start : start + len(table)]
                start += len(table)

        small, large = sorted(piece, key=lambda side: piece[side].count)
        for part, is_matched in parts(small):
            whole = part.combine_chunks()
            for table, has_partner in parts(large):
                yield from self._pairs({small: whole, large: table}, {small: is_matched, large: has_partner})
        for side in unmatched:
            for table, is_matched in parts(side):
                yield from _alone(side, table, ~is_matched)

    def _matches(self, tables: matching.Tables) -> Iterable[dict[str, np.ndarray]]:
        if self._array and self._array_suits and (own := self.indexed_side):
            if found := self._array.pairs(own, tables[OTHER_SIDE[own]][self.key_names[OTHER_SIDE[own]][0]]):
                return [found]
            self._array_suits = False
        return matching.pairs(tables, self.key_names, self.where)

    def _with_partner(self, tables: matching.Tables) -> np.ndarray:
        if self._array and self._array_suits:
            if (numbers := self._array.numbers_of(tables["left"][self.key_names["left"][0]])) is not None:
                return numbers > 0
            self._array_suits = False
        return matching.with_partner(tables, self.key_names, self.where)

    def _pairs(self, tables: matching.Tables, flags: Mapping[str, np.ndarray]) -> Iterator[Pairs]:
        """Notes in the `flags` of each side which of its rows have a partner."""
        if self.how in FILTERING:
            is_new = self._with_partner(tables) & ~flags["left"]
            flags["left"][is_new] = True
            self.has_matched |= bool(is_new.any())
            yield from _alone("left", tables["left"], is_new) if self.how == "semi" else ()
            return
        rounds = {side: _rounds(table) for side, table in tables.items()} if self.round else None
        sent = {side: without_rounds(table) for side, table in tables.items()}
        row_bytes = sum(1 + table.nbytes / max(1, len(table)) for table in sent.values())
        most_rows = max(1, int(min(working_bytes(self.memory), _MOST_PAIRED_BYTES) / row_bytes))
        if self.merge and "right" not in self.kept_unmatched:
            sent["right"] = sent["right"].drop_columns(list(set(self.key_names["right"])))

        def taken(side: str, rows: np.ndarray) -> pa.Table:
            if (rows[1:] >= rows[:-1]).all():
                return matching.taken(sent[side], rows)
            sent[side] = sent[side].combine_chunks()  # Once, where Arrow would do it each time.
            return columns.taken(sent[side], rows)

        for found in self._matches(tables):
            self.has_matched |= bool(len(found["left"]))
            for side in self.kept_unmatched:
                flags[side][found[side]] = True
            if rounds:
                is_new = np.maximum(*(rounds[side][found[side]] for side in OTHER_SIDE)) == self.round
                found = {side: rows[is_new] for side, rows in found.items()}
            for start in range(0, len(found["left"]), most_rows):
                yield Pairs(*(taken(side, found[side][start : start + most_rows]) for side in OTHER_SIDE))


class AsOfTables(TableJoin):
    """A left row's one partner is known only when the right side has ended, so there are no rounds before that."""

    #: By side, the column of its times.
    times: dict[str, str]

    def end_side(self, side: str) -> Iterator[Pairs]:
        return super().end_side(side) if side == "right" else iter(())

    def send_round(self) -> Iterator[Pairs]:
        return super().send_round() if self.indexed_side else iter(())

    def _may_keep_array(self) -> bool:
        return False

    def _matches(self, tables: matching.Tables) -> matching.Pairs:
        return matching.latest_pairs(tables, self.key_names, self.times)

    def _join_piece(self, piece: Mapping[str, pieces.Rows], unmatched: Sequence[str]) -> Iterator[Pairs]:
        """Each span of time needs its own right rows, and of all earlier ones only the latest of each key."""
        size = working_bytes(self.memory)
        earlier = empty_table(self.schemas["right"])
        for span in self._spans(piece) if piece["right"].nbytes > 2 * size else [piece]:
            right = earlier
            for part in self._tables("right", span["right"], size):
                right = pa.concat_tables([right, without_rounds(part)])
                if right.nbytes > 3 * size:  # Only rows of one time can make a span so large.
                    right = self._latest(right, right)
            right = right.combine_chunks()
            for table in self._tables("left", span["left"], size):
                has_partner = np.zeros(len(table), bool)
                yield from self._pairs({"left": table, "right": right}, {"left": has_partner})
                yield from _alone("left", table, ~has_partner)
            if span is not piece:
                names, time = list(dict.fromkeys(self.key_names["right"])), self.times["right"]
                earlier = self._latest(right, matching.last_times(right, names, time))

    def _latest(self, right: pa.Table, asked: pa.Table) -> pa.Table:
        """The right rows that the rows `asked`, with the same names for their keys and times, have as partners."""
        names, times = (
            dict.fromkeys(OTHER_SIDE, self.key_names["right"]),
            dict.fromkeys(OTHER_SIDE, self.times["right"]),
        )
        found = (it["right"] for it in matching.latest_pairs({"left": asked, "right": right}, names, times))
        return matching.taken(right, np.unique(np.concatenate([np.empty(0, int), *found])))

    def _spans(self, piece: Mapping[str, pieces.Rows]) -> Iterator[Mapping[str, pieces.Rows]]:
        """Both sides cut at the same times, in order, so that the right rows of each span fit in memory."""
        size, store = working_bytes(self.memory), new_store(self.memory)
        no_times = {side: empty_table(schema)[self.times[side]] for side, schema in self.schemas.items()}

        def with_times(side: str) -> Iterator[tuple[pa.Table, pa.ChunkedArray]]:
            for table in self._tables(side, piece[side], size):
                alike = matching.ordered_alike(**{**no_times, side: table[self.times[side]]})
                yield table, alike[side == "right"]

        step = max(1, int(piece["right"].count * size / piece["right"].nbytes / _SAMPLED_IN_A_SPAN))
        sample = [np.sort(times.drop_null().to_numpy())[::step].copy() for _, times in with_times("right")]
        bounds = np.unique(np.sort(np.concatenate(sample))[:: _SAMPLED_IN_A_SPAN // 2])
        for side in OTHER_SIDE:
            for table, times in with_times(side):
                spans = np.zeros(len(table), int)
                spans[times.is_valid().to_numpy()] = np.searchsorted(bounds, times.drop_null().to_numpy(), "right")
                for span, rows in keys.split(table, spans):
                    store.add(rows, (side, span))
        for span in range(len(bounds) + 1):
            yield {side: pieces.Rows(store, (side, span)) for side in OTHER_SIDE}


def without_rounds(table: pa.Table) -> pa.Table:
    return table.drop_columns([_ROUND]) if _ROUND in table.schema.names else table


def _rounds(table: pa.Table) -> np.ndarray:
    return table[_ROUND].fill_null(0).to_numpy() if _ROUND in table.schema.names else np.zeros(len(table), np.int32)


def _alone(side: str, table: pa.Table, is_sent: np.ndarray) -> Iterator[Pairs]:
    for batch in without_rounds(table).filter(is_sent).to_batches(_UNMATCHED_AT_ONCE_ROWS):
        if len(batch):
            yield Pairs(pa.table(batch), None) if side == "left" else Pairs(None, pa.table(batch))
