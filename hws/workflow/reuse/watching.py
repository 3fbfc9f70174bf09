"""Collects the paths that an activation uses: from the tracer, or where there can be none, from Python's audit events.

With a checkpoint, a process starts watching when the workflow's file imports hws.workflow, and cannot stop again.

A seccomp filter makes Linux hand the process's system calls on paths to the tracer; see seccomp_unotify(2). It needs no
privilege, and threads and children inherit it.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import io
import marshal
import mmap
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from hws.errors import InputError
from hws.support import memory_files
from hws.workflow.fingerprints import files
from hws.workflow.reuse import tracer

#: One of the tracer's uses, the path, and for a LIST the names, or else the real path and its status before the use.
PathUse = tuple[int, str, Any]

TRACER_SCRIPT = tracer.__file__

_LISTINGS = ("os.listdir", "os.scandir")
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_IO_URING_SETUP = 425
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_ALL_THREADS, _NO_SLOW_MITIGATION, _NEW_LISTENER, _ESRCH_FOR_THREADS, _WAIT_KILLABLE = 1, 4, 8, 16, 32
_FLAGS = _NO_SLOW_MITIGATION | _NEW_LISTENER | _ESRCH_FOR_THREADS
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
#: Offsets in the kernel's description of a call.
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_AT_EMPTY_PATH = 0x1000

#: The operation, how many instructions to skip if it is true and if it is false, and the operand.
Instruction = tuple[int, int, int, int]


@functools.cache
def watcher() -> KernelWatcher | AuditWatcher:
    if os.environ.get("HWS_WATCH") == "0":
        return AuditWatcher("HWS_WATCH is 0")
    if sys.platform != "linux" or os.uname().machine not in _SECCOMP or sys.maxsize < 2**32:
        return AuditWatcher("that needs Linux on x86-64 or ARM64")
    try:
        return KernelWatcher()
    except OSError as error:
        known = {errno.EINVAL: "that needs Linux 5.8", errno.EBUSY: "another program is already watching this one"}
        return AuditWatcher(known.get(error.errno or 0, f"the system refuses it ({error.strerror or error})"))


def end_loading() -> list[PathUse]:
    """What has been used since the workflow's file began to load. Only the first call has it."""
    return watcher().end() if watcher.cache_info().currsize else []


class KernelWatcher:
    obstacle = None

    def __init__(self) -> None:
        #: Stays empty, as the tracer follows a fork by itself.
        self.records: list[PathUse] = []
        self.log = memory_files.create("hws-paths")
        os.ftruncate(self.log, tracer.HEADER_BYTES)
        self.header = memoryview(mmap.mmap(self.log, tracer.HEADER_BYTES)).cast("Q")
        near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far, open("/proc/self/mem", "rb", buffering=0) as memory:
            passed = [far.fileno(), self.log, memory.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", TRACER_SCRIPT, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=passed,
                cwd="/",
                start_new_session=True,
            )
        try:
            if not near.recv(16):
                raise OSError("the tracer did not start")
            # A thread must give up gaining privileges before it may ask for a filter, and cannot undo that. So a new
            # thread asks. The kernel passes its restriction on to the other threads only together with the filter.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(_install_and_send, near).result()
        except OSError:
            near.close()
            raise
        reader = tracer.MemoryReader()
        threading.Thread(target=_read_for_tracer, args=(near, reader), name="hws path reader", daemon=True).start()
        # Otherwise a signal could make a waiting `stat` fail, and the file would seem to be missing.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.siginterrupt(number, False)
        sys.addaudithook(_mark_imports)

    def begin(self, is_in_rank: bool) -> None:
        """`is_in_rank` if the user's code is about to run on this thread."""
        self.header[tracer.ACTIVATION] += 1
        self.header[tracer.MAIN_COUNTS] = is_in_rank

    def end(self) -> list[PathUse]:
        header = self.header
        header[tracer.MAIN_COUNTS] = False
        if self.process.poll() is not None:  # No path has worked since, so the call's result cannot be trusted.
            raise InputError("the process that watches what activations read was killed; run the workflow again")
        taken, written = header[tracer.TAKEN], header[tracer.WRITTEN]
        if taken == written:
            return []
        data = io.BytesIO(os.pread(self.log, written - taken, tracer.HEADER_BYTES + taken - header[tracer.DROPPED]))
        header[tracer.TAKEN] = written
        records = []
        while data.tell() < written - taken:
            records.append(marshal.load(data))
        return records


class AuditWatcher:
    """Sees only what Python code opens and lists. A fork must hand its `records` to the rank."""

    def __init__(self, cause: str) -> None:
        self.obstacle = f"hws cannot watch what it reads here, as {cause}"
        self.records: list[PathUse] = []
        self.is_on = False
        sys.addaudithook(self._on_event)

    def begin(self, is_in_rank: bool) -> None:
        self.records, self.is_on = [], True

    def end(self) -> list[PathUse]:
        records, self.records, self.is_on = self.records, [], False
        return records

    def _on_event(self, event: str, facts: tuple[Any, ...]) -> None:
        if not self.is_on or event not in ("open", "os.rename", *_LISTINGS) or isinstance(facts[0], int):
            return
        path = tracer.absolute(os.getcwd(), os.fsdecode(facts[0] or "."))
        status, real = tracer.status_of(path), os.path.realpath(path)
        if event == "open":
            self.records.append((tracer.use_of_open(facts[2]), path, (real, status)))
        elif event == "os.rename":
            self.records.append((tracer.UPDATE, path, (real, status)))
        elif not _is_import_system():
            self.records.append((tracer.TEST, path, (real, status)))
            self.is_on = False  # Our own listing is an event too.
            with suppress(OSError):
                self.records.append((tracer.LIST, path, os.listdir(path)))
            self.is_on = True


def _mark_imports(event: str, facts: tuple[Any, ...]) -> None:
    if event in _LISTINGS and _is_import_system():
        os.path.exists(tracer.IMPORT_MARK)


def _is_import_system() -> bool:
    """For an audit hook: whether the import system caused the event."""
    caller = sys._getframe(1).f_back
    module = caller.f_globals.get("__name__", "") if caller else ""
    return module.startswith(("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata"))


def _read_for_tracer(channel: socket.socket, reader: tracer.MemoryReader) -> None:
    """It must use no path itself, as the tracer is waiting for it."""
    with suppress(ConnectionError):
        while request := channel.recv(tracer.REQUEST.size):
            _, thread, address = tracer.REQUEST.unpack(request)
            try:
                content = reader.read(thread, address)
            except OSError:
                content = b""
            channel.send(request + content)


def _install_and_send(server: socket.socket) -> None:
    """Sends the listener to the process that is to serve it."""
    program = _program(os.uname().machine)
    try:
        listener = _install(program, _FLAGS | _ALL_THREADS | _WAIT_KILLABLE)
    except OSError:  # The last flag came with Linux 5.19.
        listener = _install(program, _FLAGS | _ALL_THREADS)
    # Any use of a path blocks until this has arrived. `socket.send_fds` would use some, as it may import a module.
    server.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.close(listener)


def _program(machine: str) -> list[Instruction]:
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, tracer.ARCHITECTURES[machine]), notify]
    # io_uring opens files with no system call. Its users fall back to ordinary calls where it is missing.
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for call in tracer.CALLS.values():
        if (number := getattr(call, machine)) is None:
            continue
        body: list[Instruction] = []
        if call.folder is not None:
            body += [(_LOAD, 0, 0, _ARGUMENTS + 8 * call.folder), (_IF_EQUAL, 0, 1, files.UNWATCHED), allow]
        if call.use == tracer.STAT and call.flags is not None:  # That is `fstat` of a file that is open already.
            body += [(_LOAD, 0, 0, _ARGUMENTS + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow]
        program += [(_IF_EQUAL, 0, len(body) + 1, number), *body, notify]
    return [*program, allow]


def _install(program: list[Instruction], flags: int) -> int:
    # PyDLL keeps the GIL, so that no other thread takes it into a call that nobody serves yet.
    library, word = ctypes.PyDLL(None, use_errno=True), ctypes.c_long
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    library.prctl(_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    listener = library.syscall(word(_SECCOMP[os.uname().machine]), word(_SET_MODE_FILTER), word(flags), described)
    if listener < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return listener
