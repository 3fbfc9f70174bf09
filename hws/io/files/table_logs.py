"""Notices a table whose log has withdrawn files that still lie in its folder, as after an overwrite or a delete."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import unquote

from hws.errors import InputError
from hws.io.files.opening import Source

#: A commit of Delta Lake or of Databricks, and the folder that its names are relative to.
_COMMIT = re.compile(r"(.*/|)(?:_delta_log/\d+\.json|_committed_\d+)")
_SUMMARY = re.compile(r"(.*/|)_delta_log/\d+\.checkpoint\..*")
_REMEDY = "list the table's current files in `path`, or export it as plain Parquet"


def refuse_withdrawn_files(data: Iterable[Source], bookkeeping: list[Source]) -> None:
    present, logs = {source.path: source for source in data}, {source.path for source in bookkeeping}
    for log in bookkeeping:
        if (summary := _SUMMARY.fullmatch(log.path)) and f"{summary[1]}_delta_log/{0:020}.json" not in logs:
            raise InputError(f"{log}: this Delta table's early commits are gone, so some files may be old; {_REMEDY}")
        if commit := _COMMIT.fullmatch(log.path):
            for name in _withdrawn(log):
                if source := present.get(commit[1] + name) or present.get(commit[1] + unquote(name)):
                    raise InputError(f"{source}: {log} takes its rows out of the table; {_REMEDY}")


def _withdrawn(log: Source) -> Iterator[str]:
    with log.open() as file:
        lines = file.read().splitlines()
    for line in lines:
        with suppress(ValueError):  # A commit that was cut short has withdrawn nothing.
            match json.loads(line) if b'"remove' in line else None:
                case {"remove": {"path": str(name)}}:
                    yield name
                case {"removed": list(names)}:
                    yield from map(str, names)
