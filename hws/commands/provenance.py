"""Answers questions about a workflow's run, during it or after, and exports its provenance."""

import argparse
import csv
import os
import sqlite3
import sys
from contextlib import nullcontext
from pathlib import Path

from hws.commands.arguments import Parser, positive_int
from hws.errors import InputError, TopologyError
from hws.migrations.workflows import clean_record
from hws.workflow.provenance import crate, database, lineage, prov_json, redaction

_ACTIONS = """actions:
  (none)          what each activity has done
  sql QUERY       print the answer as CSV
  why OUTPUT      where the rows of a saved file or a stored relation came from, or a file in a tuple
  prov            export W3C PROV-JSON
  crate           export a Workflow Run RO-Crate into the folder -o"""

_OVERVIEW = """
select activity, status, count(*) as activations, round(sum(seconds), 3) as seconds
from activations join activities on activity = name group by 1, 2 order by activities.rowid, 2
"""
#: The pragmas that only describe the file, without an argument and with one.
_FACT_PRAGMAS = {"user_version", "schema_version", "page_count", "page_size", "encoding", "function_list"}
_TABLE_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "integrity_check", "quick_check"}


def main(words: list[str]) -> int:
    parser = Parser("provenance", __doc__, _ACTIONS)
    parser.add_argument("run_dir", type=Path, metavar="RUN_DIR")
    parser.add_argument("action", nargs="?", choices=("sql", "why", "prov", "crate"), metavar="ACTION")
    parser.add_argument("subject", nargs="?", metavar="QUERY|OUTPUT")
    parser.add_argument("--row", type=positive_int, metavar="N", help="why: only this row, from 1")
    parser.add_pairs("--where", "why: only the rows with this value in this column")
    parser.add_argument("--limit", type=positive_int, default=10, metavar="N", help="why: tuples to show of many")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="prov: a file; crate: a folder")
    parser.add_argument("--license", default="not specified", help="crate: its licence, by name or URL")
    arguments = parser.parse_intermixed_args(words)
    if (arguments.action in ("sql", "why")) != (arguments.subject is not None):
        parser.error("sql takes a query, why takes an output, and the other actions take neither")
    if arguments.action == "crate" and not arguments.output:
        parser.error("crate needs -o FOLDER")
    try:
        with database.reading(arguments.run_dir, as_copy=arguments.action in ("why", "prov", "crate")) as connection:
            if arguments.action in ("prov", "crate"):
                clean_record(connection, redaction)
            if arguments.action in ("why", "prov"):
                connection.executescript(lineage.INDEXES)
            _act(connection, arguments)
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, sqlite3.Error, sqlite3.Warning) as error:
        raise TopologyError(str(error)) from None
    return 0


def _act(connection: sqlite3.Connection, arguments: argparse.Namespace) -> None:
    if arguments.action == "sql":
        cursor = _ask(connection, arguments.subject)
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(column[0] for column in cursor.description or ())
        writer.writerows(cursor)
    elif arguments.action == "why":
        keys = lineage.find(connection, arguments.subject, arguments.row, dict(arguments.where))
        for line in lineage.LineageTree(connection, arguments.limit).lines(keys):
            print(line)
    elif arguments.action == "prov":
        with open(arguments.output, "w", encoding="utf-8") if arguments.output else nullcontext(sys.stdout) as file:
            prov_json.export(connection, file)
    elif arguments.action == "crate":
        for path, reason in crate.export(connection, arguments.output, arguments.license).items():
            sys.stderr.write(f"hws: {path} is not in the crate: {reason}\n")
    else:
        print("{}: {}".format(*connection.execute("select name, status from run").fetchone()))
        for activity, status, count, seconds in connection.execute(_OVERVIEW):
            print(f"  {activity}: {count:,} {status}, in {seconds:g} s")


def _ask(connection: sqlite3.Connection, query: str) -> sqlite3.Cursor:
    connection.execute("pragma query_only = on")
    connection.set_authorizer(_authorise)
    try:
        return connection.execute(query)
    except sqlite3.DatabaseError as error:
        if "authoriz" in str(error):
            raise InputError("sql only reads the record: it takes no ATTACH, VACUUM, extension or setting") from None
        raise


def _authorise(action: int, first: str | None, second: str | None, *_: object) -> int:
    """Refuses what could reach another file, or lift `query_only`. VACUUM INTO counts as an ATTACH."""
    if action == sqlite3.SQLITE_PRAGMA:
        name = str(first).lower()
        is_allowed = name in _TABLE_PRAGMAS or (name in _FACT_PRAGMAS and second is None)
    else:
        is_allowed = action != sqlite3.SQLITE_ATTACH and (action, second) != (sqlite3.SQLITE_FUNCTION, "load_extension")
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY
