"""The joins of earlier releases."""

from typing import Any

from hws.filters.join import Join
from hws.filters.record_join import join_key, kind_of
from hws.migrations.states import upgrades
from hws.values import pick


@upgrades("hws.filters.join:Join")
def join(owner: Join, state: dict[str, Any]) -> dict[str, Any]:
    """Both kept the keys in other forms. 0.1 had only records, and noted no kinds of keys."""
    held: dict[str, dict[Any, list[Any]]] = {side: {} for side in state["held"]}
    examples = state.get("examples", owner.examples)
    for side, stored in state["held"].items():
        for record in (record for records in stored.values() for record in records):
            key = join_key(pick(record, owner.keys[side]))
            held[side].setdefault(key, []).append(record)
            examples[side].setdefault(kind_of(key), key)
    if tables := state.get("tables"):
        tables.how, tables.where = owner.how, None
    matched = set(map(join_key, state["matched"]))
    return {"by_record": True, **state, "held": held, "matched": matched, "examples": examples}
