"""Frames by MPI point-to-point, or by the node's window with only a descriptor through MPI.

Nothing here blocks on another rank, and whatever comes is received at once: MPI copes badly with many
unmatched messages.

The link owns every MPI call that hws makes, and its lock keeps them apart. MPI does not allow two threads to test
one request, even at its highest thread level.
"""

from __future__ import annotations

import functools
import os
import struct
import sys
import threading
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from mpi4py import MPI

from hws.channels import frames
from hws.channels.buffers import Buffers
from hws.channels.frames import Pieces
from hws.channels.link import Alarm, Link
from hws.channels.mpi import alarms, leftovers
from hws.channels.mpi.collectives import Collectives, abandoned
from hws.channels.mpi.reports import Reports
from hws.channels.shm import window

#: Tags. MPI counts in 32 bits, so a huge frame is counted in blocks.
_INLINE, _HUGE, _SLOT = range(alarms.TAG)
_BLOCK = 4096
_HUGE_BYTES = 1 << 30
_SMALLEST_SLOT = 1024
_DESCRIPTOR = struct.Struct("<qq")
_MOST_PER_POLL = 256
_POLLS_BETWEEN_SLEEPS = 64
_SLOWEST_BYTES_A_SECOND = 100e6
_MOST_SPARE_BYTES = 1 << 20

Method = TypeVar("Method", bound=Callable[..., Any])


def _locked(method: Method) -> Method:
    @functools.wraps(method)
    def call(self: MpiLink, *arguments: Any, **options: Any) -> Any:
        with self.lock:
            return method(self, *arguments, **options)

    return cast(Method, call)


@functools.cache
def _node() -> MPI.Intracomm:
    """Collective the first time. All links share it, so only calls that block may use it."""
    node = MPI.Intracomm(MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED))
    leftovers.remove_at_exit(node)
    return node


#: Those of the links that have ended, until they are freed. All ranks of a node have the same.
_closed_windows: list[window.Window] = []
#: One at most, which is in use on no rank.
_spare_windows: list[window.Window] = []


class MpiLink(Link):
    def __init__(self, *, frees_window: bool = True) -> None:
        self.frees_window = frees_window
        self.lock = threading.RLock()
        # Communicators of our own leave COMM_WORLD to the user's filters.
        self.comm = MPI.COMM_WORLD.Dup()
        #: For reports and the election, which must get through whatever state the other is in.
        self.aside = self.comm.Dup()
        self.rank, self.size = self.comm.rank, self.comm.size
        self.node = _node()
        self.neighbours = self.node.group.Translate_ranks(None, self.comm.group)
        self.on_node = {rank: index for index, rank in enumerate(self.neighbours)}
        # A filter may call MPI itself meanwhile, and takes no lock of ours.
        self.threads_allowed = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self.block = MPI.BYTE.Create_contiguous(_BLOCK).Commit()
        self.moved_at = 0.0
        self.buffers = Buffers()
        self.status = MPI.Status()
        self.window: window.Window | None = None
        self.has_shared_memory = False
        self.reporting = Reports(self.aside)
        self.summing, self.sums = MPI.Request(), array("q")
        self.sending: list[tuple[MPI.Request, int]] = []
        self.receiving: list[tuple[MPI.Request, Any]] = []
        self.alarms = alarms.Alarms(self.comm, self.aside)
        self.collectives = Collectives(self.comm, self.alarms.check)
        leaders = self.allgather(self.neighbours[0])
        numbers = {leader: number for number, leader in enumerate(dict.fromkeys(leaders))}
        self.nodes = [numbers[leader] for leader in leaders]

    @_locked
    def share_memory(self, size: int) -> None:
        if self.has_shared_memory:
            return
        self.has_shared_memory = True
        size = min(self.gather_on_node(window.part_size(size, self.node.size)).values())
        if size and self.node.size > 1:
            if _spare_windows and _spare_windows[0].size == size:
                self.window = _spare_windows.pop()
            else:
                self.window = window.Window(self.node, size)
                leftovers.remove_at_exit(self.node)
            self.window.open()

    @_locked
    def send(self, peer: int, pieces: Pieces, size: int, shared: bool) -> str:
        way = "mpi"
        if self.window and self.window.expired:  # Ahead of the credit that lets their producer go on.
            self.window.release_expired()
        if shared and self.window and peer in self.on_node:
            offset = self.window.put(pieces, size) if size >= _SMALLEST_SLOT else None
            if offset is not None:
                self._post(_DESCRIPTOR.pack(offset, size), peer, _SLOT, 0)
                return "shm"
            way = "shm inline"
        if size < _HUGE_BYTES:
            self._post(self.buffers.join(pieces, size), peer, _INLINE, size)
        else:
            self._post([frames.join([*pieces, bytes(-size % _BLOCK)]), self.block], peer, _HUGE, size)
        return way

    @_locked
    def receive(self) -> list[memoryview]:
        if self.alarms.failed_ranks:
            raise Alarm
        if self.sending:
            self.sending = [sent for sent in self.sending if not sent[0].Test()]
            self.backlog = sum(size for _, size in self.sending)
        if self.window and self.window.expired:
            self.window.release_expired()
        arrived: list[memoryview] = []
        status = self.status
        for _ in range(_MOST_PER_POLL):
            message = self.comm.Improbe(status=status)
            if message is None:
                break
            tag = status.tag
            if tag == _SLOT:
                descriptor = bytearray(_DESCRIPTOR.size)
                message.Recv(descriptor)
                assert self.window
                arrived.append(self.window.lease(self.on_node[status.source], *_DESCRIPTOR.unpack(descriptor)))
            elif tag == alarms.TAG:
                self.alarms.failed_ranks.add(status.source)
                raise Alarm
            else:
                unit, unit_size = (self.block, _BLOCK) if tag == _HUGE else (MPI.BYTE, 1)
                buffer = self.buffers.take(status.Get_count(unit) * unit_size)
                self.receiving.append((message.Irecv([buffer, unit]), buffer))
                self.moved_at = time.monotonic()
        if self.receiving:
            receiving, self.receiving = self.receiving, []
            for request, buffer in receiving:
                if request.Test():
                    arrived.append(buffer)
                else:
                    self.receiving.append((request, buffer))
        return arrived

    def sleep(self, seconds: float) -> None:
        if not self._poll_transfers():
            time.sleep(seconds)

    @_locked
    def _poll_transfers(self) -> bool:
        """True if it is too soon to sleep.

        Most networks move a large message only while both ends poll, a piece for each poll. So poll for as long as
        what is in transit should take. After that its other end must be busy.
        """
        requests = [request for request, _ in (*self.sending, *self.receiving)]
        if not requests:
            return False
        size = self.backlog + sum(len(buffer) for _, buffer in self.receiving)
        now = time.monotonic()
        for _ in range(_POLLS_BETWEEN_SLEEPS):
            if MPI.Request.Testany(requests)[1]:
                self.moved_at = now
                return True
        return bool(self.spin) and now < self.moved_at + size / _SLOWEST_BYTES_A_SECOND

    @_locked
    def start_sum(self, values: list[int]) -> None:
        self.sums = array("q", values)
        self.summing = self.comm.Iallreduce(MPI.IN_PLACE, self.sums)

    @_locked
    def poll_sum(self) -> list[int] | None:
        return self.sums.tolist() if self.summing.Test() else None

    @_locked
    def broadcast(self, value: Any) -> Any:
        return self.collectives.broadcast(value)

    @_locked
    def gather(self, value: Any) -> list[Any]:
        return self.collectives.collect(value, everywhere=False)

    @_locked
    def allgather(self, value: Any, timeout: float | None = None) -> list[Any]:
        return self.collectives.collect(value, everywhere=True, timeout=timeout)

    @_locked
    def report(self, value: Any, *, urgent: bool = False) -> None:
        if self.rank == 0:
            super().report(value)
        else:
            self.reporting.send(value, urgent=urgent)

    @_locked
    def reports(self) -> list[Any]:
        return super().reports() + self.reporting.take()

    @_locked
    def raise_alarm(self) -> bool:
        return self.alarms.sound()

    @_locked
    def elect(self, failed: bool) -> bool:
        return self.alarms.elect(failed)

    def abort(self, status: int, elected: bool) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        # The launcher must have passed the message on before it hears of the abort.
        time.sleep(0.15 if elected else 3 * alarms.ELECTION_SECONDS)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a message of its own.
        self.lock.acquire(timeout=1)  # Its holder may be waiting for a node that is lost.
        MPI.COMM_WORLD.Abort(status)

    @_locked
    def close(self) -> None:
        for request, _ in self.sending:
            self.collectives.wait(request)
        self.reporting.drain(sum(self.allgather(self.reporting.sent)), self.collectives)
        self._close_window()
        if self.frees_window:
            self.free_windows()
        for handle in (self.block, self.aside, self.comm):
            handle.Free()

    @_locked
    def abandon(self, sound: Link) -> None:
        """The communicators are never freed: MPI would give their numbers to new ones, with what is left in them."""
        while any(sound.allgather(bool(self.sending or self.receiving))):
            if self.comm:  # Or else this rank had closed the link when another failed.
                self.alarms.failed_ranks.clear()
                with suppress(Alarm):
                    self.receive()
        self._close_window()
        abandoned.append((self.summing, self.sums, self.alarms, self.reporting))

    @_locked
    def free_windows(self, *, keep_spare: bool = False) -> None:
        _closed_windows[:0], _spare_windows[:] = _spare_windows, []
        states = self.gather_on_node([(it.is_in_use(), it.touched) for it in _closed_windows]).values()
        for closed, *on_ranks in reversed(list(zip(_closed_windows, *states, strict=True))):
            is_in_use, touched = map(max, zip(*on_ranks, strict=True))
            if not is_in_use:
                _closed_windows.remove(closed)
                if keep_spare and not _spare_windows and touched <= _MOST_SPARE_BYTES:
                    _spare_windows.append(closed)
                else:
                    closed.free()

    @_locked
    def for_job(self) -> Link:
        return MpiLink(frees_window=False)

    def _close_window(self) -> None:
        if self.window:
            self.window.close()
            _closed_windows.append(self.window)
            self.window = None

    def _post(self, buffer: Any, peer: int, tag: int, size: int) -> None:
        request = self.comm.Isend(buffer, peer, tag)
        if not request.Test():
            self.sending.append((request, size))
            self.backlog += size
            self.moved_at = time.monotonic()
