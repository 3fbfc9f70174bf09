"""One instance of a filter with the ends of its streams, and its life from `start()` to `finish()`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from hws.filter import Filter
from hws.scheduler.coordination.failure import Guard, Unrecoverable
from hws.scheduler.plan.file_ends import Sink
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.generator import Source
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.ports import Ports
from hws.scheduler.runtime.stopwatch import Stopwatch
from hws.scheduler.runtime.timers import Timers
from hws.scheduler.runtime.watermarks import Watermark
from hws.scheduler.state import pickling as state
from hws.topology.blame import blame
from hws.topology.check import declared_ports
from hws.topology.construct import construct
from hws.topology.model import FilterSpec

if TYPE_CHECKING:
    from hws.scheduler.runtime.rank import Rank


class Task:
    """It is built bare; `attach` gives it its streams, at the start or later."""

    def __init__(self, rank: Rank, spec: FilterSpec, instance: int) -> None:
        self.rank = rank
        self.spec = spec
        self.instance = instance
        self.clock = rank.link.now
        self.limits = rank.plan.limits
        self.cycle: int | None = None
        self.title = spec.where if spec.hidden else f'filter "{spec.name}", instance {instance}'
        with blame(spec.where):
            self.scope = rank.new_scope(spec.name, instance)
            self.scope.enter()
        #: Around every call of the user's code. The other is for its lanes, which another thread may be serving.
        self.guard = Guard(rank, self.title, self.scope.enter)
        self.lane_guard = Guard(rank, self.title)
        self.unrecoverable = Unrecoverable(self.guard)

        self.started = self.running = self.halting = self.halted = False
        #: Ends its stride after the record in hand: it is halting, or its records have suddenly turned slow.
        self.must_yield = False
        #: What it sends is dropped, while it is brought back to where a checkpoint left it.
        self.muted = False
        #: It has run since its streams were last flushed.
        self.unsettled = False
        self.cycle_ran_dry = False
        #: What a change of the topology left for it to do first.
        self.chores: list[Callable[[], None]] = []
        #: For a rescale: it must not send; or it is to empty its queues and make way, with its streams left open.
        self.suspended = self.retiring = False
        #: Gives it the states of the instances that it replaces.
        self.inherit: Callable[[], None] | None = None
        self.held: set[int] = set()
        self.turn = 0
        self.flushed_at = 0.0
        self.stopwatch = Stopwatch(self.clock, rank.profiles and rank.profiles.by_filter[spec.name])
        self.timers = Timers(self.clock)
        self.watermark = Watermark(self)

        self.outlets: list[Outlet] = []
        self.feeds: list[Feed] = []
        self.open_ports: list[str] = []
        self.ports = Ports((*(declared_ports(spec.use.cls, "outputs") or ()), *spec.carries))
        self.filter: Filter = construct(
            spec.use,
            name=spec.name,
            instance=instance,
            instances=len(rank.plan.ranks[spec.name]),
            **rank.plan.graph.ports_of(spec.name),
            log=rank.logs.for_instance(spec.name, instance),
            _hws_send=self.ports.senders,
            _hws_task=self,
        )
        self.source = Source(self)

    def attach(self, feeds: list[Feed], outlets: list[Outlet]) -> None:
        """These become its streams."""
        self.feeds, self.outlets = feeds, outlets
        self.scope.add_classes(use.cls for use in self.rank.plan.uses_of(self.spec.name))
        self.open_ports = list(dict.fromkeys(feed.port for feed in feeds if not feed.finished))
        self._hold_feeds()
        if self.started:
            # Ends that come to a running instance start before it goes on, and end at once if it has.
            newcomers: list[Outlet | Feed] = [*outlets, *feeds]
            self.chores += [end.start for end in newcomers if not end.started and end.start not in self.chores]
            self.chores += [end.finish for end in outlets if self.halted and not end.started]
        self.ports.connect(outlets)
        for side, ports in self.rank.plan.graph.ports_of(self.spec.name).items():
            if side in self.filter._hws_given and hasattr(self.filter, side):
                with suppress(AttributeError):  # The class has made it a property.
                    setattr(self.filter, side, ports)

    def step(self, idle: bool) -> bool:
        """Runs for a slice of time if it can. `idle` says that the rank has had nothing else to do."""
        if (self.halted and not self.chores) or self.suspended:
            return False
        for outlet in self.outlets:
            if outlet.overdrawn and outlet.in_debt():
                return False
        began = self.stopwatch.start()
        self.running, self.must_yield = True, False
        with self.guard:
            worked = self._work(began)
            if worked or self.unsettled:
                now = self.clock()
                overdue = now - self.flushed_at >= self.limits.linger_seconds
                self.unsettled = not self.halted
                if overdue or (idle and not worked):
                    self._flush(now, idle=not worked)
                    worked = True
        self.running = False
        self.stopwatch.stop(worked)
        return worked

    def wakes_at(self) -> float:
        """When a timer or a waiting source next needs it; infinity if none does."""
        if self.halted:
            return float("inf")
        return min(self.timers.next_due, self.source.wakes_at, *(feed.wakes_at() for feed in self.feeds))

    def may_go_on_forever(self) -> bool:
        if self.halted:
            return False
        ticks = not self.feeds and (not self.started or bool(self.timers.pending)) and not self.source.exists
        return ticks or self.source.may_be_endless() or any(feed.may_be_endless() for feed in self.feeds)

    def is_idle_in_cycle(self) -> bool:
        """Only a frame from within its cycle could give it work."""
        if not all(outlet.is_empty() for outlet in self.outlets if outlet.stream.cycle is not None):
            return False
        if self.halted:
            return True
        if self.running or self.unsettled or self.cycle_ran_dry or not (self.started and self.source.exhausted):
            return False
        return all(
            feed.held or feed.finished or (feed.in_cycle and feed.is_empty() and not feed.is_exhausted())
            for feed in self.feeds
        )

    def start(self, *, with_filter: bool = True) -> None:
        self.started = True
        for outlet in self.outlets:
            outlet.start()
        if with_filter:
            self.filter.start()
        if self.inherit:
            self.inherit()
            self.inherit = None
        for feed in self.feeds:
            feed.start()

    def _work(self, now: float) -> bool:
        if not self.started:
            self.start()
            if self.rank.resumable:
                state.capture(self.filter)  # What cannot be saved shows now, not at the first checkpoint.
        elif self.chores:
            self.chores.pop(0)()
        elif self.halting:
            self._finish()
        elif self.cycle_ran_dry:
            self.cycle_ran_dry = False
            self.filter.on_cycle_dry()
        else:
            fired = now >= self.timers.next_due and self._fire_timers(now)
            if self._take_input(now + self.limits.slice_seconds) or fired or self._notice_end():
                return True
            if not self._has_run_out():
                return False
            self._finish()
        return True

    def _has_run_out(self) -> bool:
        if self.retiring:
            return all(feed.is_empty() for feed in self.feeds)
        # Timers keep a filter alive only if they are all that it has.
        ticking = self.timers.pending and not (self.feeds or self.source.exists or self.rank.draining)
        return not (self.open_ports or ticking) and self.source.exhausted

    def _fire_timers(self, now: float) -> bool:
        for tag in self.timers.take_due(now):
            if not self.halting:
                self.filter.on_timer(tag)
        return True

    def _take_input(self, deadline: float) -> bool:
        """Each feed, and the filter's own generator, gets its turn."""
        feeds = self.feeds
        for _ in range(len(feeds) + 1):
            self.turn = turn = (self.turn + 1) % (len(feeds) + 1)
            if turn == len(feeds):
                if not self.source.exhausted and self.source.run(deadline):
                    return True
            elif not (feeds[turn].held or feeds[turn].finished) and feeds[turn].run(deadline):
                return True
        return self.halting

    def _notice_end(self) -> bool:
        """Finishes one feed that has run out, and tells the filter if that was its port's last."""
        for ended in self.feeds:
            if not (ended.finished or ended.held) and ended.is_exhausted():
                break
        else:
            return False
        ended.finish()
        if all(feed.finished for feed in self.feeds if feed.port == ended.port):
            self.open_ports.remove(ended.port)
            self._hold_feeds()
            if not self.halting:
                self.filter.on_input_halt(ended.port)
            if not (self.open_ports or self.halting):
                self.filter.on_inputs_halt()
        self.watermark.update()
        return True

    def _hold_feeds(self) -> None:
        for feed in self.feeds:
            feed.held = any(port in self.open_ports for port in feed.stream.spec.after)

    def _flush(self, now: float, *, idle: bool) -> None:
        self.flushed_at = now
        if self.halted:
            return
        if isinstance(self.filter, Sink):
            self.filter.sender.flush()
        for feed in self.feeds if idle else ():
            feed.settle()
        for outlet in self.outlets:
            if idle:
                outlet.settle()
            else:
                outlet.flush_if_overdue(now)
        self.unsettled = self.halting or not idle

    def _finish(self) -> None:
        self.source.close()
        self.halting = not self.retiring  # A retiring filter still takes what its decoders hold.
        for feed in self.feeds:
            if not feed.finished:
                feed.finish()
        self.halting = True
        if not (self.retiring and self.spec.use.overrides(Filter, "rescale")):
            self.filter.finish()
        for outlet in self.outlets:
            if not outlet.detached:
                outlet.finish()
        self.halted = True
