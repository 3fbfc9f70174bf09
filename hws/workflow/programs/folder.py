"""An activation's folder, as a program in another process finds it and leaves it. No two attempts share one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pickle import dumps

from hws.errors import InputError
from hws.workflow.model.activation import Activation
from hws.workflow.model.activity import FILTER, SPLIT_MAP, Activity
from hws.workflow.model.program import Outcome
from hws.workflow.model.tuples import Row
from hws.workflow.programs import exchange

STDOUT, STDERR = "stdout.txt", "stderr.txt"
OWN_FILES = (exchange.INPUT, exchange.OUTPUT, STDOUT, STDERR)

_LAST_BYTES, _LAST_LINES = 2000, 12


def prepare(activation: Activation, rows: Sequence[Row]) -> str:
    folder = activation.make_folder()
    exchange.write_input(folder, rows)
    for value in {value for row in rows for value in row.values() if type(value) is str}:
        if _names_a_path(value):
            _link(folder, os.path.normpath(value))
    return folder


def outcome(
    activity: Activity, activation: Activation, rows: Sequence[Row], texts: Sequence[int] | None = None
) -> Outcome:
    """`texts` are the positions of the columns of text, if the program can tell."""
    operator, types = activity.operator, activity.columns or {}
    folder = activation.make_folder()
    try:
        outputs = exchange.read_output(folder, rows, types, texts)
    except InputError as error:
        raise failure(str(error), folder) from None
    if operator == FILTER:
        return outputs is None or (bool(outputs) and not _is_false_answer(outputs[0], rows[0]))
    if outputs is None:
        outputs = [activation.row]
    if len(outputs) != 1 and operator != SPLIT_MAP:
        raise failure(f"{exchange.OUTPUT} has {len(outputs)} rows below its header, and a {operator} gives one", folder)
    return list(map(dumps, outputs))


def failure(problem: str, folder: str, *other_logs: str) -> InputError:
    """With the end of what the program printed."""
    logs = (f"{folder}/{STDERR}", *other_logs, f"{folder}/{STDOUT}")
    words = next(filter(None, map(_tail, logs)), "")
    if words:
        problem += f"; its last words:{words}"
    return InputError(f"{problem}\n  its folder is {folder}")


def _names_a_path(text: str) -> bool:
    """A bare word is more likely a value than the folder of that name."""
    if "/" in text:
        return os.path.exists(text)
    return "." in text and os.path.isfile(text)


def _link(folder: str, path: str) -> None:
    """Makes a relative path in a tuple mean to the program what it means to the workflow."""
    if path.partition("/")[0] not in ("", ".", "..", *OWN_FILES):
        with suppress(FileExistsError):
            os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
            os.symlink(os.path.abspath(path), f"{folder}/{path}")


def _is_false_answer(output: Row, given: Row) -> bool:
    """One new column with a false value is an answer, not a tuple."""
    return len(output) == 1 and output.keys() != given.keys() and next(iter(output.values())) in (False, None)


def _tail(path: str) -> str:
    try:
        with open(path, "rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LAST_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
    except FileNotFoundError:
        return ""
    return "".join(f"\n    {line}" for line in lines[-_LAST_LINES:])
