"""One instance of a filter with the ends of its streams, and its life from `start()` to `finish()`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

from hws import batches
from hws.batches import Batch, Records
from hws.errors import InputError, suggest
from hws.filter import Filter
from hws.scheduler import state
from hws.scheduler.demand import DemandOutlet
from hws.scheduler.failure import Guard, Unrecoverable
from hws.scheduler.feed import Feed
from hws.scheduler.generator import EXHAUSTED, Exhausted, Generator
from hws.scheduler.inlet import Inlet
from hws.scheduler.outlet import Outlet
from hws.scheduler.pace import Pace
from hws.scheduler.reading import ReadFeed
from hws.topology.check import declared_ports
from hws.topology.construct import construct
from hws.topology.model import FilterSpec

if TYPE_CHECKING:
    from hws.scheduler.rank import Rank

_NOT_RECORDS = {Batch, Records, Exhausted}


class Task:
    def __init__(self, rank: Rank, spec: FilterSpec, instance: int) -> None:
        self.rank = rank
        self.spec = spec
        self.instance = instance
        self.clock = rank.link.now
        self.limits = rank.plan.limits
        self.cycle = rank.plan.cycle_of.get(spec.name)
        self.title = spec.where if spec.hidden else f'filter "{spec.name}", instance {instance}'
        self.guard = Guard(rank, self.title)
        self.unrecoverable = Unrecoverable(self.guard)

        self.started = self.running = self.halting = self.halted = False
        #: What it sends is dropped, while it is brought back to where a checkpoint left it.
        self.muted = False
        #: It has run since its streams were last flushed.
        self.unsettled = False
        self.cycle_ran_dry = False
        self.held: set[int] = set()
        self.producer = 0
        self.turn = 0
        self.flushed_at = 0.0
        self.seconds = {"running": 0.0, "blocked": 0.0}

        streams = rank.plan.streams
        self.outlets: list[Outlet] = [
            (DemandOutlet if stream.on_demand else Outlet)(self, stream)
            for stream in streams
            if stream.spec.source and stream.spec.source.filter == spec.name
        ]
        self.feeds: list[Feed] = [
            (Inlet if stream.producers else ReadFeed)(self, stream)
            for stream in streams
            if stream.spec.target and stream.spec.target.filter == spec.name
        ]
        self.ports: dict[str, list[Outlet]] = {port: [] for port in declared_ports(spec.use.cls, "outputs") or ()}
        for outlet in self.outlets:
            assert outlet.stream.spec.source
            self.ports.setdefault(outlet.stream.spec.source.name, []).append(outlet)
        self.open_ports = list(dict.fromkeys(feed.port for feed in self.feeds))
        self.senders = {port: _to_all(outlets) for port, outlets in self.ports.items()}
        self.filter: Filter = construct(
            spec.use,
            name=spec.name,
            instance=instance,
            instances=len(rank.plan.ranks[spec.name]),
            inputs=tuple(self.open_ports),
            outputs=tuple(port for port, outlets in self.ports.items() if outlets),
            log=rank.logs.for_instance(spec.name, instance),
            _hws_send=self.senders,
            _hws_task=self,
        )
        self.generator = Generator(self.filter)
        self.generator.exhausted = not spec.use.overrides(Filter, "generate")
        self.pace = Pace(self.clock)

    # What the filter calls.

    def send_batch(self, batch: Any, port: str) -> None:
        if port not in self.ports:
            raise self.unknown_port(port)
        for piece in batches.pieces(batch):
            for outlet in self.ports[port]:
                outlet.encoders.take_batch(piece)

    def unknown_port(self, port: str) -> Exception:
        return InputError(f'no stream leaves the port "{port}"; {suggest(port, self.ports)}')

    def halt(self) -> None:
        self.halting = True

    # What the rank calls.

    def step(self, idle: bool) -> bool:
        """Runs for a slice of time if it can. `idle` says that the rank has had nothing else to do."""
        if self.halted or any(outlet.overdrawn and outlet.in_debt() for outlet in self.outlets):
            return False
        began = self.clock()
        self.running = True
        with self.guard:
            worked = self._work(began + self.limits.slice_seconds)
            now = self.clock()
            overdue = now - self.flushed_at >= self.limits.linger_seconds
            if worked:
                self.unsettled = True
                if overdue:
                    self._flush(now)
            elif self.unsettled and (idle or overdue):
                self._settle(now)
                worked = True
        self.running = False
        if worked:
            self.seconds["running"] += self.clock() - began
        return worked

    def is_idle_in_cycle(self) -> bool:
        """Only a frame from within its cycle could give it work."""
        if not all(outlet.is_empty() for outlet in self.outlets if outlet.stream.cycle is not None):
            return False
        if self.halted:
            return True
        if self.running or self.unsettled or self.cycle_ran_dry or not (self.started and self.generator.exhausted):
            return False
        return all(
            feed.held
            or feed.finished
            or (feed.stream.cycle is not None and feed.is_empty() and not feed.is_exhausted())
            for feed in self.feeds
        )

    def start(self, *, with_filter: bool = True) -> None:
        self.started = True
        for outlet in self.outlets:
            outlet.start()
        if with_filter:
            self.filter.start()
        for feed in self.feeds:
            feed.start()

    def _work(self, deadline: float) -> bool:
        if not self.started:
            self.start()
            if self.rank.resumable:
                state.capture(self.filter)  # What cannot be saved shows now, not at the first checkpoint.
        elif self.halting:
            self._finish()
        elif self.cycle_ran_dry:
            self.cycle_ran_dry = False
            self.filter.on_cycle_dry()
        elif self._take_input(deadline) or self._notice_end():
            pass
        elif self.open_ports or not self.generator.exhausted:
            return False
        else:
            self._finish()
        return True

    def _take_input(self, deadline: float) -> bool:
        """Each feed, and the filter's own generator, gets its turn."""
        feeds = self.feeds
        for _ in range(len(feeds) + 1):
            self.turn = turn = (self.turn + 1) % (len(feeds) + 1)
            if turn == len(feeds):
                if not self.generator.exhausted:
                    self._generate(deadline)
                    return True
            elif not (feeds[turn].held or feeds[turn].finished) and feeds[turn].run(deadline):
                return True
        return False

    def _generate(self, deadline: float) -> None:
        generator, pace = self.generator, self.pace
        items = generator.items()
        send = self.senders.get("out", self.filter.send)
        now = self.clock()
        while True:
            # A stride is only cut short by the end.
            generator.taken += pace.stride
            for item in islice(items, pace.stride):
                if type(item) not in _NOT_RECORDS:
                    send(item)
                elif item is EXHAUSTED:
                    generator.close()
                    return
                elif type(item) is Batch:
                    self.send_batch(item.data, "out")
                else:
                    for record in item.items:
                        send(record)
                if self.halting:
                    return
            now = pace.lap(now)
            if now >= deadline:
                return

    def _notice_end(self) -> bool:
        """Finishes one feed that has run out, and tells the filter if that was its port's last."""
        ended = next((feed for feed in self.feeds if not (feed.finished or feed.held) and feed.is_exhausted()), None)
        if ended is None:
            return False
        ended.finish()
        if all(feed.finished for feed in self.feeds if feed.port == ended.port):
            self.open_ports.remove(ended.port)
            for feed in self.feeds:
                feed.held = any(port in self.open_ports for port in feed.stream.spec.after)
            if not self.halting:
                self.filter.on_input_halt(ended.port)
            if not (self.open_ports or self.halting):
                self.filter.on_inputs_halt()
        return True

    def _flush(self, now: float) -> None:
        self.flushed_at = now
        for outlet in self.outlets:
            # To many consumers, a flush is many frames: it pays only when the instance is idle or they are full.
            if not outlet.stream.wide:
                outlet.flush()

    def _settle(self, now: float) -> None:
        self.flushed_at = now
        for feed in self.feeds:
            feed.settle()
        for outlet in self.outlets:
            outlet.settle()
        self.unsettled = self.halting

    def _finish(self) -> None:
        self.halting = True
        self.generator.close()
        for feed in self.feeds:
            if not feed.finished:
                feed.finish()
        self.filter.finish()
        for outlet in self.outlets:
            outlet.finish()
        self.halted = True


def _to_all(outlets: list[Outlet]) -> Callable[[Any], None]:
    takers = [outlet.encoders.take for outlet in outlets]
    if len(takers) == 1:
        return takers[0]

    def send(record: Any) -> None:
        for take in takers:
            take(record)

    return send
