"""One instance of a filter with the ends of its streams, and its life from `start()` to `finish()`.

    NEW --> RUNNING --------------------------> HALTED
               |                                  ^
               +--retire()--> RETIRING -----------+

A task halts once `request_halt()` has turned `takes_input` off, or when its inputs and its generator have run out. A
retiring one is being replaced by a rescale: it halts once its queues are empty, and leaves its streams open. Only the
task changes its phase.
"""

import math
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from hws.filter import Filter, Planning
from hws.parts import RecordPart
from hws.scheduler.coordination.vote import Ballot
from hws.scheduler.intake import Intake
from hws.scheduler.runtime.clock import Timers
from hws.scheduler.runtime.context import Context, End, EndState, Owner
from hws.scheduler.runtime.feed import Feed, Watermark
from hws.scheduler.runtime.outlet import Outlet, Ports
from hws.scheduler.runtime.places import Place
from hws.scheduler.runtime.reading import Generator
from hws.scheduler.state import pickling
from hws.topology.check import declared_ports
from hws.topology.construct import construct


class Phase(Enum):
    NEW = auto()
    RUNNING = auto()
    RETIRING = auto()
    HALTED = auto()


class Task(Owner):
    """A task has no streams until `attach`, which a change of the topology calls again."""

    def __init__(self, context: Context, name: str, instance: int) -> None:
        super().__init__(context, name, instance)
        self.cycle: int | None = None
        self.feeds: list[Feed] = []
        self.outlets: list[Outlet] = []
        self.ports = Ports((*(declared_ports(self.spec.use.cls, "outputs") or ()), *self.spec.carries))
        self.timers = Timers(context.link.now)
        self._phase = Phase.NEW
        #: It has run since its streams were last flushed with nothing else to do.
        self._needs_flush = False
        self._flushed_at = 0.0
        #: What the vote or a change of the topology has left for it to do before any more input.
        self._deferred_calls: deque[Callable[[], None]] = deque()
        #: The saved states of the instances that it replaces.
        self._inherited: list[pickling.Saved] = []
        #: For `cross_check`, kept from when it halted.
        self._facts: list[Any] = []
        self._next_input = 0
        self._watermark = Watermark()
        self._open_ports: list[str] = []
        self.receiver = self.filter = self._build_filter(self.ports)
        self.intake = Intake(self.filter, self.spec.use)
        self._generator = Generator(context, self.filter, self.spec.where, exists=self.spec.generates)

    def _build_filter(self, ports: Ports) -> Filter:
        return construct(
            self.spec.use,
            instance=self.instance,
            memory=self.context.memory,
            log=self.context.logs.for_instance(*self.key),
            **self.context.plan.told_to_filter(self.spec.name),
            **self._port_names(),
            _hws_send=ports.senders,
            _hws_ports=ports,
            _hws_task=self,
        )

    def _port_names(self) -> dict[str, tuple[str, ...]]:
        """The filter's `inputs` and `outputs`."""
        return self.context.plan.graph.ports_of(self.spec.name)

    def attach(self, context: Context, feeds: list[Feed], outlets: list[Outlet]) -> None:
        """These become its streams. New ones start before the instance goes on, and end at once if it has halted."""
        plan, name = context.plan, self.spec.name
        self.context, self.spec, self.cycle = context, plan.graph.filters[name], plan.cycle_of.get(name)
        self.scope.add_classes(use.cls for use in plan.uses_of(name))
        self.feeds, self.outlets = feeds, outlets
        self.ports.connect(outlets)
        self._note_open_ports()
        if self._phase is not Phase.NEW:
            new = [end for end in self.ends if end.state is EndState.NEW and end.start not in self._deferred_calls]
            self._deferred_calls += [end.start for end in new]
            self._deferred_calls += [end.finish for end in new if self.has_halted and isinstance(end, Outlet)]
        for side, ports in self._port_names().items():
            if side in self.filter._hws_given:
                with suppress(AttributeError):  # The class has made it a property.
                    setattr(self.filter, side, ports)

    # What its filter, the vote and a change may ask of it.

    def request_halt(self) -> None:
        self.takes_input, self.must_yield = False, True

    def hold(self, producer: int, is_held: bool) -> None:
        (self.held_producers.add if is_held else self.held_producers.discard)(producer)

    def note_dry_cycle(self) -> None:
        if self.takes_input:
            self._deferred_calls.append(self._on_cycle_dry)

    def drain(self, ends: Collection[End], *, is_removed: bool) -> None:
        """These ends of streams are being removed. If the task is too, it ends with its inputs, even as a source."""
        for feed in self.feeds:
            feed.is_cut_off = feed in ends
        if is_removed:
            self._deferred_calls.append(self._generator.close)
            if not self.feeds:
                self._deferred_calls.append(self.timers.pending.clear)
        elif not self.has_halted:
            for outlet in (it for it in self.outlets if it in ends):
                outlet.is_detached = True
                self._deferred_calls.append(outlet.finish)
            self.ports.connect(self.outlets)

    def retire(self) -> None:
        for outlet in self.outlets:
            outlet.is_replaced = True
        self._deferred_calls.append(self._begin_retiring)  # It may not have started yet.

    def hand_over(self) -> dict[Any, Any]:
        """Once it has retired: what the instances that replace it must know."""
        handed: dict[Any, Any] = {place: part.hand_over() for place, part in self._parts().items()}
        if self.spec.use.overrides(Filter, "rescale"):
            handed["state"] = pickling.own_buffers(pickling.capture(self.filter))
        return handed

    def take_over(self, handed: list[dict[Any, Any]]) -> None:
        """Before it starts: gets that of each old instance."""
        self._inherited = [it["state"] for it in handed if "state" in it]
        for place, part in self._parts().items():
            if values := [it[place] for it in handed if it.get(place) is not None]:
                part.take_over(values)

    def _parts(self) -> dict[tuple[str, str, int], RecordPart]:
        """Its decoders and encoders, each by a name for its place that all instances share."""
        stacks = [(it.name, it.decoders) for it in self.feeds] + [(it.name, it.encoders) for it in self.outlets]
        return {(name, it.verb, at): it.part for name, stack in stacks for at, it in enumerate(stack.stages)}

    # What it tells.

    @property
    def ends(self) -> list[Outlet | Feed]:
        return [*self.outlets, *self.feeds]

    @property
    def has_started(self) -> bool:
        return self._phase is not Phase.NEW

    @property
    def has_halted(self) -> bool:
        return self._phase is Phase.HALTED

    def is_done(self) -> bool:
        """It has halted, and its streams have sent all that they had."""
        return self.has_halted and not self._deferred_calls and all(outlet.has_ended for outlet in self.outlets)

    def fill_in(self, ballot: Ballot) -> None:
        ballot.running += not self.is_done()
        if not (self.is_asleep or self.has_halted):
            ballot.waiting += self.wakes_at() != math.inf
            ballot.sources += self._may_go_on_forever()
        if self.blocked_on:
            ballot.paused = 0
        if self.cycle is not None:
            ballot.cycle_active[self.cycle] += not self._is_idle_in_cycle()

    def wakes_at(self) -> float:
        """When a timer or a waiting source next needs it; infinity if none does."""
        if self.has_halted:
            return math.inf
        return min(self.timers.next_due, self._generator.wakes_at, *(feed.wakes_at() for feed in self.feeds))

    def can_be_fed(self, port: str) -> bool:
        """Whether a new stream may come to the port."""
        if not self.takes_input or (self.feeds and not self._open_ports):
            return False
        return port in self._open_ports or all(feed.port != port for feed in self.feeds)

    def describe_wait(self) -> str:
        if blocked_on := self.blocked_on:
            stream, consumer = blocked_on
            who = "any instance" if consumer is None else f"instance {consumer} (rank {stream.consumers[consumer]})"
            return f'{self.title} waits for {who} of "{stream.target}" to take from "{stream.spec.name}"'
        if self.stopwatch.is_running:
            return f"{self.title} is inside a call"
        awaited = [_describe_feed(feed) for feed in self.feeds if not feed.has_ended]
        return f"{self.title} waits for " + (f"input on {', '.join(awaited)}" if awaited else "its turn")

    def cross_check_facts(self) -> Any:
        return self._facts[0] if self._facts else self.filter.cross_check_facts()

    def counts(self) -> dict[str, Any]:
        return {
            "records_in": sum(feed.count_handed_over() for feed in self.feeds),
            "records_out": sum(outlet.counts["records"] for outlet in self.outlets),
            **self.stopwatch.read(halted=self.has_halted),
            "halted": self.has_halted,
            **self.intake.notes(),
        }

    def _may_go_on_forever(self) -> bool:
        has_only_timers = (self.timers.pending or not self.has_started) and not (self.feeds or self._generator.exists)
        return has_only_timers or self._generator.may_be_endless() or any(it.may_be_endless() for it in self.feeds)

    def _is_idle_in_cycle(self) -> bool:
        """Whether only a frame from within its cycle could give it work."""
        if not all(outlet.is_empty() for outlet in self.outlets if outlet.stream.cycle is not None):
            return False
        if self.has_halted:
            return True
        is_active = self.stopwatch.is_running or self.blocked_on or self._needs_flush or self._deferred_calls
        if is_active or not (self.has_started and self._generator.is_exhausted):
            return False
        live = [feed for feed in self.feeds if not (feed.is_waiting_for_port or feed.has_ended)]
        return all(feed.stream.cycle is not None and feed.is_empty() and not feed.is_exhausted() for feed in live)

    # What its feeds call.

    def update_watermark(self, *, was_sent: bool = False) -> None:
        old = self._watermark
        if not (self.takes_input and (was_sent or old.is_in_use)):
            return
        # A cycle's own watermark would only come back to hold it up.
        feeds = [feed for feed in self.feeds if not (feed.has_ended or feed.stream.feedback)]
        self._watermark = new = old.following(feeds)
        if new.time is not old.time or (new.is_idle and not old.is_idle):
            for feed in feeds:
                feed.decoders.flush()
            if new.is_idle:
                self.ports.send_watermark_everywhere(None)
            elif self.takes_input:  # What the decoders flushed may have halted it.
                self.filter.on_watermark(new.time)

    def pass_place(self, start: Place, stop: Place | None) -> None:
        """What the filter has put off belongs before the marker."""
        if self.takes_input:
            self.filter.on_idle_in_cycle()
        for outlet in self.outlets:
            outlet.send_place(start, stop)

    # Running.

    def step(self, rank_is_idle: bool) -> bool:
        """Runs for a slice of time if it can. True if it did anything."""
        self.is_asleep = True  # First, since another thread may bring it a frame meanwhile.
        if not self._deferred_calls and (self.has_halted or self._waits_for_frames()):
            return False
        self.is_asleep = False
        may_wait = self._phase is Phase.RUNNING and not (rank_is_idle or self._deferred_calls)
        is_put_off = may_wait and self.spec.name in self.context.plan.run_last
        if is_put_off or any(outlet.is_holding_up() for outlet in self.outlets):
            return False
        began, self.must_yield = self.stopwatch.start(), False
        with self.guard:
            has_worked = self._work(began)
            if has_worked or self._needs_flush:
                now, self._needs_flush = self.stopwatch.clock(), not self.has_halted
                is_due = now - self._flushed_at >= self.context.plan.limits.linger_seconds
                if is_due or (rank_is_idle and not has_worked):
                    self._flushed_at = now
                    if self._needs_flush:
                        self._flush(now, is_idle=not has_worked)
                    has_worked = True
        self.stopwatch.stop(has_worked)
        return has_worked

    def _waits_for_frames(self) -> bool:
        if self._phase is not Phase.RUNNING or self._needs_flush or self.timers.pending:
            return False
        if not (self.takes_input and self._open_ports and self._generator.is_exhausted) or self._is_unwanted():
            return False
        live = (feed for feed in self.feeds if not feed.has_ended)
        return all(feed.stream.producers and feed.is_empty() and not feed.is_exhausted() for feed in live)

    def _work(self, now: float) -> bool:
        if self._phase is Phase.NEW:
            self._start(self.feeds, self.outlets)
            if self.context.journal:
                pickling.try_capturing(self.filter)  # What cannot be saved shows now, not at the first checkpoint.
        elif self._deferred_calls:
            self._deferred_calls.popleft()()
        elif not self.takes_input or self._is_unwanted():
            self._finish()
        else:
            if is_timer_due := now >= self.timers.next_due:
                for tag in self.timers.take_due(now):
                    if self.takes_input:
                        self.filter.on_timer(tag)
            # An end comes first, or a busy port would keep the filter from hearing of it. A busy generator goes on,
            # since the filter may answer the end by halting.
            if self._generator.is_exhausted and self._end_one_feed():
                return True
            if self._take_input(now + self.context.plan.limits.slice_seconds) or is_timer_due or self._end_one_feed():
                return True
            if not self._has_run_out():
                return False
            self._finish()
        return True

    def _start(self, feeds: list[Feed], outlets: list[Outlet], *, with_filter: bool = True) -> None:
        self._phase = Phase.RUNNING
        for outlet in outlets:
            outlet.start()
        if with_filter:
            self.filter.start()
        if self._inherited:
            states, self._inherited = self._inherited, []
            self.filter.rescale([pickling.load(self.filter, pickling.own_buffers(saved)) for saved in states])
        for feed in feeds:
            feed.start()

    def _begin_retiring(self) -> None:
        self._phase = Phase.RETIRING

    def _on_cycle_dry(self) -> None:
        if self.takes_input:
            self.filter.on_cycle_dry()

    def _is_unwanted(self) -> bool:
        """Whether all that it sends would end at filters that have had enough; see `Planning.stops_producers`."""
        return bool(self.outlets and self.outlets[0].satisfied) and all(it.is_unwanted() for it in self.outlets)

    def _has_run_out(self) -> bool:
        if self._phase is Phase.RETIRING:
            return all(feed.is_empty() for feed in self.feeds)
        # Timers keep a filter alive only if they are all that it has.
        lives_on_timers = self.timers.pending and not (self.feeds or self._generator.exists)
        if lives_on_timers and not self.context.sources.must_end:
            return False
        return not self._open_ports and self._generator.is_exhausted

    def _take_input(self, deadline: float) -> bool:
        """Each feed, and the filter's own generator, gets its turn."""
        feeds, generator = self.feeds, self._generator
        for _ in range(len(feeds) + 1):
            self._next_input = index = (self._next_input + 1) % (len(feeds) + 1)
            if index == len(feeds):
                if not generator.is_exhausted and generator.send_until(deadline, self, self.ports):
                    return True
            elif feeds[index].can_run() and feeds[index].run(deadline):
                return True
        return not self.takes_input

    def _end_one_feed(self) -> bool:
        """Finishes a feed that has run out, and tells the filter if that was its port's last."""
        if not (feed := next((it for it in self.feeds if it.can_run() and it.is_exhausted()), None)):
            return False
        feed.finish()
        self._note_open_ports()
        if self.takes_input and feed.port not in self._open_ports:
            self.filter.on_input_halt(feed.port)
        if self.takes_input and not self._open_ports:
            self.filter.on_inputs_halt()
        self.update_watermark()
        return True

    def _note_open_ports(self) -> None:
        self._open_ports = list(dict.fromkeys(feed.port for feed in self.feeds if not feed.has_ended))
        for feed in self.feeds:
            feed.is_waiting_for_port = any(port in self._open_ports for port in feed.stream.spec.after)

    def _flush(self, now: float, *, is_idle: bool) -> None:
        """When it is idle, nothing should wait for more. A cycle runs dry only if no part holds anything back."""
        if is_idle:
            for feed in self.feeds:
                if feed.stream.cycle is not None and not feed.has_ended:
                    feed.decoders.flush()
            if self.cycle is not None and self.takes_input:
                self.filter.on_idle_in_cycle()
        for outlet in self.outlets:
            if is_idle and outlet.stream.cycle is not None:
                outlet.encoders.flush()
            outlet.flush_if_overdue(math.inf if is_idle else now, self.context.plan.limits.linger_seconds)
        self._needs_flush = not (is_idle and self.takes_input)

    def _finish(self) -> None:
        self._generator.close()
        is_unwanted = self._is_unwanted()
        if is_unwanted or Planning.of(self.spec.use.cls).stops_producers:
            for feed in self.feeds:
                feed.stop_producers()
        if self._phase is not Phase.RETIRING:  # A retiring filter still takes what its decoders hold.
            self.request_halt()
        for feed in self.feeds:
            if not feed.has_ended:
                feed.finish()
        self.request_halt()
        if is_unwanted:  # Its input was cut short, which finish() could take for a fault.
            self.is_muted = True
            self.filter.on_abort()
        elif not (self._phase is Phase.RETIRING and self.spec.use.overrides(Filter, "rescale")):
            self.filter.finish()
        self._facts = [self.filter.cross_check_facts()]
        for outlet in self.outlets:
            if not outlet.is_detached:
                outlet.finish()
        self._phase = Phase.HALTED

    # The end of the job.

    def commit(self) -> None:
        """The whole job is done."""
        self.close()

    def abort(self) -> None:
        """The job has failed, or stops early."""
        if self.has_started and not self.has_halted:
            self.is_muted = True
            self.scope.enter()
            self.filter.on_abort()

    def close(self) -> None:
        """Its filter gets no more calls."""

    # Checkpoints.

    def save(self) -> dict[str, Any] | None:
        if not self.has_started:
            return None
        return {
            "flags": {
                "halting": not self.takes_input,
                "halted": self.has_halted,
                "unsettled": self._needs_flush,
                "cycle_ran_dry": self._on_cycle_dry in self._deferred_calls,
                "held": self.held_producers,
            },
            "ports": list(self.ports.outlets),
            "sent_schemas": {it.port: it.schema for it in self.outlets if it.schema is not None},
            "filter": pickling.capture(self.filter) if self._filter_matters() else None,
            "facts": self._facts,
            "source": self._generator.save(),
            "timers": self.timers.save(),
            "watermark": tuple(self._watermark),
            "feeds": {it.name: it.save() for it in self.feeds if it.state is not EndState.NEW},
            "outlets": {it.name: it.save() for it in self.outlets if it.state is not EndState.NEW},
        }

    def replay(self, saved: dict[str, Any]) -> None:
        """The first half of a resume: starts it, with its output dropped, and brings its generators to their places."""
        # The ends that a change had just added start afterwards, when what they send counts.
        feeds = [feed for feed in self.feeds if feed.name in saved["feeds"]]
        outlets = [outlet for outlet in self.outlets if outlet.name in saved["outlets"]]
        self.ports.connect(outlets, saved["ports"])
        self.is_muted = True
        self._start(feeds, outlets, with_filter=saved["filter"] is not None)
        self._generator.restore(saved["source"])
        for feed in feeds:
            feed.replay(saved["feeds"][feed.name])

    def restore(self, saved: dict[str, Any]) -> None:
        """The second half: puts the state back."""
        for feed in self.feeds:
            if feed.name in saved["feeds"]:
                feed.restore(saved["feeds"][feed.name])
        if saved["filter"] is not None:
            pickling.restore(self.filter, saved["filter"])
        for outlet in self.outlets:
            if outlet.name in saved["outlets"]:
                outlet.restore(saved["outlets"][outlet.name])
                outlet.note_schema(saved["sent_schemas"].get(outlet.port))
        self.timers.restore(saved["timers"])
        flags, self._watermark = saved["flags"], Watermark(*saved["watermark"])
        self._phase = Phase.HALTED if flags["halted"] else Phase.RUNNING
        self.takes_input, self.is_muted, self._facts = not flags["halting"], False, saved["facts"]
        self._needs_flush, self.held_producers = flags["unsettled"], flags["held"]
        if flags["cycle_ran_dry"]:
            self.note_dry_cycle()
        self.attach(self.context, self.feeds, self.outlets)

    def _filter_matters(self) -> bool:
        """Whether a resume needs the filter's state."""
        return not self.has_halted


def _describe_feed(feed: Feed) -> str:
    after = ", ".join(feed.stream.spec.after)
    return f'"{feed.name}"' + (f" (held until {after} halts)" if feed.is_waiting_for_port else "")
