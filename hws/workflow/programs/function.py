"""A Python function as a program."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from pickle import PicklingError, dumps, loads
from typing import Any

from hws.errors import InputError
from hws.workflow import model
from hws.workflow.fingerprints import ProgramFingerprint
from hws.workflow.fingerprints.values import Digester
from hws.workflow.model import Activation, Activity, Outcome, Runnable, Runner, WorkflowRun
from hws.workflow.params import Params


class PythonFunction(Runnable):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise ValueError(f"a program is a function, a Program or an RFunction, not {function!r:.80}")
        self.function = function
        self.inner = getattr(function, "func", function)  # Of a functools.partial.
        self.name = getattr(self.inner, "__name__", type(function).__name__).replace("<lambda>", "")

    def __str__(self) -> str:
        code = getattr(self.inner, "__code__", None)
        place = f" ({os.path.basename(code.co_filename)}:{code.co_firstlineno})" if code else ""
        return f"{self.name or 'lambda'}{place}"

    def scripts(self, here: Path) -> list[str]:
        code = getattr(self.inner, "__code__", None)
        return [code.co_filename] if code and os.path.isfile(code.co_filename) else []

    def keeps_process(self, activity: Activity) -> bool:
        return activity.is_isolated

    def fingerprint(self, here: Path, params: Params) -> ProgramFingerprint:
        return Digester().fingerprint(self.function, here)

    def runner(self, run: WorkflowRun, activity: Activity) -> Runner:
        return FunctionRunner(self.function, activity.operator)


class FunctionRunner(Runner):
    def __init__(self, function: Callable[[Any], Any], operator: str) -> None:
        self.function = function
        converters: dict[str, Callable[[Any], Outcome]] = {model.FILTER: bool, model.SPLIT_MAP: _many}
        self.convert = converters.get(operator, _one)

    def call(self, activation: Activation) -> Outcome:
        model.running.append(activation)
        try:
            return self.convert(self.function(loads(activation.packed)))
        finally:
            model.running.pop()


def _one(row: Any) -> list[bytes]:
    if type(row) is not dict:
        if not isinstance(row, Mapping):
            raise InputError(f"a tuple is a dict, but the function gave {row!r:.80}")
        row = dict(row)
    try:
        return [dumps(row)]
    except (PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"the function gave a value that cannot be sent to another rank: {error}") from None


def _many(rows: Any) -> list[bytes]:
    rows = [rows] if isinstance(rows, Mapping) else model.as_rows(rows)
    if not isinstance(rows, Iterable):
        raise InputError(f"the function must return a list of dicts, or yield them, but it gave {rows!r:.80}")
    return [_one(row)[0] for row in rows]
