"""The process that logs every use of a path by a rank, its threads and all that they start.

The kernel stops each system call in CALLS (see watching.py) until this process lets it go on, so the log is
complete when an activation returns. It cannot be a thread of the rank, as the caller may hold the GIL. It
lives until the last process under the filter has ended, since without it their calls would fail.

This file runs as a script, and so imports the standard library alone.
"""

from __future__ import annotations

import ctypes
import fcntl
import marshal
import mmap
import os
import select
import signal
import socket
import stat
import struct
import sys
from collections import Counter, namedtuple
from contextlib import suppress
from typing import Any

#: What a record says of its path. A WRITE replaces all of a file, an APPEND keeps what is there, and an UPDATE may
#: also read that. A TEST learns what is there, and a STAT also its size and time. UNSEEN has a reason for its path.
READ, UPDATE, APPEND, WRITE, MAKE_FOLDER, TEST, STAT, LIST, UNSEEN = range(9)
#: Calls that need a closer look to become one of those.
OPEN, OPEN_HOW, EXECUTE = range(9, 12)

#: Its number on x86-64 and on ARM64, what it does, and the positions of its arguments. A file that
#: is renamed has a folder and a path as its `source`.
Call = namedtuple("Call", "x86_64 aarch64 use folder path flags source", defaults=[None, None])
CALLS = {
    "open": Call(2, None, OPEN, None, 0, 1),
    "openat": Call(257, 56, OPEN, 0, 1, 2),
    "openat2": Call(437, 437, OPEN_HOW, 0, 1, 2),
    "creat": Call(85, None, WRITE, None, 0),
    "stat": Call(4, None, STAT, None, 0),
    "lstat": Call(6, None, STAT, None, 0),
    "newfstatat": Call(262, 79, STAT, 0, 1, 3),
    "statx": Call(332, 291, STAT, 0, 1, 2),
    "access": Call(21, None, TEST, None, 0),
    "faccessat": Call(269, 48, TEST, 0, 1),
    "faccessat2": Call(439, 439, TEST, 0, 1),
    "readlink": Call(89, None, TEST, None, 0),
    "readlinkat": Call(267, 78, TEST, 0, 1),
    "chdir": Call(80, 49, TEST, None, 0),
    "getdents": Call(78, None, LIST, 0, None),
    "getdents64": Call(217, 61, LIST, 0, None),
    "execve": Call(59, 221, EXECUTE, None, 0),
    "execveat": Call(322, 281, EXECUTE, 0, 1),
    "link": Call(86, None, READ, None, 0),
    "linkat": Call(265, 37, READ, 0, 1),
    "mkdir": Call(83, None, MAKE_FOLDER, None, 0),
    "mkdirat": Call(258, 34, MAKE_FOLDER, 0, 1),
    "rename": Call(82, None, WRITE, None, 1, source=(None, 0)),
    "renameat": Call(264, 38, WRITE, 2, 3, source=(0, 1)),
    "renameat2": Call(316, 276, WRITE, 2, 3, source=(0, 1)),
}
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
#: These have a server start a program, which then is no child of theirs and has no filter. An mpiexec starts its own
#: children, or else runs one of these. Only PBS and LSF can be asked through a library.
_LAUNCHERS = {
    *("srun", "sbatch", "qsub", "qrsh", "pbsdsh", "pbs_tmrsh", "bsub", "blaunch", "lsrun", "jsrun", "aprun"),
    *("flux-job", "condor_submit", "ssh", "rsh", "dbclient", "docker", "kubectl", "systemd-run"),
    *(("mpiexec", "mpirun") if os.environ.keys() & {"PBS_JOBID", "LSB_JOBID"} else ()),
}

#: The log begins with these 8-byte numbers. The rank sets the first three: the number of its activation,
#: whether its main thread is now running the user's code, and how many bytes of records it has taken.
#: The tracer sets how many it has written, and how many of those it has since written over.
ACTIVATION, MAIN_COUNTS, TAKEN, WRITTEN, DROPPED = range(5)
HEADER_BYTES = 64
#: A test of this path says that the thread's next listing is the import system's.
IMPORT_MARK = "/proc/hws-import"
#: A request to the rank for a process's memory: the request's number, the thread and the address.
REQUEST = struct.Struct("QQQ")
PAGE = 4096

#: Of what a path leads to. `link` is the path's own target, if it is a symbolic link.
Status = namedtuple("Status", "kind link size modified changed inode")

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE, _SAME_CORE, _AT_FDCWD = 1, 1, -100
_NO_FILES = ("/proc/", "/sys/")
_MOST_REPEATS, _MOST_THREADS = 16, 10_000
_RANK_PATIENCE_SECONDS = 2


def status_of(path: str, folder: int | None = None) -> Status | None:
    link = None
    try:
        found = os.stat(path, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(found.st_mode):
            link = os.readlink(path, dir_fd=folder)
            found = os.stat(path, dir_fd=folder)
    except (OSError, ValueError):
        return Status(0, link, 0, 0, 0, 0) if link else None
    return Status(stat.S_IFMT(found.st_mode), link, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def use_of_open(flags: int) -> int:
    if flags & os.O_CREAT and flags & os.O_EXCL:  # It leaves a file that exists as it is.
        return APPEND
    if flags & os.O_TRUNC:
        return WRITE
    return UPDATE if flags & os.O_RDWR else APPEND if flags & os.O_WRONLY else READ


def is_launcher(path: str, real: str) -> bool:
    return os.path.basename(path) in _LAUNCHERS or os.path.basename(real) in _LAUNCHERS


def absolute(folder: str, name: str) -> str:
    """Keeps symbolic links, which may later lead elsewhere, except those that a `..` leaves."""
    path = os.path.join(folder, name)
    head, up, tail = f"{path}/".rpartition("/../")
    return os.path.normpath(f"{os.path.realpath(head + up).rstrip('/')}/{tail}" if up else "/" + path.lstrip("/"))


class MemoryReader:
    def __init__(self) -> None:
        self.call = ctypes.CDLL(None, use_errno=True).process_vm_readv
        self.buffer = ctypes.create_string_buffer(PAGE)
        self.local = (ctypes.c_size_t * 2)(ctypes.addressof(self.buffer), PAGE)
        self.remote = (ctypes.c_size_t * 2)()
        self.one, self.no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)

    def read(self, thread: int, address: int) -> bytes:
        """Up to the end of the page, as the next may not exist."""
        self.remote[:] = [address, PAGE - address % PAGE]
        if (size := self.call(thread, self.local, self.one, self.remote, self.one, self.no_flags)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return ctypes.string_at(self.buffer, size)


class Imports:
    """Tells the listings that Python makes to find modules from those whose names a program may use.

    The rank marks its own. Another interpreter looks at a folder of modules three times and then lists it,
    and lists it again after one look if it has changed.
    """

    def __init__(self) -> None:
        #: By thread: the path that it last looked at, and how often in a row.
        self.looks: dict[int, tuple[str, int]] = {}
        #: By Python process that was started under the filter: when each folder of modules last changed.
        self.folders: dict[int, dict[str, int]] = {}

    def note(self, thread: int, use: int, path: str, status: Status | None) -> bool:
        """Whether this opens a folder for the import system."""
        last, count = self.looks.pop(thread, ("", 0))
        if use == STAT:
            self.looks[thread] = path, count + 1 if last == path else 1
        elif use == EXECUTE:
            self.folders[thread] = {}
        elif use == READ and status and status.kind == stat.S_IFDIR:
            if last == IMPORT_MARK:
                return True
            if last == path and (known := self.folders.get(thread)) is not None:
                is_first = path not in known and count >= 3 and _is_python(thread) and _holds_modules(path)
                if is_first or known.get(path, status.modified) != status.modified:
                    known[path] = status.modified
                    return True
        return False


class Tracer:
    def __init__(self, rank: socket.socket, log: int, rank_memory: int) -> None:
        self.rank = rank
        self.rank_id = os.getppid()
        self.rank_memory = rank_memory
        self.log = log
        self.header = memoryview(mmap.mmap(log, HEADER_BYTES)).cast("Q")
        machine = os.uname().machine
        self.calls = {(ARCHITECTURES[machine], getattr(call, machine)): call for call in CALLS.values()}
        self.memory = MemoryReader()
        self.requests = 0
        self.mounts = os.readlink("/proc/self/ns/mnt")
        self.imports = Imports()
        #: By thread: the real path of the folder that it opened last, and the path to log if it lists that.
        self.opened: dict[int, tuple[str, str | None]] = {}
        self.activation = 0
        #: What has been logged for this activation.
        self.counts: Counter[tuple[int, str, bool]] = Counter()
        self.is_rank_stuck = False

    def serve(self, listener: int) -> None:
        with suppress(OSError):  # Since Linux 6.6. It halves the cost of a call.
            fcntl.ioctl(listener, _SET_FLAGS, _SAME_CORE)
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            with suppress(FileNotFoundError):  # A signal took the caller away.
                notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
                ticket, thread, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(notification)
                if thread != self.rank_id or self.header[MAIN_COUNTS]:
                    self._handle(thread, self.calls.get((architecture, number)), arguments)
                fcntl.ioctl(listener, _SEND, _RESPONSE.pack(ticket, 0, 0, _CONTINUE))

    def _handle(self, thread: int, call: Call | None, arguments: list[int]) -> None:
        if self.activation != self.header[ACTIVATION]:
            self.activation, self.is_rank_stuck = self.header[ACTIVATION], False
            self.counts.clear()
            if len(self.imports.folders) + len(self.imports.looks) + len(self.opened) > _MOST_THREADS:
                self.imports, self.opened = Imports(), {}
        if call is None:
            self._record(UNSEEN, "it ran a program for another processor", None)
            return
        try:
            if call.source:
                self._decode(thread, Call(None, None, UPDATE, *call.source), arguments)
            self._decode(thread, call, arguments)
        except (FileNotFoundError, ProcessLookupError):  # The caller has ended, or gave a closed descriptor.
            pass
        except Exception as error:  # Whatever it is, the caller must be let go on.
            self._record(UNSEEN, f"one of its processes could not be inspected ({error})", None)

    def _decode(self, thread: int, call: Call, arguments: list[int]) -> None:
        name = "" if call.path is None else self._text(thread, arguments[call.path])
        folder = "/"
        if not name.startswith("/"):
            descriptor = _AT_FDCWD if call.folder is None else ctypes.c_int(arguments[call.folder]).value
            folder = os.readlink(f"/proc/{thread}/{'cwd' if descriptor == _AT_FDCWD else f'fd/{descriptor}'}")
        path, use = absolute(folder, name), call.use
        if use == LIST:
            real, shown = self.opened.get(thread, ("", None))
            if (listed := shown if real == path else path) and not self.counts[LIST, listed, False]:
                self._record(LIST, listed, os.listdir(path))
            return
        if use == OPEN_HOW:
            use = self._use_of_open(struct.unpack_from("Q", self._read(thread, arguments[call.flags]))[0])
        elif use == OPEN:
            use = self._use_of_open(arguments[call.flags])
        status = None if path.startswith(_NO_FILES) else status_of(path)
        is_for_import = self.imports.note(thread, use, path, status)
        if use == EXECUTE and os.readlink(f"/proc/{thread}/ns/mnt") != self.mounts:
            self._record(UNSEEN, "it ran a container, whose paths differ from the rank's", None)
        if path.startswith(_NO_FILES) or (use == MAKE_FOLDER and status):
            return
        real = os.path.realpath(path) if status else path
        if use == EXECUTE:
            use = READ
            if status and is_launcher(path, real):
                self._record(UNSEEN, f"hws cannot watch what {os.path.basename(path)} starts", None)
        if status and status.kind == stat.S_IFDIR:
            if use == READ:
                self.opened[thread] = real, None if is_for_import else path
            use = TEST  # Its time changes with every output, and O_TMPFILE opens it for writing.
        self._record(use, path, (real, status and tuple(status)), not status)

    def _use_of_open(self, flags: int) -> int:
        return STAT if flags & os.O_PATH else use_of_open(flags)

    def _record(self, use: int, path: str, detail: Any, is_missing: bool = False) -> None:
        self.counts[use, path, is_missing] += 1
        if self.counts[use, path, is_missing] > (_MOST_REPEATS if use in (READ, UPDATE) else 1):
            return
        header, record = self.header, marshal.dumps((use, path, detail))
        if header[TAKEN] == header[WRITTEN]:
            header[DROPPED] = header[WRITTEN]
        header[WRITTEN] += os.pwrite(self.log, record, HEADER_BYTES + header[WRITTEN] - header[DROPPED])

    def _text(self, thread: int, address: int) -> str:
        text = b""
        while address and b"\0" not in text and len(text) < PAGE:
            text += self._read(thread, address + len(text))
        return os.fsdecode(text.partition(b"\0")[0])

    def _read(self, thread: int, address: int) -> bytes:
        """Where only ancestors may read a process's memory, as on Ubuntu, the rank does it for us."""
        with suppress(PermissionError):
            return self.memory.read(thread, address)
        # A child shares the rank's memory from `vfork` to `exec`, and the rank may hold the GIL meanwhile.
        if os.path.exists(f"/proc/{self.rank_id}/task/{thread}") or _memory_use(thread) == _memory_use(self.rank_id):
            return os.pread(self.rank_memory, PAGE - address % PAGE, address)
        self.requests += 1
        request = REQUEST.pack(self.requests, thread, address)
        if not self.is_rank_stuck:
            self.rank.send(request)
            while select.select([self.rank], [], [], _RANK_PATIENCE_SECONDS)[0]:
                reply = self.rank.recv(REQUEST.size + PAGE)
                if reply in (request, b""):
                    raise PermissionError("its memory may not be read")
                if reply.startswith(request):
                    return reply[REQUEST.size :]
        self.is_rank_stuck = True
        raise TimeoutError("compiled code that holds the GIL started it")


def _memory_use(process: int) -> bytes:
    with open(f"/proc/{process}/statm", "rb") as file:
        return file.read()


def _is_python(process: int) -> bool:
    return os.path.basename(os.readlink(f"/proc/{process}/exe")).startswith(("python", "pypy", "platform-python"))


def _holds_modules(folder: str) -> bool:
    return any(name.endswith(".py") or os.path.exists(f"{folder}/{name}/__init__.py") for name in os.listdir(folder))


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # Slurm signals every process of a job.
    channel, log, rank_memory = map(int, sys.argv[1:])
    tracer = Tracer(socket.socket(fileno=channel), log, rank_memory)
    tracer.rank.send(b"ready")
    for listener in socket.recv_fds(tracer.rank, 1, 1)[1]:
        tracer.serve(listener)


if __name__ == "__main__":
    main()
