"""One instance's share of a join of tables.

Rows are held while more may come on the other side. Once a side has ended, and if it fits in memory, it is indexed,
and the other side's rows only pass through. Otherwise both are cut into pieces by key, which are joined in turn.

A job with no end cannot wait for that, so its pairs are also sent in rounds. Each row notes the round that it came in,
and a round sends the pairs that have a row of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.record_join import OTHER_SIDE
from hws.filters.tables import columns, keys, pieces, sql
from hws.filters.tables.base import new_store, working_bytes
from hws.filters.tables.matching import Index

#: The rows of round 0 lack this column, or have a null in it.
_ROUND = f"{sql.OWN}round"
_PASSED_AT_ONCE_BYTES = 4 << 20
_MOST_PAIRED_BYTES = 16 << 20
_UNMATCHED_AT_ONCE_ROWS = 1 << 17


class Pairs(NamedTuple):
    """Row by row. The side that unmatched rows lack is None."""

    left: pa.Table | None
    right: pa.Table | None


class TableJoin:
    def __init__(self, kept_unmatched: Sequence[str], merge: bool, memory: int | None) -> None:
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
        #: The side that has ended and is indexed, and which of its rows have had a partner.
        self.indexed_side: str | None = None
        self.is_matched: np.ndarray | None = None
        self._indexed: tuple[pa.Table, Index] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_indexed": None}

    def add(self, side: str, table: pa.Table, key_names: list[str]) -> Iterator[Pairs]:
        self._hold(side, table, key_names, self.round)
        if self.indexed_side and self.nbytes[side] >= self._bytes_to_pass():
            yield from self._pass_through()

    def end_side(self, side: str) -> Iterator[Pairs]:
        """The other side goes on."""
        if self.nbytes[side] <= 2 * working_bytes(self.memory) and side in self.schemas:
            self.indexed_side, self.is_matched = side, np.zeros(self.store.rows(side), bool)
            yield from self._pass_through()

    def send_round(self) -> Iterator[Pairs]:
        """All pairs that can be made so far."""
        if self.indexed_side:
            yield from self._pass_through()
        elif self.has_news and all(self.nbytes.values()):
            yield from self._join_held(unmatched=())
            self.round += 1
        self.has_news = False

    def finish(self) -> Iterator[Pairs]:
        if self.indexed_side:
            yield from self._pass_through()
            if self.indexed_side in self.kept_unmatched:
                assert self.is_matched is not None
                yield from _unmatched(self.indexed_side, self._index()[0], self.is_matched)
        else:
            yield from self._join_held(self.kept_unmatched)
        self.store, self._indexed = new_store(self.memory), None

    def bytes_in_a_round(self) -> int:
        """What `send_round` would have to go through."""
        is_cheap = self.indexed_side and self._index()[1].is_kept_between_lookups
        return 0 if is_cheap else sum(self.nbytes.values())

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

    def _index(self) -> tuple[pa.Table, Index]:
        if self._indexed is None:
            side = self.indexed_side
            assert side
            tables = self._tables(side, pieces.Rows(self.store, side), math.inf)
            self._indexed = self._with_index(side, next(tables, empty_table(self.schemas[side])))
        return self._indexed

    def _with_index(self, side: str, table: pa.Table) -> tuple[pa.Table, Index]:
        table = table.combine_chunks()
        return table, Index([table[name] for name in self.key_names[side]], self.memory)

    def _bytes_to_pass(self) -> float:
        """Enough to be worth the cost of a lookup."""
        return min(max(_PASSED_AT_ONCE_BYTES, 2 * self._bytes_in_index()), working_bytes(self.memory))

    def _bytes_in_index(self) -> int:
        assert self.indexed_side
        return 0 if self._index()[1].is_kept_between_lookups else self.nbytes[self.indexed_side]

    def _pass_through(self) -> Iterator[Pairs]:
        assert self.indexed_side and self.is_matched is not None
        side = OTHER_SIDE[self.indexed_side]
        for table in self._tables(side, pieces.Rows(self.store, side), self._bytes_to_pass()):
            has_partner = np.zeros(len(table), bool)
            yield from self._pairs(side, table, has_partner, *self._index(), self.is_matched)
            if side in self.kept_unmatched:
                yield from _unmatched(side, table, has_partner)
        self.store.drop(side)
        self.nbytes[side] = 0

    def _join_held(self, unmatched: Sequence[str]) -> Iterator[Pairs]:
        held = {side: pieces.Rows(self.store, side) for side in OTHER_SIDE}
        if not all(self.nbytes.values()):
            for side in unmatched:
                for table in self.held(side):
                    yield from _unmatched(side, table, np.zeros(len(table), bool))
            return
        hashers = {side: partial(keys.hashes_by_value, names=names) for side, names in self.key_names.items()}
        for piece in pieces.cut(held, hashers, self.memory):
            yield from self._join_piece(piece, unmatched)

    def _join_piece(self, piece: Mapping[str, pieces.Rows], unmatched: Sequence[str]) -> Iterator[Pairs]:
        """A piece with a hot key may be of any size on both sides, so each part of one meets each part of the other."""
        small, large = sorted(piece, key=lambda side: piece[side].nbytes)
        size = working_bytes(self.memory)
        has_partner = np.zeros(piece[large].count, bool)
        for part in self._tables(small, piece[small], size):
            indexed, index = self._with_index(small, part)
            is_matched = np.zeros(len(indexed), bool)
            for table, flags in _with_flags(self._tables(large, piece[large], size), has_partner):
                yield from self._pairs(large, table, flags, indexed, index, is_matched)
            if small in unmatched:
                yield from _unmatched(small, indexed, is_matched)
        if large in unmatched:
            for table, flags in _with_flags(self._tables(large, piece[large], size), has_partner):
                yield from _unmatched(large, table, flags)

    def _pairs(
        self,
        side: str,
        table: pa.Table,
        has_partner: np.ndarray,
        indexed: pa.Table,
        index: Index,
        is_matched: np.ndarray,
    ) -> Iterator[Pairs]:
        """Notes in the two arrays which rows of the table, and which of the indexed ones, have a partner."""
        table = table.combine_chunks()
        rounds = (_rounds(table), _rounds(indexed)) if self.round else None
        most_rows = max(
            1, int(min(working_bytes(self.memory), _MOST_PAIRED_BYTES) / (_row_bytes(table) + _row_bytes(indexed)))
        )
        wanted = without_rounds(indexed)
        if self.merge and side == "left" and "right" not in self.kept_unmatched:
            wanted = wanted.drop_columns(list(set(self.key_names["right"])))
        for rows, partners in index.pairs([table[name] for name in self.key_names[side]]):
            self.has_matched = True
            if self.kept_unmatched:
                has_partner[rows] = is_matched[partners] = True
            if rounds:
                is_new = np.maximum(rounds[0][rows], rounds[1][partners]) == self.round
                rows, partners = rows[is_new], partners[is_new]
            for start in range(0, len(rows), most_rows):
                some = slice(start, start + most_rows)
                own, other = _taken(table, rows[some]), columns.taken(wanted, partners[some])
                yield Pairs(own, other) if side == "left" else Pairs(other, own)


def without_rounds(table: pa.Table) -> pa.Table:
    return table.drop_columns([_ROUND]) if _ROUND in table.schema.names else table


def _rounds(table: pa.Table) -> np.ndarray:
    return table[_ROUND].fill_null(0).to_numpy() if _ROUND in table.schema.names else np.zeros(len(table), np.int32)


def _row_bytes(table: pa.Table) -> float:
    return 1 + table.nbytes / max(1, len(table))


def _taken(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Where each row has one partner, as is usual, nothing need be copied."""
    table = without_rounds(table)
    return table.slice(rows[0], len(rows)) if (np.diff(rows) == 1).all() else columns.taken(table, rows)


def _with_flags(tables: Iterator[pa.Table], flags: np.ndarray) -> Iterator[tuple[pa.Table, np.ndarray]]:
    for table in tables:
        yield table, flags[: len(table)]
        flags = flags[len(table) :]


def _unmatched(side: str, table: pa.Table, is_matched: np.ndarray) -> Iterator[Pairs]:
    for batch in without_rounds(table).filter(~is_matched).to_batches(_UNMATCHED_AT_ONCE_ROWS):
        if len(batch):
            yield Pairs(pa.table(batch), None) if side == "left" else Pairs(None, pa.table(batch))
