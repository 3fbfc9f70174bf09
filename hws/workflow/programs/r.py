"""An R function as a program. Each rank keeps one interpreter for it, so the script is loaded once."""

from __future__ import annotations

import datetime
import numbers
import os
import shutil
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.support import children
from hws.workflow.fingerprints import scripts
from hws.workflow.model.activation import Activation, ActivityContext
from hws.workflow.model.activity import Activity
from hws.workflow.model.params import Params
from hws.workflow.model.program import Outcome, ProgramFingerprint, Runnable, Runner
from hws.workflow.model.tuples import Row
from hws.workflow.programs import arguments, exchange, folder
from hws.workflow.programs.r_interpreter import RInterpreter


class RFunction(Runnable):
    """A function of an R script. It gets its tuples as a data frame, and returns one, a named list or a logical."""

    def __init__(self, script: str | os.PathLike[str], function: str) -> None:
        self.script = os.fspath(script)
        self.name = function

    def __str__(self) -> str:
        return f"{self.name} ({self.script})"

    def check(self, here: Path) -> None:
        if not shutil.which("Rscript"):
            raise InputError("there is no Rscript on the PATH; install R, or load its module")
        if not self.scripts(here):
            raise InputError(f'there is no script "{self.script}" in {here} or in the working directory')

    def scripts(self, here: Path) -> list[str]:
        return list(filter(None, [arguments.locate(self.script, here)]))

    def keeps_process(self, activity: Activity) -> bool:
        return True

    def fingerprint(self, here: Path, params: Params) -> ProgramFingerprint:
        return scripts.fingerprint([self.script, self.name], [], self.scripts(here))

    def runner(self, context: ActivityContext) -> Runner:
        return RRunner(self.scripts(context.here)[0], self.name, context)


class RRunner(Runner):
    def __init__(self, script: str, function: str, context: ActivityContext) -> None:
        self.script = script
        self.function = function
        self.context = context
        self.activity = context.activity
        self.interpreter: RInterpreter | None = None

    def call(self, activation: Activation) -> Outcome:
        rows, timeout = activation.rows, self.activity.timeout
        place = folder.prepare(activation, rows)
        self.interpreter = interpreter = self.interpreter or RInterpreter(
            self.script, self.function, self.context.folder
        )
        classes = [_r_class(name, rows) for name in exchange.columns_of(rows)]
        try:
            texts = interpreter.call(place, classes, activation.seed, timeout)
        except TimeoutError:
            self.close()
            raise folder.failure(f"{self.function}() timed out after {timeout:g} s", place) from None
        except EOFError:
            self.interpreter = None
            raise folder.failure(f"R {children.ending(interpreter.end())}", place, interpreter.log) from None
        if texts is None:
            raise folder.failure(f"{self.function}() failed", place)
        return folder.outcome(self.activity, activation, rows, texts)

    def close(self) -> None:
        if self.interpreter:
            self.interpreter.end()
            self.interpreter = None


def _r_class(name: str, rows: list[Row]) -> str:
    classes = {_class_of(row[name]) for row in rows if row.get(name) is not None} or {"logical"}
    return classes.pop() if len(classes) == 1 else "character"


def _class_of(value: Any) -> str:
    if isinstance(value, bool):
        return "logical"
    if isinstance(value, numbers.Real):  # R has no exact type for a larger integer.
        return "character" if isinstance(value, numbers.Integral) and abs(int(value)) > 2**53 else "numeric"
    return "Date" if type(value) is datetime.date else "character"
