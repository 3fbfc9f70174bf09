"""Sends a rank's frames by the right way, and brings those that come to their lanes.

A stream may have a `Transport` of its own, with a sender for each lane that is used, and a deliverer for each consumer
instance. The deliverer has a thread. So both ends may block, and two ranks that send to each other at the same time
still drain each other. Credits bound what piles up, and frames may come in any order.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from hws.channels.bundles import Bundler
from hws.channels.frames import BACKWARD, BUNDLE, HEADER, Frame, join
from hws.channels.link import Link
from hws.errors import InputError
from hws.parts import Deliverer, Sender
from hws.scheduler.coordination.failure import Guard
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.plan import StreamPlan
from hws.topology.blame import blame
from hws.topology.construct import construct
from hws.topology.model import Use

#: A stream's index and an instance's number.
EndKey = tuple[int, int]

_LONGEST_SLEEP = 0.005
_GRACE_SECONDS = 0.05


class Senders:
    def __init__(self, transport: Use, names: dict[str, Any]) -> None:
        self.way = transport.cls.__name__.lower()
        self.use = replace(transport, cls=transport.cls.sender)  # type: ignore[attr-defined]
        self.names = names
        self.lanes: dict[int, Sender] = {}
        construct(self.use, **names)  # A wrong option shows before any work.

    def send(self, frame: Frame, address: Any) -> None:
        if frame.consumer not in self.lanes:
            self.lanes[frame.consumer] = construct(self.use, **self.names, address=address)
            self.lanes[frame.consumer].start()
        self.lanes[frame.consumer].send(b"".join(frame.pieces()))

    def finish(self) -> None:
        while self.lanes:
            self.lanes.popitem()[1].finish()


class Listener:
    def __init__(self, transport: Use, names: dict[str, Any], guard: Guard) -> None:
        use = replace(transport, cls=transport.cls.deliverer)  # type: ignore[attr-defined]
        self.deliverer: Deliverer = construct(use, **names)
        with blame(use.where):
            self.deliverer.start()
        self.guard = guard
        self.delivered: deque[memoryview] = deque()
        self.error: BaseException | None = None
        self.is_closed = False
        self.thread = threading.Thread(target=self._listen, name=f"hws {names['stream']}", daemon=True)
        self.thread.start()

    def take(self, key: EndKey) -> list[Frame]:
        """The frames that have come, which must be for this end."""
        with self.guard:
            if self.error and not self.is_closed:
                raise self.error
            taken = [self.delivered.popleft() for _ in range(len(self.delivered))]
            for data in taken:
                frame = Frame.read(data) if len(data) >= HEADER.size else None
                if not frame or (frame.stream, frame.consumer, HEADER.size + frame.size) != (*key, len(data)):
                    raise InputError(f'the transport of "{self.deliverer.stream}" delivered a frame not sent to it')
            return list(map(Frame.read, taken))

    def close(self) -> None:
        self.is_closed = True
        self.deliverer.on_producers_halt()

    def finish(self) -> None:
        """A deliverer that is blocked is not waited for: its `finish()` is what can wake it."""
        self.deliverer.halt()
        self.thread.join(_GRACE_SECONDS)
        self.deliverer.finish()

    def _listen(self) -> None:
        sleep = 0.0
        try:
            for data in self.deliverer.generate():
                if data is not None:
                    self.delivered.append(memoryview(data).cast("B"))
                    sleep = 0.0
                elif not self.deliverer.halted:
                    time.sleep(sleep := min(_LONGEST_SLEEP, 2 * sleep + 0.00005))
                if self.deliverer.halted:
                    break
        except BaseException as error:
            self.error = error


class Exchange:
    def __init__(self, link: Link, limits: Limits) -> None:
        self.link = link
        self.bundler = Bundler(link, limits.bundle_bytes, limits.bundle_seconds)
        #: Held while lanes are touched, since the `DemandPump` serves them from another thread.
        self.lock = threading.RLock()
        #: What takes the frames for each consumer and each producer on this rank.
        self.inlets: Mapping[EndKey, Callable[[Frame], None]] = {}
        self.outlets: Mapping[EndKey, Callable[[Frame], None]] = {}
        #: For streams with a `Transport`: the listeners on this rank, and the addresses of all.
        self.listeners: Mapping[EndKey, Listener] = {}
        self.addresses: dict[EndKey, Any] = {}
        #: Frames from this rank to itself.
        self.own_frames: deque[Frame] = deque()
        #: Counts of frames of every kind.
        self.sent = self.received = 0

    def share_addresses(self) -> None:
        """Collective."""
        own = {key: listener.deliverer.address for key, listener in self.listeners.items()}
        self.addresses = {key: address for some in self.link.allgather(own) for key, address in some.items()}

    def send(self, stream: StreamPlan, frame: Frame, senders: Senders | None = None) -> str:
        """Copies its payload, and returns the way that it takes."""
        self.sent += 1
        link, size = self.link, HEADER.size + frame.size
        rank = stream.producers[frame.producer] if frame.kind in BACKWARD else stream.consumers[frame.consumer]
        if senders:
            senders.send(frame, self.addresses[frame.stream, frame.consumer])
            return senders.way
        if rank == link.rank:
            if frame.payload:
                frame.payload = [join(frame.payload)]
            self.own_frames.append(frame)
            return "queue"
        if stream.bundled and size < self.bundler.most_bytes // 2 and link.nodes[rank] != link.nodes[link.rank]:
            self.bundler.add(rank, frame.pieces(), size)
            return "mpi"
        return link.send(rank, frame.pieces(), size, stream.spec.transport != "mpi")

    def pump(self) -> bool:
        """Takes in all that has come. True if anything had."""
        with self.lock:
            before = self.received
            for message in self.link.receive():
                for data in self.bundler.unwrap(message) if message[0] == BUNDLE else (message,):
                    self._accept(Frame.read(data))
            if self.bundler.open:
                self.bundler.send_overdue()
            for key, listener in self.listeners.items():
                for frame in listener.take(key):
                    self._accept(frame)
            for _ in range(len(self.own_frames)):
                self._accept(self.own_frames.popleft())
            return self.received != before

    def _accept(self, frame: Frame) -> None:
        self.received += 1
        if frame.kind in BACKWARD:
            self.outlets[frame.stream, frame.producer](frame)
        else:
            self.inlets[frame.stream, frame.consumer](frame)
