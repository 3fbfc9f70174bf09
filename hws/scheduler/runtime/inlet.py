"""A feed from other instances. Frames queue here, and their credit goes back as they are taken out.

A feedback stream, and one that waits for a port by `after`, must never block its producers. Their credit goes back
on arrival, and their queue overflows to disk.

Nor may a producer be blocked because its frames wait for their turn in an order: it may share a rank with the one whose
turn it is. Their credit goes back once there is nothing else to deliver, so that a slow consumer still slows them all.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hws import batches
from hws.channels import frames, local_frames
from hws.channels.frames import BATCH, CREDIT, END, FINAL_CREDIT, HEADER, KINDS, PLACE, RECORDS, WATERMARK, Kind
from hws.channels.inbox import Entry, Inbox
from hws.channels.lanes import Debts, Sequencer
from hws.errors import InputError
from hws.io.files import urls
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.context import Context, EndState, Owner
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.gathering import PIECE_BYTES
from hws.scheduler.runtime.places import FrameOrder, Place
from hws.scheduler.runtime.transports import Listener
from hws.scheduler.state import pickling
from hws.topology.construct import construct
from hws.topology.model import Use

#: Small batches are joined up to this size, and on a wide stream are waited for this long.
_JOINED_BYTES = 1 << 20
_PIECES_SECONDS = 0.05


class _FrameInProgress(NamedTuple):
    producer: int
    size: int
    began: float


class Inlet(Feed):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        self.exchange = context.exchange
        self.pause = context.pause
        self.clock = context.link.now
        self.limits = context.plan.limits
        self.codecs = [construct(use, **self.names) for use in reversed(stream.spec.codecs)]
        self.inbox = self._new_inbox()
        #: By producer, the frames that the filter's `hold` has set aside.
        self.held_frames: defaultdict[int, list[Entry]] = defaultdict(list)
        self.must_overrule_hold = False
        #: On demand, a frame's credit goes back when the frame is done.
        self.in_progress: _FrameInProgress | None = None
        #: Every frame of the stream has come.
        self.is_closed = False
        #: A labeled stream has cut its batches up, so small pieces are joined again for a filter that takes batches.
        takes_whole_batches = self.takes_batches and not self.decoders.stages
        self.joins_pieces = takes_whole_batches and stream.spec.route_class.keyed and stream.cycle is None
        self.waits_for_pieces = self.joins_pieces and stream.wide
        self.enough_bytes = min(_JOINED_BYTES, stream.lane_bytes * len(stream.producers) // 2)
        self.pieces_due_at = math.inf
        self.spill_folder = _folder_of_output(context.plan, stream) if stream.ordered else None
        self.order = self._new_order()
        #: If it passes places on: by producer, the one that is open; and the one that the outlets were last told of.
        self.places: dict[int, Place] = {}
        self.place: Place | None = None
        self._open_lanes()
        self.listener = None
        if isinstance(stream.spec.transport, Use):
            one_host = len(set(context.plan.nodes)) == 1
            self.listener = Listener(stream.spec.transport, {**self.names, "one_host": one_host})

    def _new_inbox(self) -> Inbox:
        return Inbox(self.limits.spill_bytes, self.limits.segment_bytes)

    def _new_order(self) -> FrameOrder | None:
        stream = self.stream
        return FrameOrder(stream.has_places, self.limits.spill_bytes, self.spill_folder) if stream.ordered else None

    def _open_lanes(self) -> None:
        stream = self.stream
        self.sequencer: Sequencer[memoryview] = Sequencer()
        self.debts = Debts(1 if stream.on_demand else stream.lane_bytes // 4)
        self.open_producers = self.marks_expected = 1 if stream.paired else len(stream.producers)
        self.received = 0
        #: The producer and the size of each frame that has gone to wait in `order`, and is not paid for yet.
        self.owed: list[tuple[int, int]] = []

    def follow_plan(self, stream: StreamPlan) -> None:
        """A change may end the order of an endless flow."""
        super().follow_plan(stream)
        if self.order and not stream.ordered:
            while self.order.waiting:
                for frame in self.order.take(is_closed=True):
                    self.inbox.put(frame, True, may_spill=True)
            self.order = None

    def reset_lanes(self) -> None:
        """What the old producers left in the queue is still delivered, and owes nothing."""
        self._put_back_held(list(self.held_frames))
        old, self.inbox = self.inbox, self._new_inbox()
        while old.entries:
            frame = old.pop()[0]
            if KINDS[frame[0]] is not WATERMARK:
                self.inbox.put(local_frames.packed(frame), True, may_spill=True)
        self.in_progress, self.marks, self.idle_producers = None, {}, set()
        # An ordered filter sends only once its input has ended, and is not rescaled after that.
        self.order = self._new_order()
        self._open_lanes()

    def stream_counts(self) -> dict[str, int]:
        return {"spilled_bytes": self.inbox.spilled_bytes + (self.order.spilled_bytes if self.order else 0)}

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
            self._repay_owed()
            if self.in_progress:
                self._report_done()
            self._put_back_held(list(self.held_frames))
            while self.inbox.entries:
                frame, is_paid = self.inbox.pop()
                if not is_paid:
                    _, _, producer, _, _, size = HEADER.unpack_from(frame)
                    self._repay(producer, size)
        super().finish()

    def stop_producers(self) -> None:
        stream, own = self.stream, self.owner.instance
        with self.exchange.lock:
            for producer in () if self.is_closed else [own] if stream.paired else range(len(stream.producers)):
                header = HEADER.pack(frames.ENOUGH.code, stream.index, producer, own, 0, 0)
                self.exchange.send_header(stream, stream.producers[producer], header)

    def release(self) -> None:
        if self.listener:
            self.listener.finish()

    # Frames coming in. These run under the exchange's lock, in either thread.

    def accept(self, producer: int, number: int, frame: memoryview) -> None:
        with self.owner.lane_guard:
            for due in self.sequencer.add(producer, number, frame):
                self._enqueue(producer, due)
                if KINDS[due[0]] is END:
                    self.open_producers -= 1
                else:
                    self.received += 1
                if not self.open_producers:
                    self.close()

    def _enqueue(self, producer: int, frame: memoryview) -> None:
        kind, size = KINDS[frame[0]], HEADER.unpack_from(frame)[5]
        must_not_block = self.has_ended or self.is_waiting_for_port or self.stream.feedback
        order = None if self.has_ended else self.order
        if order and kind is PLACE:
            order.note_marker(producer, *frames.unpack(_payload(frame)))
        elif order and order.must_wait(producer):
            order.keep(producer, local_frames.packed(frame))
            if kind.takes_credit:
                self.owed.append((producer, size))
            # Shares are finite, and their producers have better things to do than wait for the consumer.
            if must_not_block or not order.has_places:
                self._repay_owed()
        else:
            # In a pause any frame may spill. Packing changes a frame's size, so its credit must go back first.
            is_paid = must_not_block or (self.pause.is_on and local_frames.records_of(frame) is not None)
            if is_paid and kind.takes_credit:
                self._repay(producer, size)
            if not self.has_ended:
                frame = local_frames.packed(frame) if is_paid else frame
                may_spill = is_paid or self.pause.is_on or kind is WATERMARK
                self.inbox.put(frame, is_paid or not kind.takes_credit, may_spill=may_spill)
        if order and kind is END:
            order.note_end(producer)

    def take_delivered(self) -> list[memoryview]:
        """The frames that the user's transport has brought."""
        assert self.listener
        with self.owner.lane_guard:
            delivered = list(self.listener.drain())
            for frame in delivered:
                header = HEADER.unpack_from(frame) if len(frame) >= HEADER.size else None
                due = (self.stream.index, self.owner.instance, len(frame) - HEADER.size)
                if header is None or (header[1], header[3], header[5]) != due:
                    raise InputError(f'the transport of "{self.stream.spec.name}" delivered a frame not sent to it')
            return delivered

    def close(self) -> None:
        with self.exchange.lock, self.owner.lane_guard:
            if not self.is_closed and self.listener:
                self.listener.close()
            self.is_closed = True

    # Frames going to the filter.

    def is_empty(self) -> bool:
        return not (
            self.current_records or self.inbox.entries or self.held_frames or (self.order and self.order.waiting)
        )

    def is_exhausted(self) -> bool:
        return self.is_closed and self.is_empty()

    def overrule_hold(self) -> None:
        """The job would otherwise stand still, so one frame is to pass."""
        if self.held_frames:
            self.must_overrule_hold = True

    def run(self, deadline: float) -> bool:
        has_worked = super().run(deadline)
        if self.in_progress and not self.current_records:
            self._report_done()
        return has_worked

    def fetch(self) -> bool:
        if self.in_progress:
            self._report_done()
        if (self.order or self.owed) and not (self.inbox.entries or self.held_frames):
            with self.exchange.lock:
                self._take_waiting()
        if not (self.inbox.entries or self.held_frames) or (self.waits_for_pieces and self._is_too_soon()):
            return False
        frame = self._next_frame()
        if frame is None:
            return False
        kind = KINDS[frame[0]]
        if kind is PLACE or self.places:
            self._follow_place(kind, frame)
        if kind is PLACE:
            return True
        if kind is RECORDS:
            self.take(self._unpack(frame))
        elif kind is not BATCH:
            self._take_marker(kind, frame)
        elif self.joins_pieces and HEADER.unpack_from(frame)[5] < PIECE_BYTES:
            self._take_pieces(frame)
        else:
            self.take_batch(self._unpack(frame))
        return True

    def wakes_at(self) -> float:
        return self.pieces_due_at if self.inbox.entries else math.inf

    def _take_waiting(self) -> None:
        if self.inbox.entries:  # A frame has come meanwhile.
            return
        for frame in self.order.take(self.is_closed) if self.order else ():
            self.inbox.put(frame, True, may_spill=False)
        if not self.inbox.entries:
            self._repay_owed()

    def _follow_place(self, kind: Kind, frame: memoryview) -> None:
        """Frames of several producers may alternate, so a place begins for the outlets only when its rows do."""
        producer, stop = HEADER.unpack_from(frame)[2], None
        if kind is PLACE:
            start, stop = frames.unpack(_payload(frame))
            if stop is None:
                self.places[producer] = start
                return
            self.places.pop(producer, None)
        elif (start := self.places.get(producer, self.place)) == self.place:
            return
        else:
            self.place = start
        self.decoders.flush()
        self.owner.pass_place(start, stop)

    def _next_frame(self, only: Kind | None = None) -> memoryview | None:
        """Returns its credit. With `only`, a frame of another kind stays in the queue."""
        with self.exchange.lock:
            entry = self._next_entry()
            if entry is None:
                return None
            frame, is_paid = entry
            code, _, producer, _, _, size = HEADER.unpack_from(frame)
            if only and (code != only.code or size >= PIECE_BYTES):
                self.inbox.put_back([entry])
                return None
            if not is_paid and self.stream.on_demand:
                self.in_progress = _FrameInProgress(producer, size, self.clock())
            elif not is_paid:
                self._repay(producer, size)
            return frame

    def _unpack(self, frame: memoryview) -> Any:
        if (handed_over := local_frames.records_of(frame)) is not None:
            return handed_over
        payload: Any = _payload(frame)
        for codec in self.codecs:
            payload = codec.decode(bytes(payload))
        return frames.unpack(payload)

    def _is_too_soon(self) -> bool:
        """From many producers, the pieces are worth a short wait."""
        if self.is_closed or not self.inbox.begins_with(BATCH.code) or self.inbox.in_memory >= self.enough_bytes:
            self.pieces_due_at = math.inf
            return False
        now = self.clock()
        self.pieces_due_at = min(self.pieces_due_at, now + _PIECES_SECONDS)
        if now < self.pieces_due_at:
            return True
        self.pieces_due_at = math.inf
        return False

    def _take_pieces(self, first: memoryview) -> None:
        """With the small batches that are queued behind it."""
        pieces, size = [self._unpack(first)], HEADER.unpack_from(first)[5]
        if not self._filter_takes(pieces[0]):
            self.take_batch(pieces[0])
            return
        while size < _JOINED_BYTES and (frame := self._next_frame(only=BATCH)) is not None:
            pieces.append(self._unpack(frame))
            size += HEADER.unpack_from(frame)[5]
        for batch in batches.join(pieces):
            self.record_count += len(batch)
            self.note_schema(batch)
            self._batch_to_filter(batch)

    def _take_marker(self, kind: Kind, frame: memoryview) -> None:
        producer = HEADER.unpack_from(frame)[2]
        self.marks[producer] = frames.unpack(_payload(frame)) if kind is WATERMARK else None
        if kind is WATERMARK and self.marks[producer] is None:
            self.idle_producers.add(producer)
        else:
            self.idle_producers.discard(producer)
        self.owner.update_watermark(was_sent=kind is WATERMARK)

    def _next_entry(self) -> Entry | None:
        held = self.owner.held_producers
        if self.held_frames:
            is_overruled, self.must_overrule_hold = self.must_overrule_hold, False
            self._put_back_held([producer for producer in self.held_frames if is_overruled or producer not in held])
            if is_overruled:
                return self.inbox.pop()
        while self.inbox.entries:
            entry = frame, is_paid = self.inbox.pop()
            producer = HEADER.unpack_from(frame)[2]
            # A paid frame slows nobody, and holding those would bring a spilled queue into memory.
            if producer not in self.held_frames and (is_paid or producer not in held):
                return entry
            self.held_frames[producer].append(entry)
        return None

    def _put_back_held(self, producers: list[int]) -> None:
        for producer in producers:
            self.inbox.put_back(self.held_frames.pop(producer))

    def _report_done(self) -> None:
        assert self.in_progress
        done, self.in_progress = self.in_progress, None
        with self.exchange.lock:
            self._repay(done.producer, done.size, self.clock() - done.began)

    def _repay_owed(self) -> None:
        while self.owed:
            self._repay(*self.owed.pop())

    def _repay(self, producer: int, size: int, seconds: float = 0.0) -> None:
        if amount := self.debts.add(producer, size):
            kind = CREDIT if self.owner.takes_input and not self.has_ended else FINAL_CREDIT
            header = HEADER.pack(
                kind.code, self.stream.index, producer, self.owner.instance, int(seconds * 1e6), amount
            )
            self.exchange.send_header(self.stream, self.stream.producers[producer], header)

    # Checkpoints. Lanes start afresh on a resume, with new numbers and credits, so restored frames owe nothing.

    def save_lanes(self) -> tuple[tuple[Any, ...], int]:
        """With the number of frames that `queued` gives."""
        count = self.inbox.count + sum(map(len, self.held_frames.values()))
        places = self.places, self.place, self.order and self.order.save(pickling.archive_in_use())
        return (self.open_producers, self.is_closed, self.received, *places), count

    def queued(self) -> Iterator[memoryview]:
        for entries in self.held_frames.values():
            yield from (local_frames.packed(frame) for frame, _ in entries)
        yield from map(local_frames.packed, self.inbox.frames())

    def restore_lanes(self, lanes: tuple[Any, ...], queued: Iterable[bytearray]) -> None:
        self.open_producers, is_closed, self.received, *places = lanes
        self.places, self.place, saved_order = places or ({}, None, None)  # 0.2.0 had none.
        if is_closed:
            self.close()
        if self.order and saved_order:
            self.order.restore(saved_order, pickling.archive_in_use())
        for frame in queued:
            if self.order and not saved_order:
                self.order.keep(HEADER.unpack_from(frame)[2], memoryview(frame))
            else:
                self.inbox.put(memoryview(frame), True, may_spill=True)


def _folder_of_output(plan: Plan, stream: StreamPlan) -> str | None:
    """Beside a local output there is room for as much as the output. None is the scratch folder."""
    files = plan.scan.writers[stream.spec.write.where].files if stream.spec.write else []
    if not files or urls.is_url(files[0]):
        return None
    folder = os.path.dirname(os.path.realpath(files[0]))
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder if os.access(folder, os.W_OK) else None


def _payload(frame: memoryview) -> memoryview:
    return frame[HEADER.size : HEADER.size + HEADER.unpack_from(frame)[5]]
