"""The link between ranks. Frames go by MPI point-to-point, or by the node's window with only a descriptor through MPI.

Alarms, reports and the values of collectives are messages too, told apart by their tags. MPI's own collectives would
spin while they wait, and could not be given up when another rank fails. Only the vote's sum is one of those.

Whatever comes is received at once, since MPI copes badly with many unmatched messages.

The link owns every MPI call that hws makes, and its lock keeps them apart. MPI does not allow two threads to test
one request, even at its highest thread level.
"""

from __future__ import annotations

import functools
import math
import os
import pickle
import re
import struct
import sys
import threading
import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mpi4py import MPI

from hws.channels import frames
from hws.channels.buffers import Buffers
from hws.channels.frames import Pieces
from hws.channels.link import Alarm, Link
from hws.channels.shm import window
from hws.support import exit_cleanup

#: Tags. MPI counts in 32 bits, so a huge frame is counted in blocks.
_INLINE, _HUGE, _SLOT, _ALARM, _REPORT, _ELECTION, _LAST = range(7)
#: Each collective call takes the next of these.
_COLLECTIVE_TAGS = range(_LAST + 1, 32768)
#: Collectives go up and down a tree in which a rank has so many children.
_FAN_OUT = 8
_BLOCK = 4096
_HUGE_BYTES = 1 << 30
_SMALLEST_SLOT = 1024
_DESCRIPTOR = struct.Struct("<qq")
_MOST_PER_POLL = 256
_POLLS_BETWEEN_SLEEPS = 64
_LONGEST_SLEEP = 0.005
_ELECTION_SECONDS, _LATE_SECONDS = 2.0, 0.1
_SLOWEST_BYTES_A_SECOND = 100e6
#: The files of MPICH and its relatives, of Open MPI, and of the libraries below them.
_FILES_OF_MPI = rb"/dev/shm/(?:mpich|Intel_MPI|mv2|ib_shmem|sm_segment|vader_segment|osc_|open_mpi|ucx_|psm2?_shm)\S*$"

#: Those of the links that have ended, until they are freed. All ranks of a node have the same.
_closed_windows: list[window.Window] = []
#: Links that could not be freed. MPI may still use their buffers.
_abandoned: list[Link] = []


@functools.cache
def _shared_by_links() -> tuple[MPI.Intracomm, list[int], MPI.Datatype]:
    """Collective the first time. The node's ranks, for calls that block; each rank's node; and the type of a block."""
    node = MPI.Intracomm(MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED))
    _remove_files_at_exit(node)
    leaders = MPI.COMM_WORLD.allgather(node.bcast(MPI.COMM_WORLD.rank))
    numbers = {leader: number for number, leader in enumerate(dict.fromkeys(leaders))}
    return node, [numbers[leader] for leader in leaders], MPI.BYTE.Create_contiguous(_BLOCK).Commit()


def _remove_files_at_exit(node: MPI.Intracomm) -> None:
    """Collective on a node. MPI removes its files only at an orderly end, so a failed job would leave memory taken."""
    own: set[bytes] = set()
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        own = set(re.findall(_FILES_OF_MPI, maps.read(), re.MULTILINE))
    for path in set().union(*node.gather(own) or ()):
        exit_cleanup.remove_at_exit(path.decode(), outlasts_job=True)


class MpiLink(Link):
    def __init__(self, *, frees_window: bool = True) -> None:
        self.frees_window = frees_window
        self.lock = threading.RLock()
        self.comm = MPI.COMM_WORLD.Dup()  # That leaves COMM_WORLD to the user's filters.
        self.rank, self.size = self.comm.rank, self.comm.size
        self.node, self.nodes, self.block = _shared_by_links()
        neighbours = (rank for rank, node in enumerate(self.nodes) if node == self.nodes[self.rank])
        self.on_node = {rank: index for index, rank in enumerate(neighbours)}
        self.children = range(self.size)[_FAN_OUT * self.rank + 1 :][:_FAN_OUT]
        # A filter may call MPI itself meanwhile, and takes no lock of ours.
        self.threads_allowed = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self.buffers = Buffers()
        self.status = MPI.Status()
        self.window: window.Window | None = None
        self.has_shared_memory = False
        self.summing, self.sums, self.sums_begun = MPI.Request(), array("q"), 0
        self.collectives_begun = 0
        self.reporting = MPI.Request()
        #: The ranks that it has sent to.
        self.peers: set[int] = set()
        #: Messages in transit: each with its size, or with its tag, its source and its buffer.
        self.sending: list[tuple[MPI.Request, int]] = []
        self.receiving: list[tuple[MPI.Request, int, int, memoryview]] = []
        self.moved_at = 0.0
        #: By tag, the source and the bytes of each message that has come and has not been taken.
        self.mail: defaultdict[int, list[tuple[int, memoryview]]] = defaultdict(list)

    # Messages.

    def _post(self, buffer: Any, peer: int, tag: int, size: int = 0, *, until_matched: bool = False) -> MPI.Request:
        """The request is false once the message has gone."""
        with self.lock:
            self.peers.add(peer)
            request = (self.comm.Issend if until_matched else self.comm.Isend)(buffer, peer, tag)
            if not request.Test():
                self.sending.append((request, size))
                self.backlog += size
                self.moved_at = time.monotonic()
            return request

    def _poll(self, tag: int = MPI.ANY_TAG) -> None:
        """Begins to receive what has come with this tag, and moves on all that is in transit."""
        with self.lock:
            status = self.status
            for _ in range(_MOST_PER_POLL):
                # MPICH takes a message in only after a probe has failed, so one failure does not show that none waits.
                message = self.comm.Improbe(tag=tag, status=status) or self.comm.Improbe(tag=tag, status=status)
                if message is None:
                    break
                unit, unit_size = (self.block, _BLOCK) if status.tag == _HUGE else (MPI.BYTE, 1)
                buffer = self.buffers.take(status.Get_count(unit) * unit_size)
                if (request := message.Irecv([buffer, unit])).Test():
                    self.mail[status.tag].append((status.source, buffer))
                else:
                    self.receiving.append((request, status.tag, status.source, buffer))
                    self.moved_at = time.monotonic()
            if self.sending:
                self.sending = [sent for sent in self.sending if not sent[0].Test()]
                self.backlog = sum(size for _, size in self.sending)
            if self.receiving:
                for request, its_tag, source, buffer in self.receiving:
                    if request.Test():
                        self.mail[its_tag].append((source, buffer))
                self.receiving = [it for it in self.receiving if it[0]]

    def _wait(self, is_done: Callable[[], object], tag: int = _ALARM, deadline: float = math.inf) -> None:
        """Takes in no frames. An alarm ends the wait, except in the election that follows it."""
        began = time.monotonic()
        while not is_done():
            if _ALARM in self.mail and tag != _ELECTION:
                raise Alarm
            if (now := time.monotonic()) > deadline:
                raise TimeoutError
            for wanted in (tag, _ALARM, _REPORT):
                self._poll(wanted)
            if not is_done():
                time.sleep(min(_LONGEST_SLEEP, (now - began) / 8))

    # Frames.

    def share_memory(self, size: int) -> None:
        if self.has_shared_memory:
            return
        self.has_shared_memory = True
        size = min(self.gather_on_node(window.part_size(size, self.node.size)).values())
        if size and self.node.size > 1:
            with self.lock:
                self.window = window.Window(self.node, size)
                _remove_files_at_exit(self.node)

    def send(self, peer: int, pieces: Pieces, size: int, shared: bool) -> str:
        with self.lock:
            way = "mpi"
            if self.window and self.window.expired:  # Ahead of the credit that lets their producer go on.
                self.window.release_expired()
            if shared and self.window and peer in self.on_node:
                offset = self.window.put(pieces, size) if size >= _SMALLEST_SLOT else None
                if offset is not None:
                    self._post(_DESCRIPTOR.pack(offset, size), peer, _SLOT)
                    return "shm"
                way = "shm inline"
            if size < _HUGE_BYTES:
                self._post(self.buffers.join(pieces, size), peer, _INLINE, size)
            else:
                self._post([frames.join([*pieces, bytes(-size % _BLOCK)]), self.block], peer, _HUGE, size)
            return way

    def receive(self) -> list[memoryview]:
        with self.lock:
            if self.window and self.window.expired:
                self.window.release_expired()
            self._poll()
            if not self.mail:
                return []
            if _ALARM in self.mail:
                raise Alarm
            arrived = [buffer for tag in (_INLINE, _HUGE) if tag in self.mail for _, buffer in self.mail.pop(tag)]
            for source, descriptor in self.mail.pop(_SLOT, ()):
                assert self.window
                arrived.append(self.window.lease(self.on_node[source], *_DESCRIPTOR.unpack(descriptor)))
            return arrived

    def sleep(self, seconds: float) -> None:
        """Most networks move a large message only while both ends poll, a piece for each poll.

        So poll for as long as what is in transit should take. After that its other end must be busy.
        """
        with self.lock:
            if requests := [it[0] for it in self.sending] + [it[0] for it in self.receiving]:
                now = time.monotonic()
                if any(MPI.Request.Testany(requests)[1] for _ in range(_POLLS_BETWEEN_SLEEPS)):
                    self.moved_at = now
                    return
                size = self.backlog + sum(len(buffer) for *_, buffer in self.receiving)
                if self.spin and now < self.moved_at + size / _SLOWEST_BYTES_A_SECOND:
                    return
        time.sleep(seconds)

    # Values.

    def start_sum(self, values: list[int]) -> None:
        with self.lock:
            self.sums, self.sums_begun = array("q", values), self.sums_begun + 1
            self.summing = self.comm.Iallreduce(MPI.IN_PLACE, self.sums)

    def poll_sum(self) -> list[int] | None:
        with self.lock:
            return self.sums.tolist() if self.summing.Test() else None

    def broadcast(self, value: Any) -> Any:
        return self._pass_down(value, self._next_tag(), math.inf)

    def gather(self, value: Any) -> list[Any]:
        return self._collect(value, self._next_tag(), math.inf, everywhere=False)

    def allgather(self, value: Any, timeout: float | None = None) -> list[Any]:
        return self._collect(value, self._next_tag(), timeout or math.inf, everywhere=True)

    def _next_tag(self) -> int:
        self.collectives_begun += 1
        return _COLLECTIVE_TAGS[self.collectives_begun % len(_COLLECTIVE_TAGS)]

    def _collect(self, value: Any, tag: int, timeout: float, *, everywhere: bool) -> list[Any]:
        """No rank returns before all have come."""
        pickles, deadline = {self.rank: pickle.dumps(value)}, time.monotonic() + timeout
        self._wait(lambda: len(self.mail.get(tag, ())) == len(self.children), tag, deadline)
        for _, data in self.mail.pop(tag, ()):
            pickles |= pickle.loads(data)
        if self.rank:
            self._post(pickle.dumps(pickles), (self.rank - 1) // _FAN_OUT, tag)
        passed = self._pass_down(pickles if everywhere else {}, tag, deadline)
        return [pickle.loads(data) for _, data in sorted((passed if self.rank else pickles).items())]

    def _pass_down(self, value: Any, tag: int, deadline: float) -> Any:
        self._wait(lambda: not self.rank or tag in self.mail, tag, deadline)
        data = self.mail.pop(tag)[0][1] if self.rank else pickle.dumps(value)
        requests = [self._post(data, child, tag) for child in self.children]
        self._wait(lambda: not any(requests), tag, deadline)
        return pickle.loads(data) if self.rank else value

    def report(self, value: Any, *, urgent: bool = False) -> None:
        if self.rank == 0:
            super().report(value)
        elif urgent or not self.reporting:
            self.reporting = self._post(pickle.dumps(value), 0, _REPORT, until_matched=True)

    def reports(self) -> list[Any]:
        with self.lock:
            self._poll(_REPORT)
            return super().reports() + [pickle.loads(data) for _, data in self.mail.pop(_REPORT, ())]

    # The end.

    def raise_alarm(self) -> bool:
        for _ in range(_MOST_PER_POLL):  # MPI takes in only some of what has piled up at each look.
            self._poll(_ALARM)
        if _ALARM in self.mail:
            return False
        self.mail[_ALARM] = [(self.rank, raised_at := memoryview(pickle.dumps(time.time())))]
        for peer in set(range(self.size)) - {self.rank}:
            self._post(raised_at, peer, _ALARM)
        return True

    def elect(self, failed: bool) -> bool:
        """The lowest rank that failed. If some rank is deep in a call, it is the lowest that was heard of."""
        # A rank that comes late does not wait for others that have given up on it already.
        is_late = not failed and time.time() > pickle.loads(self.mail[_ALARM][0][1]) + _ELECTION_SECONDS
        try:
            votes = self._collect(failed, _ELECTION, _LATE_SECONDS if is_late else _ELECTION_SECONDS, everywhere=True)
            return failed and votes.index(True) == self.rank
        except TimeoutError:
            return failed and min(source for source, _ in self.mail[_ALARM]) == self.rank

    def abort(self, status: int, elected: bool) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        # The launcher must have passed the message on before it hears of the abort.
        time.sleep(0.15 if elected else 3 * _ELECTION_SECONDS)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a message of its own.
        self.lock.acquire(timeout=1)  # Its holder may be waiting for a node that is lost.
        MPI.COMM_WORLD.Abort(status)

    def close(self) -> None:
        """MPI must not end with a message on its way, such as a report."""
        self._wait(lambda: not self.sending)
        self.allgather(None)
        self._wait(lambda: not (self.sending or self.receiving))
        self._close_window()
        if self.frees_window:
            self.free_windows()
        self.comm.Free()

    def abandon(self, sound: Link) -> None:
        """MPI gives a freed communicator's number to a new one, so nothing may be left in it."""
        states = sound.allgather((self.sums_begun, len(self.sums)) if self.comm else None)
        if None not in states:
            sums_begun, length = max(states)
            if self.sums_begun < sums_begun:
                while self.poll_sum() is None:  # The ranks that are ahead have finished this one.
                    time.sleep(0)
                self.start_sum([0] * length)
            for peer in list(self.peers):  # Messages are matched in order, so this one is the last to be.
                self._post(b"", peer, _LAST, until_matched=True)
            while any(sound.allgather(bool(self.sending or self.receiving or self.poll_sum() is None))):
                self._poll()
            self.mail.clear()
            self.comm.Free()
        elif self.comm:  # Another rank had closed the link when this one failed.
            _abandoned.append(self)
        self._close_window()

    def for_job(self) -> Link:
        return MpiLink(frees_window=False)

    def free_windows(self) -> None:
        uses = self.gather_on_node([it.is_in_use() for it in _closed_windows]).values()
        for closed, *is_in_use in list(zip(_closed_windows, *uses, strict=True)):
            if not any(is_in_use):
                _closed_windows.remove(closed)
                closed.free()

    def _close_window(self) -> None:
        if self.window:
            self.window.close()
            _closed_windows.append(self.window)
            self.window = None
