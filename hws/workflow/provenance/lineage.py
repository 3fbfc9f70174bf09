"""Answers "where did this come from?" as an indented tree. It reads a copy of the record that has `INDEXES`."""

from __future__ import annotations

import itertools
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

from hws.errors import InputError, suggest

#: A stored tuple: its relation and its place.
Key = tuple[str, str]

#: The file has no indexes, as they would slow the run. `last` has the last attempt on each tuple, since SQLite takes
#: the other columns from the row with the maximum.
INDEXES = """
pragma temp_store = file;
create index tuples_by_place on tuples (relation, place);
create index parents_by_place on more_parents (relation, place);
create index files_by_place on files (owner, place);
create temp table last as select activations.rowid as number, *, max(started)
    from activations left join reporters on reporter = id group by activity, place;
create index temp.last_by_place on last (activity, place);
"""


def makers(connection: sqlite3.Connection, activity: str, place: str) -> Iterator[sqlite3.Row]:
    """The activations that a tuple at this place has come through. A SplitMap may have lengthened the place since."""
    for prefix in (None, *itertools.accumulate(place.split("."), "{}.{}".format)):
        yield from connection.execute("select * from last where activity = ? and place is ?", [activity, prefix])


def find(connection: sqlite3.Connection, what: str, row: int | None, where: Mapping[str, str]) -> list[Key]:
    """The tuples of a saved file or a stored relation, or those that hold a file."""
    name = os.path.normpath(what.replace("{instance}", "0"))
    files = connection.execute("select * from files where role in ('output', 'value')").fetchall()
    matches = [file for file in files if file["path"] == os.path.abspath(name)]
    matches = matches or [file for file in files if file["path"].endswith(f"/{name}")]
    relations = [relation for (relation,) in connection.execute("select name from relations")]
    if what not in relations and matches and matches[0]["role"] == "value":
        return list(dict.fromkeys((file["owner"], file["place"]) for file in matches))
    if what not in relations and not matches:
        outputs = [os.path.basename(file["path"]) for file in files if file["role"] == "output"]
        raise InputError(f'the run has no output or stored relation "{what}"; {suggest(what, outputs + relations)}')
    relation = what if what in relations else matches[0]["owner"]
    tuples = _tuples_of(connection, relation)
    if row is not None and row > len(tuples):
        raise InputError(f"{what} has {len(tuples):,} rows, so no row {row}")
    chosen = [found for found in (tuples[row - 1 : row] if row else tuples) if _matches(found["value"], where)]
    if not chosen:
        raise InputError(f"{what} has no such rows" if where else f"{what} has no rows")
    return [(relation, found["place"]) for found in chosen]


def _matches(value: str, where: Mapping[str, str]) -> bool:
    row = json.loads(value) if where else {}
    return all(name in row and text in (str(row[name]), json.dumps(row[name])) for name, text in where.items())


class LineageTree:
    """Of many tuples it shows the first `limit`, and of one that it has shown before only the name."""

    def __init__(self, connection: sqlite3.Connection, limit: int) -> None:
        self.connection = connection
        self.limit = limit
        self.shown: set[Key] = set()

    def lines(self, keys: Sequence[Key], indent: str = "") -> Iterator[str]:
        for key in keys[: self.limit]:
            if key in self.shown:
                yield f"{indent}{key[0]}[{key[1]}], as above"
            else:
                self.shown.add(key)
                yield from self._tuple(key, indent)
        if len(keys) > self.limit:
            yield f"{indent}... and {len(keys) - self.limit:,} more; --limit shows them"

    def _tuple(self, key: Key, indent: str) -> Iterator[str]:
        values = self._all("select value from tuples where relation = ? and place = ?", *key)
        yield f"{indent}{key[0]}[{key[1]}] {values[0]['value'] if values else '(not recorded yet)'}"
        indent += "  "
        for file in self._all("select * from files where owner = ? and place = ?", *key):
            yield f"{indent}holds {_file(file)}"
        (relation,) = self._all("select * from relations where name = ?", key[0])
        if relation["source"]:
            inputs = self._all("select * from files where owner = ? and place is null and role = 'input'", key[0])
            origins = [*map(_file, inputs[: self.limit]), *["..."] * (len(inputs) > self.limit)] or [relation["source"]]
            yield f"{indent}row {int(key[1]) + 1} of {', '.join(origins)}"
        else:
            yield from (f"{indent}{line}" for line in self._activations(relation["fragment"], key[1]))
            yield from self.lines(list(self._parents(key)), indent)

    def _activations(self, fragment: str, place: str) -> Iterator[str]:
        for activity in self._all("select * from activities where fragment = ? order by rowid desc", fragment):
            for found in makers(self.connection, activity["name"], place):
                facts = f"{found['status']} on {found['host']} in {found['seconds']:.3g} s"
                folder = f", in {found['folder']}" if found["folder"] else ""
                yield f"by {activity['operator']} {' '.join(activity['program'].split())}: {facts}{folder}"

    def _parents(self, key: Key) -> Iterator[Key]:
        for _, _, relation, place in self._all("select * from lineage where relation = ? and place = ?", *key):
            places = [row["place"] for row in _tuples_of(self.connection, relation)] if place is None else [place]
            yield from ((relation, one) for one in places)

    def _all(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self.connection.execute(query, values).fetchall()


def _tuples_of(connection: sqlite3.Connection, relation: str) -> list[sqlite3.Row]:
    found = connection.execute("select place, value from tuples where relation = ?", [relation])
    return sorted(found, key=lambda row: list(map(int, row["place"].split("."))))


def _file(file: sqlite3.Row) -> str:
    return f"{file['path']} (sha256 {file['sha256'][:16]})" if file["sha256"] else file["path"]
