"""Exports a run as a W3C PROV document.

Relations, stored tuples and files are entities, and activations are activities. A tuple that was not stored
is no entity, so an activation in the middle of a fragment is informed by the one before it.

PROV-JSON has one section for each kind of record. Each is written as the database yields it, so memory stays flat.
"""

from __future__ import annotations

import datetime
import itertools
import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, TextIO
from urllib.parse import quote

from hws.workflow.provenance.lineage import prefixes

#: An identifier and its attributes.
Element = tuple[str, dict[str, Any]]

#: The attributes that hold the members of each kind of relation.
_ROLES = {
    "wasAssociatedWith": ("prov:activity", "prov:agent", "prov:plan"),
    "hadMember": ("prov:collection", "prov:entity"),
    "wasDerivedFrom": ("prov:generatedEntity", "prov:usedEntity"),
    "wasGeneratedBy": ("prov:entity", "prov:activity"),
    "used": ("prov:activity", "prov:entity"),
    "wasInformedBy": ("prov:informed", "prov:informant"),
}
#: The last attempt on each tuple. SQLite takes the other columns from the row with the maximum.
_LAST_ATTEMPTS = """
pragma temp_store = file;
create temp table last as select activity, place, rowid as number, max(started) from activations group by 1, 2;
create index temp.by_place on last (activity, place);
"""


def moment(seconds: float | None) -> datetime.datetime | None:
    return None if seconds is None else datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)


def export(connection: sqlite3.Connection, file: TextIO) -> None:
    graph = _Graph(connection)
    namespace = uuid.uuid5(uuid.NAMESPACE_URL, str(tuple(graph.run))).urn
    file.write('{\n "prefix": ' + json.dumps({"hws": "urn:hws:", "run": f"{namespace}#"}))
    version = json.loads(graph.run["environment"])["packages"]["hws"]
    engine = {"prov:type": _qualified("prov:SoftwareAgent"), "prov:label": f"hws {version}"}
    _write_section(file, "agent", [("run:engine", engine)])
    _write_section(file, "entity", graph.entities())
    _write_section(file, "activity", graph.activities())
    relations = {
        "wasAssociatedWith": graph.associations(),
        "hadMember": graph.memberships(),
        "wasDerivedFrom": graph.derivations(),
        "wasGeneratedBy": graph.generations(),
        "used": graph.usages(),
        "wasInformedBy": graph.communications(),
    }
    numbers = itertools.count(1)
    for kind, members in relations.items():
        elements = ((f"_:id{next(numbers)}", dict(zip(_ROLES[kind], one, strict=True))) for one in members)
        _write_section(file, kind, elements)
    file.write("\n}\n")


def _write_section(file: TextIO, kind: str, elements: Iterable[Element]) -> None:
    count = 0
    for count, (name, facts) in enumerate(elements, 1):
        lead = f',\n "{kind}": {{' if count == 1 else ","
        known = {key: fact for key, fact in facts.items() if fact is not None}
        file.write(f'{lead}\n  "{name}": {json.dumps(known)}')
    if count:
        file.write("\n }")


class _Graph:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.rows = connection.execute
        self.run = self.rows("select * from run").fetchone()
        self.plans = {row["name"]: row for row in self.rows("select * from activities")}
        connection.executescript(_LAST_ATTEMPTS)

    def entities(self) -> Iterator[Element]:
        plan = _qualified("prov:Plan")
        yield "run:workflow", {"prov:type": plan, "prov:label": self.run["name"], "hws:params": self.run["params"]}
        for (name,) in self.rows("select name from relations"):
            yield _stored(name, None), {"prov:type": _qualified("prov:Collection"), "prov:label": name}
        for relation, place, value in self.rows("select relation, place, value from tuples"):
            yield _stored(relation, place), {"prov:value": value}
        for path, sha256, size in self.rows("select path, sha256, max(bytes) from files group by 1, 2"):
            yield _name("file", path, sha256), {"prov:location": path, "hws:sha256": sha256, "hws:bytes": _whole(size)}
        for name, activity in self.plans.items():
            facts = {"prov:type": plan, "hws:operator": activity["operator"], "hws:program": activity["program"]}
            yield _name("activity", name), facts

    def activities(self) -> Iterator[Element]:
        yield "run:run", {**_period(self.run["started"], self.run["ended"]), "hws:status": self.run["status"]}
        for row in self.rows("select activations.rowid, * from activations left join reporters on reporter = id"):
            facts = _period(row["started"], row["started"] + row["seconds"])
            facts |= {f"hws:{key}": row[key] for key in ("status", "host", "error")}
            facts |= {"hws:attempt": _whole(row["attempt"]), "prov:label": row["activity"]}
            yield _name("activation", row["rowid"]), facts

    def associations(self) -> Iterator[tuple[str, ...]]:
        yield "run:run", "run:engine", "run:workflow"
        for number, activity in self.rows("select rowid, activity from activations"):
            yield _name("activation", number), "run:engine", _name("activity", activity)

    def memberships(self) -> Iterator[tuple[str, ...]]:
        for relation, place in self.rows("select relation, place from tuples"):
            yield _stored(relation, None), _stored(relation, place)
        for file, owner, place in self._files("value"):
            yield _stored(owner, place), file

    def derivations(self) -> Iterator[tuple[str, ...]]:
        for relation, place, parent, its_place in self.rows("select distinct * from lineage"):
            yield _stored(relation, place), _stored(parent, its_place)
        for file, owner, _ in self._files("output"):
            yield file, _stored(owner, None)
        for file, owner, _ in self._files("input"):
            yield _stored(owner, None), file

    def generations(self) -> Iterator[tuple[str, ...]]:
        for file, _, _ in self._files("output"):
            yield file, "run:run"
        for relation, place in self.rows("select relation, place from tuples"):
            if relation in self.plans and (maker := self._maker(relation, place)):
                yield _stored(relation, place), maker

    def usages(self) -> Iterator[tuple[str, ...]]:
        used = "select distinct path, sha256 from files where role in ('workflow', 'program', 'input')"
        for path, sha256 in self.rows(used):
            yield "run:run", _name("file", path, sha256)
        for activation, source, place in self._inputs(within_fragment=False):
            yield activation, _stored(source, place)
        members = """select number, parent_relation, parent_place from more_parents
                     join activities on name = relation and operator = 'Reduce'
                     join last on activity = relation and last.place = more_parents.place"""
        for number, parent, its_place in self.rows(members):
            yield _name("activation", number), _stored(parent, its_place)

    def communications(self) -> Iterator[tuple[str, ...]]:
        for activation, source, place in self._inputs(within_fragment=True):
            if place and (earlier := self._maker(source, place)):
                yield activation, earlier

    def _files(self, role: str) -> Iterator[tuple[str, str, str | None]]:
        for path, sha256, owner, place in self.rows(
            "select path, sha256, owner, place from files where role = ?", [role]
        ):
            yield _name("file", path, sha256), owner, place

    def _inputs(self, *, within_fragment: bool) -> Iterator[tuple[str, str, str | None]]:
        """Each last attempt, with a relation that it consumed and the place there."""
        for name, activity in self.plans.items():
            for source in json.loads(activity["inputs"]):
                is_within = source in self.plans and self.plans[source]["fragment"] == activity["fragment"]
                if is_within == within_fragment:
                    for number, place in self.rows("select number, place from last where activity = ?", [name]):
                        yield _name("activation", number), source, place

    def _maker(self, activity: str, place: str) -> str | None:
        """The activation that the tuple at this place came from."""
        for prefix in (None, *prefixes(place)):
            for (number,) in self.rows("select number from last where activity = ? and place is ?", [activity, prefix]):
                return _name("activation", number)
        return None


def _name(kind: str, *parts: object) -> str:
    return "/".join([f"run:{kind}", *(quote(str(part), safe="") for part in parts if part is not None)])


def _stored(relation: str, place: str | None) -> str:
    return _name("relation", relation) if place is None else _name("tuple", relation, place)


def _qualified(name: str) -> dict[str, str]:
    return {"$": name, "type": "xsd:QName"}


def _whole(number: int | None) -> dict[str, str] | None:
    return None if number is None else {"$": str(number), "type": "xsd:int" if number < 2**31 else "xsd:long"}


def _period(started: float, ended: float | None) -> dict[str, Any]:
    times = {"prov:startTime": moment(started), "prov:endTime": moment(ended)}
    return {key: time and time.isoformat() for key, time in times.items()}
