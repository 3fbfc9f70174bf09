"""Ranks that a caller starts. `Ranks` is the caller's side, and `main` the program of each, which runs job after job.

They talk through a `Folder` that only its owner can enter. Each message is a pickle in a file of its own, and appears
whole or not at all. So there is no port for anyone to send to, and nodes need only a shared file system. Ranks look
at the folder less often the longer they are idle. Those on the caller's host also wait on a named pipe, by which it
wakes them at once. The caller passes on what they print, and tells them of its own signals.

Each job has a link of its own, which a failure may leave in the middle of anything. The ranks have one more, which no
job touches. By that they wait for orders, and agree that all have left a job.
"""

from __future__ import annotations

import codecs
import ctypes
import gc
import importlib
import importlib.util
import io
import itertools
import linecache
import math
import os
import pickle
import select
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from hws.channels.link import Link
from hws.channels.mpi.launcher import open_link
from hws.channels.node_watch import watch_nodes
from hws.errors import InputError, TopologyError
from hws.io.formats import reader_class
from hws.launching import guard, launchers
from hws.launching.ending import Ending
from hws.launching.rank import Options, process_restored, run_rank
from hws.messages import secrets
from hws.objects import generators, user_code
from hws.report.progress import Progress, open_display
from hws.scheduler.control import signals
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.job import DONE, FAILED, REFUSED, Outcome
from hws.scheduler.plan.limits import Limits
from hws.shipping.packer import Definitions
from hws.shipping.parcels import Packed, Parcel, unpacked
from hws.support import exit_cleanup, returns, staging
from hws.support.spill import scratch_folder
from hws.topology.blame import blame
from hws.topology.launch import Launch, Steps, while_loading
from hws.topology.load import load_graph
from hws.topology.model import Graph, Use

#: From the caller, an `Order`. Its name is this and a number, from 0 on.
ORDER = "order-"
#: From rank 0: how many ranks have started, with their Slurm job; the counters so far; that it needs standard input.
STARTED, PROGRESS, WANTS_INPUT = "started", "progress", "wants-input"
#: From each rank that has something to say, an `Ending`. Its name is this and the rank's number.
ENDING = "ending-"
#: To all ranks: that the job is to stop with a checkpoint, or to end at once. The caller takes these away again.
SAVE, END = "save", "end"
#: From rank 0, that every rank has left the job and posted what it has.
OVER = "over"
#: A named pipe's name is this and a rank's number.
WAKE = "wake-"

#: The caller's path comes first, since that may be how it has found hws.
_RANK_PROGRAM = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import main; main(*sys.argv[1:3])"
_LOOK_SECONDS, _START_LOOK_SECONDS = 0.1, 0.01
#: How long output is still awaited after the launcher's end. A process that a filter started may keep the pipes.
_LAST_OUTPUT_SECONDS = 1.0
#: How long the ranks get to leave a job that has failed or was interrupted, to get its output through, or to end.
LEAVING_SECONDS = 5.0
#: How much longer a failed job with no pool waits for a rank that has missed the election, being deep in a call.
_STRAGGLER_SECONDS = 0.1
_LINES_IN_MESSAGE = 12
_STOPPING = b"hws: stopping once the calls in progress return; a second interrupt ends the job now\n"
#: The longest that an idle rank sleeps between two looks for an order.
_IDLE_SECONDS = 0.04
#: How often a rank looks whether its job is to stop. The file system gets a hundred looks a second at most.
_STOP_SECONDS, _MOST_LOOKS = 0.1, 100
_STANDARD_INPUT = ("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


class Order(NamedTuple):
    #: The keys of the caches to free first.
    freed: list[int]
    #: None if there is no job to run.
    job: Assignment | None = None
    #: The ranks end after it.
    is_last: bool = False


class Assignment(NamedTuple):
    """A job, and the caller's process as it is at the call."""

    options: Options
    #: Its job is None if the options' file has it.
    parcel: Parcel
    arguments: list[str]
    path: list[str]
    working_directory: str
    #: The variables that have changed since the ranks were started. None for one that is gone.
    environment: dict[str, str | None]
    #: Those that were noted while the job was built.
    secrets: Any


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        #: What each rank prints after a job, so that the caller knows when the launcher has passed on all before it.
        self.end_of_output = b"\x1e%s\n" % os.fsencode(path.name[-16:])

    def post(self, name: str, value: Any = True) -> None:
        with staging.written_whole(self.path / name) as file:
            pickle.dump(value, file, 5)

    def names(self, start: str = "") -> list[str]:
        """Listing makes NFS look again, where asking for one name may be answered from its cache."""
        with suppress(FileNotFoundError):
            return [name for name in os.listdir(self.path) if name.startswith(start)]
        return []

    def open(self, name: str) -> IO[bytes]:
        file = open(self.path / name, "rb")  # noqa: SIM115
        # Whoever may write to the folder's parent can put another folder in its place.
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            file.close()
            raise PermissionError(f"{self.path / name} belongs to another user")
        return file

    def read(self, name: str) -> Any:
        """None if there is no such message."""
        with suppress(FileNotFoundError), self.open(name) as file:
            return pickle.load(file)
        return None

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)


# The caller's side.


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
                is_over = self._follow(stops, can_save=bool(options.checkpoints), is_last=is_last)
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
        self._folder.post(name := f"{ORDER}{self._orders}", order)
        self._orders += 1
        for path in map(self._folder.path.joinpath, self._folder.names(WAKE)):
            with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b"!")
        return name

    def _follow(self, stops: signals.StopRequests, *, can_save: bool, is_last: bool) -> bool:
        """Returns whether all ranks have left the job. After the last, they may take as long as they need to exit."""
        passed_on, kill_at, over_at, is_killed = 0, math.inf, math.inf, False
        while self._process.poll() is None:
            self._relay(_LOOK_SECONDS)
            names, now = self._look_at_folder(), time.monotonic()
            if OVER in names and not (is_killed or is_last):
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
            if END in names:
                kill_at = min(kill_at, now + LEAVING_SECONDS)
            if is_killed := now > kill_at:
                self._process.send_signal(signal.SIGHUP)
        self._relay_the_rest(_LAST_OUTPUT_SECONDS)
        return OVER in self._folder.names()

    def _pass_on(self, received: list[str], can_save: bool) -> bool:
        """Tells the ranks of the last of these signals. False if they are to be killed instead."""
        if can_save and received.count("SIGINT") < 2:
            if received[-1] == "SIGINT":
                self._show_errors(_STOPPING)
            self._folder.post(SAVE)
        elif not self.count or received.count("SIGINT") > 1 + can_save:
            return False
        else:
            self._folder.post(END)
        return True

    def _look_at_folder(self) -> list[str]:
        names = []
        # A report that cannot be read, as when NFS has replaced the file meanwhile, is followed by another.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            names = self._folder.names()
            if STARTED in names and not self.count:
                self.count, self.slurm_job = self._folder.read(STARTED)
            if WANTS_INPUT in names and self._process.stdin and not self._process.stdin.closed:
                # By a process, since a thread that waits for input could not be ended with the job.
                copier = self._helpers.enter_context(subprocess.Popen(["cat"], stdout=self._process.stdin))
                self._helpers.callback(copier.kill)
                self._process.stdin.close()
            if self._display and (counters := self._folder.read(PROGRESS)):
                self._folder.remove(PROGRESS)
                self._display.update(counters)
        return names

    def _ending(self, originals: Definitions) -> Ending | None:
        def files() -> Iterator[IO[bytes]]:
            for name in sorted(names, key=lambda name: int(name.removeprefix(ENDING))):
                with self._folder.open(name) as file:
                    yield file

        names = self._folder.names(ENDING)
        # NFS would keep a mapped file in the user's directory, and lose it if another node removed that.
        return Ending.of_all(files(), originals, may_map=not self._is_shared) if names else None

    def _clear_folder(self) -> None:
        for name in self._folder.names():
            if not name.startswith((WAKE, ORDER, STARTED, ".")):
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


# A rank's side.


def main(path: str, callers_host: str) -> None:
    """The caller has each job's status from the folder. Launchers make a noise about any other than 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # It is a pipe, but somebody is watching.
        sys.stdout.reconfigure(line_buffering=True)
    folder = Folder(Path(path))
    try:
        _Worker(folder, callers_host).serve()
    except TopologyError as error:
        if str(error):
            _post(folder, 0, Ending(REFUSED, folder.path, str(error)))
        sys.exit(REFUSED)
    finally:
        gc.freeze()  # Or the interpreter would search all of numba for garbage on its way out.


def _post(folder: Folder, rank: int, ending: Ending) -> None:
    with staging.written_whole(folder.path / f"{ENDING}{rank}") as file:
        ending.write(file)


class _Worker:
    def __init__(self, folder: Folder, callers_host: str) -> None:
        self.folder = folder
        self.stops = signals.StopRequests()
        for number in (signal.SIGUSR1, signal.SIGINT):
            signal.signal(number, lambda got, _: self.stops.received.append(signal.Signals(got).name))
        self.link = open_link()
        if not folder.path.is_dir():
            sys.exit(f"hws: {socket.gethostname()} cannot see {folder.path.parent}; work in a shared directory")
        self.wake_pipe = select.poll()
        if socket.gethostname() == callers_host:
            with suppress(OSError):  # Not every file system has named pipes.
                os.mkfifo(path := folder.path / f"{WAKE}{self.link.rank}")
                self.wake_pipe.register(os.open(path, os.O_RDWR), select.POLLIN)
        self.standard_input = _StandardInput(folder, self.link.rank)
        self.streams = sys.stdin, sys.stdout, sys.stderr
        self.outputs = os.dup(1), os.dup(2)
        self.environment = dict(os.environ)
        #: Of the user's files that jobs have imported.
        self.versions: dict[str, int] = {}
        self.modules_loaded = 0
        self.trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)

    def serve(self) -> None:
        if self.link.rank == 0:
            self.folder.post(STARTED, (self.link.size, os.environ.get("SLURM_JOB_ID")))
        for number in itertools.count():
            order = self._next_order(name := f"{ORDER}{number}")
            returns.forget(order.freed)
            if number:  # The first job also heeds the signals that came while the ranks were starting.
                self.stops = signals.StopRequests()
            link = self.link.for_job() if order.job else Link()
            if self.link.rank == 0:  # Not before, so that the caller can tell a job that never began.
                self.folder.remove(name)
            if order.job:
                with ExitStack() as undo:
                    self._become_like_caller(order.job)
                    if not order.is_last:
                        undo.enter_context(self._nothing_kept())
                    outcome = self._run(order.job, link, undo)
                self._leave_job(link, outcome, is_last=order.is_last)
            if self._is_terminated():
                return
            if order.is_last:
                self.link.free_windows()
                return
            del order, link
            self._free_memory()

    def _is_terminated(self) -> bool:
        return "SIGTERM" in self.stops.received or signal.SIGTERM in signals.ignored

    def _lose_node(self, message: str) -> None:
        sys.stderr.write(f"hws: {message}\n")
        os._exit(FAILED)

    def _next_order(self, name: str) -> Order:
        if self.link.rank == 0:
            self._wait_until(lambda: name in self.folder.names())
        self.link.start_sum([0])  # It is complete once rank 0 has joined it.
        self._wait_until(lambda: self.link.poll_sum() is not None)
        return self.link.broadcast(self.folder.read(name) if self.link.rank == 0 else None)

    def _wait_until(self, is_so: Callable[[], bool]) -> None:
        since = time.monotonic()
        while not is_so():
            seconds = min(_IDLE_SECONDS, (time.monotonic() - since) / 8)
            if seconds < 0.001:  # poll() counts in whole milliseconds.
                time.sleep(seconds)
            for pipe, _ in self.wake_pipe.poll(int(1000 * seconds)):
                os.read(pipe, 1 << 10)
                since = time.monotonic()

    def _run(self, job: Assignment, link: Link, undo: ExitStack) -> Outcome:
        options = job.options
        its_generators: list[Any] = []

        def unpack(launch: Launch) -> Any:
            with blame(launch.file), while_loading(launch):
                defined, its_generators[:] = undo.enter_context(unpacked(job.parcel))
                return defined

        def load(launch: Launch, steps: Steps) -> Graph:
            graph = load_graph(launch, steps, steps.agree(lambda: unpack(launch)))
            if any(_reads_standard_input(stream.read) for stream in graph.streams if stream.read):
                self.standard_input.fileno()
            return graph

        try:
            with self._stoppable(has_checkpoint=options.checkpoints is not None):
                outcome, _ = run_rank(link, options, self.stops, lambda: _ProgressPoster(self.folder), load)
        except Failure as interruption:  # It came before the job, or after it.
            outcome = Outcome(FAILED, str(interruption), must_abort=True)
        if outcome.must_abort and self._is_terminated():
            signal.raise_signal(signal.SIGTERM)  # As srun ends the others when one has died. It says why.
        ending = Ending.of(outcome, options.choose_run_dir())
        if ending.counters:
            ending.generators = generators.get_states(its_generators)
        if ending.message or ending.counters or ending.returned:
            _post(self.folder, link.rank, ending)
        if outcome.must_abort and (outcome.message or link.rank == 0):
            self.folder.post(END)  # Other ranks may be deep in a call.
        return replace(outcome, error=None)  # Its frames hold records, which may lie in the shared window.

    def _become_like_caller(self, job: Assignment) -> None:
        sys.argv, sys.path[:] = job.arguments, job.path
        with suppress(OSError):  # As srun goes on where a node lacks the directory.
            os.chdir(job.working_directory)
        _set_environment(self.environment | job.environment)
        secrets.adopt(job.secrets)
        importlib.invalidate_caches()
        for file, version in self.versions.items():
            with suppress(OSError):  # Python would miss an edit of the same size within the same second.
                if os.stat(file).st_ctime_ns != version:
                    os.remove(importlib.util.cache_from_source(file))

    @contextmanager
    def _nothing_kept(self) -> Iterator[None]:
        """The user's modules are dropped, and the commonest settings of libraries put back."""
        numpy, filters = sys.modules.get("numpy"), list(warnings.filters)
        float_errors = numpy.geterr() if numpy else {"all": "warn", "under": "ignore"}
        os.umask(umask := os.umask(0o077))
        with process_restored():
            yield
            for file in {str(module.__file__) for module in user_code.loaded_modules()}:
                with suppress(OSError):
                    self.versions[file] = os.stat(file).st_ctime_ns
        sys.stdin, sys.stdout, sys.stderr = self.streams
        os.umask(umask)
        linecache.clearcache()
        if len(sys.modules) == self.modules_loaded:  # Or else a library may have added filters that it needs.
            warnings.filters[:] = filters  # type: ignore[index]
        if numpy := sys.modules.get("numpy"):
            numpy.seterr(**float_errors)
        for generator in generators.global_generators().values():
            generator.seed()

    @contextmanager
    def _stoppable(self, *, has_checkpoint: bool) -> Iterator[None]:
        """Inside, signals stop the job, and so do the messages for that, which a thread looks for."""
        is_over, must_end, main_thread = threading.Event(), threading.Event(), threading.get_ident()

        def react(name: str) -> None:
            if not must_end.is_set():
                (self.stops.note if has_checkpoint else self.stops.interrupt)(name)
            elif _can_be_interrupted():
                self.stops.interrupt(name)

        def look() -> None:
            while not is_over.wait(max(_STOP_SECONDS, self.link.size / _MOST_LOOKS)):
                with suppress(OSError):
                    if END in (names := self.folder.names()):
                        must_end.set()
                        signal.pthread_kill(main_thread, signal.SIGUSR1)
                    elif SAVE in names and not self.stops.received:
                        self.stops.note("SIGUSR1")

        looker = threading.Thread(target=look, name="hws stop messages", daemon=True)
        with signals.on_stop_signals(react):
            looker.start()
            try:
                yield
            finally:
                is_over.set()
                signals.ignore_stop_signals()
                looker.join()

    def _leave_job(self, link: Link, outcome: Outcome, *, is_last: bool) -> None:
        """After a failure, only ranks that are to run more jobs are worth waiting for."""
        is_hurried = is_last and outcome.must_abort and outcome.message
        try:
            if any(self.link.allgather(outcome.must_abort, _STRAGGLER_SECONDS if is_hurried else None)):
                link.abandon(self.link)
        except TimeoutError:
            self.link.abort(outcome.status, elected=True)
        exit_cleanup.end_job()
        watch_nodes(self.link, Limits.silence_seconds, self._lose_node)  # In place of the job's own watchdog.
        if self.link.rank == 0:
            self.folder.post(OVER)
        for stream, output in zip(self.streams[1:], self.outputs, strict=True):
            with suppress(ValueError):  # The job has closed it.
                stream.flush()
            os.write(output, self.folder.end_of_output)

    def _free_memory(self) -> None:
        gc.collect()
        if len(sys.modules) != self.modules_loaded:
            self.modules_loaded = len(sys.modules)
            gc.freeze()  # Libraries stay for good, and searching them for garbage would take longer than a small job.
        self.link.free_windows()
        self.trim_heap(0)  # glibc would keep what a freed cache took.


def _can_be_interrupted() -> bool:
    """Not while a link hands memory to MPI, nor in a library's import: later jobs would meet what is half done."""
    frames = [frame.f_code for frame, _ in traceback.walk_stack(None)]
    in_links = [code.co_name for code in frames if code.co_filename.startswith(f"{user_code.HWS_FOLDER}/channels/")]
    if in_links and in_links[0] not in ("sleep", "_wait"):
        return False
    return not any(code.co_name == "<module>" and user_code.is_library_file(code.co_filename) for code in frames)


def _set_environment(wanted: Mapping[str, str | None]) -> None:
    # numba refuses a change of its variable.
    lasting = {"NUMBA_NUM_THREADS"} if "numba" in sys.modules else set()
    current = dict(os.environ)
    for name in {name for name, _ in wanted.items() ^ current.items()} - lasting:
        if (value := wanted.get(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
        if name in ("TMPDIR", "TZ"):
            tempfile.tempdir = None
            time.tzset()


def _reads_standard_input(reader: Use) -> bool:
    given = reader.options.get("path")
    paths = [path for path in (given if isinstance(given, list | tuple) else [given]) if isinstance(path, str | Path)]
    return issubclass(reader.cls, reader_class("stdin")) or any(os.path.abspath(it) in _STANDARD_INPUT for it in paths)


class _StandardInput(io.RawIOBase):
    """A launcher takes all of the input that it is given, whether or not a rank reads it.

    So the caller passes its own on only when the first rank asks: for a reader of standard input, or when the user's
    code reads `sys.stdin`. Until then, a program that the rank starts finds an empty input.
    """

    def __init__(self, folder: Folder, rank: int) -> None:
        self._folder = folder
        self._rank = rank
        self._from_launcher: int | None = os.dup(0)
        with open(os.devnull, "rb") as empty:
            os.dup2(empty.fileno(), 0)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(self), sys.stdin.encoding, sys.stdin.errors)

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        if self._rank == 0 and self._from_launcher is not None:
            self._folder.post(WANTS_INPUT)
            os.dup2(self._from_launcher, 0)
            self._from_launcher = None
        return 0

    def readinto(self, buffer: Any) -> int:
        if self._rank:
            raise InputError('only the first rank has standard input; read it with a reader, as in use = "stdin"')
        return os.readv(self.fileno(), [buffer])


class _ProgressPoster(Progress):
    """The caller shows the progress, since it has the terminal or the notebook."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def update(self, counters: dict[str, Any]) -> None:
        with suppress(OSError):
            self.folder.post(PROGRESS, counters)
