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
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import hws
from hws.batches import with_fields
from hws.batches.arrow_layouts import empty_table
from hws.filters.record_join import FILTERING, OTHER_SIDE
from hws.filters.tables import columns, join_conditions, keys, matching, pieces, sql, types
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


class Pairs(NamedTuple):
    """Row by row. The side that unmatched rows lack is None."""

    left: pa.Table | None
    right: pa.Table | None


class TableJoin:
    #: The indexed side as one table, and perhaps an array of its keys. Neither is saved.
    _indexed: pa.Table | None = None
    _arrays: Mapping[str, matching.KeyArray] = {}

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
        self.round = 0
        self.has_news = False
        self.has_matched = False
        #: The side that has ended and is kept whole, and which of its rows have had a partner.
        self.indexed_side: str | None = None
        self.is_matched: np.ndarray | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_indexed": None, "_arrays": {}}

    def hold(self, side: str, table: pa.Table, key_names: list[str], in_round: int = 0) -> None:
        table = _without_rounds(table)
        self.key_names[side] = key_names
        self.schemas[side] = columns.common_schema([self.schemas.get(side, table.schema), table.schema])
        if len(table):
            if in_round:
                table = table.append_column(_ROUND, [np.full(len(table), in_round, np.int32)])
            self.store.add(table, side)
            self.has_news = True

    def check(self) -> None:
        """Raises what rows of both sides would, though they may meet at no instance."""
        matching.key_views({side: empty_table(schema) for side, schema in self.schemas.items()}, self.key_names)
        if self.where:
            left, right = (self.schemas[side] for side in OTHER_SIDE)
            join_conditions.on_sides(self.where, left, right, tuple(self.key_names["right"]))

    def add(self, side: str, table: pa.Table, key_names: list[str]) -> Iterator[Pairs]:
        self.hold(side, table, key_names, self.round)
        yield from self._pass_through() if self.indexed_side and self._has_a_lot() else ()

    def end_side(self, side: str) -> Iterator[Pairs]:
        """The other side goes on."""
        rows = self.store.rows(side)
        needed = self.store.nbytes(side) + _HASHED_ROW_BYTES * rows
        if needed <= 4 * working_bytes(self.memory) and side in self.schemas:
            self.indexed_side, self.is_matched = side, np.zeros(rows, bool)
            yield from self._pass_through() if self._has_a_lot() else ()

    def send_round(self) -> Iterator[Pairs]:
        """All pairs that can be made so far."""
        if self.indexed_side:
            yield from self._pass_through()
        elif self.has_news and all(map(self.store.rows, OTHER_SIDE)):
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
                yield from alone(self.indexed_side, self._index(), ~self.is_matched)
        else:
            yield from self._join_held(self.kept_unmatched)
        self.store, self._indexed, self._arrays = new_store(self.memory), None, {}

    def bytes_in_a_round(self) -> int:
        """What `send_round` would have to go through."""
        if self.indexed_side:  # Only its keys are looked at.
            return 8 * self.store.rows(self.indexed_side) + self.store.nbytes(OTHER_SIDE[self.indexed_side])
        return self.store.nbytes()

    def indexed_keys(self) -> list[pa.ChunkedArray]:
        assert self.indexed_side
        return [self._index()[name] for name in self.key_names[self.indexed_side]]

    def held(self, side: str) -> Iterator[pa.Table]:
        return self._tables(side, size=min(working_bytes(self.memory), _PASSED_AT_ONCE_BYTES))

    def merged(self, pairs: Pairs | None = None) -> pa.Table:
        """As with SQL's USING, the key's columns appear once. With no pairs, it shows the columns."""
        pairs = pairs or Pairs(*(empty_table(self.schemas[side]) for side in OTHER_SIDE))
        if self.how in FILTERING:
            return pairs.left
        count = next(len(rows) for rows in pairs if rows is not None)
        left, right = (
            {field.name: pa.nulls(count, field.type) for field in self.schemas.get(side, ())}
            if rows is None
            else dict(zip(rows.schema.names, rows.columns, strict=True))
            for side, rows in zip(OTHER_SIDE, pairs, strict=True)
        )
        if "right" in self.kept_unmatched and right:
            for name, own in zip(
                self.key_names.get("left", self.key_names["right"]), self.key_names["right"], strict=True
            ):
                left[name] = _merged_key(name, left.get(name, pa.nulls(count)), right[own], pairs.left is None)
        names = join_conditions.merged_names(list(left), list(right), self._shared_columns())
        return pa.table(with_fields(left | {new: right[old] for old, new in names.items()}))

    def take_over(self, old: TableJoin, key: Mapping[str, keys.Key], owner: hws.Filter) -> None:
        """In a rescale. No key was at two old instances, so their rounds need not be told apart."""
        self.round, self.has_matched = 1, self.has_matched or old.has_matched
        for side, names in old.key_names.items():
            self.hold(side, empty_table(old.schemas[side]), names)
            for table in old.held(side):
                hashes = keys.hashes_by_value(table, names[0] if isinstance(key[side], int | str) else names)
                table = table.filter(hashes % owner.instances == owner.instance)
                is_new = _rounds(table) == old.round
                self.hold(side, table.filter(~is_new), names)
                self.hold(side, table.filter(is_new), names, 1)

    def _shared_columns(self) -> list[str]:
        """Those of the right side that merged rows have from the left."""
        return self.key_names.get("right", [])

    def _tables(self, side: str, rows: pieces.Rows | None = None, size: float | None = None) -> Iterator[pa.Table]:
        """By default, all of the side's rows, in tables of the size to work on."""
        for table in (rows or pieces.Rows(self.store, side)).tables(size or working_bytes(self.memory)):
            schema, has_rounds = self.schemas[side], _ROUND in table.schema.names
            yield columns.conform(table, schema.append(table.field(_ROUND)) if has_rounds else schema)

    def _index(self) -> pa.Table:
        if self._indexed is None:
            side = self.indexed_side
            assert side
            self._indexed = next(self._tables(side, size=math.inf), empty_table(self.schemas[side]))
        return self._indexed

    def _has_a_lot(self) -> bool:
        """Whether enough rows of the other side have gathered to be worth a pass."""
        assert self.indexed_side
        own, side, size = self.indexed_side, OTHER_SIDE[self.indexed_side], working_bytes(self.memory)
        if (nbytes := self.store.nbytes(side)) < min(size, _PASSED_AT_ONCE_BYTES):
            return False
        share = self.store.rows(side) / max(1, self.store.rows(own))
        if share >= 1 and not self._arrays and self._may_keep_array():
            self._indexed = self._index().combine_chunks()
            self._arrays = {own: matching.KeyArray(self.indexed_keys()[0])}
        return share >= (1 if self._arrays and self._arrays[own].serves else _LOOKUPS_EACH) or nbytes >= size

    def _may_keep_array(self) -> bool:
        is_asked = self.how not in FILTERING or self.indexed_side == "right"
        return is_asked and len(self.key_names["left"]) == 1 and not self.where

    def _pass_through(self) -> Iterator[Pairs]:
        assert self.indexed_side and self.is_matched is not None
        side = OTHER_SIDE[self.indexed_side]
        for table in self._tables(side):
            flags = {side: np.zeros(len(table), bool), self.indexed_side: self.is_matched}
            yield from self._pairs({side: table, self.indexed_side: self._index()}, flags)
            if side in self.kept_unmatched:
                yield from alone(side, table, ~flags[side])
        self.store.drop(side)

    def _join_held(self, unmatched: Sequence[str]) -> Iterator[Pairs]:
        if not all(map(self.store.rows, OTHER_SIDE)):
            for side in unmatched:
                for table in self.held(side):
                    yield from alone(side, table, np.ones(len(table), bool))
            return
        held = {side: pieces.Rows(self.store, side) for side in OTHER_SIDE}
        hashers = {side: partial(keys.hashes_by_value, names=names) for side, names in self.key_names.items()}
        for piece in pieces.cut(held, hashers, self.memory) if self.key_names["left"] else [held]:
            yield from self._join_piece(piece, unmatched)

    def _filter_held(self) -> Iterator[Pairs]:
        """A round of a semi or anti join. A left row is settled by its first partner, so only the others stay."""
        waiting = new_store(self.memory)
        for table in self._tables("left"):
            has_partner = np.zeros(len(table), bool)
            for right in self._tables("right"):
                yield from self._pairs({"left": table, "right": right}, {"left": has_partner})
            waiting.add(table.filter(~has_partner))
        self.store.drop("left")
        for table in columns.gathered(waiting.read(), _PASSED_AT_ONCE_BYTES):
            self.hold("left", table, self.key_names["left"])

    def _join_piece(self, piece: Mapping[str, pieces.Rows], unmatched: Sequence[str]) -> Iterator[Pairs]:
        """A piece with a hot key may be of any size on both sides, so each part of one meets each part of the other."""
        flags = {side: np.zeros(rows.count, bool) for side, rows in piece.items()}

        def parts(side: str) -> Iterator[tuple[pa.Table, np.ndarray]]:
            start = 0
            for table in self._tables(side, piece[side]):
                yield table, flags[side][start : start + len(table)]
                start += len(table)

        small, large = sorted(piece, key=lambda side: piece[side].count)
        for part, is_matched in parts(small):
            whole = part.combine_chunks()
            for table, has_partner in parts(large):
                yield from self._pairs({small: whole, large: table}, {small: is_matched, large: has_partner})
        for side in unmatched:
            for table, is_matched in parts(side):
                yield from alone(side, table, ~is_matched)

    def _matches(self, tables: matching.Tables) -> matching.Pairs:
        return matching.pairs(tables, self.key_names, self.where, self._arrays)

    def _pairs(self, tables: matching.Tables, flags: Mapping[str, np.ndarray]) -> Iterator[Pairs]:
        """Notes in the `flags` of each side which of its rows have a partner."""
        if self.how in FILTERING:
            is_new = matching.with_partner(tables, self.key_names, self.where, self._arrays) & ~flags["left"]
            flags["left"][is_new] = True
            self.has_matched |= bool(is_new.any())
            yield from alone("left", tables["left"], is_new) if self.how == "semi" else ()
            return
        rounds = {side: _rounds(table) for side, table in tables.items()} if self.round else None
        sent = {side: _without_rounds(table) for side, table in tables.items()}
        row_bytes = sum(1 + table.nbytes / max(1, len(table)) for table in sent.values())
        most_rows = max(1, int(min(working_bytes(self.memory), _MOST_PAIRED_BYTES) / row_bytes))
        if self.merge and "right" not in self.kept_unmatched:
            sent["right"] = sent["right"].drop_columns(list(set(self.key_names["right"])))

        def taken(side: str, rows: np.ndarray) -> pa.Table:
            if int(rows[-1]) - int(rows[0]) == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
                return sent[side].slice(rows[0], len(rows))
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


def _merged_key(name: str, left: pa.ChunkedArray, right: pa.ChunkedArray, takes_right: bool) -> pa.ChunkedArray:
    """In a type for both sides' keys. As in SQL, that of an integer and a float is a float."""
    kinds = {left.type, right.type} - {pa.null()}
    if len(kinds) > 1 and any(map(pa.types.is_floating, kinds)):
        return types.as_floats(types.storage(right if takes_right else left))
    return columns.in_common_type(name, *((left[:0], right) if takes_right else (left, right[:0])))[takes_right]


def _without_rounds(table: pa.Table) -> pa.Table:
    return table.drop_columns([_ROUND]) if _ROUND in table.schema.names else table


def _rounds(table: pa.Table) -> np.ndarray:
    return table[_ROUND].fill_null(0).to_numpy() if _ROUND in table.schema.names else np.zeros(len(table), np.int32)


def alone(side: str, table: pa.Table, is_sent: np.ndarray) -> Iterator[Pairs]:
    for batch in _without_rounds(table).filter(is_sent).to_batches(_UNMATCHED_AT_ONCE_ROWS):
        if len(batch):
            yield Pairs(pa.table(batch), None) if side == "left" else Pairs(None, pa.table(batch))
