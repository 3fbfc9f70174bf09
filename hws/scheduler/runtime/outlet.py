"""An instance's output ports, and the producer's end of each stream: encoders, route, batching, codecs and credits.

Small batches are gathered as records are, so that a labeled stream does not cut them into crumbs: a batch of 2,000
rows would reach each of 1,000 consumers as two. The consumer's `Inlet` joins small pieces again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from hws import batches
from hws.channels import frames
from hws.channels.frames import BATCH, END, OVERHEAD, PLACE, RECORDS, WATERMARK, WITH_ROWS, Frame, Kind, Pieces
from hws.errors import InputError, suggest
from hws.parts import Encoder
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.plan.row_order import Passing
from hws.scheduler.runtime.context import Context, End, EndState, Owner
from hws.scheduler.runtime.exchange import Senders
from hws.scheduler.runtime.gathering import Pending, copy_of
from hws.scheduler.runtime.places import Place
from hws.scheduler.runtime.stack import Stack
from hws.scheduler.state import pickling
from hws.streams import routes
from hws.topology.construct import construct
from hws.topology.model import Use

#: The pieces of a packed value, and their size.
Payload = tuple[Pieces, int]

#: What a consumer's piece of a batch should weigh.
PIECE_BYTES = 128 << 10
#: To very many consumers, frames get smaller instead.
_MOST_PENDING = 2 << 20
#: About what a batch takes beside its values.
_BATCH_BYTES = 512


class Outlet(End):
    #: Its cycle has ended, so whatever is sent from now on is an error.
    is_sealed = False
    #: Its consumer is being removed, so the filter no longer sends to it.
    is_detached = False
    #: Other instances will take over its lanes, so its end is not the stream's.
    is_replaced = False

    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(owner, stream, len(stream.producers))
        assert stream.spec.source
        spec, plan = stream.spec, context.plan
        self.port = stream.spec.source.name
        self.rank = context.link.rank
        self._open_lanes(plan)
        self.codecs = [construct(use, **self.names) for use in spec.codecs]
        self.senders = Senders(spec.transport, self.names) if isinstance(spec.transport, Use) else None
        #: Batches that are older than the pending records. A cycle's may each belong to a round, so they stay apart.
        self.gathered: list[Any] = []
        self.gathered_bytes = 0
        self.gathers_batches = self.route.keyed and stream.cycle is None
        self.enough_gathered = min(len(stream.consumers) * PIECE_BYTES, plan.limits.rank_bytes // 4)
        #: Pending records are copies already. So a consumer on this rank can have them, if no other gets them too.
        is_plain = not (self.codecs or self.senders)
        self.hands_over_lists = is_plain and (self.route.arbitrary or self.route.keyed)
        self.hands_over_batches = is_plain and plan.gives_batches_away(stream.source)
        # Records that will be shared out are gathered until there is a frame's worth for each consumer.
        frame_bytes = min(plan.limits.frame_bytes, stream.lane_bytes // 2 + 1)
        shares = 1 if self.route.paired or self.route.broadcast or self.route.scheduled else len(stream.consumers)
        self.pending = Pending(min(frame_bytes * shares, max(frame_bytes, _MOST_PENDING)), self.flush, self._send_large)
        names, exits = self.names | {"memory": context.memory}, (self.pending.add, self._send_batch)
        self.encoders = Stack(Encoder, spec.encoders, names, exits, stream.cycle is not None)
        self.flushed_at = self.clock()
        self.owes_schema = stream.announces_schema
        self.counts: Counter[str] = Counter()
        #: The place of its instance's share. An only instance has all, and leaves the first number to its runs.
        self.share: Place = (owner.instance,) if len(stream.producers) > 1 else ()
        #: That of the rows being sent. None for what a filter sends between places, as from a timer.
        self.place: Place | None = None if stream.has_places else self.share
        #: By place: how many of its rows have been dealt out.
        self.dealt: Counter[Place] = Counter()

    def _open_lanes(self, plan: Plan) -> None:
        """A lane takes no memory until it is used."""
        stream, spec = self.stream, self.stream.spec
        use, nearest = spec.route or Use(spec.route_class, {}, spec.where), plan.nearest(stream, self.rank)
        if stream.passing is Passing.DEALT and not stream.on_demand:
            use = Use(routes.InRuns, {}, spec.where)
        elif stream.passing in (Passing.STRAIGHT, Passing.SPREAD) and len(stream.consumers) > 1 and not stream.paired:
            use, nearest = Use(routes.Local, {}, spec.where), list(self._consumers_at((self.owner.instance,)))
        self.route = construct(use, **self.names, consumers=len(stream.consumers), nearest=nearest, key=spec.key)
        #: By consumer, the bytes that it has not returned credit for. Under its window a lane takes any frame.
        self.unpaid: defaultdict[int, int] = defaultdict(int)
        self.window = stream.lane_bytes
        self.next_numbers: defaultdict[int, int] = defaultdict(int)
        #: Lanes that were let past their window, so that a call could return for a pause.
        self.overdrawn: set[int | None] = set()
        #: The consumer is being rescaled.
        self.is_suspended = False
        self.sent = 0
        #: The consumers that want nothing more.
        self.satisfied: set[int] = set()

    # Its life.

    def follow_plan(self, plan: Plan, replaced: str | None) -> None:
        """What is pending has not been routed yet, and goes to the new instances of a consumer that was rescaled."""
        super().follow_plan(plan, replaced)
        if self.stream.target == replaced:
            old_route = self.route  # Whatever it has worked out, it did so for the old instances.
            self._open_lanes(plan)
            if self.state is not EndState.NEW:
                old_route.finish()
                self.route.start()
            if self.senders:
                self.senders.finish()

    def start(self) -> None:
        self.state = EndState.OPEN
        for part in (*reversed(self.codecs), self.route):
            part.start()
        self.encoders.start()

    def seal(self) -> None:
        self.is_sealed, self.pending.room = True, 0  # So that the next record shows at once.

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
            "pending": (self.pending.records, self.pending.room),
            "gathered": self.gathered,
            "sent": self.sent,
            "sealed": self.is_sealed,
            "ended": self.has_ended,
            "counts": self.counts,
            "numbering": {"place": self.place, "dealt": self.dealt},
            "satisfied": self.satisfied,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.encoders.restore(saved["encoders"])
        pickling.restore(self.route, saved["route"])
        self.pending.records, self.pending.room = saved["pending"]
        self.gathered, self.gathered_bytes = saved["gathered"], sum(batch.nbytes for batch in saved["gathered"])
        self.state = EndState.ENDED if saved["ended"] else EndState.OPEN
        self.sent, self.is_sealed, self.counts = saved["sent"], saved["sealed"], saved["counts"]
        self.satisfied = saved["satisfied"]
        if numbering := saved["numbering"]:
            self.place, self.dealt = numbering["place"], numbering["dealt"]
        if self.stream.passing is Passing.SPREAD and self.stream.has_places and self.place:
            self.route.nearest = self._consumers_at(self.place)

    # What it holds.

    def stream_counts(self) -> dict[str, int]:
        with self.exchange.lock:
            return dict(self.counts)

    def count_unsent(self) -> int:
        return len(self.pending.records) + sum(map(len, self.gathered))

    def is_empty(self) -> bool:
        return not (self.pending.records or self.gathered)

    def is_unwanted(self) -> bool:
        return len(self.satisfied) == (1 if self.stream.paired else len(self.stream.consumers))

    def is_holding_up(self) -> bool:
        """Whether its instance must not run now."""
        self.overdrawn = self.overdrawn and {consumer for consumer in self.overdrawn if not self._has_room(consumer)}
        return self.is_suspended or bool(self.overdrawn)

    def accept(self, frame: Frame) -> None:
        if frame.kind == frames.ENOUGH:
            self.satisfied.add(frame.consumer)
            self.owner.is_asleep = False
        else:
            self._on_credit(frame)

    def _on_credit(self, credit: Frame) -> None:
        self.unpaid[credit.consumer] -= credit.number

    def _has_room(self, consumer: Any) -> bool:
        return self.unpaid[consumer] < self.window

    def _wait_for_room(self, consumer: int | None) -> None:
        if not self._has_room(consumer):
            self.exchange.pump()  # The credit has often come already.
        if not self._has_room(consumer):
            self.owner.wait_for_room(self.stream, consumer, lambda: self._has_room(consumer))
            if not self._has_room(consumer):
                self.overdrawn.add(consumer)

    # Markers.

    def send_watermark(self, time: Any) -> None:
        if not (self.stream.feedback and self.is_sealed):
            self.encoders.flush()
            self.flush()
            self._send_watermark(time)

    def send_place(self, start: Place, stop: Place | None) -> None:
        """Passes on a marker of `places.py`, after all that was sent before."""
        if self.stream.has_places and not self.is_detached:
            self.encoders.flush()
            self.flush()
            self._send_place(start, stop)

    def _send_watermark(self, time: Any) -> None:
        self._send_marker(WATERMARK, self._consumers(), time)

    def _send_place(self, start: Place, stop: Place | None) -> None:
        if stop is None:
            self.place = start
        if self.stream.passing is not Passing.DEALT:
            consumers = self._consumers_at(start)
            if self.stream.passing is Passing.SPREAD and stop is None:
                self.route.nearest = consumers
            self._send_marker(PLACE, consumers, (start, stop))
        elif stop is not None:  # An empty run leads from the last one to the next place. Any consumer can pass it on.
            self.place = None if start == self.place else self.place
            run = (*start, self.dealt.pop(start, 0)), stop
            self._send_marker(PLACE, [self.owner.instance % len(self.stream.consumers)], run)

    def _send_marker(self, kind: Kind, consumers: Iterable[int], value: Any) -> None:
        payload = frames.pack(value)
        for consumer in consumers:
            self._transmit(kind, consumer, payload)

    def _consumers_at(self, place: Place) -> Iterable[int]:
        order, count = self.stream.order, len(self.stream.consumers)
        if order and order.passing is Passing.SPREAD:
            return [min(count - 1, place[0] * count // order.extent) if order.extent else 0]
        return [self.owner.instance] if self.stream.passing is Passing.STRAIGHT else self._consumers()

    def _consumers(self) -> Iterable[int]:
        return [self.owner.instance] if self.stream.paired else range(len(self.stream.consumers))

    # Rows.

    def flush(self) -> None:
        if not (self.gathered or self.pending.records):
            return
        self.flushed_at = self.clock()
        gathered, self.gathered, self.gathered_bytes = self.gathered, [], 0
        with self.fatal:
            for batch in batches.join(gathered) if gathered else ():
                self._send_whole(BATCH, batch, None)
            if self.pending.records:
                self._send_records(*self.pending.take())

    def flush_if_overdue(self, now: float, linger_seconds: float) -> None:
        """To many consumers a flush is many frames, so they get longer to fill."""
        many = len(self.stream.consumers) if self.stream.wide and not self.stream.on_demand else 0
        if now - self.flushed_at >= many * linger_seconds:
            self.flush()

    def _send_large(self, record: Any, pieces: Pieces, size: int) -> None:
        self.flush()
        with self.fatal:
            self._send_whole(RECORDS, [record], (pieces, size))

    def _send_batch(self, batch: Any) -> None:
        if self.owes_schema and not self.owner.is_muted:
            self.owes_schema, empty = False, batch[:0]
            with self.fatal:
                self._send_shares(BATCH, [(consumer, empty) for consumer in self._consumers()])
        is_small = self.gathers_batches and len(self.stream.consumers) > 1 and 2 * batch.nbytes < self.enough_gathered
        if self.pending.records or not is_small:
            self.flush()
        if is_small:
            self.gathered.append(copy_of(batch))  # Even an Arrow batch may lie on an array that its sender reuses.
            self.gathered_bytes += batch.nbytes + 2 * _BATCH_BYTES
            if self.gathered_bytes >= self.enough_gathered:
                self.flush()
        else:
            with self.fatal:
                self._send_whole(BATCH, batch, None)

    def _send_records(self, records: list[Any], size: int) -> None:
        def size_of(share: list[Any]) -> int:
            return size * len(share) // len(records) + 1

        self._send_shares(RECORDS, self.route.split(records), size_of if self.hands_over_lists else None)

    def _send_whole(self, kind: Kind, value: Any, packed: Payload | None) -> None:
        """A batch, or a list of one large record that is `packed`. Either still belongs to the user."""

        def size_of(share: Any) -> int:
            """A slice would keep all of the batch in memory."""
            is_slice = share is not value and batches.is_slice(share)
            return 0 if is_slice else share.nbytes + _BATCH_BYTES

        if packed:
            shares = [(consumer, value) for consumer, share in self.route.split(value) for _ in share]
            self._send_shares(kind, shares, None, (value, self._encode(*packed)))
        else:
            may_hand_over = self.hands_over_batches and batches.is_table(value) and len(value)
            self._send_shares(kind, self.route.split_batch(value), size_of if may_hand_over else None)

    def _send_shares(
        self,
        kind: Kind,
        shares: Iterable[tuple[int, Any]],
        size_of: Callable[[Any], int] | None = None,
        packed: tuple[Any, Payload] | None = None,
    ) -> None:
        """A share goes as it is to a consumer on this rank, if `size_of` gives it a size.

        Otherwise it is packed, once for all the consumers that get it. `packed` is a share with its payload.
        """
        for consumer, share in shares:
            if size := size_of and self.stream.consumers[consumer] == self.rank and size_of(share):
                self._wait_for_room(consumer)
                self._transmit(kind, consumer, ([], size), len(share), share)
            else:
                if not packed or share is not packed[0]:
                    packed = share, self._encode(*frames.pack(share))
                self._wait_for_room(consumer)
                self._transmit(kind, consumer, packed[1], len(share))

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

    def _transmit(self, kind: Kind, consumer: int, payload: Payload, count: int = 0, rows: Any = None) -> None:
        if self.owner.is_muted:
            return
        if self.is_sealed:
            problem = f'"{self.name}" got a record after its cycle had ended'
            raise InputError(f"{problem}; send it from on_cycle_dry(), or to a port that leaves the cycle")
        (pieces, size), place, counts = payload, self.place, self.counts
        with self.exchange.lock:
            run = None
            if kind in WITH_ROWS:
                self.unpaid[consumer] += size + OVERHEAD
                if place is not None and self.stream.passing is Passing.DEALT:
                    run = (*place, self.dealt[place]), (*place, self.dealt[place] + max(1, count))
                    self.dealt[place] += max(1, count)
                    self._send_marker(PLACE, [consumer], (run[0], None))
            self.sent += 1
            counts[self.exchange.send(self.stream, self._frame(kind, consumer, size, pieces, rows), self.senders)] += 1
            counts["records"] += count
            counts["bytes"] += size
            if run:
                self._send_marker(PLACE, [consumer], run)

    def _end(self) -> None:
        with self.exchange.lock:
            self.state = EndState.ENDED
            for consumer in () if self.stream.wide or self.is_replaced else self._consumers():
                self.exchange.send(self.stream, self._frame(END, consumer))
        for part in (self.route, *self.codecs, *filter(None, [self.senders])):
            part.finish()

    def _frame(self, kind: Kind, consumer: int, *contents: Any) -> Frame:
        self.next_numbers[consumer] += 1
        return Frame(kind, self.stream.index, self.owner.instance, consumer, self.next_numbers[consumer] - 1, *contents)


class Ports:
    """Each port with the streams that leave it. One that has none drops what it is sent."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self.outlets: dict[str, list[Outlet]] = {port: [] for port in declared}
        #: The filter holds this very dict, so that `send()` is one lookup away from a stream.
        self.senders: dict[str, Callable[[Any], None]] = {}

    def connect(self, outlets: list[Outlet], declared: Iterable[str] = ()) -> None:
        """These become the only streams."""
        for port in [*self.outlets, *declared, *(outlet.port for outlet in outlets)]:
            self.outlets[port] = [outlet for outlet in outlets if outlet.port == port and not outlet.is_detached]
            self.senders[port] = _to_all([outlet.encoders.take for outlet in self.outlets[port]])

    def send(self, record: Any, port: str) -> None:
        self.senders[port](record)

    def send_batch(self, batch: Any, port: str) -> None:
        outlets = self._outlets_of(port)
        for piece in batches.pieces(batch):
            for outlet in outlets:
                outlet.note_batch(piece, is_taken_whole=True)  # An encoder may turn it into rows before a feed sees it.
                outlet.encoders.take_batch(piece)

    def send_copies(self, records: list[Any], port: str) -> None:
        """Like `send` of each, for records that are given away."""
        outlets = self._outlets_of(port)
        if len(outlets) == 1 and not outlets[0].encoders.stages:
            outlets[0].pending.add_copies(records)
        else:
            for record in records:
                self.senders[port](record)

    def send_watermark(self, time: Any, port: str) -> None:
        for outlet in self._outlets_of(port):
            outlet.send_watermark(time)

    def send_watermark_everywhere(self, time: Any) -> None:
        for port in self.outlets:
            self.send_watermark(time, port)

    def has_unsent(self) -> bool:
        return not all(outlet.is_empty() for outlets in self.outlets.values() for outlet in outlets)

    def unknown(self, port: str) -> InputError:
        return InputError(f'no stream leaves the port "{port}"; {suggest(port, self.outlets)}')

    def _outlets_of(self, port: str) -> list[Outlet]:
        if port not in self.outlets:
            raise self.unknown(port)
        return self.outlets[port]


def _to_all(takers: list[Callable[[Any], None]]) -> Callable[[Any], None]:
    def send(record: Any) -> None:
        for take in takers:
            take(record)

    return takers[0] if len(takers) == 1 else send
