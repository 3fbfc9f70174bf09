"""The program of a rank that a caller has started. It runs one job after another, until an order is the last.

Each job has a link of its own, which a failure may leave in the middle of anything. The ranks have one more, which no
job touches. By that they wait for orders, and agree that all have left a job.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import importlib.util
import io
import itertools
import linecache
import os
import select
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hws.channels.link import Link
from hws.channels.mpi.launcher import open_link
from hws.channels.node_watch import watch_nodes
from hws.errors import InputError, TopologyError
from hws.io.formats import reader_class
from hws.launching import caches
from hws.launching import folder as messages
from hws.launching.ending import Ending
from hws.launching.folder import Assignment, Folder, Order
from hws.launching.packing import unpacked
from hws.launching.rank import process_restored, run_rank
from hws.report.progress import Progress
from hws.scheduler.control import signals
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.job import FAILED, REFUSED, Outcome
from hws.scheduler.plan.limits import Limits
from hws.support import children, exit_cleanup, generators, secrets, staging, user_code
from hws.topology.blame import blame
from hws.topology.launch import Launch, Steps, while_loading
from hws.topology.load import load_graph
from hws.topology.model import Graph, Use

#: The longest that an idle rank sleeps between two looks for an order.
_IDLE_SECONDS = 0.04
#: How often a rank looks whether its job is to stop. The file system gets a hundred looks a second at most.
_STOP_SECONDS, _MOST_LOOKS = 0.1, 100
_STANDARD_INPUT = ("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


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
    with staging.written_whole(folder.path / f"{messages.ENDING}{rank}") as file:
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
                os.mkfifo(path := folder.path / f"{messages.WAKE}{self.link.rank}")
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
            self.folder.post(messages.STARTED, (self.link.size, os.environ.get("SLURM_JOB_ID")))
        for number in itertools.count():
            order = self._next_order(name := f"{messages.ORDER}{number}")
            caches.forget(order.freed)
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
                    has_failed = self._run(order.job, link, undo)
                self._leave_job(link, has_failed)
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

    def _run(self, job: Assignment, link: Link, undo: ExitStack) -> bool:
        """Returns whether the job has left its link in disorder."""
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
        if not outcome.must_abort:
            children.flush_open_files()
        ending = Ending.of(outcome, options.choose_run_dir())
        if ending.counters:
            ending.generators = generators.get_states(its_generators)
        if ending.message or ending.counters or ending.returned:
            _post(self.folder, link.rank, ending)
        if outcome.must_abort and (outcome.message or link.rank == 0):
            self.folder.post(messages.END)  # Other ranks may be deep in a call.
        return outcome.must_abort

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
                    if messages.END in (names := self.folder.names()):
                        must_end.set()
                        signal.pthread_kill(main_thread, signal.SIGUSR1)
                    elif messages.SAVE in names and not self.stops.received:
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

    def _leave_job(self, link: Link, has_failed: bool) -> None:
        if any(self.link.allgather(has_failed)):
            link.abandon(self.link)
        exit_cleanup.end_job()
        watch_nodes(self.link, Limits.silence_seconds, self._lose_node)  # In place of the job's own watchdog.
        if self.link.rank == 0:
            self.folder.post(messages.OVER)
        for stream, output in zip(self.streams[1:], self.outputs, strict=True):
            with suppress(ValueError):  # The job has closed it.
                stream.flush()
            os.write(output, self.folder.end_of_output)

    def _free_memory(self) -> None:
        gc.collect()
        if len(sys.modules) != self.modules_loaded:
            self.modules_loaded = len(sys.modules)
            gc.freeze()  # Libraries stay for good, and searching them for garbage would take longer than a small job.
        self.link.free_windows(keep_spare=True)
        self.trim_heap(0)  # glibc would keep what a freed cache took.


def _can_be_interrupted() -> bool:
    """Not while a link hands memory to MPI, nor in a library's import: later jobs would meet what is half done."""
    frames = [frame.f_code for frame, _ in traceback.walk_stack(None)]
    in_links = [code.co_name for code in frames if code.co_filename.startswith(f"{user_code.HWS_FOLDER}/channels/")]
    if in_links and in_links[0] not in ("sleep", "wait"):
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
            self._folder.post(messages.WANTS_INPUT)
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
            self.folder.post(messages.PROGRESS, counters)
