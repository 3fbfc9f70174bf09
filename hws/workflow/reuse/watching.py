"""Collects the paths that an activation uses: from the tracer, or where there can be none, from Python's audit events.

With a checkpoint, a process starts watching when the workflow's file imports hws.workflow, and cannot stop again.
"""

from __future__ import annotations

import functools
import io
import marshal
import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from hws.errors import InputError
from hws.support import memory_files
from hws.workflow.reuse import seccomp, tracer

#: One of the tracer's uses, the path, and for a LIST the names, or else the real path and its status before the use.
PathUse = tuple[int, str, Any]

TRACER_SCRIPT = tracer.__file__

_LISTINGS = ("os.listdir", "os.scandir")


class Watcher:
    #: Why it sees only what Python code opens and lists, if so.
    obstacle: str | None = None

    def begin(self, is_in_rank: bool) -> None:
        """`is_in_rank` if the user's code is about to run on this thread."""
        raise NotImplementedError

    def end(self) -> list[PathUse]:
        raise NotImplementedError

    def hand_over(self) -> list[PathUse]:
        """In a fork: what it has seen, which the rank must `take_over`."""
        return []

    def take_over(self, records: list[PathUse]) -> None:
        """In the rank: counts what a fork has seen."""


@functools.cache
def watcher() -> Watcher:
    if obstacle := seccomp.obstacle():
        return AuditWatcher(obstacle)
    try:
        return KernelWatcher()
    except OSError as error:
        return AuditWatcher(seccomp.explain(error))


def end_loading() -> list[PathUse]:
    """What has been used since the workflow's file began to load. Only the first call has it."""
    return watcher().end() if watcher.cache_info().currsize else []


def why_unseen(obstacle: str) -> str:
    return f"hws cannot watch what it reads here, as {obstacle}"


class KernelWatcher(Watcher):
    def __init__(self) -> None:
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
            seccomp.install(near)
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


class AuditWatcher(Watcher):
    def __init__(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self.records: list[PathUse] = []
        self.is_on = False
        sys.addaudithook(self._on_event)

    def begin(self, is_in_rank: bool) -> None:
        self.records, self.is_on = [], True

    def end(self) -> list[PathUse]:
        self.is_on = False
        return self.hand_over()

    def hand_over(self) -> list[PathUse]:
        records, self.records = self.records, []
        return records

    def take_over(self, records: list[PathUse]) -> None:
        self.records += records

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
