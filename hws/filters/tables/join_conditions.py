"""SQL conditions on a join's merged rows: which side each name means, and what they ask of one side alone."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

import hws
from hws.batches import NO_FIELDS
from hws.filters.record_join import FILTERING, OTHER_SIDE, RecordJoin
from hws.filters.tables import columns, pushdown, sql
from hws.values import listed

#: By a name in a condition: the side and the column.
Sources = dict[str, tuple[str, str]]


class Condition(NamedTuple):
    """With an alias for each column, and in the parts of `pushdown.split`."""

    sources: Sources
    safe: list[str]
    others: list[str]


def merged_names(left: Sequence[str], right: Sequence[str], right_key: Sequence[str]) -> dict[str, str]:
    """For each column that the right side adds, its name in the merged rows."""
    taken, names = set(left), {}
    for name in (name for name in right if name not in (*right_key, NO_FIELDS)):
        names[name] = name
        while names[name] in taken:
            names[name] += "_right"
        taken.add(names[name])
    return names


def _sources(left: pa.Schema, right: pa.Schema, right_key: Sequence[str]) -> Sources:
    """Of each name that a join's condition may use. The right key counts if its name is free."""
    added = {new: ("right", old) for old, new in merged_names(left.names, right.names, right_key).items()}
    return {name: ("right", name) for name in right_key} | {name: ("left", name) for name in left.names} | added


@functools.lru_cache(maxsize=256)
def on_sides(where: str, left: pa.Schema, right: pa.Schema, right_key: tuple[str, ...]) -> Condition:
    """Raises if it does not suit."""
    sources = _sources(left, right, right_key)
    kinds = {name: (left if side == "left" else right).field(column).type for name, (side, column) in sources.items()}
    sql.check_condition(where, pa.schema(kinds))
    if sql.has_node(text := sql.embedded(where, list(kinds)), "STAR"):
        raise hws.InputError(f"in {where!r}: the condition of a join must name each of its columns")
    aliases = {name: f"{sql.OWN}value{at}" for at, name in enumerate(sql.used_columns([where], list(kinds)))}
    text, schema = sql.renamed(sql.parse(text), list(kinds), aliases), {aliases[it]: kinds[it] for it in aliases}
    return Condition({aliases[it]: sources[it] for it in aliases}, *pushdown.split(text, pa.schema(schema)))


def before_join(
    join: RecordJoin, where: str | None, schemas: Mapping[str, Any], met: list[str]
) -> dict[str, list[str]]:
    """By side, what its rows must meet to count, if only the merged rows that have `met` these conditions do."""
    if len(schemas) < 2 or not all(isinstance(schema, pa.Schema) for schema in schemas.values()):
        return {}
    typed = {side: columns.as_schema(schemas[side]) for side in OTHER_SIDE}
    left_key, right_key = ([typed[side].field(it) for it in listed(join.keys[side])] for side in OTHER_SIDE)
    # What holds for such a part of the left key holds for the right one's.
    equal = {
        it.name: own.name for it, own in zip(left_key, right_key, strict=True) if it.type == own.type == pa.int64()
    }

    def of_side(side: str, conditions: Sequence[str], sources: Sources) -> list[str]:
        names = {name: column for name, (own, column) in sources.items() if own == side}
        return pushdown.implied(conditions, list(sources), names | (equal if side == "right" else {}), typed[side])

    tested = _sources(typed["left"], typed["right"], unsent := [field.name for field in right_key])
    unsent = typed["right"].names if join.how in FILTERING else unsent
    sent = {name: (side, column) for name, (side, column) in tested.items() if side == "left" or column not in unsent}
    return {
        # Without a row of this side, a row of the other that is kept unmatched would be sent with nulls.
        side: of_side(side, [] if other in join.kept_unmatched else met, sent)
        + of_side(side, [where] if where and side not in join.kept_unmatched else [], tested)
        for side, other in OTHER_SIDE.items()
    }
