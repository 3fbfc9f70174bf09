"""The producer's end of a `demand` stream. Work waits here, and goes out as consumers report back.

A consumer gets one record at a time until its reports show that they are quick, and then a few milliseconds' worth,
with a second frame queued behind to hide the round trip. A thread keeps this going while the producer's rank is
inside a long call. Without it, every consumer would wait for the one that shares a rank with the producer.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hws.channels import frames
from hws.channels.frames import FINAL_CREDIT, KINDS, PLACE, RECORDS, WATERMARK, Kind, Pieces
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.context import Context, Owner
from hws.scheduler.runtime.outlet import Outlet, Payload
from hws.scheduler.runtime.places import Place

_FRAME_MICROSECONDS = 4000
_SWITCH_SECONDS = 0.0001
#: How often the thread looks, while work is queued and while none is.
_BUSY_SECONDS, _EMPTY_SECONDS = 0.002, 0.02


@dataclass
class _Work:
    kind: Kind
    count: int
    size: int
    #: Either records, which may be cut anywhere, or a payload that is whole.
    records: deque[Any] = field(default_factory=deque)
    payload: bytearray | None = None


@dataclass
class _Consumer:
    #: The record count of each frame that it has not finished.
    unfinished: deque[int] = field(default_factory=deque)
    #: How many records it gets in a frame, and how many frames at a time.
    frame_records: int = 1
    most_frames: int = 1
    has_halted: bool = False


class DemandOutlet(Outlet):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        self.pause = context.pause
        self.queue: deque[_Work] = deque()
        self.queued_bytes = 0
        #: The filter has finished, and the outlet ends when its queue is empty.
        self.is_finishing = False

    def _open_lanes(self) -> None:
        super()._open_lanes()
        ranks = self.stream.consumers
        self.consumers = [_Consumer() for _ in ranks]
        self.running_consumers = len(ranks)
        order = [(self.owner.instance + step) % len(ranks) for step in range(len(ranks))]
        #: Those that may have room. The producer's own rank comes last: it has the producing to do as well.
        self.ready = deque(sorted(order, key=lambda consumer: ranks[consumer] == self.rank))

    def count_unsent(self) -> int:
        with self.exchange.lock:
            return super().count_unsent() + sum(work.count for work in self.queue)

    def is_empty(self) -> bool:
        return super().is_empty() and not self.queue

    def is_in_debt(self) -> bool:
        if self._has_room():
            self.overdrawn.clear()
        return bool(self.overdrawn)

    def on_credit(self, kind: Kind, consumer: int, microseconds: int, amount: int) -> None:
        reporter = self.consumers[consumer]
        count = reporter.unfinished.popleft()
        if kind is FINAL_CREDIT and not reporter.has_halted:
            reporter.has_halted = True
            self.running_consumers -= 1
        fitting = count * _FRAME_MICROSECONDS // max(1, microseconds)
        reporter.frame_records = max(1, min(fitting, 2 * max(count, reporter.frame_records // 2)))
        reporter.most_frames = 2 if fitting else 1
        if consumer not in self.ready:
            self.ready.append(consumer)
        self.dispatch()

    def dispatch(self) -> None:
        """Never waits, so that it can run whenever a report comes."""
        with self.exchange.lock, self.owner.lane_guard:
            if self.pause.is_on or self.owner.is_suspended:
                return
            while self.queue:
                if not self.queue[0].kind.takes_credit:
                    marker = self.queue.popleft()
                    self.queued_bytes -= marker.size
                    if marker.kind is WATERMARK:
                        super()._send_marker([marker.payload], marker.size)
                    else:
                        super()._send_place(*frames.unpack(marker.payload or b""))
                elif (consumer := self._next_ready()) is not None:
                    self._hand_out(consumer)
                else:
                    break
            if self.is_finishing and not self.queue and not self.has_ended:
                super()._end()

    def save(self) -> dict[str, Any]:
        queue = [(work.kind.code, work.count, work.size, list(work.records), work.payload) for work in self.queue]
        return {**super().save(), "queue": queue, "queued_bytes": self.queued_bytes, "finishing": self.is_finishing}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self.queue = deque(
            _Work(KINDS[code], count, size, deque(records), payload)
            for code, count, size, records, payload in saved["queue"]
        )
        self.queued_bytes, self.is_finishing = saved["queued_bytes"], saved["finishing"]

    def _next_ready(self) -> int | None:
        if not self.running_consumers:  # All drop what they get, so any will do.
            return next((index for index, consumer in enumerate(self.consumers) if not consumer.unfinished), None)
        while self.ready:
            index = self.ready.popleft()
            consumer = self.consumers[index]
            if not consumer.has_halted and len(consumer.unfinished) < consumer.most_frames:
                self.ready.append(index)
                return index
        return None

    def _hand_out(self, index: int) -> None:
        work, consumer = self.queue[0], self.consumers[index]
        if work.payload is None:
            count = min(consumer.frame_records, work.count)
            payload = frames.pack([work.records.popleft() for _ in range(count)])
        else:
            count, payload = work.count, ([work.payload], len(work.payload))
        work.count -= count
        if not work.count:
            self.queued_bytes -= self.queue.popleft().size
        consumer.unfinished.append(count)
        self._transmit(work.kind, index, *self._encode(*payload), count)

    def _send_records(self, records: list[Any], size: int) -> None:
        self._enqueue(_Work(RECORDS, len(records), size, deque(records)))

    def _send_whole(self, kind: Kind, value: Any, packed: Payload | None) -> None:
        pieces, size = packed or frames.pack(value)
        self._enqueue(_Work(kind, len(value), size, payload=frames.join(pieces)))

    def _send_marker(self, pieces: Pieces, size: int) -> None:
        self._enqueue(_Work(WATERMARK, 0, size, payload=frames.join(pieces)))

    def _send_place(self, start: Place, stop: Place | None) -> None:
        pieces, size = frames.pack((start, stop))
        self._enqueue(_Work(PLACE, 0, size, payload=frames.join(pieces)))

    def _enqueue(self, work: _Work) -> None:
        if self.owner.is_muted:
            return
        if not self._has_room():
            self.owner.wait_for_room(self.stream, None, self._has_room)
        with self.exchange.lock:
            if not self._has_room():
                self.overdrawn.add(0)
            self.queue.append(work)
            self.queued_bytes += work.size
            self.dispatch()

    def _has_room(self) -> bool:
        return self.queued_bytes < self.stream.lane_bytes // 4 + 1

    def _end(self) -> None:
        self.is_finishing = True
        self.dispatch()


class DemandPump:
    """The thread that takes in consumers' reports while the rank's loop does not."""

    def __init__(self, context: Context, seconds_since_turn: Callable[[], float], on_work: Callable[[], None]) -> None:
        self.link = context.link
        self.exchange = context.exchange
        self.pause = context.pause
        self.fatal = context.fatal
        self.seconds_since_turn = seconds_since_turn
        self.on_work = on_work
        self.outlets: list[DemandOutlet] = []
        self.is_done = threading.Event()
        self.thread: threading.Thread | None = None

    def serve(self, outlets: list[DemandOutlet]) -> None:
        """At the start and after each pause, when work may be waiting and the streams may be others."""
        self.outlets = outlets
        for outlet in outlets:
            outlet.dispatch()
        if outlets and self.link.threads_allowed and not self.thread:
            # Each MPI call gives the interpreter back to the long call, by default for 5 ms.
            sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
            self.thread = threading.Thread(target=self._run, name="hws demand", daemon=True)
            self.thread.start()

    def stop(self) -> None:
        self.is_done.set()
        if self.thread:
            self.thread.join()

    def _run(self) -> None:
        try:
            while not self.is_done.wait(_BUSY_SECONDS if any(it.queue for it in self.outlets) else _EMPTY_SECONDS):
                if not self.pause.is_on and self.seconds_since_turn() > _BUSY_SECONDS and self.exchange.pump():
                    self.on_work()
        except BaseException as error:
            self.fatal.note(error)
