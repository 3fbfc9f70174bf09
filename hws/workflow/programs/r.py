"""An R function as a program. Each rank keeps one interpreter for it, so the script is loaded once.

Requests and replies have pipes of their own, so nothing that the function reads or prints can disturb them.
"""

from __future__ import annotations

import datetime
import math
import numbers
import os
import select
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.support import children, secrets
from hws.workflow.fingerprints import scripts
from hws.workflow.model.activation import Activation, ActivityContext
from hws.workflow.model.activity import Activity
from hws.workflow.model.params import Params
from hws.workflow.model.program import Outcome, ProgramFingerprint, Runnable, Runner
from hws.workflow.model.tuples import Row
from hws.workflow.programs import arguments, exchange, folder

#: R's children inherit its pipes, so its end may not show there.
_LOOK_SECONDS = 0.2

#: A request is a line each for the seed, the columns' classes and the folder.
#: The reply is "error", or "ok" and the positions of the columns that hold text.
_SERVER = r"""
local({
  words <- commandArgs(trailingOnly = TRUE)
  requests <- file(words[3], "r", raw = TRUE)
  replies <- file(words[4], "w", raw = TRUE)
  source(words[1], chdir = TRUE)
  program <- get(words[2], envir = globalenv(), mode = "function")

  exact <- function(values) {
    if (!is.double(values) || is.object(values)) return(values)
    text <- sprintf("%.15g", values)
    lossy <- which(suppressWarnings(as.numeric(text)) != values)
    text[lossy] <- sprintf("%.17g", values[lossy])
    replace(text, is.na(values) & !is.nan(values), NA)
  }

  activate <- function(classes, folder) {
    rows <- read.csv("input.csv", colClasses = "character", na.strings = "", check.names = FALSE,
                     encoding = "UTF-8", blank.lines.skip = FALSE)
    rows[] <- Map(function(values, class) match.fun(paste0("as.", class))(values), rows, classes)
    result <- program(rows)
    if (is.logical(result) && is.null(names(result))) result <- list(.keep = result)
    if (is.null(result)) stop("the function returned NULL, not a data frame or a named list")
    result <- as.data.frame(as.list(result), check.names = FALSE)
    is_text <- vapply(result, function(values) is.character(values) || is.factor(values), TRUE)
    result[] <- lapply(result, exact)
    # The function may have moved. A lone missing value without quotes would be a blank line, which is no row.
    write.csv(result, file.path(folder, "output.csv"), row.names = FALSE, na = '""')
    paste(c("ok", which(is_text) - 1L), collapse = " ")
  }

  while (length(request <- readLines(requests, 3)) == 3) {
    setwd(request[3])
    logs <- list(file("stdout.txt", "w"), file("stderr.txt", "w"))
    sink(logs[[1]])
    sink(logs[[2]], type = "message")
    set.seed(as.integer(request[1]))
    reply <- tryCatch(activate(strsplit(request[2], " ")[[1]], request[3]), error = function(error) {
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


class RInterpreter:
    def __init__(self, script: str, function: str, parent_folder: str) -> None:
        group_killer = children.group_killer()
        self.mark = children.new_mark()
        home = f"{parent_folder}/R-{self.mark}"
        os.mkdir(home)
        Path(home, "serve.R").write_text(_SERVER)
        self.log = f"{home}/log.txt"
        self.has_loaded = False
        (its_requests, requests), (replies, its_replies) = os.pipe(), os.pipe()
        self.requests = open(requests, "wb", buffering=0)  # noqa: SIM115
        self.replies = open(replies, "rb")  # noqa: SIM115
        pipes = f"/dev/fd/{its_requests}", f"/dev/fd/{its_replies}"
        with open(self.log, "ab") as log, open(its_requests, "rb"), open(its_replies, "wb"):
            self.process = subprocess.Popen(
                ["Rscript", "serve.R", script, function, *pipes],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[its_requests, its_replies],
                cwd=home,
                # It ends by a kill, so it cannot remove its temporary folder.
                env={**os.environ, children.MARK: self.mark, "TMPDIR": home},
                start_new_session=True,
            )
        group_killer.watch(self.process.pid)

    def call(self, folder: str, classes: Sequence[str], seed: int, timeout: float | None) -> list[int] | None:
        """The positions of the output's columns of text, or None after an R error. Raises EOFError if R has ended."""
        with suppress(BrokenPipeError):  # The missing reply will show that R has ended.
            self.requests.write(os.fsencode(f"{seed}\n{' '.join(classes)}\n{folder}\n"))
        deadline = time.monotonic() + (timeout or math.inf)
        while not select.select([self.replies], [], [], min(_LOOK_SECONDS, timeout or math.inf))[0]:
            if self.process.poll() is not None:
                raise EOFError
            if time.monotonic() >= deadline:
                raise TimeoutError
        if not (reply := self.replies.readline()):
            with suppress(subprocess.TimeoutExpired):  # For its own status, and not that of the kill.
                self.process.wait(1)
            raise EOFError
        if not self.has_loaded:  # Now, since a rank that is killed never comes to `end`.
            self.has_loaded = True
            self._clean_log()
        status, *texts = reply.split()
        return list(map(int, texts)) if status == b"ok" else None

    def end(self) -> int:
        """Kills it with all that it has started, and returns its status."""
        children.group_killer().end(self.process.pid, self.mark)
        self._clean_log()
        with self.requests, self.replies:
            return self.process.wait()

    def _clean_log(self) -> None:
        """The script may have printed a secret while it was loaded. In place, since R still appends to the file."""
        log = Path(self.log)
        text = log.read_text(encoding="utf-8", errors="surrogateescape")
        if (clean := secrets.hide(text)) != text:
            log.write_text(clean, encoding="utf-8", errors="surrogateescape")
