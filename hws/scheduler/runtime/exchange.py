"""A rank's post office: sends frames by the right way, and brings those that come to their lane."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING, Any

from hws.channels.buffers import Buffers
from hws.channels.bundles import Bundler
from hws.channels.frames import BUNDLE, END, HEADER, Pieces
from hws.channels.link import Link
from hws.errors import InputError
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.transports import Senders

if TYPE_CHECKING:
    from hws.scheduler.runtime.outlet import Outlet
    from hws.scheduler.runtime.task import Task


class Exchange:
    def __init__(self, link: Link, limits: Limits) -> None:
        self.link = link
        self.bundler = Bundler(link, limits)
        self.largest_bundled = limits.bundle_bytes // 2
        #: Held while lanes or the link are touched, because of the attendant's thread.
        self.lock = threading.RLock()
        #: By stream and instance.
        self.inlets: dict[tuple[int, int], Inlet] = {}
        self.outlets: dict[tuple[int, int], Outlet] = {}
        self.addresses: dict[tuple[int, int], Any] = {}
        self.listening: list[Inlet] = []
        self.buffers = Buffers()
        self.own: deque[memoryview] = deque()
        #: Frames of every kind.
        self.sent = 0
        self.received = 0

    def connect(self, tasks: list[Task]) -> None:
        self.outlets = {(end.stream.index, task.instance): end for task in tasks for end in task.outlets}
        feeds = ((feed.stream.index, task.instance, feed) for task in tasks for feed in task.feeds)
        self.inlets = {(stream, instance): feed for stream, instance, feed in feeds if isinstance(feed, Inlet)}
        self.listening = [inlet for inlet in self.inlets.values() if inlet.listener]

    def share_addresses(self) -> None:
        """Collective. Tells every rank where the deliverers of users' transports listen."""
        own = {key: inlet.listener.deliverer.address for key, inlet in self.inlets.items() if inlet.listener}
        self.addresses = {key: address for some in self.link.allgather(own) for key, address in some.items()}

    def send(self, stream: StreamPlan, rank: int, pieces: Pieces, size: int) -> str:
        """Returns the way that the frame takes."""
        self.sent += 1
        link = self.link
        if rank == link.rank:
            self.own.append(self.buffers.join(pieces, size))
            return "queue"
        if stream.bundled and size < self.largest_bundled and link.nodes[rank] != link.nodes[link.rank]:
            self.bundler.add(rank, pieces, size)
            return "mpi"
        return link.send(rank, pieces, size, stream.spec.transport != "mpi")

    def signal(self, stream: StreamPlan, rank: int, header: bytes) -> None:
        self.send(stream, rank, [header], HEADER.size)

    def carry(self, senders: Senders, stream: StreamPlan, consumer: int, pieces: Pieces) -> str:
        self.sent += 1
        senders.send(consumer, self.addresses[stream.index, consumer], b"".join(pieces))
        return senders.name

    def pump(self) -> bool:
        """Takes in all that has come. True if anything had."""
        with self.lock:
            before = self.received
            for frame in self.link.receive():
                for part in self.bundler.unwrap(frame) if frame[0] == BUNDLE else (frame,):
                    self._accept(part)
            if self.bundler.open:
                self.bundler.send_overdue()
            for inlet in self.listening:
                self._accept_carried(inlet)
            for _ in range(len(self.own)):
                self._accept(self.own.popleft())
            return self.received != before

    def _accept(self, frame: memoryview) -> None:
        self.received += 1
        kind, stream, producer, consumer, number, size = HEADER.unpack_from(frame)
        if kind <= END:
            inlet = self.inlets[stream, consumer]
            with inlet.task.lane_guard:
                inlet.accept(producer, number, frame)
        else:
            outlet = self.outlets[stream, producer]
            with outlet.task.lane_guard:
                outlet.on_credit(kind, consumer, number, size)

    def _accept_carried(self, inlet: Inlet) -> None:
        assert inlet.listener
        with inlet.task.lane_guard:
            for frame in inlet.listener.drain():
                header = HEADER.unpack_from(frame) if len(frame) >= HEADER.size else None
                due = (inlet.stream.index, inlet.task.instance, len(frame) - HEADER.size)
                if header is None or (header[1], header[3], header[5]) != due:
                    raise InputError(f'the transport of "{inlet.stream.spec.name}" delivered a frame not sent to it')
                self._accept(frame)
