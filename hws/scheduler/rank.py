"""One rank's loop. It turns: take in frames, give each instance a slice, vote, and sleep if nothing happened.

An instance that is blocked in `send()` keeps the loop turning from inside that call, but only for instances
later in the graph. So the last blocked instance always has a consumer that can run, and no graph deadlocks.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

from hws.channels.link import Link
from hws.scheduler import waits
from hws.scheduler.attendant import attend
from hws.scheduler.demand import DemandOutlet
from hws.scheduler.exchange import Exchange
from hws.scheduler.failure import Failure
from hws.scheduler.inlet import Inlet
from hws.scheduler.logs import Logs
from hws.scheduler.plan import Plan, StreamPlan
from hws.scheduler.task import Task
from hws.scheduler.voter import Voter

_LONGEST_SLEEP = 0.005
_CALLS_PER_BLOCKED_INSTANCE = 30


class Rank:
    def __init__(self, link: Link, plan: Plan, logs: Logs) -> None:
        self.link = link
        self.number = link.rank
        self.plan = plan
        self.logs = logs
        self.exchange = Exchange(link, plan.limits)
        self.doom: BaseException | None = None
        self.over = False
        #: Instances are to stop between two calls, and then `on_rest` is called on every rank at once.
        self.pausing = False
        self.stopping = False
        self.stopped = False
        self.on_rest: Callable[[], None] = lambda: None
        #: The job takes checkpoints.
        self.resumable = False
        self.on_turn: list[Callable[[float], None]] = []
        #: The instances inside a blocked `send()`, each with the lane that is full.
        self.blocked: dict[Task, tuple[StreamPlan, int | None]] = {}
        self.turned_at = self.worked_at = link.now()
        self.was_idle = False
        self.complained = False
        #: Consumers before their producers, so that queues are emptied before they are filled.
        self.tasks: list[Task] = [
            Task(self, plan.graph.filters[name], instance)
            for name in reversed(plan.order)
            for instance, rank in enumerate(plan.ranks[name])
            if rank == self.number
        ]
        for task in self.tasks:
            for outlet in task.outlets:
                self.exchange.outlets[outlet.stream.index, task.instance] = outlet
            for feed in task.feeds:
                if isinstance(feed, Inlet):
                    self.exchange.inlets[feed.stream.index, task.instance] = feed
        self.exchange.listening = [inlet for inlet in self.exchange.inlets.values() if inlet.listener]
        self.voter = Voter(self)
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _CALLS_PER_BLOCKED_INSTANCE * len(plan.order)))

    def run(self) -> None:
        self._dispatch()
        with attend(self):
            while not (self.over or self.stopped):
                self._turn(self.tasks)

    def conclude(self) -> None:
        """Checks that nothing was lost, and lets the transports go."""
        tally = self.voter.tally
        for stream, sent, received in zip(self.plan.streams, tally.stream_sent, tally.stream_received, strict=True):
            if sent != received:
                raise Failure(f'"{stream.spec.name}" sent {sent} frames and received {received}')
        for inlet in self.exchange.listening:
            assert inlet.listener
            with inlet.task.guard:
                inlet.listener.finish()

    def block(self, task: Task, lane: tuple[StreamPlan, int | None], has_room: Callable[[], bool]) -> None:
        """Returns when the lane has room; or sooner for a pause, which waits for this call to return."""
        position = self.plan.position
        later = [other for other in self.tasks if position[other.spec.name] > position[task.spec.name]]
        began = self.link.now()
        self.blocked[task] = lane
        try:
            while not self._turn(later, has_room):
                if self.pausing and self.link.backlog < self.plan.limits.rank_bytes:
                    break
        finally:
            del self.blocked[task]
            task.seconds["blocked"] += self.link.now() - began
        self.voter.worked = True

    def stop(self) -> None:
        self.pausing = self.stopping = True

    def come_to_rest(self, *, stop: bool) -> None:
        with self.exchange.lock:
            self.on_rest()
        self.stopped = stop
        self.pausing = self.stopping
        self._dispatch()

    def _turn(self, tasks: list[Task], is_done: Callable[[], bool] = lambda: False) -> bool:
        worked = self.exchange.pump()
        if is_done():
            return True
        if not self.pausing:
            frozen, idle = self.voter.frozen, self.was_idle
            for task in tasks:
                if task.cycle not in frozen and task.step(idle):
                    worked = self.voter.worked = True
        if self.doom:
            raise self.doom
        now = self.turned_at = self.link.now()
        for callback in self.on_turn:
            callback(now)
        if worked:
            self.voter.worked = True
            self.worked_at, self.complained = now, False
        # Idle twice in a row: the second turn has flushed what the first left.
        idle, self.was_idle = self.was_idle and not worked, not worked
        if self.voter.poll(now, idle and now - self.worked_at >= self.link.spin / 4):
            self.was_idle = False
            self.worked_at = now
        elif idle and now - self.worked_at >= self.link.spin:
            self._sleep(now - self.worked_at)
        return False

    def _sleep(self, idle_seconds: float) -> None:
        """The longer nothing has come, the less a delay matters."""
        shortest = 0.00002 if self.link.spin else 0.0005
        longest = shortest if self.link.is_transferring() else _LONGEST_SLEEP
        self.link.sleep(min(longest, max(shortest, idle_seconds / 8)))
        stalled = self.turned_at - max(self.voter.counted_at, self.worked_at) > self.plan.limits.patience_seconds
        if stalled and not self.complained and (lines := waits.describe(self)):
            self.complained = True
            self.logs.warn(waits.report(f"rank {self.number} has had no work for {idle_seconds:.0f} s:", lines))

    def _dispatch(self) -> None:
        for outlet in self.exchange.outlets.values():
            if isinstance(outlet, DemandOutlet):
                with outlet.task.guard:
                    outlet.dispatch()
