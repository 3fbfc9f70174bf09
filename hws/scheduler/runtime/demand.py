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
from hws.channels.frames import FINAL_CREDIT, PLACE, RECORDS, WATERMARK, WITH_ROWS, Frame, Kind
from hws.scheduler.plan.plan import Plan, StreamPlan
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
    records: deque[Any]
    payload: bytearray | None


@dataclass
class _Consumer:
    #: The record count of each frame that it has not finished.
    unfinished: deque[int] = field(default_factory=deque)
    #: How many records it gets in a frame, and how many frames at a time.
    frame_records: int = 1
    most_frames: int = 1


class DemandOutlet(Outlet):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        self.queue: deque[_Work] = deque()
        self.queued_bytes = 0
        #: The filter has finished, and the outlet ends when its queue is empty.
        self.is_finishing = False

    def _open_lanes(self, plan: Plan) -> None:
        super()._open_lanes(plan)
        ranks = self.stream.consumers
        self.consumers = [_Consumer() for _ in ranks]
        self.halted: set[int] = set()
        order = [(self.owner.instance + step) % len(ranks) for step in range(len(ranks))]
        #: Those that may have room. The producer's own rank comes last: it has the producing to do as well.
        self.ready = deque(sorted(order, key=lambda consumer: ranks[consumer] == self.rank))

    def count_unsent(self) -> int:
        with self.exchange.lock:
            return super().count_unsent() + sum(work.count for work in self.queue)

    def is_empty(self) -> bool:
        return super().is_empty() and not self.queue

    def dispatch(self) -> None:
        """Never waits, so that it can run whenever a report comes."""
        with self.exchange.lock, self.owner.lane_guard:
            if self.owner.context.pause.is_on or self.is_suspended:
                return
            while self.queue:
                work = self.queue[0]
                if work.kind == WATERMARK:
                    super()._send_watermark(frames.unpack(work.payload or b""))
                elif work.kind == PLACE:
                    super()._send_place(*frames.unpack(work.payload or b""))
                elif (consumer := self._next_ready()) is not None:
                    self._hand_out(work, consumer)
                else:
                    break
                if not work.count:
                    self.queued_bytes -= self.queue.popleft().size
            if self.is_finishing and not self.queue and not self.has_ended:
                super()._end()

    def save(self) -> dict[str, Any]:
        queue = [(work.kind, work.count, work.size, work.records, work.payload) for work in self.queue]
        return {**super().save(), "queue": queue, "queued_bytes": self.queued_bytes, "finishing": self.is_finishing}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        for kind, count, size, records, payload in saved["queue"]:
            self.queue.append(_Work(kind, count, size, deque(records), payload))
        self.queued_bytes, self.is_finishing = saved["queued_bytes"], saved["finishing"]

    def _on_credit(self, credit: Frame) -> None:
        reporter = self.consumers[credit.consumer]
        count = reporter.unfinished.popleft()
        if credit.kind == FINAL_CREDIT:
            self.halted.add(credit.consumer)
        fitting = count * _FRAME_MICROSECONDS // max(1, credit.number)
        reporter.frame_records = max(1, min(fitting, 2 * max(count, reporter.frame_records // 2)))
        reporter.most_frames = 2 if fitting else 1
        if credit.consumer not in self.ready:
            self.ready.append(credit.consumer)
        self.dispatch()

    def _has_room(self, consumer: None) -> bool:
        return self.queued_bytes <= self.window // 4

    def _next_ready(self) -> int | None:
        if len(self.halted) == len(self.consumers):  # All drop what they get, so any will do.
            return next((index for index, consumer in enumerate(self.consumers) if not consumer.unfinished), None)
        while self.ready:
            index = self.ready.popleft()
            if index not in self.halted and len(self.consumers[index].unfinished) < self.consumers[index].most_frames:
                self.ready.append(index)
                return index
        return None

    def _hand_out(self, work: _Work, index: int) -> None:
        if work.payload is None:
            count = min(self.consumers[index].frame_records, work.count)
            payload = frames.pack([work.records.popleft() for _ in range(count)])
        else:
            count, payload = work.count, ([work.payload], len(work.payload))
        work.count -= count
        self.consumers[index].unfinished.append(count)
        self._transmit(work.kind, index, self._encode(*payload), count)

    def _send_records(self, records: list[Any], size: int) -> None:
        self._enqueue(_Work(RECORDS, len(records), size, deque(records), None))

    def _send_whole(self, kind: Kind, value: Any, packed: Payload | None) -> None:
        pieces, size = packed or frames.pack(value)
        self._enqueue(_Work(kind, len(value) if kind in WITH_ROWS else 0, size, deque(), frames.join(pieces)))

    def _send_watermark(self, time: Any) -> None:
        self._send_whole(WATERMARK, time, None)

    def _send_place(self, start: Place, stop: Place | None) -> None:
        self._send_whole(PLACE, (start, stop), None)

    def _enqueue(self, work: _Work) -> None:
        if not self.owner.is_muted:
            self._wait_for_room(None)
            with self.exchange.lock:
                self.queue.append(work)
                self.queued_bytes += work.size
                self.dispatch()

    def _end(self) -> None:
        self.is_finishing = True
        self.dispatch()


class DemandPump:
    """The thread that takes in consumers' reports while the rank's loop does not."""

    def __init__(self, context: Context, seconds_since_turn: Callable[[], float], on_work: Callable[[], None]) -> None:
        self.context = context
        self.seconds_since_turn = seconds_since_turn
        self.on_work = on_work
        self.outlets: list[DemandOutlet] = []
        self.is_done = threading.Event()
        self.thread = threading.Thread(target=self._run, name="hws demand", daemon=True)

    def serve(self, outlets: list[Outlet]) -> None:
        """At the start and after each pause, when work may be waiting and the streams may be others."""
        self.outlets = [outlet for outlet in outlets if isinstance(outlet, DemandOutlet)]
        for outlet in self.outlets:
            outlet.dispatch()
        if self.outlets and self.context.link.threads_allowed and not self.thread.ident:
            # Each MPI call gives the interpreter back to the long call, by default for 5 ms.
            sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
            self.thread.start()

    def stop(self) -> None:
        self.is_done.set()
        if self.thread.ident:
            self.thread.join()

    def _run(self) -> None:
        pause, exchange = self.context.pause, self.context.exchange
        try:
            while not self.is_done.wait(_BUSY_SECONDS if any(it.queue for it in self.outlets) else _EMPTY_SECONDS):
                if not pause.is_on and self.seconds_since_turn() > _BUSY_SECONDS and exchange.pump():
                    self.on_work()
        except BaseException as error:
            self.context.fatal.note(error)
