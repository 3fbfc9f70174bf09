"""One instance of a filter with the ends of its streams, and its life from `start()` to `finish()`.

    NEW --> RUNNING --------------------------> HALTED
               |                                  ^
               +--retire()--> RETIRING -----------+

A task halts once `request_halt()` has turned `takes_input` off, or when its inputs and its generator have run out. A
retiring one is being replaced by a rescale: it halts once its queues are empty, and leaves its streams open. Only the
task changes its phase.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from hws.filter import Filter, Planning
from hws.parts import RecordPart
from hws.scheduler.coordination.failure import Guard
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.clock import Stopwatch, Timers
from hws.scheduler.runtime.context import Context, EndState
from hws.scheduler.runtime.feed import Feed, Watermark
from hws.scheduler.runtime.generator import FilterGenerator
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.places import Place
from hws.scheduler.runtime.ports import Ports
from hws.scheduler.runtime.upstream import SeenSchemas
from hws.scheduler.state import pickling
from hws.topology.check import declared_ports
from hws.topology.construct import construct
from hws.topology.model import FAILURES

if TYPE_CHECKING:
    from hws.scheduler.runtime.failures.attempts import Attempts
    from hws.scheduler.runtime.failures.held import HeldSends


class Phase(Enum):
    NEW = auto()
    RUNNING = auto()
    RETIRING = auto()
    HALTED = auto()


class Status(NamedTuple):
    phase: Phase
    #: It has halted, and its streams have sent all that they had.
    is_done: bool
    #: One of its calls is running, or is blocked in `send()`.
    is_in_call: bool
    is_blocked: bool
    waits_for_clock: bool
    may_go_on_forever: bool
    #: Only a frame from within its cycle could give it work.
    is_idle_in_cycle: bool


class Task:
    """A task has no streams until `attach`, which a change of the topology calls again."""

    def __init__(self, context: Context, name: str, instance: int) -> None:
        plan = context.plan
        self.context = context
        self.spec = spec = plan.graph.filters[name]
        self.instance = instance
        self.key = (name, instance)
        self.cycle: int | None = None
        origin = f" ({spec.origin})" if spec.origin else ""
        self.title = spec.where if spec.hidden else f'filter "{name}"{origin}, instance {instance}'
        self.scope = context.enter_new_scope(name, instance)
        #: Around every call of the user's code. The other is for its lanes, which another thread may be serving.
        self.guard = Guard(context.fatal, self.title, self.scope.enter)
        self.lane_guard = Guard(context.fatal, self.title)

        self._phase = Phase.NEW
        # These five are described in `Owner`.
        self.takes_input = True
        self.must_yield = False
        self.is_muted = False
        self.is_suspended = False
        self.held_producers: set[int] = set()

        #: While it is blocked: the stream, and the consumer instance if it waits for a certain one.
        self._blocked_on: tuple[StreamPlan, int | None] | None = None
        #: It has run since its streams were last flushed with nothing else to do.
        self._needs_flush = False
        #: What the vote or a change of the topology has left for it to do before any more input.
        self._deferred_calls: deque[Callable[[], None]] = deque()
        #: The saved states of the instances that it replaces.
        self._inherited: list[pickling.Saved] | None = None
        #: For `cross_check`, kept from when it halted.
        self._facts: list[Any] = []
        self._next_input = 0
        self._flushed_at = 0.0
        self._clock = context.link.now
        self._limits = plan.limits

        self.stopwatch = Stopwatch(self._clock, context.profiles and context.profiles.by_filter[name])
        self.timers = Timers(self._clock)
        self._watermark = Watermark(self._on_watermark, lambda: self.ports.send_watermark_everywhere(None))
        self.outlets: list[Outlet] = []
        self.feeds: list[Feed] = []
        self._is_read_last = context.is_read_last(name)
        self._open_ports: list[str] = []
        self.ports = Ports((*(declared_ports(spec.use.cls, "outputs") or ()), *spec.carries))
        if spec.failures.collects:
            self.ports.declare([FAILURES])
        #: Stands before the filter, if that has any of the keys for records that fail.
        self.attempts: Attempts | None = None
        if spec.failures.is_default:
            self.filter = self._build_filter(self.ports)
        else:
            from hws.scheduler.runtime.failures import attempts  # Most jobs are spared loading it.

            self.attempts = attempts.Attempts(context, self, self.ports, self._build_filter)
            self.filter = self.attempts.filter
        self._generator = FilterGenerator(context, self, self.ports)

    def _build_filter(self, outputs: Ports | HeldSends) -> Filter:
        names = self.context.names_for(*self.key) | self._own_ports()
        return construct(self.spec.use, **names, _hws_send=outputs.senders, _hws_ports=outputs, _hws_task=self)

    def attach(self, context: Context, feeds: list[Feed], outlets: list[Outlet]) -> None:
        """These become its streams."""
        plan, name = context.plan, self.spec.name
        self.context, self.spec, self.cycle = context, plan.graph.filters[name], plan.cycle_of.get(name)
        self.scope.add_classes(use.cls for use in plan.uses_of(name))
        self.feeds, self.outlets = feeds, outlets
        self.ports.connect(outlets)
        if self.attempts:
            self.attempts.held.senders.add_ports(self.ports.outlets)
            for feed in feeds:
                feed.hand_over_singly(self.attempts)
        self._note_open_ports()
        if self._phase is not Phase.NEW:
            self._start_new_ends_later()
        for side, ports in self._own_ports().items():
            if side in self.filter._hws_given and hasattr(self.filter, side):
                with suppress(AttributeError):  # The class has made it a property.
                    setattr(self.filter, side, ports)

    def _own_ports(self) -> dict[str, tuple[str, ...]]:
        """The filter's `inputs` and `outputs`. The port of its failures is not for it to send to."""
        ports = self.context.plan.graph.ports_of(self.spec.name)
        if self.spec.failures.collects:
            ports["outputs"] = tuple(port for port in ports["outputs"] if port != FAILURES)
        return ports

    def _start_new_ends_later(self) -> None:
        """They start before the instance goes on, and end at once if it has halted."""
        ends: list[Outlet | Feed] = [*self.outlets, *self.feeds]
        new = [end for end in ends if end.state is EndState.NEW and end.start not in self._deferred_calls]
        self._deferred_calls += [end.start for end in new]
        if self._phase is Phase.HALTED:
            self._deferred_calls += [end.finish for end in new if isinstance(end, Outlet)]

    # What others may ask of it.

    def request_halt(self) -> None:
        self.takes_input, self.must_yield = False, True

    def retire(self) -> None:
        for outlet in self.outlets:
            outlet.leave_lanes_open()
        self._deferred_calls.append(self._begin_retiring)  # It may not have started yet.

    def inherit(self, states: list[pickling.Saved]) -> None:
        """Before it starts: its filter's `rescale` is to get these."""
        self._inherited = states

    def suspend(self) -> None:
        self.is_suspended = True

    def resume(self) -> None:
        self.is_suspended = False

    def request_yield(self) -> None:
        """From another thread: its stride is taking too long."""
        self.must_yield = True

    def note_dry_cycle(self) -> None:
        if self.takes_input:
            self._deferred_calls.append(self._on_cycle_dry)

    def detach(self, outlet: Outlet) -> None:
        """The outlet's consumer is being removed."""
        if self._phase is not Phase.HALTED:
            outlet.detach()
            self.ports.connect(self.outlets)
            self._deferred_calls.append(outlet.finish)

    def run_out(self) -> None:
        """It is being removed, so it ends with its inputs, even if it is a source."""
        self._deferred_calls.append(self._generator.close)
        if not self.feeds:
            self._deferred_calls.append(self.timers.cancel_all)

    def hold(self, producer: int) -> None:
        self.held_producers.add(producer)

    def release(self, producer: int) -> None:
        self.held_producers.discard(producer)

    # What it tells.

    def status(self) -> Status:
        has_halted = self._phase is Phase.HALTED
        return Status(
            phase=self._phase,
            is_done=has_halted and not self._deferred_calls and all(outlet.has_ended for outlet in self.outlets),
            is_in_call=self._is_in_call(),
            is_blocked=self._blocked_on is not None,
            waits_for_clock=self.wakes_at() != math.inf,
            may_go_on_forever=not has_halted and self._may_go_on_forever(),
            is_idle_in_cycle=self.cycle is not None and self._is_idle_in_cycle(),
        )

    def wakes_at(self) -> float:
        """When a timer or a waiting source next needs it; infinity if none does."""
        if self._phase is Phase.HALTED:
            return math.inf
        return min(self.timers.next_due, self._generator.wakes_at, *(feed.wakes_at() for feed in self.feeds))

    def can_be_fed(self, port: str) -> bool:
        """Whether a new stream may come to the port."""
        if not self.takes_input or (self.feeds and not self._open_ports):
            return False
        return port in self._open_ports or all(feed.port != port for feed in self.feeds)

    def describe_wait(self) -> str:
        if blocked_on := self._blocked_on:
            stream, consumer = blocked_on
            who = "any instance" if consumer is None else f"instance {consumer} (rank {stream.consumers[consumer]})"
            return f'{self.title} waits for {who} of "{stream.target}" to take from "{stream.spec.name}"'
        if self._is_in_call():
            return f"{self.title} is inside a call"
        awaited = [_describe_feed(feed) for feed in self.feeds if not feed.has_ended]
        return f"{self.title} waits for " + (f"input on {', '.join(awaited)}" if awaited else "its turn")

    def seen_schemas(self) -> SeenSchemas:
        found = [(feed.stream.spec.name, feed.schema) for feed in self.feeds]
        # An encoder may turn batches into rows before any feed sees them.
        encoded = [outlet for outlet in self.outlets if outlet.encoders.stages]
        found += [(outlet.stream.spec.name, self.ports.schemas.get(outlet.port)) for outlet in encoded]
        return [(name, schema) for name, schema in found if schema is not None]

    def cross_check_facts(self) -> Any:
        return self._facts[0] if self._facts else self.filter.cross_check_facts()

    def _is_in_call(self) -> bool:
        return self.stopwatch.is_running or self._blocked_on is not None

    def _may_go_on_forever(self) -> bool:
        may_have_timers = self._phase is Phase.NEW or bool(self.timers.pending)
        has_only_timers = may_have_timers and not self.feeds and not self._generator.exists
        return has_only_timers or self._generator.may_be_endless() or any(it.may_be_endless() for it in self.feeds)

    def _is_idle_in_cycle(self) -> bool:
        if not all(outlet.is_empty() for outlet in self.outlets if outlet.stream.cycle is not None):
            return False
        if self._phase is Phase.HALTED:
            return True
        is_active = self._phase is Phase.NEW or self._is_in_call() or self._needs_flush or self._deferred_calls
        if is_active or not self._generator.is_exhausted:
            return False
        live = [feed for feed in self.feeds if not (feed.is_waiting_for_port or feed.has_ended)]
        return all(feed.stream.cycle is not None and feed.is_empty() and not feed.is_exhausted() for feed in live)

    # What the ends of its streams call.

    def wait_for_room(self, stream: StreamPlan, consumer: int | None, has_room: Callable[[], bool]) -> None:
        """Returns when the lane has room; or sooner for a pause, which waits for this call to return."""
        self._blocked_on = (stream, consumer)
        try:
            with self.stopwatch.blocking():
                self.context.turn_until(self.spec.name, has_room)
        finally:
            self._blocked_on = None
            self.scope.enter()

    def update_watermark(self, *, was_sent: bool = False) -> None:
        if self.takes_input:
            self._watermark.update(self.feeds, was_sent)

    def pass_place(self, start: Place, stop: Place | None) -> None:
        """What the filter has put off belongs before the marker."""
        if self.takes_input:
            self.filter.on_idle_in_cycle()
        for outlet in self.outlets:
            outlet.send_place(start, stop)

    def _on_watermark(self, time: Any) -> None:
        if self.takes_input:  # What the decoders flushed may have halted it.
            self.filter.on_watermark(time)

    # Running.

    def step(self, rank_is_idle: bool) -> bool:
        """Runs for a slice of time if it can. True if it did anything."""
        if self.is_suspended or (self._phase is Phase.HALTED and not self._deferred_calls) or self._is_waiting():
            return False
        if self._is_read_last and not rank_is_idle and self._phase is Phase.RUNNING and not self._deferred_calls:
            return False
        for outlet in self.outlets:
            if outlet.overdrawn and outlet.is_in_debt():
                return False
        began = self.stopwatch.start()
        self.must_yield = False
        with self.guard:
            has_worked = self._work(began)
            if has_worked or self._needs_flush:
                now = self._clock()
                self._needs_flush = self._phase is not Phase.HALTED
                if now - self._flushed_at >= self._limits.linger_seconds or (rank_is_idle and not has_worked):
                    self._flushed_at = now
                    if self._needs_flush:
                        self._flush(now, is_idle=not has_worked)
                    has_worked = True
        self.stopwatch.stop(has_worked)
        return has_worked

    def _is_waiting(self) -> bool:
        """Whether only a frame could give it work. Its scope is then not entered, which adds up over many instances."""
        if self._phase is not Phase.RUNNING or self._needs_flush or self._deferred_calls or self.timers.pending:
            return False
        if not (self.takes_input and self._open_ports and self._generator.is_exhausted) or self._is_unwanted():
            return False
        return all(
            it.has_ended or (it.stream.producers and it.is_empty() and not it.is_exhausted()) for it in self.feeds
        )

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
            has_fired = now >= self.timers.next_due and self._fire_timers(now)
            if self._take_input(now + self._limits.slice_seconds) or has_fired or self._end_one_feed():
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
        if self._inherited is not None:
            states, self._inherited = self._inherited, None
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

    def _fire_timers(self, now: float) -> bool:
        for tag in self.timers.take_due(now):
            if self.takes_input:
                self.filter.on_timer(tag)
        return True

    def _take_input(self, deadline: float) -> bool:
        """Each feed, and the filter's own generator, gets its turn."""
        feeds = self.feeds
        for _ in range(len(feeds) + 1):
            self._next_input = index = (self._next_input + 1) % (len(feeds) + 1)
            if index == len(feeds):
                if not self._generator.is_exhausted and self._generator.run(deadline):
                    return True
            elif feeds[index].can_run() and feeds[index].run(deadline):
                return True
        return not self.takes_input

    def _end_one_feed(self) -> bool:
        """Finishes a feed that has run out, and tells the filter if that was its port's last."""
        for feed in self.feeds:
            if feed.can_run() and feed.is_exhausted():
                break
        else:
            return False
        feed.finish()
        self._note_open_ports()
        if feed.port not in self._open_ports:
            if self.takes_input:
                self.filter.on_input_halt(feed.port)
            if self.takes_input and not self._open_ports:
                self.filter.on_inputs_halt()
        self.update_watermark()
        return True

    def _note_open_ports(self) -> None:
        self._open_ports = list(dict.fromkeys(feed.port for feed in self.feeds if not feed.has_ended))
        for feed in self.feeds:
            feed.note_open_ports(self._open_ports)

    def _flush(self, now: float, *, is_idle: bool) -> None:
        if is_idle:
            for feed in self.feeds:
                feed.on_idle()
            if self.cycle is not None and self.takes_input:
                self.filter.on_idle_in_cycle()
            for outlet in self.outlets:
                outlet.on_idle()
        else:
            for outlet in self.outlets:
                outlet.flush_if_overdue(now)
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

    # The end of the job. A `WriterTask` has more to do here.

    def written_schema(self, seen: SeenSchemas) -> Any:
        """Given what all ranks have seen upstream: the schema of its output, if it has one."""

    def settle(self, schemas: list[Any]) -> None:
        """Gets the `written_schema` of each instance of its filter."""

    def commit(self) -> None:
        """The whole job is done."""
        self.end_child()

    def clean_up(self) -> None:
        """After the commit, once no checkpoint has the task."""

    def abort(self) -> None:
        """The job has failed, or stops early."""
        try:
            if self._phase not in (Phase.NEW, Phase.HALTED):
                self.is_muted = True
                self.scope.enter()
                self.filter.on_abort()
        finally:
            self.end_child()

    def end_child(self) -> None:
        """Its filter gets no more calls."""
        if self.attempts:
            self.attempts.close()

    # Checkpoints.

    def save(self) -> dict[str, Any] | None:
        if self._phase is Phase.NEW:
            return None
        return {
            "flags": {
                "halting": not self.takes_input,
                "halted": self._phase is Phase.HALTED,
                "unsettled": self._needs_flush,
                "cycle_ran_dry": self._on_cycle_dry in self._deferred_calls,
                "held": self.held_producers,
            },
            "ports": list(self.ports.outlets),
            "sent_schemas": self.ports.schemas,
            "filter": pickling.capture(self.filter) if self._filter_matters() else None,
            "facts": self._facts,
            "failures": self.attempts.save() if self.attempts else None,
            "source": self._generator.save(),
            "timers": self.timers.save(),
            "watermark": self._watermark.save(),
            "feeds": {it.stream.spec.name: it.save() for it in self.feeds if it.state is not EndState.NEW},
            "outlets": {it.stream.spec.name: it.save() for it in self.outlets if it.state is not EndState.NEW},
        }

    def replay(self, saved: dict[str, Any]) -> None:
        """The first half of a resume: starts it, with its output dropped, and brings its generators to their places."""
        # The ends that a change had just added start afterwards, when what they send counts.
        feeds = [feed for feed in self.feeds if feed.stream.spec.name in saved["feeds"]]
        outlets = [outlet for outlet in self.outlets if outlet.stream.spec.name in saved["outlets"]]
        self.ports.declare(saved["ports"])
        self.ports.connect(outlets)
        self.is_muted = True
        self._start(feeds, outlets, with_filter=saved["filter"] is not None)
        self._generator.restore(saved["source"])
        for feed in feeds:
            feed.replay(saved["feeds"][feed.stream.spec.name])

    def restore(self, saved: dict[str, Any]) -> None:
        """The second half: puts the state back."""
        for feed in self.feeds:
            if feed.stream.spec.name in saved["feeds"]:
                feed.restore(saved["feeds"][feed.stream.spec.name])
        if saved["filter"] is not None:
            pickling.restore(self.filter, saved["filter"])
        for outlet in self.outlets:
            if outlet.stream.spec.name in saved["outlets"]:
                outlet.restore(saved["outlets"][outlet.stream.spec.name])
        if self.attempts and saved["failures"]:
            self.attempts.restore(saved["failures"])
        self.timers.restore(saved["timers"])
        self._watermark.restore(saved["watermark"])
        flags = saved["flags"]
        self._phase = Phase.HALTED if flags["halted"] else Phase.RUNNING
        self.takes_input, self.is_muted, self._facts = not flags["halting"], False, saved["facts"]
        self._needs_flush, self.held_producers = flags["unsettled"], flags["held"]
        if flags["cycle_ran_dry"]:
            self.note_dry_cycle()
        self.ports.schemas |= saved["sent_schemas"]
        self.attach(self.context, self.feeds, self.outlets)

    def _filter_matters(self) -> bool:
        """Whether a resume needs the filter's state."""
        return self._phase is not Phase.HALTED


def parts_of(feeds: list[Feed], outlets: list[Outlet]) -> Iterator[tuple[tuple[str, str, int], RecordPart]]:
    """An instance's decoders and encoders, each with a name for its place that all instances share."""
    stacks = [("decoder", feed.stream, feed.decoders) for feed in feeds]
    stacks += [("encoder", outlet.stream, outlet.encoders) for outlet in outlets]
    for side, stream, stack in stacks:
        for number, stage in enumerate(stack.stages):
            yield (side, stream.spec.name, number), stage.part


def _describe_feed(feed: Feed) -> str:
    spec = feed.stream.spec
    return f'"{spec.name}"' + (f" (held until {', '.join(spec.after)} halts)" if feed.is_waiting_for_port else "")
