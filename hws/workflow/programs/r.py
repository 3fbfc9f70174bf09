"""An R function as a program. Each rank keeps one interpreter for it, so the script is loaded once."""

from __future__ import annotations

import datetime
import numbers
import os
import select
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.errors import InputError
from hws.workflow.activation import Activation
from hws.workflow.model import Activity, Row
from hws.workflow.programs import arguments, children, exchange, folder
from hws.workflow.programs.base import Fingerprint, Outcome, Runnable, Runner
from hws.workflow.reuse import scripts

if TYPE_CHECKING:
    from hws.workflow.params import Params
    from hws.workflow.run import Run

#: A request is a line each for the seed, the columns' classes and the folder.
#: The reply is "error", or "ok" and the positions of the columns that hold text.
_SERVER = r"""
local({
  words <- commandArgs(trailingOnly = TRUE)
  requests <- file("stdin", "r")
  replies <- file(words[3], "w", raw = TRUE)
  source(words[1], chdir = TRUE)
  program <- get(words[2], envir = globalenv(), mode = "function")

  exact <- function(values) {
    if (!is.double(values) || is.object(values)) return(values)
    text <- sprintf("%.15g", values)
    lossy <- which(suppressWarnings(as.numeric(text)) != values)
    text[lossy] <- sprintf("%.17g", values[lossy])
    replace(text, is.na(values) & !is.nan(values), NA)
  }

  activate <- function(classes) {
    rows <- read.csv("input.csv", colClasses = "character", na.strings = "", check.names = FALSE,
                     encoding = "UTF-8", blank.lines.skip = FALSE)
    rows[] <- Map(function(values, class) match.fun(paste0("as.", class))(values), rows, classes)
    result <- program(rows)
    if (is.logical(result) && is.null(names(result))) result <- list(.keep = result)
    if (is.null(result)) stop("the function returned NULL, not a data frame or a named list")
    result <- as.data.frame(as.list(result), check.names = FALSE)
    is_text <- vapply(result, function(values) is.character(values) || is.factor(values), TRUE)
    result[] <- lapply(result, exact)
    write.csv(result, "output.csv", row.names = FALSE, na = "")
    paste(c("ok", which(is_text) - 1L), collapse = " ")
  }

  while (length(request <- readLines(requests, 3)) == 3) {
    setwd(request[3])
    logs <- list(file("stdout.txt", "w"), file("stderr.txt", "w"))
    sink(logs[[1]])
    sink(logs[[2]], type = "message")
    set.seed(as.integer(request[1]))
    reply <- tryCatch(activate(strsplit(request[2], " ")[[1]]), error = function(error) {
      message("Error: ", conditionMessage(error))
      "error"
    })
    sink(type = "message")
    sink()
    lapply(logs, close)
    writeLines(reply, replies)
    flush(replies)
  }
})
"""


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

    def fingerprint(self, here: Path, params: Params) -> Fingerprint:
        return scripts.fingerprint([self.script, self.name], [], self.scripts(here))

    def runner(self, activity: Activity, run: Run) -> Runner:
        return RRunner(self.scripts(run.here)[0], self.name, activity)


class RRunner(Runner):
    def __init__(self, script: str, function: str, activity: Activity) -> None:
        self.script = script
        self.function = function
        self.activity = activity
        self.mark = children.new_mark()
        self.interpreter: subprocess.Popen[bytes] | None = None

    def call(self, activation: Activation) -> Outcome:
        rows = activation.rows
        place = folder.prepare(activation, rows)
        self.interpreter = self.interpreter or self._start(activation.step.folder)
        classes = " ".join(_r_class(name, rows) for name in exchange.columns_of(rows))
        status, *texts = self._ask(f"{activation.seed}\n{classes}\n{place}\n", place)
        if status != b"ok":
            raise folder.failure(f"{self.function}() failed", place)
        return folder.outcome(activation, rows, list(map(int, texts)))

    def close(self) -> None:
        if self.interpreter:
            self._end()

    def _start(self, home: str) -> subprocess.Popen[bytes]:
        warden = children.warden()
        home = f"{home}/R-{children.new_mark()}"
        os.mkdir(home)
        Path(home, "serve.R").write_text(_SERVER)
        self.log = f"{home}/log.txt"
        reading, writing = os.pipe()
        self.replies = open(reading, "rb")  # noqa: SIM115
        command = ["Rscript", "serve.R", self.script, self.function, f"/dev/fd/{writing}"]
        # It ends by a kill, so it cannot remove its temporary folder.
        environment = {**os.environ, children.MARK: self.mark, "TMPDIR": home}
        with open(self.log, "wb") as log, open(writing, "wb"):
            interpreter = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                cwd=home,
                env=environment,
                start_new_session=True,
            )
        warden.watch(interpreter.pid)
        return interpreter

    def _ask(self, request: str, place: str) -> list[bytes]:
        assert self.interpreter and self.interpreter.stdin
        with suppress(BrokenPipeError):  # The missing reply tells of it.
            self.interpreter.stdin.write(os.fsencode(request))
        if not select.select([self.replies], [], [], self.activity.timeout)[0]:
            self._end()
            raise folder.failure(f"{self.function}() timed out after {self.activity.timeout:g} s", place)
        if not (reply := self.replies.readline()):
            with suppress(subprocess.TimeoutExpired):
                self.interpreter.wait(1)
            raise folder.failure(f"R {children.ending(self._end())}", place, self.log)
        return reply.split()

    def _end(self) -> int:
        interpreter, self.interpreter = self.interpreter, None
        assert interpreter
        children.warden().end(interpreter.pid, self.mark)
        with interpreter, self.replies:
            return interpreter.wait()


def _r_class(name: str, rows: list[Row]) -> str:
    classes = {_class_of(row[name]) for row in rows if row.get(name) is not None} or {"logical"}
    return classes.pop() if len(classes) == 1 else "character"


def _class_of(value: Any) -> str:
    if isinstance(value, bool):
        return "logical"
    if isinstance(value, numbers.Real):  # R has no exact type for a larger integer.
        return "character" if isinstance(value, numbers.Integral) and abs(int(value)) > 2**53 else "numeric"
    return "Date" if type(value) is datetime.date else "character"
