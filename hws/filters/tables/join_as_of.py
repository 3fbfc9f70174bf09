"""The join that gives each left row the latest right row at or before its time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws import batches
from hws.batches.arrow_layouts import empty_table
from hws.filters.join import Join
from hws.filters.record_join import OTHER_SIDE
from hws.filters.tables import columns, keys, matching, ordering, pieces, types
from hws.filters.tables.base import new_store, working_bytes
from hws.filters.tables.joining import Pairs, TableJoin, alone
from hws.values import Fields, checked_fields, listed

_SAMPLED_IN_A_SPAN = 64


class AsOfJoin(Join):
    """Merges each left row with the latest right row at or before its time `on` that has its key `by`, or with nulls.

    Of several such rows, that is the greatest, as their columns compare from the first to the last.
    """

    needs_columns = True

    def __init__(
        self, on: str, by: Fields | None = None, right_on: str | None = None, right_by: Fields | None = None
    ) -> None:
        self.times = {"left": on, "right": on if right_on is None else right_on}
        if not all(isinstance(name, str) for name in self.times.values()):
            raise hws.InputError('on and right_on each name one column of times; the keys to match go in "by"')
        for name, fields in (("by", by), ("right_by", right_by)):
            if fields is not None:
                checked_fields(name, fields)
        if right_by is not None and (by is None or len(listed(by)) != len(listed(right_by))):
            raise hws.InputError("by and right_by must have as many columns as each other")
        super().__init__(by, right_by, "cross" if by is None else "left", merge=True)
        self.how, self.kept_unmatched = "left", ("left",)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        used = super().columns_used(schemas, wanted if wanted is None else {*wanted, *self.times.values()})
        if "right" in used:
            # Any column before one that is seen may settle a tie.
            names = columns.as_schema(schemas["right"]).names
            used["right"] = names[: names.index(used["right"][-1]) + 1]
        return used

    def on_watermark(self, time: Any) -> None:
        """It must not overtake the left rows that wait for the right side's end."""
        if self.tables and self.tables.indexed_side:
            super().on_watermark(time)

    def _new_tables(self) -> TableJoin:
        return AsOfTables(self.times, self.memory)

    def _named_columns(self, port: str) -> list[str]:
        return [*super()._named_columns(port), self.times[port]]


class AsOfTables(TableJoin):
    """A left row's one partner is known only when the right side has ended, so there are no rounds before that."""

    def __init__(self, times: Mapping[str, str], memory: int | None) -> None:
        super().__init__("left", ("left",), None, True, memory)
        #: By side, the column of its times.
        self.times = times

    def hold(self, side: str, table: pa.Table, key_names: list[str], in_round: int = 0) -> None:
        batches.raw_column(table, self.times[side])  # Raises if there is none.
        super().hold(side, table, key_names, in_round)

    def check(self) -> None:
        super().check()
        _alike(*(empty_table(self.schemas[side])[self.times[side]] for side in OTHER_SIDE))

    def end_side(self, side: str) -> Iterator[Pairs]:
        return super().end_side(side) if side == "right" else iter(())

    def send_round(self) -> Iterator[Pairs]:
        return super().send_round() if self.indexed_side else iter(())

    def _shared_columns(self) -> list[str]:
        """The right side's time stays if it has a name of its own."""
        return super()._shared_columns() + [self.times["right"]] * (self.times["left"] == self.times["right"])

    def _may_keep_array(self) -> bool:
        return False

    def _matches(self, tables: matching.Tables) -> matching.Pairs:
        partners = _latest(tables, self.key_names, [tables[side][self.times[side]] for side in OTHER_SIDE])
        yield {"left": (rows := np.flatnonzero(partners >= 0)), "right": partners[rows]}

    def _join_piece(self, piece: Mapping[str, pieces.Rows], unmatched: Sequence[str]) -> Iterator[Pairs]:
        """Each span of time needs its own right rows, and of all earlier ones only the latest of each key."""
        size = working_bytes(self.memory)
        right = empty_table(self.schemas["right"])
        for span in self._spans(piece) if piece["right"].nbytes > 2 * size else [piece]:
            right = self._latest_of(right, at_their_end=True)
            for part in self._tables("right", span["right"]):
                right = pa.concat_tables([right, part.select(right.schema.names)])
                if right.nbytes > 3 * size:  # Only rows of one time can make a span so large.
                    right = self._latest_of(right, at_their_end=False)
            right = right.combine_chunks()
            for table in self._tables("left", span["left"]):
                has_partner = np.zeros(len(table), bool)
                yield from self._pairs({"left": table, "right": right}, {"left": has_partner})
                yield from alone("left", table, ~has_partner)

    def _latest_of(self, right: pa.Table, at_their_end: bool) -> pa.Table:
        """Those of the rows that can be a partner: at any time, or at the latest that they have."""
        asked = times = _alike(*[right[self.times["right"]]] * 2)[0]
        if at_their_end:
            asked = pa.chunked_array([pa.repeat(pc.max(times), len(right))])
        key_names = dict.fromkeys(OTHER_SIDE, self.key_names["right"])
        partners = _latest(dict.fromkeys(OTHER_SIDE, right), key_names, [asked, times])
        return right.take(np.unique(partners[partners >= 0]))

    def _spans(self, piece: Mapping[str, pieces.Rows]) -> Iterator[Mapping[str, pieces.Rows]]:
        """Both sides cut at the same times, in order, so that the right rows of each span fit in memory."""
        size, store = working_bytes(self.memory), new_store(self.memory)
        no_times = {side: empty_table(schema)[self.times[side]] for side, schema in self.schemas.items()}

        def with_times(side: str) -> Iterator[tuple[pa.Table, pa.ChunkedArray]]:
            for table in self._tables(side, piece[side]):
                yield table, _alike(**{**no_times, side: table[self.times[side]]})[side == "right"]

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


def _latest(tables: matching.Tables, key_names: matching.KeyNames, times: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """For each left row, the position of its partner, or -1. Both sides are sorted together, by key and time."""
    partners = np.full(len(tables["left"]), -1)
    if not (views := matching.key_views(tables, key_names)):
        return partners
    left, right = (
        views[side].append_column("time", own).drop_null() for side, own in zip(OTHER_SIDE, _alike(*times), strict=True)
    )
    if not (len(left) and len(right)):
        return partners
    rows, *key, time = columns.concatenate([right, left.rename_columns(right.schema.names)]).columns
    rows, groups = rows.to_numpy(), ordering.group_numbers(key) if key else np.zeros(len(time), np.int8)
    order = ordering.sorting_order([groups, time], [False, False])
    is_left = order >= len(right)
    lefts, rights = order[is_left], order[~is_left]
    # Right rows of one key and time are put in the order of their columns, so it does not matter how they came.
    own_groups, own_times = groups[rights], time.take(rights)
    same = (own_groups[1:] == own_groups[:-1]) & pc.equal(own_times[1:], own_times[:-1]).to_numpy()
    if len(tied := np.flatnonzero(np.append(same, False) | np.append(False, same))):
        whole = tables["right"].select(columns.user_columns(tables["right"])).take(rows[rights[tied]])
        runs, ranks = (
            np.cumsum(np.append(True, ~same)[tied]),
            keys.sort_bytes(whole.columns, [False] * len(whole.schema)),
        )
        rights[tied] = rights[tied][ordering.sorting_order([runs, ranks], [False, False])]
    # Of equal rows the right one comes first, so the last right row before a left one is its partner, if any is.
    before = np.flatnonzero(is_left) - np.arange(1, len(lefts) + 1)
    has_partner = (before >= 0) & (own_groups[before] == groups[lefts])
    partners[rows[lefts[has_partner]]] = rows[rights[before[has_partner]]]
    return partners


def _alike(left: pa.ChunkedArray, right: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """The two sides' times in one type, with a null for each NaN."""
    sides = [types.storage(left), types.storage(right)]
    if any(pa.types.is_timestamp(it.type) and not it.type.tz for it in sides):
        sides = [it.cast(pa.timestamp("ms")) if pa.types.is_date(it.type) else it for it in sides]
    families = {matching.family(it.type) for it in sides if not pa.types.is_null(it.type)}
    if len(families) > 1 or "nested" in families:
        problem = f"the times cannot be compared: {left.type} on the left, and {right.type} on the right"
        raise hws.InputError(f"{problem}; convert them to one type of times or numbers in a select before the join")
    if any(pa.types.is_floating(it.type) for it in sides):
        return [pc.if_else(pc.is_nan(it), None, it) for it in map(types.as_floats, sides)]
    return list(map(types.as_sql_key, columns.in_common_type("time", *sides)))
