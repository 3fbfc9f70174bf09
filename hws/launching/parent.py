"""The caller's side of ranks that it starts: it gives them jobs, and passes on what they print, and its own signals."""

from __future__ import annotations

import codecs
import io
import math
import os
import pickle
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from hws.errors import TopologyError
from hws.launching import folder as messages
from hws.launching import guard, launchers
from hws.launching.ending import Ending
from hws.launching.folder import Assignment, Folder, Order
from hws.launching.packing import Definitions, Packed
from hws.launching.rank import Options
from hws.report.progress import Progress, open_display
from hws.scheduler.control import signals
from hws.scheduler.job import DONE, FAILED
from hws.support import generators, secrets, staging
from hws.support.spill import scratch_folder

#: The caller's path comes first, since that may be how it has found hws.
_RANK_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from hws.launching.child import main; main(*sys.argv[1:3])"
_LOOK_SECONDS, _START_LOOK_SECONDS = 0.1, 0.01
#: How long output is still awaited after the launcher's end. A process that a filter started may keep the pipes.
_LAST_OUTPUT_SECONDS = 1.0
#: How long the ranks get to leave a job that has failed or was interrupted, to get its output through, or to end.
LEAVING_SECONDS = 5.0
_LINES_IN_MESSAGE = 12
_STOPPING = b"hws: stopping once the calls in progress return; a second interrupt ends the job now\n"


class Ranks:
    """A launcher and its ranks. None of them is left once it is closed, or once the caller has died."""

    def __init__(self, count: int | None, slurm: Mapping[str, Any] | None = None) -> None:
        """`slurm` has srun's options, for nodes of their own."""
        # Other nodes see the working directory, but not this one's temporary folder.
        self._is_shared = slurm is not None or (count != 1 and launchers.in_allocation())
        path = _new_folder(is_shared=self._is_shared)
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, path, ignore_errors=True)
            program = [sys.executable, "-c", _RANK_PROGRAM, path, socket.gethostname(), *map(str, sys.path)]
            command = launchers.command_for(count, program, slurm)
            guarded = [sys.executable, "-I", "-S", guard.__file__, str(os.getpid()), path, *command.words]
            pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            # A session of its own keeps the terminal's Ctrl-C from reaching the ranks.
            self._process = subprocess.Popen(guarded, env=command.environment, start_new_session=True, **pipes)
            undo.enter_context(self._process)
            self._pipes = undo.enter_context(selectors.DefaultSelector())
            self._undo = undo.pop_all()
        self._folder = Folder(Path(path))
        self._launcher = Path(command.words[0]).name
        self._environment = dict(os.environ)
        self._outputs = [_Output(self._folder.end_of_output, show) for show in (self._show_output, self._show_errors)]
        for pipe, output in zip((self._process.stdout, self._process.stderr), self._outputs, strict=True):
            self._pipes.register(pipe, selectors.EVENT_READ, output)  # type: ignore[arg-type]
        self._output_decoder, self._errors_decoder = (codecs.getincrementaldecoder("utf-8")("replace") for _ in "12")
        #: The end of what came on standard error.
        self._last_lines: deque[str] = deque(maxlen=_LINES_IN_MESSAGE)
        self._display: Progress | None = None
        self._orders = 0
        #: Both are known once they have started.
        self.count, self.slurm_job = 0, None
        #: False if they had ended before they could begin the last job.
        self.has_begun_job = False

    def wait_for_start(self) -> None:
        """Shows what srun says of the queue meanwhile."""
        while not self.count:
            if not self.are_alive():
                self._relay_the_rest(_LAST_OUTPUT_SECONDS)
                refusal = self._ending({})
                raise TopologyError(refusal.message if refusal else self._describe_end("the ranks could not start"))
            self._relay(_START_LOOK_SECONDS)
            self._look_at_folder()

    def are_alive(self) -> bool:
        return self._process.poll() is None and self._folder.path.is_dir()

    def free(self, keys: list[int]) -> None:
        with suppress(OSError):  # They have ended, and their caches with them.
            self._order(Order(keys))

    def run(self, packed: Packed, options: Options, stops: signals.StopRequests, *, is_last: bool = False) -> Ending:
        """After it, the ranks have either all left the job, or all ended."""
        options = replace(options, run_dir=(directory := options.choose_run_dir()))
        changed = {name: os.environ.get(name) for name, _ in os.environ.items() ^ self._environment.items()}
        job = Assignment(options, packed.parcel, sys.argv, sys.path, os.getcwd(), changed, secrets.export())
        began, self._display = time.time(), None if options.quiet else open_display()
        self._last_lines.clear()
        if self._orders:
            self._clear_folder()  # An interrupt may have kept the job before from doing so.
        try:
            with signals.on_stop_signals(stops.received.append), ExitStack() as self._helpers:
                order = self._order(Order([], job, is_last))
                is_over = self._follow(stops, can_save=bool(options.checkpoints))
        except BaseException:
            self.close(at_once=True)
            raise
        finally:
            if self._display:
                self._display.close()
            self._display = None
        self.has_begun_job = order not in self._folder.names()
        try:
            ending = self._ending(packed.originals)
        finally:
            self._clear_folder()
        if ending is None or not (ending.message or ending.counters) or (ending.status == DONE and not is_over):
            return Ending(FAILED, directory, self._unreported_failure(directory, began))
        if ending.status == DONE:
            generators.set_states(packed.generators, ending.generators)
        return ending

    def close(self, *, at_once: bool = False) -> None:
        with self._undo, suppress(OSError):
            try:
                if self.are_alive() and self.count and not at_once:
                    self._order(Order([], is_last=True))
                    self._relay_the_rest(LEAVING_SECONDS)
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(_LAST_OUTPUT_SECONDS)
            finally:
                self._process.send_signal(signal.SIGHUP)

    def _order(self, order: Order) -> str:
        self._folder.post(name := f"{messages.ORDER}{self._orders}", order)
        self._orders += 1
        for path in map(self._folder.path.joinpath, self._folder.names(messages.WAKE)):
            with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b"!")
        return name

    def _follow(self, stops: signals.StopRequests, *, can_save: bool) -> bool:
        """Returns whether all ranks have left the job, be it done or not."""
        passed_on, kill_at, over_at, is_killed = 0, math.inf, math.inf, False
        while self._process.poll() is None:
            self._relay(_LOOK_SECONDS)
            names, now = self._look_at_folder(), time.monotonic()
            if messages.OVER in names and not is_killed:
                over_at = min(over_at, now)
                if min(it.ends for it in self._outputs) >= self.count or now > over_at + LEAVING_SECONDS:
                    for output in self._outputs:
                        output.finish()
                    return True
                continue
            while passed_on < len(stops.received):
                passed_on += 1
                if not self._pass_on(stops.received[:passed_on], can_save):
                    kill_at = -math.inf
            if messages.END in names:
                kill_at = min(kill_at, now + LEAVING_SECONDS)
            if is_killed := now > kill_at:
                self._process.send_signal(signal.SIGHUP)
        self._relay_the_rest(_LAST_OUTPUT_SECONDS)
        return messages.OVER in self._folder.names()

    def _pass_on(self, received: list[str], can_save: bool) -> bool:
        """Tells the ranks of the last of these signals. False if they are to be killed instead."""
        if can_save and received.count("SIGINT") < 2:
            if received[-1] == "SIGINT":
                self._show_errors(_STOPPING)
            self._folder.post(messages.SAVE)
        elif not self.count or received.count("SIGINT") > 1 + can_save:
            return False
        else:
            self._folder.post(messages.END)
        return True

    def _look_at_folder(self) -> list[str]:
        names = []
        # A report that cannot be read, as when NFS has replaced the file meanwhile, is followed by another.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            names = self._folder.names()
            if messages.STARTED in names and not self.count:
                self.count, self.slurm_job = self._folder.read(messages.STARTED)
            if messages.WANTS_INPUT in names and self._process.stdin and not self._process.stdin.closed:
                # By a process, since a thread that waits for input could not be ended with the job.
                copier = self._helpers.enter_context(subprocess.Popen(["cat"], stdout=self._process.stdin))
                self._helpers.callback(copier.kill)
                self._process.stdin.close()
            if self._display and (counters := self._folder.read(messages.PROGRESS)):
                self._folder.remove(messages.PROGRESS)
                self._display.update(counters)
        return names

    def _ending(self, originals: Definitions) -> Ending | None:
        def files() -> Iterator[IO[bytes]]:
            for name in sorted(names, key=lambda name: int(name.removeprefix(messages.ENDING))):
                with self._folder.open(name) as file:
                    yield file

        names = self._folder.names(messages.ENDING)
        # NFS would keep a mapped file in the user's directory, and lose it if another node removed that.
        return Ending.of_all(files(), originals, may_map=not self._is_shared) if names else None

    def _clear_folder(self) -> None:
        for name in self._folder.names():
            if not name.startswith((messages.WAKE, messages.ORDER, messages.STARTED, ".")):
                self._folder.remove(name)

    def _relay(self, seconds: float) -> None:
        """Waits at most so long for output."""
        if not self._pipes.get_map():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            return
        for ready, _ in self._pipes.select(seconds):
            if data := os.read(ready.fd, 1 << 16):
                ready.data.take(data)
            else:
                ready.data.finish()
                self._pipes.unregister(ready.fileobj)

    def _relay_the_rest(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._pipes.get_map() and time.monotonic() < deadline:
            self._relay(_LOOK_SECONDS)

    def _show_output(self, data: bytes) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A job may write bytes that are no text.
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
        else:
            sys.stdout.write(self._output_decoder.decode(data))
        sys.stdout.flush()

    def _show_errors(self, data: bytes) -> None:
        text = self._errors_decoder.decode(data)
        self._last_lines += text.splitlines()
        if self._display and self._display.is_live and text.endswith("\n"):
            self._display.log(text)
        else:
            sys.stderr.write(text)
            sys.stderr.flush()

    def _unreported_failure(self, directory: Path, began: float) -> str:
        """A rank that crashes leaves its message in the run directory, and one that is killed leaves none."""
        with suppress(OSError):
            if (directory / "error.txt").stat().st_mtime >= began:
                return (directory / "error.txt").read_text(encoding="utf-8").strip()
        if self._process.returncode is None:
            return "the job was interrupted"
        return self._describe_end("a rank was killed, perhaps for lack of memory, or could not start")

    def _describe_end(self, cause: str) -> str:
        said = "".join(f"\n  {line}" for line in self._last_lines if line.strip("-= "))
        return secrets.hide(f"{self._launcher} ended with status {self._process.returncode}: {cause}{said}")


def _new_folder(*, is_shared: bool) -> str:
    try:
        staging.sweep(parent := os.getcwd() if is_shared else scratch_folder())
        os.mkdir(path := os.path.abspath(os.path.join(parent, staging.new_name("hws-run"))), 0o700)
    except OSError as error:
        raise TopologyError(f"cannot make {error.filename} for the job's ranks: {error.strerror}") from None
    return path


class _Output:
    """Standard output or error of the ranks, less the markers by which they say that a job's is complete."""

    def __init__(self, marker: bytes, show: Callable[[bytes], None]) -> None:
        self._marker = marker
        self._show = show
        #: What may be the beginning of a marker.
        self._held = b""
        #: The markers of this job so far.
        self.ends = 0

    def take(self, data: bytes) -> None:
        parts = (self._held + data).split(self._marker)
        self.ends += len(parts) - 1
        before, first, rest = parts[-1].rpartition(self._marker[:1])
        parts[-1], self._held = (before, first + rest) if self._marker.startswith(first + rest) else (parts[-1], b"")
        if any(parts):
            self._show(b"".join(parts))

    def finish(self) -> None:
        if self._held:
            self._show(self._held)
        self._held, self.ends = b"", 0
