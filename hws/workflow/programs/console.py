"""Any console program or script as an activity's program. Each activation is one process.

`subprocess` spends a fifth as long on each as a small program runs, so the runner uses `posix_spawn` directly.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic, time
from typing import Any

from hws.errors import InputError, expect_type, suggest
from hws.support import children
from hws.workflow.fingerprints import ProgramFingerprint, scripts
from hws.workflow.model import Activation, Activity, Outcome, Row, Runnable, Runner, WorkflowRun
from hws.workflow.params import Params
from hws.workflow.programs import exchange

_INTERPRETERS = {".py": sys.executable, ".r": "Rscript", ".sh": "sh"}
#: After this long, the results so far go on before more programs start.
_AHEAD_SECONDS = 0.05
_NEW_LOG = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_STREAMS = [
    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
    (os.POSIX_SPAWN_OPEN, 1, exchange.STDOUT, _NEW_LOG, 0o666),
    (os.POSIX_SPAWN_OPEN, 2, exchange.STDERR, _NEW_LOG, 0o666),
]
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d]\w*\})\}|(?<!\$)\{([^{}]+)\}")
#: The options after which shells and interpreters expect code.
_CODE_OPTION = re.compile(r"-[a-z]*[ce]")


class Program(Runnable):
    """A command as a list of words, in which `{column}` stands for a value of the tuple."""

    def __init__(self, command: Sequence[Any] | str | os.PathLike[str]) -> None:
        expect_type("command", command, Iterable | os.PathLike, "a list of words")
        listed = [command] if isinstance(command, str | os.PathLike) else command
        self.words = [os.path.abspath(word) if isinstance(word, os.PathLike) else str(word) for word in listed]
        if not self.words:
            raise ValueError("a Program needs a command, as in Program(['sort', 'input.csv'])")
        self.name = Path(next(filter(scripts.is_script, self.words[:3]), self.words[0])).stem

    def __str__(self) -> str:
        return shlex.join(self.words)

    def command(self, here: Path) -> list[str]:
        """With the executable and the files that it names as full paths."""
        first, *rest = self.words
        rest = [_anchored(word, here) for word in rest]
        if "{" in first:
            return [first, *rest]
        path = ("/" not in first and shutil.which(first)) or locate(first, here)
        if not (path and os.path.isfile(path)):
            hint = "; give the command as a list of words, since no shell splits it" if " " in first else ""
            raise InputError(f'there is no program "{first}" on the PATH, in {here} or in the working directory{hint}')
        if os.access(path, os.X_OK) and not (scripts.is_script(path) and not scripts.has_shebang(path)):
            return [os.path.abspath(path), *rest]
        if interpreter := _INTERPRETERS.get(Path(path).suffix.lower()):
            return [*Program([interpreter]).command(here), path, *rest]
        raise InputError(f"{path} is not executable; name its interpreter first, or chmod +x it")

    def check(self, here: Path) -> None:
        executable, *rest = self.command(here)
        is_run = rest and scripts.is_interpreter(executable) and scripts.is_script(rest[0]) and "{" not in rest[0]
        if is_run and not os.path.isfile(rest[0]):
            raise InputError(f'there is no script "{rest[0]}" in {here} or in the working directory')

    def scripts(self, here: Path) -> list[str]:
        executable, *rest = self.command(here)
        found = [executable, *filter(scripts.is_script, rest)]
        return [path for path in found if os.path.isabs(path) and os.path.isfile(path)]

    def fingerprint(self, here: Path, params: Params) -> ProgramFingerprint:
        used = [params.data[name] for name in params if any(f"{{{name}}}" in word for word in self.words)]
        named = [_anchored(value, here) for value in used if isinstance(value, str)]
        return scripts.fingerprint(self.words, [*self.command(here), *named], self.scripts(here))

    def runner(self, run: WorkflowRun, activity: Activity) -> Runner:
        return ConsoleRunner(self.command(run.definition.here), run, activity)


class ConsoleRunner(Runner):
    def __init__(self, words: list[str], run: WorkflowRun, activity: Activity) -> None:
        self.words = words
        self.activity = activity
        self.params, self.here = run.definition.params, run.definition.here
        #: For each word with a placeholder: text, escaped braces, a name, text again, and so on.
        self.pieces = {at: _PLACEHOLDER.split(word) for at, word in enumerate(words) if _PLACEHOLDER.search(word)}
        #: The positions of words that an interpreter will read as code.
        self.code = {
            at
            for at in range(2, len(words))
            if _CODE_OPTION.fullmatch(words[at - 1])
            and scripts.is_interpreter(next((word for word in words[at - 1 :: -1] if not word.startswith("-")), ""))
        }
        #: From `run_ahead`: the tuples and commands of the prepared activations, and how those that ran went.
        self.ready: dict[Activation, tuple[list[Row], list[str]]] = {}
        self.problems: dict[Activation, str | None] = {}
        self.mark = children.new_mark()
        self.environment = {**os.environb, children.MARK.encode(): self.mark.encode()}
        self.group_killer = children.group_killer()
        # A mere group would be stopped for good if it read the terminal. A session costs more to make.
        self.own_group: dict[str, Any] = {"setsid": True} if _has_terminal() else {"setpgroup": 0}
        self.home = os.open(".", os.O_RDONLY)
        for descriptor in map(int, os.listdir("/dev/fd")):  # Such as the MPI launcher's socket.
            with suppress(OSError):
                os.set_inheritable(descriptor, descriptor < 3)

    def run_ahead(self, activations: Sequence[Activation]) -> None:
        with suppress(InputError, OSError):  # `call` will meet the same error, and report it.
            for activation in activations:
                self.ready[activation] = self._prepare(activation)
            deadline = (now := time()) + _AHEAD_SECONDS
            for activation, (_, words) in self.ready.items():
                problem = self.problems[activation] = self._run(words, activation)
                activation.started, now = now, time()
                activation.seconds = now - activation.started
                if problem or now > deadline:
                    break

    def call(self, activation: Activation) -> Outcome:
        rows, words = self.ready.pop(activation) if activation in self.ready else self._prepare(activation)
        if problem := self.problems.pop(activation) if activation in self.problems else self._run(words, activation):
            raise exchange.failure(f"{shlex.join(words):.300} {problem}", activation.make_folder())
        return exchange.outcome(self.activity, activation, rows)

    def close(self) -> None:
        os.close(self.home)

    def _prepare(self, activation: Activation) -> tuple[list[Row], list[str]]:
        """Makes the folder, and fills in the command. A word stays one word."""
        rows, words = activation.rows, list(self.words)
        for at, pieces in self.pieces.items():
            words[at] = pieces[0]
            for index in range(1, len(pieces), 3):
                escaped, name, text = pieces[index : index + 3]
                words[at] += (escaped or self._text(at, name, rows, activation)) + text
        exchange.prepare(activation, rows)
        activation.seed  # noqa: B018 (it is computed now, before a child has emptied the processor's caches)
        return rows, words

    def _text(self, at: int, name: str, rows: list[Row], activation: Activation) -> str:
        """What `{name}` stands for in the word at this position."""
        if name in rows[0]:
            value = rows[0][name]
            if name not in self.activity.by and any(row.get(name) != value for row in rows[1:]):
                raise InputError(f"{{{name}}} differs within the group; add it to by=, or read it from input.csv")
            if isinstance(value, str) and value.startswith("../") and os.path.exists(value):
                value = os.path.abspath(value)  # No link in the folder can stand for it.
        elif name in self.params or name == "seed":
            value = self.params.get(name, activation.seed)
            value = _anchored(value, self.here) if isinstance(value, str) else value
        elif not name.isidentifier() or at in self.code or re.search(r"\s", self.words[at]):
            return f"{{{name}}}"
        else:
            problem = f"{{{name}}} names no column (for the braces themselves, double them)"
            raise InputError(f"{problem}; {suggest(name, rows[0])}")
        text = exchange.text_of(value)
        if at in self.code and text and shlex.quote(text) != text:
            raise InputError(f"{{{name}}} would put {text!r:.80} into code; pass it as an argument of its own")
        return text

    def _run(self, words: list[str], activation: Activation) -> str | None:
        """Returns what went wrong, if anything."""
        folder, status = activation.make_folder(), None
        self.environment[b"PWD"], self.environment[b"HWS_SEED"] = os.fsencode(folder), b"%d" % activation.seed
        try:
            os.chdir(folder)  # posix_spawn takes no folder. The engine's other threads use no relative paths.
            pid = os.posix_spawnp(
                words[0], words, self.environment, file_actions=_STREAMS, setsigdef=_IGNORED_BY_PYTHON, **self.own_group
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{words[0]} cannot be started: {getattr(error, 'strerror', error)}") from None
        finally:
            os.fchdir(self.home)
        try:
            self.group_killer.watch(pid)
            status = _wait(pid, self.activity.timeout)
        finally:
            self.group_killer.end(pid, self.mark if status is None else None)
        if status is None:
            return f"timed out after {self.activity.timeout:g} s"
        return children.ending(status) if status else None


def _wait(pid: int, timeout: float | None) -> int | None:
    """Its status, or None if its time ran out."""
    if timeout is None:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    deadline, timer = monotonic() + timeout, threading.Timer(timeout, children.kill_group, [pid])
    timer.daemon = True  # A stop signal may come at any line, and the rank's end must not wait for the timer.
    try:
        timer.start()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    finally:
        timer.cancel()
    return None if status and monotonic() >= deadline else status


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def locate(word: str, here: Path) -> str | None:
    """What a relative path means beside the workflow's file, or else in the working directory."""
    found = (os.path.abspath(os.path.join(folder, word)) for folder in (here, ""))
    return next(filter(os.path.exists, found), None) if word else None


def _anchored(word: str, here: Path) -> str:
    """A program starts in an empty folder, so a word that names an existing file becomes its full path."""
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    looks_like_path = value.strip("./") and ("." in value or "/" in value) and not os.path.isabs(value)
    if looks_like_path and os.path.normpath(value) not in (exchange.INPUT, exchange.OUTPUT):
        return f"{option}{equals}{locate(value, here) or value}"
    return word
