"""Sends a rank's frames by the right way, and brings those that come to their lanes."""

import threading
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

from hws.channels.buffers import Buffers
from hws.channels.bundles import Bundler
from hws.channels.frames import BUNDLE, ENOUGH, HEADER, KINDS, Kind, Pieces
from hws.channels.link import Link
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.transports import Listener, Senders

#: A stream's index and an instance's number.
EndKey = tuple[int, int]


class ConsumerEnd(Protocol):
    listener: Listener | None

    def accept(self, producer: int, number: int, frame: memoryview) -> None: ...

    def take_delivered(self) -> list[memoryview]: ...


class ProducerEnd(Protocol):
    satisfied: set[int]

    def on_credit(self, kind: Kind, consumer: int, microseconds: int, amount: int) -> None: ...


class Exchange:
    def __init__(self, link: Link, limits: Limits) -> None:
        self.link = link
        self.bundler = Bundler(link, limits.bundle_bytes, limits.bundle_seconds)
        self.largest_bundled = limits.bundle_bytes // 2
        #: Held while lanes are touched, since the `DemandPump` serves them from another thread.
        self.lock = threading.RLock()
        self.inlets: Mapping[EndKey, ConsumerEnd] = {}
        self.outlets: Mapping[EndKey, ProducerEnd] = {}
        #: For users' transports: the inlets here that have one, and where all deliverers listen.
        self.listening: list[ConsumerEnd] = []
        self.addresses: dict[EndKey, Any] = {}
        self.buffers = Buffers()
        #: Frames from this rank to itself.
        self.own_frames: deque[memoryview] = deque()
        #: Counts of frames of every kind.
        self.sent = 0
        self.received = 0

    def connect(self, inlets: Mapping[EndKey, ConsumerEnd], outlets: Mapping[EndKey, ProducerEnd]) -> None:
        self.inlets, self.outlets = inlets, outlets
        self.listening = [inlet for inlet in inlets.values() if inlet.listener]

    def share_addresses(self) -> None:
        """Collective. Tells every rank where the deliverers of users' transports listen."""
        own = {key: inlet.listener.address for key, inlet in self.inlets.items() if inlet.listener}
        self.addresses = {key: address for some in self.link.allgather(own) for key, address in some.items()}

    def send(self, stream: StreamPlan, rank: int, pieces: Pieces, size: int) -> str:
        """Returns the way that the frame takes."""
        self.sent += 1
        link = self.link
        if rank == link.rank:
            self.own_frames.append(self.buffers.join(pieces, size))
            return "queue"
        if stream.bundled and size < self.largest_bundled and link.nodes[rank] != link.nodes[link.rank]:
            self.bundler.add(rank, pieces, size)
            return "mpi"
        return link.send(rank, pieces, size, stream.spec.transport != "mpi")

    def send_local(self, frame: memoryview) -> str:
        self.sent += 1
        self.own_frames.append(frame)
        return "queue"

    def send_header(self, stream: StreamPlan, rank: int, header: bytes) -> None:
        """For a frame with no payload."""
        self.send(stream, rank, [header], HEADER.size)

    def send_by_transport(self, senders: Senders, stream: StreamPlan, consumer: int, pieces: Pieces) -> str:
        self.sent += 1
        senders.send(consumer, self.addresses[stream.index, consumer], b"".join(pieces))
        return senders.name

    def pump(self) -> bool:
        """Takes in all that has come. True if anything had."""
        with self.lock:
            before = self.received
            for frame in self.link.receive():
                for part in self.bundler.unwrap(frame) if frame[0] == BUNDLE.code else (frame,):
                    self._accept(part)
            if self.bundler.open:
                self.bundler.send_overdue()
            for inlet in self.listening:
                for frame in inlet.take_delivered():
                    self._accept(frame)
            for _ in range(len(self.own_frames)):
                self._accept(self.own_frames.popleft())
            return self.received != before

    def _accept(self, frame: memoryview) -> None:
        self.received += 1
        code, stream, producer, consumer, number, size = HEADER.unpack_from(frame)
        if KINDS[code].is_numbered:
            self.inlets[stream, consumer].accept(producer, number, frame)
        elif KINDS[code] is ENOUGH:
            self.outlets[stream, producer].satisfied.add(consumer)
        else:
            self.outlets[stream, producer].on_credit(KINDS[code], consumer, number, size)
