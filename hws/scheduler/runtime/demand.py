"""The producer's end of a `demand` stream. Work waits here, and goes out as consumers report back.

A consumer gets one record at a time until its reports show that they are quick, and then a few
milliseconds' worth, with a second frame queued behind to hide the round trip.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hws.channels import frames
from hws.channels.frames import FAREWELL, RECORDS, WATERMARK, Pieces
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.outlet import Outlet

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task

_FRAME_MICROSECONDS = 4000


@dataclass
class _Work:
    kind: int
    count: int
    size: int
    #: Either records, which may be cut anywhere, or a payload that is whole.
    records: deque[Any] = field(default_factory=deque)
    payload: bytearray | None = None


@dataclass
class _Worker:
    #: The record count of each frame that it has not finished.
    busy_with: deque[int] = field(default_factory=deque)
    appetite: int = 1
    depth: int = 1
    halted: bool = False


class DemandOutlet(Outlet):
    def __init__(self, task: Task, stream: StreamPlan) -> None:
        super().__init__(task, stream)
        self.queue: deque[_Work] = deque()
        self.queued_bytes = 0
        self.finishing = False

    def _open_lanes(self) -> None:
        super()._open_lanes()
        consumers = self.stream.consumers
        self.workers = [_Worker() for _ in consumers]
        self.live = len(consumers)
        # The producer's own rank comes last: it has the producing to do as well.
        order = [(self.task.instance + step) % self.live for step in range(self.live)]
        self.hungry = deque(sorted(order, key=lambda consumer: consumers[consumer] == self.rank.number))

    def count_unsent(self) -> int:
        with self.exchange.lock:
            return super().count_unsent() + sum(work.count for work in self.queue)

    def is_empty(self) -> bool:
        return super().is_empty() and not self.queue

    def in_debt(self) -> bool:
        if self._has_room():
            self.overdrawn.clear()
        return bool(self.overdrawn)

    def on_credit(self, kind: int, consumer: int, microseconds: int, amount: int) -> None:
        worker = self.workers[consumer]
        count = worker.busy_with.popleft()
        self.live -= kind == FAREWELL and not worker.halted
        worker.halted = worker.halted or kind == FAREWELL
        fitting = count * _FRAME_MICROSECONDS // max(1, microseconds)
        worker.appetite = max(1, min(fitting, 2 * max(count, worker.appetite // 2)))
        worker.depth = 2 if fitting else 1
        if consumer not in self.hungry:
            self.hungry.append(consumer)
        self.dispatch()

    def dispatch(self) -> None:
        """Never waits, so that it can run whenever a report comes."""
        with self.exchange.lock:
            if self.rank.pausing or self.task.suspended:
                return
            while self.queue:
                if self.queue[0].kind == WATERMARK:
                    marker = self.queue.popleft()
                    self.queued_bytes -= marker.size
                    super()._send_marker([marker.payload], marker.size)
                elif (consumer := self._next_hungry()) is not None:
                    self._hand_out(consumer)
                else:
                    break
            if self.finishing and not self.queue and not self.ended:
                super()._end()

    def save(self) -> dict[str, Any]:
        queue = [(work.kind, work.count, work.size, list(work.records), work.payload) for work in self.queue]
        return {
            **super().save(),
            "queue": queue,
            "queued_bytes": self.queued_bytes,
            "finishing": self.finishing,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        works = (_Work(kind, count, size, deque(items), data) for kind, count, size, items, data in saved["queue"])
        super().restore({**saved, "queue": deque(works)})

    def _next_hungry(self) -> int | None:
        if not self.live:  # All drop what they get, so any will do.
            return next((index for index, worker in enumerate(self.workers) if not worker.busy_with), None)
        while self.hungry:
            consumer = self.hungry.popleft()
            worker = self.workers[consumer]
            if not worker.halted and len(worker.busy_with) < worker.depth:
                self.hungry.append(consumer)
                return consumer
        return None

    def _hand_out(self, consumer: int) -> None:
        work, worker = self.queue[0], self.workers[consumer]
        if work.payload is None:
            count = min(worker.appetite, work.count)
            payload = frames.pack([work.records.popleft() for _ in range(count)])
        else:
            count, payload = work.count, ([work.payload], len(work.payload))
        work.count -= count
        if not work.count:
            self.queued_bytes -= self.queue.popleft().size
        worker.busy_with.append(count)
        self._transmit(work.kind, consumer, *self._encode(*payload), count)

    def _send_records(self, records: list[Any], size: int) -> None:
        self._enqueue(_Work(RECORDS, len(records), size, deque(records)))

    def _send_whole(self, kind: int, value: Any, packed: tuple[Pieces, int] | None) -> None:
        pieces, size = packed or frames.pack(value)
        self._enqueue(_Work(kind, len(value), size, payload=frames.join(pieces)))

    def _send_marker(self, pieces: Pieces, size: int) -> None:
        self._enqueue(_Work(WATERMARK, 0, size, payload=frames.join(pieces)))

    def _enqueue(self, work: _Work) -> None:
        if self.task.muted:
            return
        if not self._has_room():
            self.rank.block(self.task, (self.stream, None), self._has_room)
        with self.exchange.lock:
            if not self._has_room():
                self.overdrawn.add(0)
            self.queue.append(work)
            self.queued_bytes += work.size
            self.dispatch()

    def _has_room(self) -> bool:
        return self.queued_bytes < self.stream.lane_bytes // 4 + 1

    def _end(self) -> None:
        self.finishing = True
        self.dispatch()
