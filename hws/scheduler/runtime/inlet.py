"""A feed from other instances. Frames queue here, and their credit goes back as they are taken out.

A feedback stream, and one that is held by `after`, must never block its producers. Their credit goes back on
arrival, and their queue overflows to disk.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hws.channels import frames
from hws.channels.frames import CREDIT, END, FAREWELL, HEADER, RECORDS, WATERMARK
from hws.channels.inbox import Entry, Inbox
from hws.channels.lanes import Debts, Sequencer
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.transports import Listener
from hws.topology.construct import construct
from hws.topology.model import Use

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task


class Inlet(Feed):
    def __init__(self, task: Task, stream: StreamPlan) -> None:
        super().__init__(task, stream)
        self.exchange = task.rank.exchange
        self.codecs = [construct(use, **self.context) for use in reversed(stream.spec.codecs)]
        self.inbox = Inbox(task.rank.plan.limits)
        #: Frames of the producers that the filter holds.
        self.parked: defaultdict[int, list[Entry]] = defaultdict(list)
        self.overrule_hold = False
        #: On demand, credit goes back when a frame is done: its producer, its size and when it was begun.
        self.in_progress: tuple[int, int, float] | None = None
        self.closed = False
        self._open_lanes()
        self.listener = None
        if isinstance(stream.spec.transport, Use):
            one_host = len(set(task.rank.plan.nodes)) == 1
            self.listener = Listener(stream.spec.transport, {**self.context, "one_host": one_host})

    def _open_lanes(self) -> None:
        stream = self.stream
        self.sequencer: Sequencer[memoryview] = Sequencer()
        self.debts = Debts(1 if stream.on_demand else stream.lane_bytes // 4)
        self.open_producers = self.marks_expected = 1 if stream.paired else len(stream.producers)
        self.received = 0

    def reset_lanes(self) -> None:
        """What the old producers left in the queue is still delivered, and owes nothing."""
        self._unpark(list(self.parked))
        old, self.inbox = self.inbox, Inbox(self.inbox.limits)
        while old.entries:
            frame = old.pop()[0]
            if frame[0] != WATERMARK:
                self.inbox.put(frame, True, may_spill=True)
        self.in_progress, self.marks, self.idle_producers = None, {}, set()
        self._open_lanes()

    def stream_counts(self) -> dict[str, int]:
        return {"spilled_bytes": self.inbox.spilled_bytes}

    def start(self) -> None:
        super().start()
        for codec in reversed(self.codecs):
            codec.start()

    def accept(self, producer: int, number: int, frame: memoryview) -> None:
        for due in self.sequencer.add(producer, number, frame):
            kind, _, _, _, _, size = HEADER.unpack_from(due)
            # Markers take their turn in the queue, but no credit.
            paid = kind >= WATERMARK or self.finished or self.held or self.stream.feedback
            if paid and kind < WATERMARK:
                self._repay(producer, size)
            if not self.finished:
                self.inbox.put(due, paid, may_spill=paid or self.task.rank.pausing)
            self.received += kind != END
            self.open_producers -= kind == END
            if not self.open_producers:
                self.close()

    def close(self) -> None:
        """Every frame of the stream has come."""
        if not self.closed and self.listener:
            self.listener.close()
        self.closed = True

    def is_empty(self) -> bool:
        return not (self.hand or self.inbox.entries or self.parked)

    def is_exhausted(self) -> bool:
        return self.closed and self.is_empty()

    def run(self, deadline: float) -> bool:
        worked = super().run(deadline)
        if self.in_progress and not self.hand:
            self._report_done()
        return worked

    def fetch(self) -> bool:
        if self.in_progress:
            self._report_done()
        if not (self.inbox.entries or self.parked):
            return False
        with self.exchange.lock:
            entry = self._next_entry()
            if entry is None:
                return False
            frame, paid = entry
            kind, _, producer, _, _, size = HEADER.unpack_from(frame)
            if not paid and self.stream.on_demand:
                self.in_progress = (producer, size, self.task.clock())
            elif not paid:
                self._repay(producer, size)
        payload: Any = frame[HEADER.size : HEADER.size + size]
        if kind >= WATERMARK:
            self.marks[producer] = frames.unpack(payload) if kind == WATERMARK else None
            self.idle_producers.discard(producer)
            if kind == WATERMARK and self.marks[producer] is None:
                self.idle_producers.add(producer)
            self.task.watermark.in_use |= kind == WATERMARK
            self.task.watermark.update()
            return True
        for codec in self.codecs:
            payload = codec.decode(bytes(payload))
        (self.take if kind == RECORDS else self.take_batch)(frames.unpack(payload))
        return True

    def finish(self) -> None:
        for codec in self.codecs:
            codec.finish()
        with self.exchange.lock:
            self.finished = True
            if self.in_progress:
                self._report_done()
            self._unpark(list(self.parked))
            while self.inbox.entries:
                frame, paid = self.inbox.pop()
                if not paid:
                    _, _, producer, _, _, size = HEADER.unpack_from(frame)
                    self._repay(producer, size)
        super().finish()

    def save_lanes(self) -> tuple[int, bool, int]:
        return self.open_producers, self.closed, self.received

    def count_queued(self) -> int:
        return self.inbox.count + sum(map(len, self.parked.values()))

    def restore_lanes(self, open_producers: int, closed: bool, received: int) -> None:
        self.open_producers, self.received = open_producers, received
        if closed:
            self.close()

    def queued(self) -> Iterator[memoryview]:
        for entries in self.parked.values():
            yield from (frame for frame, _ in entries)
        yield from self.inbox.frames()

    def _next_entry(self) -> Entry | None:
        held = self.task.held
        if self.parked:
            overruled, self.overrule_hold = self.overrule_hold, False
            self._unpark([producer for producer in self.parked if overruled or producer not in held])
            if overruled:
                return self.inbox.pop()
        while self.inbox.entries:
            entry = self.inbox.pop()
            # A paid frame slows nobody, and parking those would bring a spilled queue into memory.
            producer = HEADER.unpack_from(entry[0])[2]
            if producer not in self.parked and (entry[1] or producer not in held):
                return entry
            self.parked[producer].append(entry)
        return None

    def _unpark(self, producers: list[int]) -> None:
        for producer in producers:
            self.inbox.put_back(self.parked.pop(producer))

    def _report_done(self) -> None:
        assert self.in_progress
        (producer, size, since), self.in_progress = self.in_progress, None
        with self.exchange.lock:
            self._repay(producer, size, self.task.clock() - since)

    def _repay(self, producer: int, size: int, seconds: float = 0.0) -> None:
        if amount := self.debts.add(producer, size):
            kind = FAREWELL if self.finished or self.task.halting else CREDIT
            header = HEADER.pack(kind, self.stream.index, producer, self.task.instance, int(seconds * 1e6), amount)
            self.exchange.signal(self.stream, self.stream.producers[producer], header)
