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
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.messages import secrets
from hws.support import children
from hws.workflow.fingerprints import ProgramFingerprint, scripts
from hws.workflow.model import Activation, Activity, Outcome, Row, Runnable, Runner, WorkflowRun
from hws.workflow.params import Params
from hws.workflow.programs import exchange
from hws.workflow.programs.console import locate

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
        return list(filter(None, [locate(self.script, here)]))

    def keeps_process(self, activity: Activity) -> bool:
        return True

    def fingerprint(self, here: Path, params: Params) -> ProgramFingerprint:
        return scripts.fingerprint([self.script, self.name], [], self.scripts(here))

    def runner(self, run: WorkflowRun, activity: Activity) -> Runner:
        return RRunner(self.scripts(run.definition.here)[0], self.name, run, activity)


class RRunner(Runner):
    def __init__(self, script: str, function: str, run: WorkflowRun, activity: Activity) -> None:
        self.script, self.function = script, function
        self.run, self.activity = run, activity
        self.process: subprocess.Popen[bytes] | None = None

    def call(self, activation: Activation) -> Outcome:
        rows, timeout = activation.rows, self.activity.timeout or math.inf
        folder = exchange.prepare(activation, rows)
        is_first, process = not self.process, self.process or self._start()
        classes = " ".join(_r_class(name, rows) for name in exchange.columns_of(rows))
        with suppress(BrokenPipeError):  # The missing reply will show that R has ended.
            self.requests.write(os.fsencode(f"{activation.seed}\n{classes}\n{folder}\n"))
        deadline = time.monotonic() + timeout
        while not (is_ready := select.select([self.replies], [], [], min(_LOOK_SECONDS, timeout))[0]):
            if process.poll() is not None:
                break
            if time.monotonic() >= deadline:
                self.close()
                raise exchange.failure(f"{self.function}() timed out after {timeout:g} s", folder)
        if not (is_ready and (reply := self.replies.readline().split())):
            with suppress(subprocess.TimeoutExpired):  # For its own status, and not that of the kill.
                process.wait(1)
            self.close()
            raise exchange.failure(f"R {children.ending(process.returncode)}", folder, str(self.log))
        if is_first:  # Now, since a rank that is killed never comes to `close`.
            self._clean_log()
        if reply[0] != b"ok":
            raise exchange.failure(f"{self.function}() failed", folder)
        return exchange.outcome(self.activity, activation, rows, list(map(int, reply[1:])))

    def close(self) -> None:
        """Kills R with all that it has started."""
        if process := self.process:
            self.process = None
            children.group_killer().end(process.pid, self.mark)
            self._clean_log()
            with self.requests, self.replies:
                process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        group_killer, self.mark = children.group_killer(), children.new_mark()
        (home := Path(self.run.folder_of(self.activity.name), f"R-{self.mark}")).mkdir()
        (home / "serve.R").write_text(_SERVER)
        self.log = home / "log.txt"
        (its_requests, requests), (replies, its_replies) = os.pipe(), os.pipe()
        self.requests = open(requests, "wb", buffering=0)  # noqa: SIM115
        self.replies = open(replies, "rb")  # noqa: SIM115
        with open(self.log, "ab") as log, open(its_requests, "rb"), open(its_replies, "wb"):
            self.process = subprocess.Popen(
                ["Rscript", "serve.R", self.script, self.function, f"/dev/fd/{its_requests}", f"/dev/fd/{its_replies}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[its_requests, its_replies],
                cwd=home,
                # It ends by a kill, so it cannot remove its temporary folder.
                env={**os.environ, children.MARK: self.mark, "TMPDIR": str(home)},
                start_new_session=True,
            )
        group_killer.watch(self.process.pid)
        return self.process

    def _clean_log(self) -> None:
        """The script may have printed a secret while it was loaded. In place, since R still appends to the file."""
        text = self.log.read_text(encoding="utf-8", errors="surrogateescape")
        if (clean := secrets.hide(text)) != text:
            self.log.write_text(clean, encoding="utf-8", errors="surrogateescape")


def _r_class(name: str, rows: list[Row]) -> str:
    classes = {_class_of(row[name]) for row in rows if row.get(name) is not None} or {"logical"}
    return classes.pop() if len(classes) == 1 else "character"


def _class_of(value: Any) -> str:
    if isinstance(value, bool):
        return "logical"
    if isinstance(value, numbers.Real):  # R has no exact type for a larger integer.
        return "character" if isinstance(value, numbers.Integral) and abs(int(value)) > 2**53 else "numeric"
    return "Date" if type(value) is datetime.date else "character"
