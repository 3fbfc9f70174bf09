"""One rank's loop. It turns: take in frames, give each instance a slice, vote, and sleep if nothing happened.

An instance that is blocked in `send()` keeps the loop turning from inside that call, but only for instances
later in the graph. So the last blocked instance always has a consumer that can run, and no graph deadlocks.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from hws.channels.link import Link
from hws.scheduler.coordination.failure import FatalError
from hws.scheduler.coordination.pause import Pause
from hws.scheduler.coordination.vote import Ballot, Verdict
from hws.scheduler.coordination.voter import EndlessSources, Voter
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.demand import DemandPump
from hws.scheduler.runtime.exchange import Exchange
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.logs import Logs
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.scopes.scopes import Scopes

#: The shortest sleep of a rank that has a core of its own, and of one that has not.
_SHORTEST_SLEEP, _SHORTEST_CROWDED_SLEEP = 0.00002, 0.0005
#: The longest sleep of a rank that has just been idle, and of one that has been for seconds.
_LONGEST_EARLY_SLEEP, _LONGEST_SLEEP = 0.005, 0.025
_CALLS_PER_BLOCKED_INSTANCE = 30


class Rank:
    """A rank has no instances until it adopts a `Wiring`."""

    def __init__(self, link: Link, plan: Plan, logs: Logs, scopes: Scopes, **options: Any) -> None:
        """`options` are the optional fields of its `Context`."""
        self.link = link
        self.exchange = Exchange(link, plan.limits)
        self.fatal = FatalError()
        self.pause = Pause()
        services = (self.exchange, self.fatal, self.pause, EndlessSources(), scopes)
        self.context = Context(plan, link, logs, *services, self._turn_until, **options)
        self.voter = Voter(self, link, plan, self.pause, self.context.sources)
        self.tasks: list[Task] = []
        self.inlets: list[Inlet] = []
        self.outlets: list[Outlet] = []
        #: By stream, the counts of ends that a change has removed.
        self.past_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.turned_at = self.worked_at = link.now()
        self._was_idle = self._has_stopped = False
        self._turn_callbacks: list[Callable[[float], None]] = []
        self._at_rest: Callable[[bool], bool] = lambda stop: stop
        self._pump = DemandPump(self.context, self.seconds_since_turn, self.voter.note_work)

    @property
    def plan(self) -> Plan:
        return self.context.plan

    def adopt(self, wiring: Wiring) -> None:
        """Collective. The wiring's streams go live, and those that it lacks are let go."""
        for task in self.tasks:
            feeds, outlets = wiring.ends.get(task, ([], []))
            for end in (it for it in task.ends if it not in feeds and it not in outlets):
                self.past_counts[end.name].update(end.stream_counts())
                with task.guard:
                    end.release()
        self.context, self.tasks = wiring.context, wiring.apply()
        self.inlets = [feed for task in self.tasks for feed in task.feeds if isinstance(feed, Inlet)]
        self.outlets = [outlet for task in self.tasks for outlet in task.outlets]
        self.exchange.inlets = {it.key: it.accept for it in self.inlets}
        self.exchange.outlets = {it.key: it.accept for it in self.outlets}
        self.exchange.listeners = {it.key: it.listener for it in self.inlets if it.listener}
        self.voter.adopt(self.plan)
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _CALLS_PER_BLOCKED_INSTANCE * len(self.plan.order)))
        if self.plan.uses_own_transports():
            self.exchange.share_addresses()
        if self.plan.uses_shared_memory():
            self.link.share_memory(self.plan.limits.shm_bytes)

    def on_each_turn(self, callback: Callable[[float], None]) -> None:
        """The callback gets the time."""
        self._turn_callbacks.append(callback)

    def run(self, at_rest: Callable[[bool], bool]) -> bool:
        """True if the job is done, and False if it has stopped early.

        Whenever the job has come to rest, every rank calls `at_rest`. It is told whether any rank wants to stop there,
        and says whether the job does.
        """
        self._at_rest = at_rest
        try:
            self._pump.serve(self.outlets)
            while not (self.voter.is_over or self._has_stopped):
                self._turn(self.tasks)
        finally:
            self._pump.stop()
        if self.voter.is_over:
            self.voter.check_counts()
        for inlet in self.inlets:
            with inlet.owner.lane_guard:
                inlet.release()
        return self.voter.is_over

    def seconds_since_turn(self) -> float:
        return self.link.now() - self.turned_at

    # Its part in the vote.

    def fill_in(self, ballot: Ballot) -> None:
        with self.exchange.lock:
            ballot.sent, ballot.received = self.exchange.sent, self.exchange.received
            for task in self.tasks:
                task.fill_in(ballot)
            for outlet in self.outlets:
                ballot.stream_ended[outlet.stream.index] += outlet.has_ended and not outlet.is_replaced
                ballot.stream_sent[outlet.stream.index] += outlet.sent
            for inlet in self.inlets:
                ballot.holding += bool(inlet.held_frames)
                ballot.stream_received[inlet.stream.index] += inlet.received

    def obey(self, verdict: Verdict) -> None:
        for inlet in self.inlets:
            stream = inlet.stream
            if stream.index in verdict.closed or (stream.feedback and stream.cycle in verdict.ended):
                inlet.close()
            if verdict.stuck and inlet.held_frames:
                inlet.must_overrule_hold = True
        for outlet in self.outlets:
            if outlet.stream.feedback and outlet.stream.cycle in verdict.ended:
                outlet.seal()
        for task in self.tasks:
            task.is_asleep = False
            if task.cycle in verdict.dry:
                task.note_dry_cycle()

    def come_to_rest(self, *, stop: bool) -> None:
        with self.exchange.lock:
            self._has_stopped = self._at_rest(stop)
        if not self._has_stopped:
            self.pause.end()
            self._pump.serve(self.outlets)

    def describe_waits(self) -> list[str]:
        return [task.describe_wait() for task in reversed(self.tasks) if not task.has_halted]

    # The loop.

    def _turn_until(self, blocked: str, has_room: Callable[[], bool]) -> None:
        position = self.plan.position
        later = [task for task in self.tasks if position[task.spec.name] > position[blocked]]
        while not self._turn(later, has_room):
            if self.pause.is_on and self.link.backlog < self.plan.limits.rank_bytes:
                break
        self.voter.note_work()

    def _turn(self, tasks: list[Task], is_done: Callable[[], bool] | None = None) -> bool:
        """True, at once, if the frames that came have made `is_done` true."""
        has_worked = self.exchange.pump()
        if is_done and is_done():
            return True
        if not self.pause.is_on:
            frozen, was_idle = self.voter.frozen_cycles, self._was_idle
            for task in tasks:
                if not task.is_asleep and task.cycle not in frozen and task.step(was_idle):
                    has_worked = True
                    self.voter.note_work()  # At once, since a later task may block and vote from inside its call.
        if self.fatal.error:
            raise self.fatal.error
        now = self.turned_at = self.link.now()
        for callback in self._turn_callbacks:
            callback(now)
        if has_worked:
            self.voter.note_work()
            self.worked_at = now
        # Idle twice in a row: the second turn has flushed what the first left.
        is_idle, self._was_idle = self._was_idle and not has_worked, not has_worked
        if self.voter.poll(now, is_idle and now - self.worked_at >= self.link.spin / 4):
            self._was_idle = False
            self.worked_at = now
        elif is_idle and now - self.worked_at >= self.link.spin:
            self._sleep(now, tasks)
        return False

    def _sleep(self, now: float, tasks: list[Task]) -> None:
        """The longer nothing has come, the less a delay matters."""
        shortest = _SHORTEST_SLEEP if self.link.spin else _SHORTEST_CROWDED_SLEEP
        dues = (task.wakes_at() for task in tasks if not task.is_asleep)
        until_due = min((due for due in dues if due > now), default=math.inf) - now
        idle = now - self.worked_at
        affordable = max(shortest, min(_LONGEST_EARLY_SLEEP, idle / 8), min(_LONGEST_SLEEP, idle / 100))
        self.link.sleep(min(until_due, affordable))
