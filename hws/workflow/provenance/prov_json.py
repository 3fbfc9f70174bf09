"""Exports a run as a W3C PROV document.

Relations, stored tuples and files are entities, and activations are activities. A tuple that was not stored
is no entity, so an activation in the middle of a fragment is informed by the one before it.

PROV-JSON has one section for each kind of record. Each is written as the database yields it, so memory stays flat.
"""

from __future__ import annotations

import itertools
import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import Any, TextIO
from urllib.parse import quote

from hws.workflow.provenance import lineage

#: An identifier and its attributes.
Element = tuple[str, dict[str, Any]]

#: `consumed` has each last attempt with a relation that it consumed, and whether that is of its own fragment.
_VIEWS = """
create temp view named_files as select name('file', path, sha256) as file, * from files;
create temp view consumed as
    select name('activation', number) as activation, input.value as source, place,
           exists (select 1 from activities where name = input.value and fragment = own.fragment) as is_within
    from activities as own, json_each(own.inputs) as input join last on activity = own.name;
"""
#: For each kind of relation with the roles of its members, the query that gives them.
_RELATIONS = {
    ("wasAssociatedWith", "activity", "agent", "plan"): """
        select 'run:run', 'run:engine', 'run:workflow'
        union all select name('activation', rowid), 'run:engine', name('activity', activity) from activations""",
    ("hadMember", "collection", "entity"): """
        select stored(relation), stored(relation, place) from tuples
        union all select stored(owner, place), file from named_files where role = 'value' """,
    ("wasDerivedFrom", "generatedEntity", "usedEntity"): """
        select distinct stored(relation, place), stored(parent_relation, parent_place) from lineage
        union all select file, stored(owner) from named_files where role in ('output', 'part')
        union all select stored(owner), file from named_files where role = 'input' """,
    ("wasGeneratedBy", "entity", "activity"): """
        select file, 'run:run' from named_files where role in ('output', 'part')
        union all select stored(relation, place), maker(relation, place) from tuples""",
    ("used", "activity", "entity"): """
        select distinct 'run:run', file from named_files where role in ('workflow', 'program', 'input')
        union all select activation, stored(source, place) from consumed where not is_within
        union all select name('activation', number), stored(parent_relation, parent_place) from more_parents
            join activities on name = relation and operator = 'Reduce'
            join last on activity = relation and last.place = more_parents.place""",
    ("wasInformedBy", "informed", "informant"): "select activation, maker(source, place) from consumed where is_within",
}


def export(connection: sqlite3.Connection, file: TextIO) -> None:
    """`connection` is to a copy that has the indexes of `lineage`."""

    def maker(activity: str, place: str) -> str | None:
        found = list(lineage.makers(connection, activity, place))
        return _name("activation", found[-1]["number"]) if found else None

    for name, function in {"name": _name, "stored": _stored, "maker": maker}.items():
        connection.create_function(name, -1, function)  # type: ignore[arg-type]
    connection.executescript(_VIEWS)
    run = connection.execute("select * from run").fetchone()
    namespace = uuid.uuid5(uuid.NAMESPACE_URL, str(tuple(run))).urn
    file.write('{\n "prefix": ' + json.dumps({"hws": "urn:hws:", "run": f"{namespace}#"}))
    version = json.loads(run["environment"])["packages"]["hws"]
    _write_section(file, "agent", [("run:engine", _of_type("SoftwareAgent") | {"prov:label": f"hws {version}"})])
    _write_section(file, "entity", _entities(connection, run))
    _write_section(file, "activity", _activities(connection, run))
    numbers = itertools.count(1)
    for (kind, *roles), query in _RELATIONS.items():
        keys, rows = [f"prov:{role}" for role in roles], filter(all, connection.execute(query))
        _write_section(file, kind, ((f"_:id{next(numbers)}", dict(zip(keys, row, strict=True))) for row in rows))
    file.write("\n}\n")


def _write_section(file: TextIO, kind: str, elements: Iterable[Element]) -> None:
    count = 0
    for count, (name, facts) in enumerate(elements, 1):
        lead = f',\n "{kind}": {{' if count == 1 else ","
        known = {key: fact for key, fact in facts.items() if fact is not None}
        file.write(f'{lead}\n  "{name}": {json.dumps(known)}')
    if count:
        file.write("\n }")


def _entities(connection: sqlite3.Connection, run: sqlite3.Row) -> Iterator[Element]:
    rows = connection.execute
    yield "run:workflow", _of_type("Plan") | {"prov:label": run["name"], "hws:params": run["params"]}
    for (name,) in rows("select name from relations"):
        yield _stored(name), _of_type("Collection") | {"prov:label": name}
    for relation, place, value in rows("select relation, place, value from tuples"):
        yield _stored(relation, place), {"prov:value": value}
    for file, path, sha256, size in rows("select file, path, sha256, max(bytes) from named_files group by 1"):
        yield file, {"prov:location": path, "hws:sha256": sha256, "hws:bytes": _whole(size)}
    for name, operator, program in rows("select name, operator, program from activities"):
        yield _name("activity", name), _of_type("Plan") | {"hws:operator": operator, "hws:program": program}


def _activities(connection: sqlite3.Connection, run: sqlite3.Row) -> Iterator[Element]:
    yield "run:run", _period(run["started"], run["ended"]) | {"hws:status": run["status"]}
    for row in connection.execute("select activations.rowid, * from activations left join reporters on reporter = id"):
        facts = _period(row["started"], row["started"] + row["seconds"])
        facts |= {f"hws:{key}": row[key] for key in ("status", "host", "error")}
        facts |= {"hws:attempt": _whole(row["attempt"]), "prov:label": row["activity"]}
        yield _name("activation", row["rowid"]), facts


def _name(kind: str, *parts: object) -> str:
    return "/".join([f"run:{kind}", *(quote(str(part), safe="") for part in parts if part is not None)])


def _stored(relation: str, place: str | None = None) -> str:
    return _name("relation" if place is None else "tuple", relation, place)


def _of_type(name: str) -> dict[str, Any]:
    return {"prov:type": {"$": f"prov:{name}", "type": "xsd:QName"}}


def _whole(number: int | None) -> dict[str, str] | None:
    return None if number is None else {"$": str(number), "type": "xsd:int" if number < 2**31 else "xsd:long"}


def _period(started: float, ended: float | None) -> dict[str, Any]:
    times = {"prov:startTime": started, "prov:endTime": ended}
    return {key: datetime.fromtimestamp(it, timezone.utc).isoformat() for key, it in times.items() if it is not None}
