"""SQL conditions on a join's merged rows: which side each name means, and what they ask of one side alone."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

import hws
from hws.filters.record_join import FILTERING, OTHER_SIDE
from hws.filters.tables import columns, sql
from hws.sql.expressions import is_constant, nodes, rename_columns
from hws.values import listed

#: What gives a value for any row. All else might fail on a row that the join would have dropped, so it stays behind.
_SAFE_NODES = ("COLUMN_REF", "CONSTANT", "COMPARISON", "CONJUNCTION", "BETWEEN", "OPERATOR", "CASE")
_SAFE_FUNCTIONS = (
    *("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "prefix", "suffix"),
    *("lower", "upper", "len", "length", "year", "month", "day", "hour"),
)


def merged_names(left: Sequence[str], right: Sequence[str], right_key: Sequence[str]) -> dict[str, str]:
    """For each column that the right side adds, its name in the merged rows."""
    taken, names = set(left), {}
    for name in (name for name in right if name not in right_key):
        names[name] = name
        while names[name] in taken:
            names[name] += "_right"
        taken.add(names[name])
    return names


def _sources(left: Sequence[str], right: Sequence[str], right_key: Sequence[str]) -> dict[str, tuple[str, str]]:
    """By each name that a join's condition may use, the side and the column. The right key counts if it is free."""
    added = {new: ("right", old) for old, new in merged_names(left, right, right_key).items()}
    return {name: ("right", name) for name in right_key} | {name: ("left", name) for name in left} | added


@functools.lru_cache(maxsize=256)
def on_sides(
    where: str, schemas: tuple[pa.Schema, ...], right_key: tuple[str, ...]
) -> tuple[str, dict[str, tuple[str, str]]]:
    """The condition with an alias for each column, and the side and name of each alias. Raises if it does not suit."""
    by_side = dict(zip(OTHER_SIDE, schemas, strict=True))
    sources = _sources(schemas[0].names, schemas[1].names, right_key)
    merged = pa.schema({name: by_side[side].field(column).type for name, (side, column) in sources.items()})
    sql.check_condition(where, merged)
    if sql.has_node(sql.embedded(where, merged.names), "STAR"):
        raise hws.InputError(f"in {where!r}: the condition of a join must name each of its columns")
    aliases = {name: f"{sql.OWN}value{at}" for at, name in enumerate(sql.used_columns([where], merged.names))}
    tree = sql.parse(sql.embedded(where, merged.names))
    return _renamed(tree, merged.names, aliases), {alias: sources[name] for name, alias in aliases.items()}


def before_join(join: Any, schemas: Mapping[str, Any], met: Sequence[str]) -> dict[str, list[str]]:
    """By side, what its rows must meet to count, if only the merged rows that have `met` these conditions do."""
    if len(schemas) < 2 or not all(isinstance(schema, pa.Schema) for schema in schemas.values()):
        return {}
    typed = {side: columns.as_schema(schema) for side, schema in schemas.items()}
    key = {
        side: [it if isinstance(it, str) else typed[side].names[it] for it in listed(join.keys[side])] for side in typed
    }
    as_ints = [
        (left, right)
        for left, right in zip(key["left"], key["right"], strict=True)
        if typed["left"].field(left).type == typed["right"].field(right).type == pa.int64()
    ]

    def of_side(side: str, conditions: Sequence[str], sources: Mapping[str, tuple[str, str]]) -> list[str]:
        names = {name: column for name, (own, column) in sources.items() if own == side}
        found = implied(conditions, list(sources), names | dict(as_ints if side == "right" else ()))
        return [it for it in found if _takes_any_text(it, typed[side])]

    tested = _sources(typed["left"].names, typed["right"].names, key["right"])
    is_sent = {"left": True, "right": join.how not in FILTERING}
    sent = {
        name: it for name, it in tested.items() if is_sent[it[0]] and it not in [("right", k) for k in key["right"]]
    }
    return {
        # Without a row of this side, a row of the other that is kept unmatched would be sent with nulls.
        side: of_side(side, [] if other in join.kept_unmatched else met, sent)
        + of_side(side, [join.where] if join.where and side not in join.kept_unmatched else [], tested)
        for side, other in OTHER_SIDE.items()
    }


def implied(conditions: Iterable[str], names: Sequence[str], new_names: Mapping[str, str]) -> list[str]:
    """What follows from conditions on the columns `names` for those that have `new_names`, in these."""

    def parts(node: sql.Node) -> Iterator[str]:
        if node["type"] == "CONJUNCTION_AND":
            yield from (part for child in node["children"] for part in parts(child))
        elif node["type"] == "CONJUNCTION_OR":
            if all(choices := [" and ".join(parts(child)) for child in node["children"]]):
                yield f"({' or '.join(f'({choice})' for choice in choices)})"
        elif (used := _safely_used(node, names)) and used <= new_names.keys():
            yield f"({_renamed(node, names, new_names)})"

    found: list[str] = []
    for text in conditions:
        with suppress(hws.InputError):  # The step that has it says what is wrong.
            found += parts(sql.parse(sql.embedded(text, names)))
    return list(dict.fromkeys(found))


@functools.lru_cache(maxsize=256)
def _takes_any_text(condition: str, schema: pa.Schema) -> bool:
    """Text that is compared with a number or a date is converted, which fails for some rows."""
    fields = [schema.field(name) for name in sql.used_columns([condition], schema.names)]
    if texts := {it.name: ["?"] for it in fields if it.type in (pa.string(), pa.large_string())}:
        try:
            sql.run(
                f"select {condition} from {sql.ROWS}",
                pa.table({it.name: pa.nulls(1, it.type) for it in fields} | texts),
            )
        except hws.InputError:
            return False
    return True


def _safely_used(tree: sql.Node, names: Sequence[str]) -> set[str | None]:
    """The columns that it names, or none if it might fail or differ from one time to the next."""
    used: set[str | None] = set()
    for node in (node for node in nodes(tree) if "class" in node):
        if node["class"] == "COLUMN_REF":
            used.add(sql.find_column(node["column_names"][0], names))
        elif node["class"] == "FUNCTION":
            if node["schema"] or not (node["function_name"] in _SAFE_FUNCTIONS or is_constant(node)):
                return set()
        elif node["class"] not in _SAFE_NODES and not is_constant(node):
            return set()
    return used


def _renamed(tree: sql.Node, names: Sequence[str], new_names: Mapping[Any, str]) -> str:
    rename_columns(tree, lambda name: new_names.get(sql.find_column(name, names), name))
    return sql.to_sql(tree)
