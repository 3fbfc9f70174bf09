"""A feed from other instances. Frames queue here, and their credit goes back as they are taken out.

A feedback stream, and one that waits for a port by `after`, must never block its producers. Their credit goes back
on arrival, and their queue overflows to disk.

Nor may a producer be blocked because its frames wait for their turn in an order: it may share a rank with the one whose
turn it is. Their credit goes back once there is nothing else to deliver, so that a slow consumer still slows them all.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from hws import batches
from hws.channels import frames
from hws.channels.frames import BATCH, END, OVERHEAD, PLACE, RECORDS, WATERMARK, WITH_ROWS, Frame
from hws.channels.inbox import Inbox
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.context import Context, EndState, Owner
from hws.scheduler.runtime.exchange import Listener
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.outlet import PIECE_BYTES
from hws.scheduler.runtime.places import FrameOrder, Place
from hws.topology.construct import construct
from hws.topology.model import Use

#: Small batches are joined up to this size, and on a wide stream are waited for this long.
_JOINED_BYTES = 1 << 20
_PIECES_SECONDS = 0.05


class Inlet(Feed):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        self.codecs = [construct(use, **self.names) for use in reversed(stream.spec.codecs)]
        self.inbox = Inbox(context.plan.limits.spill_bytes, context.plan.limits.segment_bytes)
        #: By producer, the frames that the filter's `hold` has set aside.
        self.held_frames: defaultdict[int, list[Frame]] = defaultdict(list)
        #: The job would otherwise stand still, so one of those is to pass.
        self.must_overrule_hold = False
        #: Every frame of the stream has come.
        self.is_closed = False
        #: A labeled stream has cut its batches up, so small pieces are joined again for a filter that takes batches.
        takes_whole_batches = self.intake.takes_batches and not self.decoders.stages
        self.joins_pieces = takes_whole_batches and stream.spec.route_class.keyed and stream.cycle is None
        self.pieces_due_at = math.inf
        #: If it passes places on: by producer, the one that is open; and the one that the outlets were last told of.
        self.places: dict[int, Place] = {}
        self.place: Place | None = None
        self._open_lanes(context.plan)
        self.listener = None
        if isinstance(stream.spec.transport, Use):
            names = {**self.names, "one_host": len(set(context.plan.nodes)) == 1}
            self.listener = Listener(stream.spec.transport, names, owner.lane_guard)

    def _open_lanes(self, plan: Plan) -> None:
        """A lane takes no memory until it is used."""
        stream = self.stream
        self.open_producers = self.marks_expected = 1 if stream.paired else len(stream.producers)
        self.received = 0
        #: By producer, the number of the frame that is next; and by both, the frames that have come before their turn.
        self.next_numbers: defaultdict[int, int] = defaultdict(int)
        self.early: dict[tuple[int, int], Frame] = {}
        #: By producer, the credit that has not yet made a lump worth returning. A full lane always holds a lump.
        self.owed: defaultdict[int, int] = defaultdict(int)
        self.lump = 1 if stream.on_demand else stream.lane_bytes // 4
        #: The frames that wait in `order` and are not paid for yet, without their contents.
        self.unpaid: list[Frame] = []
        #: On demand, a frame's credit goes back when it is done. This is the one in progress, and when it began.
        self.in_progress: tuple[Frame, float] | None = None
        self.order = None
        if stream.ordered:
            self.order = FrameOrder(stream.has_places, plan.limits.spill_bytes, plan.spill_folder(stream))

    def follow_plan(self, plan: Plan, replaced: str | None) -> None:
        super().follow_plan(plan, replaced)
        if self.order and not self.stream.ordered:  # A change may end the order of an endless flow.
            while self.order.waiting:
                for frame in self.order.take(is_closed=True):
                    self.inbox.put(frame, may_spill=True)
            self.order = None
        if self.stream.source == replaced:
            # What the old producers left in the queue is still delivered, and owes nothing. No frames wait in `order`,
            # since an ordered filter sends only once its input has ended, and is not rescaled after that.
            self._put_back_held(list(self.held_frames))
            old, self.inbox = self.inbox, Inbox(self.inbox.memory_bytes, self.inbox.segment_bytes)
            while old.entries:
                if (frame := old.pop()).kind != WATERMARK:
                    self.inbox.put(replace(frame, debt=0), may_spill=True)
            self.marks, self.idle_producers = {}, set()
            self._open_lanes(plan)

    def stream_counts(self) -> dict[str, int]:
        return {"spilled_bytes": self.inbox.spilled_bytes + (self.order.store.spilled_bytes if self.order else 0)}

    def locate(self, record: Any, from_end: int) -> str | None:
        return self.owner.context.plan.locate(self.stream, record)

    def start(self) -> None:
        super().start()
        for codec in reversed(self.codecs):
            codec.start()

    def finish(self) -> None:
        for codec in self.codecs:
            codec.finish()
        with self.exchange.lock:
            self.state = EndState.ENDED
            if self.order:
                self.order.clear()
            self._repay_unpaid()
            self._report_done()
            self._put_back_held(list(self.held_frames))
            while self.inbox.entries:
                self._repay(self.inbox.pop())
        super().finish()

    def stop_producers(self) -> None:
        stream, own = self.stream, self.owner.instance
        with self.exchange.lock:
            for producer in () if self.is_closed else [own] if stream.paired else range(len(stream.producers)):
                self.exchange.send(stream, Frame(frames.ENOUGH, stream.index, producer, own, 0))

    def release(self) -> None:
        if self.listener:
            self.listener.finish()

    # Frames coming in. These run under the exchange's lock, in either thread.

    def accept(self, frame: Frame) -> None:
        """Links need not keep order, so each lane's frames are put back in that of their numbers."""
        producer = frame.producer
        with self.owner.lane_guard:
            if frame.number < self.next_numbers[producer] or (producer, frame.number) in self.early:
                raise RuntimeError(f"frame {frame.number} from instance {producer} came twice")
            self.early[producer, frame.number] = frame
            while due := self.early.pop((producer, self.next_numbers[producer]), None):
                self.next_numbers[producer] += 1
                self._enqueue(due)
                self.open_producers -= due.kind == END
                self.received += due.kind != END
                if not self.open_producers:
                    self.close()
        self.owner.is_asleep = False

    def _enqueue(self, frame: Frame) -> None:
        frame.debt = frame.size + OVERHEAD if frame.kind in WITH_ROWS else 0
        must_not_block, order = self.is_waiting_for_port or self.stream.feedback, self.order
        if self.has_ended:
            self._repay(frame)
            return
        if order and frame.kind == PLACE:
            order.note_marker(frame.producer, *frame.value())
        elif order and order.must_wait(frame.producer):
            order.keep(frame)
            # Shares are finite, and their producers have better things to do than wait for the consumer.
            if must_not_block or not order.has_places:
                self._repay(frame)
            elif frame.debt:
                self.unpaid.append(replace(frame, payload=(), rows=None))
        else:
            if must_not_block:
                self._repay(frame)
            # In a pause, producers may overdraw their lanes.
            self.inbox.put(frame, may_spill=must_not_block or self.owner.context.pause.is_on or frame.kind == WATERMARK)
        if order and frame.kind == END and not order.has_places:
            order.note_marker(frame.producer, (frame.producer,), (frame.producer + 1,))

    def close(self) -> None:
        with self.exchange.lock, self.owner.lane_guard:
            if not self.is_closed and self.listener:
                self.listener.close()
            self.is_closed = True

    # Frames going to the filter.

    def is_empty(self) -> bool:
        is_queued = self.inbox.entries or self.held_frames or (self.order and self.order.waiting)
        return not (self.current_records or is_queued)

    def is_exhausted(self) -> bool:
        return self.is_closed and self.is_empty()

    def wakes_at(self) -> float:
        return self.pieces_due_at if self.inbox.entries else math.inf

    def run(self, deadline: float) -> bool:
        has_worked = super().run(deadline)
        if not self.current_records:
            self._report_done()
        return has_worked

    def fetch(self) -> bool:
        self._report_done()
        if self.order or self.unpaid:
            self._take_waiting()
        if not (self.inbox.entries or self.held_frames) or self._is_too_soon() or not (frame := self._next_frame()):
            return False
        if frame.kind == PLACE or self.places:
            self._follow_place(frame)
        if frame.kind == RECORDS:
            self.take(self._unpack(frame))
        elif frame.kind == BATCH:
            self._take_batches(frame)
        elif frame.kind != PLACE:
            self._take_mark(frame)
        return True

    def _take_waiting(self) -> None:
        with self.exchange.lock:
            if not (self.inbox.entries or self.held_frames):
                self.inbox.put_back(self.order.take(self.is_closed) if self.order else [])
                if not self.inbox.entries:
                    self._repay_unpaid()

    def _is_too_soon(self) -> bool:
        """From many producers, the pieces of batches are worth a short wait."""
        if not (self.joins_pieces and self.stream.wide):
            return False
        first, now = self.inbox.entries[0] if self.inbox.entries else None, self.clock()
        enough = min(_JOINED_BYTES, self.stream.lane_bytes * len(self.stream.producers) // 2)
        is_little = isinstance(first, Frame) and first.kind == BATCH and self.inbox.in_memory < enough
        is_too_soon = is_little and not self.is_closed and now < self.pieces_due_at
        self.pieces_due_at = min(self.pieces_due_at, now + _PIECES_SECONDS) if is_too_soon else math.inf
        return is_too_soon

    def _next_frame(self, *, only_piece: bool = False) -> Frame | None:
        """Returns its credit. With `only_piece`, a frame that is no small batch stays in the queue."""
        with self.exchange.lock:
            frame = self._pop_unheld()
            if frame and only_piece and not (frame.kind == BATCH and frame.size < PIECE_BYTES):
                self.inbox.put_back([frame])
                return None
            if frame and frame.debt and self.stream.on_demand:
                self.in_progress = replace(frame, payload=()), self.clock()
            elif frame:
                self._repay(frame)
            return frame

    def _pop_unheld(self) -> Frame | None:
        held = self.owner.held_producers
        if self.held_frames:
            is_overruled, self.must_overrule_hold = self.must_overrule_hold, False
            self._put_back_held([producer for producer in self.held_frames if is_overruled or producer not in held])
            if is_overruled:
                return self.inbox.pop()
        while self.inbox.entries:
            frame = self.inbox.pop()
            # A paid frame slows nobody, and holding those would bring a spilled queue into memory.
            if frame.producer not in self.held_frames and not (frame.debt and frame.producer in held):
                return frame
            self.held_frames[frame.producer].append(frame)
        return None

    def _put_back_held(self, producers: list[int]) -> None:
        for producer in producers:
            self.inbox.put_back(self.held_frames.pop(producer))

    def _unpack(self, frame: Frame) -> Any:
        for codec in self.codecs:
            frame.payload = [codec.decode(bytes(frame.payload[0]))]
        return frame.value()

    def _follow_place(self, frame: Frame) -> None:
        """Frames of several producers may alternate, so a place begins for the outlets only when its rows do."""
        stop = None
        if frame.kind == PLACE:
            start, stop = frame.value()
            if stop is None:
                self.places[frame.producer] = start
                return
            self.places.pop(frame.producer, None)
        elif (start := self.places.get(frame.producer, self.place)) == self.place:
            return
        else:
            self.place = start
        self.decoders.flush()
        self.owner.pass_place(start, stop)

    def _take_batches(self, first: Frame) -> None:
        """A small one is joined with those that are queued behind it."""
        pieces, size = [self._unpack(first)], first.size
        if not (self.joins_pieces and size < PIECE_BYTES and self.intake.takes_whole(pieces[0])):
            self.take_batch(pieces[0])
            return
        while size < _JOINED_BYTES and (frame := self._next_frame(only_piece=True)):
            pieces.append(self._unpack(frame))
            size += frame.size
        for batch in batches.join(pieces):
            self.take_batch(batch, at_once=True)

    def _take_mark(self, frame: Frame) -> None:
        """A watermark, or the end of a lane."""
        is_watermark = frame.kind == WATERMARK
        self.marks[frame.producer] = frame.value() if is_watermark else None
        self.idle_producers.discard(frame.producer)
        if is_watermark and self.marks[frame.producer] is None:
            self.idle_producers.add(frame.producer)
        self.owner.update_watermark(was_sent=is_watermark)

    # Credit.

    def _report_done(self) -> None:
        if self.in_progress:
            (frame, began), self.in_progress = self.in_progress, None
            with self.exchange.lock:
                self._repay(frame, self.clock() - began)

    def _repay_unpaid(self) -> None:
        while self.unpaid:
            self._repay(self.unpaid.pop())

    def _repay(self, frame: Frame, seconds: float = 0.0) -> None:
        if not frame.debt:
            return
        stream, producer = self.stream, frame.producer
        self.owed[producer] += frame.debt
        frame.debt = 0
        if self.owed[producer] >= self.lump:
            kind = frames.CREDIT if self.owner.takes_input and not self.has_ended else frames.FINAL_CREDIT
            amount = self.owed.pop(producer)
            number = int(seconds * 1e6) if stream.on_demand else amount
            self.exchange.send(stream, Frame(kind, stream.index, producer, self.owner.instance, number))

    # Checkpoints. Lanes start afresh on a resume, with new numbers and credits, so restored frames owe nothing.

    def save_lanes(self) -> tuple[tuple[Any, ...], int]:
        """With the number of frames that `queued` gives."""
        count = self.inbox.count + sum(map(len, self.held_frames.values()))
        places = self.places, self.place, self.order and self.order.save()
        return (self.open_producers, self.is_closed, self.received, *places), count

    def queued(self) -> Iterator[bytearray]:
        return (frames.join(frame.pieces()) for frame in chain(*self.held_frames.values(), self.inbox))

    def restore_lanes(self, lanes: tuple[Any, ...], queued: Iterable[bytearray]) -> None:
        self.open_producers, is_closed, self.received, self.places, self.place, saved_order = lanes
        if is_closed:
            self.close()
        if self.order and saved_order:
            self.order.restore(saved_order)
        for frame in (Frame.read(memoryview(data)) for data in queued):
            if self.order and not saved_order:
                self.order.keep(frame)
            else:
                self.inbox.put(frame, may_spill=True)
