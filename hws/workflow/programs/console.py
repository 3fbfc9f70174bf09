"""Any console program or script as an activity's program. Each activation is one process.

`subprocess` spends a fifth as long on each as a small program runs, so `ProcessLauncher` uses `posix_spawn` directly.
"""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import time
from typing import Any

from hws.errors import InputError
from hws.support import children
from hws.support.errors import expect_type
from hws.workflow.fingerprints import scripts
from hws.workflow.model.activation import Activation, ActivityContext
from hws.workflow.model.params import Params
from hws.workflow.model.program import Outcome, ProgramFingerprint, Runnable, Runner
from hws.workflow.model.tuples import Row
from hws.workflow.programs import arguments, folder

_INTERPRETERS = {".py": sys.executable, ".r": "Rscript", ".sh": "sh"}
#: After this long, the results so far go on before more programs start.
_AHEAD_SECONDS = 0.05
_NEW_LOG = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_STREAMS = [
    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
    (os.POSIX_SPAWN_OPEN, 1, folder.STDOUT, _NEW_LOG, 0o666),
    (os.POSIX_SPAWN_OPEN, 2, folder.STDERR, _NEW_LOG, 0o666),
]
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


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
        rest = [arguments.anchored(word, here) for word in rest]
        if "{" in first:
            return [first, *rest]
        path = ("/" not in first and shutil.which(first)) or arguments.locate(first, here)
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
        named = [arguments.anchored(value, here) for value in used if isinstance(value, str)]
        return scripts.fingerprint(self.words, [*self.command(here), *named], self.scripts(here))

    def runner(self, context: ActivityContext) -> Runner:
        return ConsoleRunner(self.command(context.here), context)


@dataclass(slots=True)
class _Call:
    """An activation whose folder is ready."""

    rows: list[Row]
    words: list[str]
    folder: str
    seed: int
    has_run: bool = False
    problem: str | None = None


class ConsoleRunner(Runner):
    def __init__(self, command: list[str], context: ActivityContext) -> None:
        self.template = arguments.Template(command)
        self.activity = context.activity
        self.params = context.params
        self.here = context.here
        self.launcher = ProcessLauncher(self.activity.timeout)
        self.ahead: dict[Activation, _Call] = {}

    def run_ahead(self, activations: Sequence[Activation]) -> None:
        with suppress(InputError, OSError):  # `call` will meet the same error, and report it.
            for activation in activations:
                self.ahead[activation] = self._prepare(activation)
            now = time()
            deadline = now + _AHEAD_SECONDS
            for activation, call in self.ahead.items():
                started = now
                call.problem, call.has_run = self.launcher.run(call.words, call.folder, call.seed), True
                now = time()
                activation.note_early_run(started, now - started)
                if call.problem or now > deadline:
                    break

    def call(self, activation: Activation) -> Outcome:
        call = self.ahead.pop(activation, None) or self._prepare(activation)
        problem = call.problem if call.has_run else self.launcher.run(call.words, call.folder, call.seed)
        if problem:
            raise folder.failure(f"{shlex.join(call.words):.300} {problem}", call.folder)
        return folder.outcome(self.activity, activation, call.rows)

    def close(self) -> None:
        self.launcher.close()

    def _prepare(self, activation: Activation) -> _Call:
        rows = activation.rows
        words = self.template.fill(lambda name: self._value(name, rows, activation), rows[0])
        return _Call(rows, words, folder.prepare(activation, rows), activation.seed)

    def _value(self, name: str, rows: list[Row], activation: Activation) -> Any:
        if name not in rows[0]:
            value = activation.seed if name == "seed" and name not in self.params else self.params[name]
            return arguments.anchored(value, self.here) if isinstance(value, str) else value
        value = rows[0][name]
        if name not in self.activity.by and any(row.get(name) != value for row in rows[1:]):
            raise InputError(f"{{{name}}} differs within the group; add it to by=, or read it from input.csv")
        leads_up = isinstance(value, str) and value.startswith("../") and os.path.exists(value)
        return os.path.abspath(value) if leads_up else value  # No link in the folder can stand for it.


class ProcessLauncher:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.mark = children.new_mark()
        self.environment = {**os.environb, children.MARK.encode(): self.mark.encode()}
        self.group_killer = children.group_killer()
        # A mere group would be stopped for good if it read the terminal. A session costs more to make.
        self.own_group: dict[str, Any] = {"setsid": True} if _has_terminal() else {"setpgroup": 0}
        self.home = os.open(".", os.O_RDONLY)
        for descriptor in map(int, os.listdir("/dev/fd")):  # Such as the MPI launcher's socket.
            with suppress(OSError):
                os.set_inheritable(descriptor, descriptor < 3)

    def run(self, words: list[str], place: str, seed: int) -> str | None:
        """Returns what went wrong, if anything."""
        pid, status = self._spawn(words, place, seed), None
        try:
            self.group_killer.watch(pid)
            status = self._wait(pid)
        finally:
            self.group_killer.end(pid, self.mark if status is None else None)
        if status is None:
            return f"timed out after {self.timeout:g} s"
        return children.ending(status) if status else None

    def close(self) -> None:
        os.close(self.home)

    def _spawn(self, words: list[str], place: str, seed: int) -> int:
        self.environment[b"PWD"], self.environment[b"HWS_SEED"] = os.fsencode(place), b"%d" % seed
        try:
            os.chdir(place)  # posix_spawn takes no folder. The engine's other threads use no relative paths.
            return os.posix_spawnp(
                words[0], words, self.environment, file_actions=_STREAMS, setsigdef=_IGNORED_BY_PYTHON, **self.own_group
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{words[0]} cannot be started: {getattr(error, 'strerror', error)}") from None
        finally:
            os.fchdir(self.home)

    def _wait(self, pid: int) -> int | None:
        """None if its time ran out."""
        if self.timeout is None:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        has_timed_out = threading.Event()

        def cut_short() -> None:
            has_timed_out.set()
            children.kill_group(pid)

        timer = threading.Timer(self.timeout, cut_short)
        timer.daemon = True  # A stop signal may come at any line, and the rank's end must not wait for the timer.
        try:
            timer.start()
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finally:
            timer.cancel()
        return None if status and has_timed_out.is_set() else status


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
