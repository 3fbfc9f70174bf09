"""The producer's end of a stream, for one instance: encoders, route, batching, codecs and credits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hws.channels import frames
from hws.channels.frames import BATCH, END, HEADER, RECORDS, WATERMARK, Pieces
from hws.channels.lanes import Credits
from hws.errors import InputError
from hws.parts import Encoder
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.pending import Pending
from hws.scheduler.runtime.stack import Stack
from hws.scheduler.runtime.transports import Senders
from hws.scheduler.state import pickling as state
from hws.streams import routes
from hws.topology.construct import construct
from hws.topology.model import Use

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task

#: To very many consumers, frames get smaller instead.
_MOST_PENDING = 2 << 20


class Outlet:
    def __init__(self, task: Task, stream: StreamPlan) -> None:
        assert stream.spec.source
        self.port = stream.spec.source.name
        self.task = task
        self.stream = stream
        self.rank = task.rank
        self.exchange = task.rank.exchange
        spec, plan = stream.spec, task.rank.plan
        context = {**stream.names, "instance": task.instance, "instances": len(stream.producers)}
        self.context = context
        self.route = self._new_route()
        self.codecs = [construct(use, **context) for use in spec.codecs]
        self.senders = Senders(spec.transport, context) if isinstance(spec.transport, Use) else None
        shared_out = not (stream.paired or isinstance(self.route, routes.Broadcast | routes.Demand))
        frame_bytes = min(plan.limits.frame_bytes, stream.lane_bytes // 2 + 1)
        room = min(frame_bytes * len(stream.consumers), max(frame_bytes, _MOST_PENDING)) if shared_out else frame_bytes
        self.pending = Pending(room, self.flush, self._large)
        exits = (self.pending.add, self._batch)
        self.encoders = Stack(Encoder, spec.encoders, context, exits, stream.cycle is not None)
        self._open_lanes()
        self.flushed_at = task.clock()
        self.started = self.sealed = self.ended = False
        #: Its consumer is being removed, so the filter no longer sends to it.
        self.detached = False
        self.to_writer = plan.graph.filters[stream.target].hidden
        self.counts: Counter[str] = Counter()

    def _new_route(self) -> Any:
        spec = self.stream.spec
        return construct(
            spec.route or Use(routes.RoundRobin, {}, spec.where),
            **self.context,
            consumers=len(self.stream.consumers),
            nearest=self.rank.plan.nearest(self.stream, self.rank.number),
            key=spec.key,
        )

    def _open_lanes(self) -> None:
        self.credits = Credits(self.stream.lane_bytes)
        self.numbers: Counter[int] = Counter()
        #: Lanes that were let past their window, so that a call could return for a pause.
        self.overdrawn: set[int] = set()
        self.sent = 0

    def reset_lanes(self) -> None:
        """The consumer was rescaled. What is pending has not been routed yet, and goes to the new instances."""
        self._open_lanes()
        with self.task.guard:
            # Whatever the old route has worked out, it did so for the old instances.
            old, self.route = self.route, self._new_route()
            if self.started:
                old.finish()
                self.route.start()
            if self.senders:
                self.senders.finish()

    def stream_counts(self) -> Counter[str]:
        with self.exchange.lock:
            return self.counts.copy()

    def send_watermark(self, time: Any) -> None:
        if not (self.to_writer or (self.stream.feedback and self.sealed)):
            self.encoders.flush()
            self.flush()
            self._send_marker(*frames.pack(time))

    def start(self) -> None:
        self.started = True
        for part in (*reversed(self.codecs), self.route):
            part.start()
        self.encoders.start()

    def flush(self) -> None:
        if self.pending.records:
            self.flushed_at = self.task.clock()
            with self.task.unrecoverable:
                self._send_records(*self.pending.take())

    def flush_if_overdue(self, now: float) -> None:
        """To many consumers a flush is many frames, so they get longer to fill."""
        many = len(self.stream.consumers) if self.stream.wide and not self.stream.on_demand else 0
        if now - self.flushed_at >= many * self.task.limits.linger_seconds:
            self.flush()

    def settle(self) -> None:
        """The instance has nothing to do, so nothing should wait here for more."""
        if self.stream.cycle is not None:
            self.encoders.flush()
        self.flush()

    def seal(self) -> None:
        """The cycle has ended. Whatever is sent from now on meets the error at once."""
        self.sealed = True
        self.pending.room = 0

    def finish(self) -> None:
        self.encoders.finish()
        self.flush()
        self._end()

    def count_unsent(self) -> int:
        return len(self.pending.records)

    def is_empty(self) -> bool:
        return not self.pending.records

    def in_debt(self) -> bool:
        self.overdrawn = {consumer for consumer in self.overdrawn if not self.credits.has_room(consumer)}
        return bool(self.overdrawn)

    def on_credit(self, kind: int, consumer: int, microseconds: int, amount: int) -> None:
        self.credits.regain(consumer, amount)

    def save(self) -> dict[str, Any]:
        return {
            "encoders": self.encoders.save(),
            "route": state.capture(self.route),
            "pending": (self.pending.records, self.pending.room),
            **{name: getattr(self, name) for name in ("sent", "sealed", "ended", "counts")},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.encoders.restore(saved.pop("encoders"))
        state.restore(self.route, saved.pop("route"))
        self.pending.records, self.pending.room = saved.pop("pending")
        for name, value in saved.items():
            setattr(self, name, value)

    def _send_marker(self, pieces: Pieces, size: int) -> None:
        for consumer in self._consumers():
            self._transmit(WATERMARK, consumer, pieces, size, 0)

    def _consumers(self) -> Iterable[int]:
        return [self.task.instance] if self.stream.paired else range(len(self.stream.consumers))

    def _send_records(self, records: list[Any], size: int) -> None:
        self._send_shares(RECORDS, self.route.split(records), None, None)

    def _large(self, record: Any, pieces: Pieces, size: int) -> None:
        self.flush()
        with self.task.unrecoverable:
            self._send_whole(RECORDS, [record], (pieces, size))

    def _batch(self, batch: Any) -> None:
        self.flush()
        with self.task.unrecoverable:
            self._send_whole(BATCH, batch, None)

    def _send_whole(self, kind: int, value: Any, packed: tuple[Pieces, int] | None) -> None:
        """The value still belongs to the user, so it must be copied before this returns."""
        if kind == BATCH:
            self._send_shares(kind, self.route.split_batch(value), None, None)
        else:
            assert packed
            shares = [(consumer, value) for consumer, share in self.route.split(value) for _ in share]
            self._send_shares(kind, shares, value, self._encode(*packed))

    def _send_shares(self, kind: int, shares: Any, known: Any, payload: tuple[Pieces, int] | None) -> None:
        """Packs a share once, however many consumers get it. `payload` is that of the share `known`."""
        for consumer, share in shares:
            if share is not known or payload is None:
                known, payload = share, self._encode(*frames.pack(share))
            if not self.credits.has_room(consumer):
                self._wait_for_room(consumer)
            self._transmit(kind, consumer, *payload, len(share))

    def _wait_for_room(self, consumer: int) -> None:
        self.rank.block(self.task, (self.stream, consumer), lambda: self.credits.has_room(consumer))
        if not self.credits.has_room(consumer):
            self.overdrawn.add(consumer)

    def _encode(self, pieces: Pieces, size: int) -> tuple[Pieces, int]:
        if not self.codecs:
            return pieces, size
        data = b"".join(pieces)
        for codec in self.codecs:
            data = codec.encode(data)
            if not isinstance(data, bytes | bytearray):
                raise InputError(f"{type(codec).__name__}.encode() gave {type(data).__name__}, not bytes")
        self.counts.update(bytes_before_codecs=size, bytes_after_codecs=len(data))
        return [data], len(data)

    def _transmit(self, kind: int, consumer: int, pieces: Pieces, size: int, records: int) -> None:
        if self.task.muted:
            return
        if self.sealed:
            problem = f'"{self.stream.spec.name}" got a record after its cycle had ended'
            raise InputError(f"{problem}; send it from on_cycle_dry(), or to a port that leaves the cycle")
        with self.exchange.lock:
            if kind != WATERMARK:
                self.credits.spend(consumer, size)
            self.sent += 1
            pieces = [self._header(kind, consumer, size), *pieces]
            if self.senders:
                way = self.exchange.carry(self.senders, self.stream, consumer, pieces)
            else:
                way = self.exchange.send(self.stream, self.stream.consumers[consumer], pieces, HEADER.size + size)
            counts = self.counts
            counts["records"] += records
            counts["bytes"] += size
            counts[way] += 1

    def _end(self) -> None:
        with self.exchange.lock:
            self.ended = True
            if not (self.stream.wide or self.task.retiring):
                for consumer in self._consumers():
                    self.exchange.signal(self.stream, self.stream.consumers[consumer], self._header(END, consumer, 0))
        for part in (self.route, *self.codecs):
            part.finish()
        if self.senders:
            self.senders.finish()

    def _header(self, kind: int, consumer: int, size: int) -> bytes:
        number = self.numbers[consumer]
        self.numbers[consumer] = number + 1
        return HEADER.pack(kind, self.stream.index, self.task.instance, consumer, number, size)
