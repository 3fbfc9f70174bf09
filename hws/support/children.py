"""Child processes, none of which outlives its work or its rank.

Each child leads a process group. A shell outside the rank's group waits for the rank's end, however that
comes, and then kills the groups that a file still lists. Keeping the list in a file spares it any waking.

A `Child` serves its parent, and its crash or hang leaves the parent unharmed. The parent forks only once, and early: a
template, which has one thread and does nothing but fork a child when asked and report how it ended. So a child that
replaces a crashed one is quick to start, and inherits none of the threads, locks and open outputs that the parent has
gained since. Neither process calls MPI or runs Python's exit handlers.
"""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import gc
import glob
import io
import mmap
import os
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from hws.errors import InputError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
#: Slurm sends these to every process of a job. It is for the parent to decide what they mean.
_STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_LONGEST_POLL_SECONDS = 3600
_NUMBER = struct.Struct("q")
#: The numbers of glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, with the most that glibc itself raises them to.
_MALLOC_OPTIONS = {-1: 64 << 20, -3: 32 << 20}
#: Marks a child's descendants, even those that leave its group.
MARK = "HWS_CHILD"

_BUFFERED_FILES = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_LIST_BYTES = 1 << 16
_KILL_AT_END = "trap '' HUP INT TERM USR1 USR2; read _; read groups <&1; kill -s KILL -- $groups 2>/dev/null"


class GroupKiller:
    def __init__(self) -> None:
        #: The running groups, each with its word in the list.
        self.groups: dict[int, bytes] = {}
        with tempfile.TemporaryFile() as file:
            file.truncate(_LIST_BYTES)
            self.list = mmap.mmap(file.fileno(), _LIST_BYTES)
            self._publish()
            command = ["/bin/sh", "-c", _KILL_AT_END]
            self.shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, start_new_session=True)
        assert self.shell.stdin
        os.register_at_fork(after_in_child=self.shell.stdin.close)

    def watch(self, group: int) -> None:
        self.groups[group] = b"-%d " % group
        self._publish()

    def end(self, group: int, mark: str | None = None) -> None:
        """Kills what is left of the group, and with a mark every process that carries it."""
        kill_group(group)
        if mark:
            _kill_marked(f"{MARK}={mark}\0".encode())
        self.groups.pop(group, None)
        self._publish()

    def _publish(self) -> None:
        line = b"".join(self.groups.values()) + b"\n"
        self.list[: len(line)] = line


group_killer = functools.cache(GroupKiller)


def kill_group(group: int) -> None:
    try:  # noqa: SIM105 (it follows every program, and `suppress` is slow)
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def new_mark() -> str:
    return os.urandom(8).hex()


def ending(status: int) -> str:
    """Words for a status as `subprocess` gives it."""
    if status >= 0:
        return f"ended with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def _kill_marked(entry: bytes) -> None:
    for path in glob.glob("/proc/[0-9]*/environ"):
        with suppress(OSError), open(path, "rb") as environment:
            if entry in environment.read():
                os.kill(int(path.split("/")[2]), signal.SIGKILL)


class ChildEnded(InputError):
    """The child crashed, or was killed for taking too long."""


class Child:
    """`serve` runs in the child, with its end of the pipe. `title` names what runs there, as in "the function"."""

    def __init__(self, title: str, serve: Callable[[Connection], None]) -> None:
        from multiprocessing.connection import Connection  # It is slow to load.

        self._title = title
        self._mark = new_mark()
        self._connect = Connection
        self._pipe: Connection | None = None
        killer = group_killer()
        self._control, far = _socket_pair()
        flush_output()
        with far:
            killer.watch(template := _fork(lambda: self._make_children(far, serve)))
        #: The process groups that are this object's to end.
        self._groups = [template]
        self._end_all = weakref.finalize(self, _end_all, os.getpid(), self._groups, self._mark, self._control)

    @property
    def is_running(self) -> bool:
        return self._pipe is not None

    def start(self) -> None:
        near, far = _socket_pair()
        with far:
            socket.send_fds(self._control, [b"f"], [far.fileno()])
        self._groups.append(self._read_number())
        group_killer().watch(self._groups[-1])
        self._pipe, self._poller = self._connect(near.detach()), select.poll()
        # The pipe alone would not show the child's end, if a process that it has forked still holds it.
        for end in (self._pipe, self._control):
            self._poller.register(end.fileno(), select.POLLIN)

    def send(self, message: bytes | bytearray) -> None:
        assert self._pipe
        try:
            self._pipe.send_bytes(message)
        except ConnectionError:
            raise self._ended() from None

    def receive(self, timeout: float | None = None, since: float | None = None) -> bytes:
        """The child's next message. The timeout counts from the `time.monotonic()` in `since`, or from now."""
        assert self._pipe
        deadline = (since or time.monotonic()) + timeout if timeout else float("inf")
        while (left := deadline - time.monotonic()) > 0:
            if ready := dict(self._poller.poll(1000 * min(left, _LONGEST_POLL_SECONDS))):
                if self._pipe.fileno() in ready:
                    with suppress(EOFError, OSError):
                        return self._pipe.recv_bytes()
                raise self._ended()
        self._kill()
        raise ChildEnded(f"{self._title} timed out after {timeout:g} s")

    def close(self) -> None:
        if self._pipe:
            with suppress(OSError):
                self._kill()
        self._end_all()

    def _ended(self) -> ChildEnded:
        return ChildEnded(f"{self._title}'s process {ending(self._kill())}")

    def _kill(self) -> int:
        """Ends what is left of the child and of all that it started, and gives the child's status."""
        assert self._pipe
        group_killer().end(self._groups.pop(), self._mark)
        self._pipe.close()
        self._pipe = None
        return self._read_number()

    def _read_number(self) -> int:
        if not (data := self._control.recv(_NUMBER.size, socket.MSG_WAITALL)):
            raise ChildProcessError(f"the process that starts the children for {self._title} has ended")
        return _NUMBER.unpack(data)[0]

    def _make_children(self, control: socket.socket, serve: Callable[[Connection], None]) -> None:
        """The template's whole life."""

        def run() -> None:
            control.close()
            os.set_inheritable(pipe.fileno(), False)
            serve(pipe)

        self._control.close()
        _reset_inherited_settings()
        keep_freed_memory()
        os.environ[MARK] = self._mark
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            with self._connect(descriptors[0]) as pipe:
                pid = _fork(run)
            control.sendall(_NUMBER.pack(pid))
            control.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """They block, whatever default timeout the user's code has set."""
    near, far = socket.socketpair()
    near.setblocking(True)
    far.setblocking(True)
    return near, far


def flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def flush_open_files() -> None:
    """Python loses the buffer of a file that is left open in a cycle of references, as in a filter's attribute."""
    paths = []
    for link in set(glob.glob("/proc/self/fd/*")) - {f"/proc/self/fd/{number}" for number in range(3)}:
        with suppress(OSError):
            paths.append(os.readlink(link))
    if any(not path.startswith("/dev/") and os.path.isfile(path) for path in paths):  # The search is slow.
        for file in [thing for thing in gc.get_objects() if type(thing) in _BUFFERED_FILES]:
            with suppress(Exception):
                file.flush()


def flush_c_files() -> None:
    ctypes.CDLL(None).fflush(None)


def _fork(run: Callable[[], None]) -> int:
    """The new process leads a group of its own."""
    random_state = random.getstate()
    flush_c_files()  # Or a library's exit() in the child would write their buffers a second time.
    if not (pid := os.fork()):
        try:
            random.setstate(random_state)  # A fork gets a new one, which would forget a seed of the user's.
            os.setpgid(0, 0)
            run()
        finally:
            os._exit(1)  # It must never return into the rank's loop, or finalise MPI.
    with suppress(OSError):  # Either process may be first.
        os.setpgid(pid, pid)
    return pid


def _reset_inherited_settings() -> None:
    gc.freeze()  # The parent's garbage is not the child's to finalise.
    faulthandler.disable()
    for number in _CRASH_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, this is not passed on to programs.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # It may print, though its group is not the terminal's.


def keep_freed_memory() -> None:
    """Otherwise the arrays of each call go back to the system, and the next call pays a page fault for every 4 kB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def _end_all(owner: int, groups: list[int], mark: str, control: socket.socket) -> None:
    if os.getpid() == owner:
        for group in reversed(groups):
            group_killer().end(group, mark)
        control.close()
        with suppress(ChildProcessError):
            os.waitpid(groups[0], 0)
