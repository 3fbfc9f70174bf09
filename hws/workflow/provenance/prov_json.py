"""Exports a run as a W3C PROV document.

Relations, stored tuples and files are entities, and activations are activities. A tuple that was not stored
is no entity, so an activation in the middle of a fragment is informed by the one before it.
"""

from __future__ import annotations

import datetime
import json
import sqlite3
import uuid
from typing import Any
from urllib.parse import quote

from prov.model import PROV, ProvDocument

from hws.workflow.provenance.lineage import prefixes


def moment(seconds: float | None) -> datetime.datetime | None:
    return None if seconds is None else datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)


def export(connection: sqlite3.Connection) -> str:
    run = connection.execute("select * from run").fetchone()
    document: Any = ProvDocument()
    document.add_namespace("hws", "urn:hws:")
    document.add_namespace("run", f"{uuid.uuid5(uuid.NAMESPACE_URL, str(tuple(run))).urn}#")
    version = json.loads(run["environment"])["packages"]["hws"]
    document.agent("run:engine", {"prov:type": PROV["SoftwareAgent"], "prov:label": f"hws {version}"})
    document.entity("run:workflow", {"prov:type": PROV["Plan"], "prov:label": run["name"], "hws:params": run["params"]})
    document.activity("run:run", moment(run["started"]), moment(run["ended"]), {"hws:status": run["status"]})
    document.wasAssociatedWith("run:run", "run:engine", "run:workflow")
    _add_tuples(document, connection)
    _add_files(document, connection)
    _add_activations(document, connection)
    return document.serialize(format="json", indent=1)


def _name(kind: str, *parts: object) -> str:
    return "/".join([f"run:{kind}", *(quote(str(part), safe="") for part in parts if part is not None)])


def _stored(relation: str, place: str | None) -> str:
    return _name("relation", relation) if place is None else _name("tuple", relation, place)


def _add_tuples(document: Any, connection: sqlite3.Connection) -> None:
    for (name,) in connection.execute("select name from relations"):
        document.collection(_stored(name, None), {"prov:label": name})
    for relation, place, value in connection.execute("select relation, place, value from tuples"):
        document.entity(_stored(relation, place), {"prov:value": value})
        document.hadMember(_stored(relation, None), _stored(relation, place))
    for relation, place, parent, its_place in connection.execute("select distinct * from lineage"):
        document.wasDerivedFrom(_stored(relation, place), _stored(parent, its_place))


def _add_files(document: Any, connection: sqlite3.Connection) -> None:
    for path, sha256, size in connection.execute("select distinct path, sha256, bytes from files"):
        facts = {"prov:location": path, "hws:sha256": sha256, "hws:bytes": size}
        document.entity(_name("file", path, sha256), {key: fact for key, fact in facts.items() if fact is not None})
    for path, sha256, _, role, owner, place in connection.execute("select * from files"):
        file = _name("file", path, sha256)
        if role == "output":
            document.wasDerivedFrom(file, _stored(owner, None))
            document.wasGeneratedBy(file, "run:run")
        elif role == "value":
            document.hadMember(_stored(owner, place), file)
        elif role == "input":
            document.wasDerivedFrom(_stored(owner, None), file)
    used = "select distinct path, sha256 from files where role in ('workflow', 'program', 'input')"
    for path, sha256 in connection.execute(used):
        document.used("run:run", _name("file", path, sha256))


def _add_activations(document: Any, connection: sqlite3.Connection) -> None:
    activities = {row["name"]: row for row in connection.execute("select * from activities")}
    for name, activity in activities.items():
        facts = {"prov:type": PROV["Plan"], "hws:operator": activity["operator"], "hws:program": activity["program"]}
        document.entity(_name("activity", name), facts)
    last: dict[tuple[str, str | None], str] = {}
    query = "select activations.rowid, * from activations left join reporters on reporter = id order by started"
    for row in connection.execute(query):
        last[row["activity"], row["place"]] = name = _name("activation", row["rowid"])
        facts = {f"hws:{key}": row[key] for key in ("status", "attempt", "host", "error") if row[key] is not None}
        facts["prov:label"] = row["activity"]
        document.activity(name, moment(row["started"]), moment(row["started"] + row["seconds"]), facts)
        document.wasAssociatedWith(name, "run:engine", _name("activity", row["activity"]))

    def before(activity: str, place: str) -> str | None:
        return next(filter(None, (last.get((activity, prefix)) for prefix in (None, *prefixes(place)))), None)

    for (activity, place), name in last.items():
        for source in json.loads(activities[activity]["inputs"]):
            if source in activities and activities[source]["fragment"] == activities[activity]["fragment"]:
                if place and (earlier := before(source, place)):
                    document.wasInformedBy(name, earlier)
            else:
                document.used(name, _stored(source, place))
    for relation, place in connection.execute("select relation, place from tuples"):
        if maker := before(relation, place):
            document.wasGeneratedBy(_stored(relation, place), maker)
    for relation, place, parent, its_place in connection.execute("select * from more_parents"):
        if activities.get(relation) and activities[relation]["operator"] == "Reduce" and (relation, place) in last:
            document.used(last[relation, place], _stored(parent, its_place))
