"""The producer's end of a stream, for one instance: encoders, route, batching, codecs and credits."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from hws import batches
from hws.channels import frames, local_frames
from hws.channels.frames import BATCH, END, HEADER, PLACE, RECORDS, WATERMARK, Kind, Pieces
from hws.channels.lanes import Credits
from hws.errors import InputError
from hws.filter import Planning
from hws.parts import Encoder
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.plan.row_order import Passing
from hws.scheduler.runtime.context import Context, EndState, Owner
from hws.scheduler.runtime.gathering import GatheredBatches, Pending
from hws.scheduler.runtime.places import Numbering, Place
from hws.scheduler.runtime.stack import Stack
from hws.scheduler.runtime.transports import Senders
from hws.scheduler.state import pickling
from hws.streams import routes
from hws.support.user_code import is_hws_class
from hws.topology.construct import construct
from hws.topology.model import Use

#: The pieces of a packed value, and their size.
Payload = tuple[Pieces, int]

#: To very many consumers, frames get smaller instead.
_MOST_PENDING = 2 << 20
#: About what an Arrow batch takes beside its values.
_BATCH_BYTES = 512


class Outlet:
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        assert stream.spec.source
        spec, plan = stream.spec, context.plan
        self.owner = owner
        self.stream = stream
        self.port = stream.spec.source.name
        self.state = EndState.NEW
        self.exchange = context.exchange
        self.fatal = context.fatal
        self.rank = context.link.rank
        self.clock = context.link.now
        self.linger_seconds = plan.limits.linger_seconds
        #: What its parts are told.
        self.names = {**stream.names, "instance": owner.instance, "instances": len(stream.producers)}
        self.route = self._new_route(plan)
        self.codecs = [construct(use, **self.names) for use in spec.codecs]
        self.senders = Senders(spec.transport, self.names) if isinstance(spec.transport, Use) else None
        #: Older than the pending records. A cycle's batches may each belong to a round, so they stay apart.
        self.gathered = GatheredBatches(len(stream.consumers), plan.limits.rank_bytes // 4)
        self.gathers_batches = self.route.keyed and stream.cycle is None
        #: Pending records are copies already. So a consumer on this rank can have them, if no other gets them too.
        self.hands_over_lists = (self.route.arbitrary or self.route.keyed) and not (self.codecs or self.senders)
        self.hands_over_batches = _may_hand_over_batches(plan, stream)
        self.pending = Pending(self._pending_bytes(plan), self.flush, self._send_large)
        exits = (self.pending.add, self._send_batch)
        self.encoders = Stack(
            Encoder, spec.encoders, self.names | {"memory": context.memory}, exits, stream.cycle is not None
        )
        self._open_lanes()
        self.flushed_at = self.clock()
        #: Its cycle has ended, so whatever is sent from now on is an error.
        self.is_sealed = False
        #: Its consumer is being removed, so the filter no longer sends to it.
        self.is_detached = False
        #: Other instances will take over its lanes, so its end is not the stream's.
        self.is_replaced = False
        #: Each consumer instance is to learn the columns, even if no row is for it.
        consumer = plan.graph.filters[stream.target].use.cls
        self.owes_schema = Planning.of(consumer).needs_schema and not (stream.paired or stream.on_demand)
        if len(plan.scan.schemas.get(stream.target, ())) == 2:  # A join that knows both sides' columns.
            self.owes_schema = False
        self.counts: Counter[str] = Counter()
        #: The place of its instance's share. An only instance has all, and leaves the first number to its runs.
        self.share: Place = (owner.instance,) if len(stream.producers) > 1 else ()
        self.numbering = Numbering(None if stream.has_places else self.share)

    def _new_route(self, plan: Plan) -> Any:
        stream, spec = self.stream, self.stream.spec
        use, nearest = spec.route or Use(spec.route_class, {}, spec.where), plan.nearest(stream, self.rank)
        if stream.passing is Passing.DEALT and not stream.on_demand:
            use = Use(routes.InRuns, {}, spec.where)
        elif stream.passing in (Passing.STRAIGHT, Passing.SPREAD) and len(stream.consumers) > 1 and not stream.paired:
            use, nearest = Use(routes.Local, {}, spec.where), list(self._consumers_at((self.owner.instance,)))
        return construct(use, **self.names, consumers=len(stream.consumers), nearest=nearest, key=spec.key)

    def _pending_bytes(self, plan: Plan) -> int:
        """Records that will be shared out are gathered until there is a frame's worth for each consumer."""
        frame_bytes = min(plan.limits.frame_bytes, self.stream.lane_bytes // 2 + 1)
        if self.route.paired or self.route.broadcast or self.route.scheduled:
            return frame_bytes
        return min(frame_bytes * len(self.stream.consumers), max(frame_bytes, _MOST_PENDING))

    def _open_lanes(self) -> None:
        self.credits = Credits(self.stream.lane_bytes)
        self.next_numbers: Counter[int] = Counter()
        #: Lanes that were let past their window, so that a call could return for a pause.
        self.overdrawn: set[int] = set()
        self.sent = 0
        #: The consumers that want nothing more.
        self.satisfied: set[int] = set()

    # Its life.

    @property
    def has_ended(self) -> bool:
        return self.state is EndState.ENDED

    def follow_plan(self, stream: StreamPlan) -> None:
        """The same stream in a new plan."""
        self.stream = stream

    def reset_lanes(self, plan: Plan) -> None:
        """The consumer was rescaled. What is pending has not been routed yet, and goes to the new instances."""
        self._open_lanes()
        # Whatever the old route has worked out, it did so for the old instances.
        old, self.route = self.route, self._new_route(plan)
        if self.state is not EndState.NEW:
            old.finish()
            self.route.start()
        if self.senders:
            self.senders.finish()

    def start(self) -> None:
        self.state = EndState.OPEN
        for part in (*reversed(self.codecs), self.route):
            part.start()
        self.encoders.start()

    def seal(self) -> None:
        self.is_sealed = True
        self.pending.refuse_to_gather()

    def detach(self) -> None:
        self.is_detached = True

    def leave_lanes_open(self) -> None:
        self.is_replaced = True

    def finish(self) -> None:
        self.encoders.finish()
        self.flush()
        if self.stream.passing is Passing.DEALT and not self.stream.has_places and self.share:
            self._send_place(self.share, (self.owner.instance + 1,))
        self._end()

    def save(self) -> dict[str, Any]:
        return {
            "encoders": self.encoders.save(),
            "route": pickling.capture(self.route),
            "pending": self.pending.save(),
            "gathered": self.gathered.batches,
            "sent": self.sent,
            "sealed": self.is_sealed,
            "ended": self.has_ended,
            "counts": self.counts,
            "numbering": vars(self.numbering),
            "satisfied": self.satisfied,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.encoders.restore(saved["encoders"])
        pickling.restore(self.route, saved["route"])
        self.pending.restore(saved["pending"])
        self.gathered.restore(saved["gathered"])
        self.state = EndState.ENDED if saved["ended"] else EndState.OPEN
        self.sent, self.is_sealed, self.counts = saved["sent"], saved["sealed"], saved["counts"]
        vars(self.numbering).update(saved["numbering"])
        self.satisfied = saved["satisfied"]
        if self.stream.passing is Passing.SPREAD and self.stream.has_places and self.numbering.place:
            self.route.nearest = self._consumers_at(self.numbering.place)

    # What it holds.

    def stream_counts(self) -> Counter[str]:
        with self.exchange.lock:
            return self.counts.copy()

    def count_unsent(self) -> int:
        return len(self.pending.records) + self.gathered.count_rows()

    def is_empty(self) -> bool:
        return not (self.pending.records or self.gathered.batches)

    def is_unwanted(self) -> bool:
        return len(self.satisfied) == (1 if self.stream.paired else len(self.stream.consumers))

    def is_in_debt(self) -> bool:
        self.overdrawn = {consumer for consumer in self.overdrawn if not self.credits.has_room(consumer)}
        return bool(self.overdrawn)

    def on_credit(self, kind: Kind, consumer: int, microseconds: int, amount: int) -> None:
        self.credits.regain(consumer, amount)

    # Sending.

    def send_watermark(self, time: Any) -> None:
        if not (self.stream.feedback and self.is_sealed):
            self.encoders.flush()
            self.flush()
            self._send_marker(*frames.pack(time))

    def send_place(self, start: Place, stop: Place | None) -> None:
        """Passes on a marker of `places.py`, after all that was sent before."""
        if self.stream.has_places and not self.is_detached:
            self.encoders.flush()
            self.flush()
            self._send_place(start, stop)

    def flush(self) -> None:
        if self.gathered.batches:
            self.flushed_at = self.clock()
            with self.fatal:
                for batch in self.gathered.take():
                    self._send_whole(BATCH, batch, None)
        if self.pending.records:
            self.flushed_at = self.clock()
            with self.fatal:
                self._send_records(*self.pending.take())

    def flush_if_overdue(self, now: float) -> None:
        """To many consumers a flush is many frames, so they get longer to fill."""
        many = len(self.stream.consumers) if self.stream.wide and not self.stream.on_demand else 0
        if now - self.flushed_at >= many * self.linger_seconds:
            self.flush()

    def on_idle(self) -> None:
        """The instance has nothing to do, so nothing should wait here for more."""
        if self.stream.cycle is not None:
            self.encoders.flush()
        self.flush()

    def _send_marker(self, pieces: Pieces, size: int) -> None:
        for consumer in self._consumers():
            self._transmit(WATERMARK, consumer, pieces, size, 0)

    def _send_place(self, start: Place, stop: Place | None) -> None:
        if stop is None:
            self.numbering.place = start
        if self.stream.passing is not Passing.DEALT:
            consumers = self._consumers_at(start)
            if self.stream.passing is Passing.SPREAD and stop is None:
                self.route.nearest = consumers
            for consumer in consumers:
                self._transmit(PLACE, consumer, *frames.pack((start, stop)), 0)
        elif stop is not None:  # An empty run leads from the last one to the next place. Any consumer can pass it on.
            consumer = self.owner.instance % len(self.stream.consumers)
            self._transmit(PLACE, consumer, *frames.pack((self.numbering.end(start), stop)), 0)

    def _consumers_at(self, place: Place) -> Iterable[int]:
        order, count = self.stream.order, len(self.stream.consumers)
        if order and order.passing is Passing.SPREAD:
            return [min(count - 1, place[0] * count // order.extent) if order.extent else 0]
        return [self.owner.instance] if self.stream.passing is Passing.STRAIGHT else self._consumers()

    def _consumers(self) -> Iterable[int]:
        return [self.owner.instance] if self.stream.paired else range(len(self.stream.consumers))

    def _send_records(self, records: list[Any], size: int) -> None:
        shares = self.route.split(records)
        if not self.hands_over_lists:
            self._send_shares(RECORDS, shares, None, None)
            return
        for consumer, share in shares:
            if self.stream.consumers[consumer] != self.rank:
                self._send_shares(RECORDS, [(consumer, share)], None, None)
                continue
            if not self.credits.has_room(consumer):
                self._wait_for_room(consumer)
            self._transmit(RECORDS, consumer, share, size * len(share) // len(records), len(share), local=True)

    def _send_large(self, record: Any, pieces: Pieces, size: int) -> None:
        self.flush()
        with self.fatal:
            self._send_whole(RECORDS, [record], (pieces, size))

    def _send_batch(self, batch: Any) -> None:
        if self.owes_schema and not self.owner.is_muted:
            self.owes_schema, empty = False, batch[:0]
            with self.fatal:
                self._send_shares(BATCH, [(consumer, empty) for consumer in self._consumers()], None, None)
        if self.gathers_batches and len(self.stream.consumers) > 1 and self.gathered.is_small(batch):
            if self.pending.records:
                self.flush()
            if self.gathered.add(batch):
                self.flush()
        else:
            self.flush()
            with self.fatal:
                self._send_whole(BATCH, batch, None)

    def _send_whole(self, kind: Kind, value: Any, packed: Payload | None) -> None:
        """The value still belongs to the user, so it must be copied before this returns."""
        if kind is BATCH:
            is_handed_over = self.hands_over_batches and batches.is_table(value) and len(value)
            self._send_shares(kind, self.route.split_batch(value), None, None, value if is_handed_over else None)
        else:
            assert packed
            shares = [(consumer, value) for consumer, share in self.route.split(value) for _ in share]
            self._send_shares(kind, shares, value, self._encode(*packed))

    def _send_shares(self, kind: Kind, shares: Any, known: Any, payload: Payload | None, whole: Any = None) -> None:
        """Packs a share once, however many consumers get it. `payload` is that of the share `known`.

        Shares of the batch `whole` go as they are to consumers on this rank, but for slices, which keep all in memory.
        """
        for consumer, share in shares:
            is_local = whole is not None and self.stream.consumers[consumer] == self.rank
            is_local = is_local and (share is whole or share.get_total_buffer_size() < 1.1 * share.nbytes)
            if not is_local and (share is not known or payload is None):
                known, payload = share, self._encode(*frames.pack(share))
            if not self.credits.has_room(consumer):
                self._wait_for_room(consumer)
            pieces, size = payload if payload and not is_local else (share, share.nbytes + _BATCH_BYTES)
            self._transmit(kind, consumer, pieces, size, len(share), local=is_local)

    def _wait_for_room(self, consumer: int) -> None:
        self.owner.wait_for_room(self.stream, consumer, lambda: self.credits.has_room(consumer))
        if not self.credits.has_room(consumer):
            self.overdrawn.add(consumer)

    def _encode(self, pieces: Pieces, size: int) -> Payload:
        if not self.codecs:
            return pieces, size
        data = b"".join(pieces)
        for codec in self.codecs:
            data = codec.encode(data)
            if not isinstance(data, bytes | bytearray):
                raise InputError(f"{type(codec).__name__}.encode() gave {type(data).__name__}, not bytes")
        self.counts.update(bytes_before_codecs=size, bytes_after_codecs=len(data))
        return [data], len(data)

    def _transmit(
        self, kind: Kind, consumer: int, pieces: Pieces, size: int, records: int, *, local: bool = False
    ) -> None:
        """If `local`, the pieces are the records themselves."""
        if self.owner.is_muted:
            return
        if self.is_sealed:
            problem = f'"{self.stream.spec.name}" got a record after its cycle had ended'
            raise InputError(f"{problem}; send it from on_cycle_dry(), or to a port that leaves the cycle")
        with self.exchange.lock:
            run = None
            if kind.takes_credit:
                self.credits.spend(consumer, size)
                if self.stream.passing is Passing.DEALT and self.numbering.place is not None:
                    run = self.numbering.next_run(records)
                    self._transmit(PLACE, consumer, *frames.pack((run[0], None)), 0)
            self.sent += 1
            header, rank = self._header(kind, consumer, size), self.stream.consumers[consumer]
            if local:
                way = self.exchange.send_local(local_frames.make(header, pieces))
            elif self.senders:
                way = self.exchange.send_by_transport(self.senders, self.stream, consumer, [header, *pieces])
            else:
                way = self.exchange.send(self.stream, rank, [header, *pieces], HEADER.size + size)
            counts = self.counts
            counts["records"] += records
            counts["bytes"] += size
            counts[way] += 1
            if run:
                self._transmit(PLACE, consumer, *frames.pack(run), 0)

    def _end(self) -> None:
        with self.exchange.lock:
            self.state = EndState.ENDED
            for consumer in () if self.stream.wide or self.is_replaced else self._consumers():
                self.exchange.send_header(self.stream, self.stream.consumers[consumer], self._header(END, consumer, 0))
        for part in (self.route, *self.codecs):
            part.finish()
        if self.senders:
            self.senders.finish()

    def _header(self, kind: Kind, consumer: int, size: int) -> bytes:
        number = self.next_numbers[consumer]
        self.next_numbers[consumer] = number + 1
        return HEADER.pack(kind.code, self.stream.index, self.owner.instance, consumer, number, size)


def _may_hand_over_batches(plan: Plan, stream: StreamPlan) -> bool:
    """An Arrow batch may lie on an array that a reader or a part of the user's goes on to change."""
    uses = plan.uses_of(stream.source)
    is_plain = not (stream.spec.codecs or isinstance(stream.spec.transport, Use))
    return is_plain and Planning.of(uses[0].cls).gives_batches_away and all(is_hws_class(use.cls) for use in uses)
