"""One rank's loop. It turns: take in frames, give each instance a slice, vote, and sleep if nothing happened.

An instance that is blocked in `send()` keeps the loop turning from inside that call, but only for instances
later in the graph. So the last blocked instance always has a consumer that can run, and no graph deadlocks.
"""

from __future__ import annotations

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from hws.channels.link import Link
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.coordination.voter import Voter
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.demand_pump import Attendant
from hws.scheduler.runtime.exchange import Exchange
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.logs import Logs
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.task import Task
from hws.scheduler.state.variables import ModuleVersions, Scope, may_run_users_code

if TYPE_CHECKING:
    from hws.scheduler.runtime.profiles import Profiles

#: The longest sleep of a rank that has just been idle, and of one that has been for seconds.
_DOZE_SECONDS, _DEEP_SLEEP_SECONDS = 0.005, 0.025
_CALLS_PER_BLOCKED_INSTANCE = 30


class Rank:
    """It is built bare; a `Wiring` gives it its instances."""

    def __init__(self, link: Link, plan: Plan, logs: Logs) -> None:
        self.link = link
        self.number = link.rank
        self.plan = plan
        self.logs = logs
        self.profiles: Profiles | None = None
        #: None where the process is not the job's alone, so that its modules are not either.
        self.modules: ModuleVersions | None = None
        self.scopes: list[Scope] = []
        self.saved_groups: dict[tuple[str, int], int] = {}
        #: Below 1 where ranks outnumber cores.
        self.core_share = 1.0
        self.exchange = Exchange(link, plan.limits)
        self.tasks: list[Task] = []
        self.voter = Voter(self)
        self.attendant = Attendant(self)
        self.doom: BaseException | None = None
        self.over = False
        #: Instances are to stop between two calls. Once all have, every rank calls `on_rest`, which is told
        #: whether any rank wants to stop there, and says whether the job does.
        self.pausing = self.stopping = self.stopped = False
        self.on_rest: Callable[[bool], bool] = lambda stop: stop
        self.on_turn: list[Callable[[float], None]] = []
        #: While a change is under way: how much of its draining is left on this rank.
        self.change_left: Callable[[], int] | None = None
        #: Sources that have no end of their own are to end; and all of them, on all ranks, have.
        self.draining = self.sources_ended = False
        #: The job takes checkpoints, and these instances go on from one.
        self.resumable = False
        self.resuming: Collection[tuple[str, int]] = ()
        #: The instances inside a blocked `send()`, each with the lane that is full.
        self.blocked: dict[Task, tuple[StreamPlan, int | None]] = {}
        #: By stream, the counts of ends that a change has removed.
        self.past_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.turned_at = self.worked_at = link.now()
        self.was_idle = False

    def adopt(self, earlier: Plan, tasks: list[Task]) -> None:
        self.tasks = tasks
        self.exchange.connect(tasks)
        self.voter.adopt(earlier)
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _CALLS_PER_BLOCKED_INSTANCE * len(self.plan.order)))

    def drop(self, ends: Iterable[Feed | Outlet]) -> None:
        for end in ends:
            self.past_counts[end.stream.spec.name].update(end.stream_counts())
            if isinstance(end, Inlet) and end.listener:
                with end.task.guard:
                    end.listener.finish()

    def new_scope(self, name: str, instance: int) -> Scope:
        uses, ranks = self.plan.uses_of(name), self.plan.ranks[name]
        modules = self.modules if any(map(may_run_users_code, uses)) else None
        if modules and (ranks.count(self.number) > 1 or self._has_several_saved_groups()):
            modules.keep_apart()
        group = self.saved_groups.get((name, instance)) if (name, instance) in self.resuming else None
        self.scopes.append(scope := Scope(modules, group or ranks[:instance].count(self.number)))
        scope.add_classes(use.cls for use in uses)
        return scope

    def _has_several_saved_groups(self) -> bool:
        if not (self.saved_groups and self.resuming):
            return False
        names = [name for name in self.plan.order if any(map(may_run_users_code, self.plan.uses_of(name)))]
        own = [(name, at) for name in names for at, rank in enumerate(self.plan.ranks[name]) if rank == self.number]
        return len(set(map(self.saved_groups.get, own))) > 1

    def close_scopes(self) -> None:
        if self.modules:
            self.modules.close()
        for scope in self.scopes:
            scope.close()

    def run(self) -> None:
        try:
            self.attendant.resume()
            while not (self.over or self.stopped):
                self._turn(self.tasks)
        finally:
            self.attendant.dismiss()
        tally = self.voter.tally
        for stream, sent, received in zip(self.plan.streams, tally.stream_sent, tally.stream_received, strict=False):
            if sent != received and self.over:
                raise Failure(f'"{stream.spec.name}" sent {sent} frames and received {received}')
        for inlet in self.exchange.listening:
            assert inlet.listener
            with inlet.task.guard:
                inlet.listener.finish()

    def block(self, task: Task, lane: tuple[StreamPlan, int | None], has_room: Callable[[], bool]) -> None:
        """Returns when the lane has room; or sooner for a pause, which waits for this call to return."""
        position = self.plan.position
        later = [other for other in self.tasks if position[other.spec.name] > position[task.spec.name]]
        self.blocked[task] = lane
        try:
            with task.stopwatch.blocking():
                while not self._turn(later, has_room):
                    if self.pausing and self.link.backlog < self.plan.limits.rank_bytes:
                        break
        finally:
            del self.blocked[task]
            task.scope.enter()
        self.voter.worked = True

    def come_to_rest(self, *, stop: bool) -> None:
        with self.exchange.lock:
            self.stopped = self.on_rest(stop)
        self.pausing = self.stopping = self.stopped
        self.attendant.resume()

    def _turn(self, tasks: list[Task], is_done: Callable[[], bool] = bool) -> bool:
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
            self.worked_at = now
        # Idle twice in a row: the second turn has flushed what the first left.
        idle, self.was_idle = self.was_idle and not worked, not worked
        if self.voter.poll(now, idle and now - self.worked_at >= self.link.spin / 4):
            self.was_idle = False
            self.worked_at = now
        elif idle and now - self.worked_at >= self.link.spin:
            self._sleep(now, tasks)
        return False

    def _sleep(self, now: float, tasks: list[Task]) -> None:
        """The longer nothing has come, the less a delay matters."""
        shortest = 0.00002 if self.link.spin else 0.0005
        wanted = min((due for task in tasks if (due := task.wakes_at()) > now), default=math.inf) - now
        idle = now - self.worked_at
        self.link.sleep(min(wanted, max(shortest, min(_DOZE_SECONDS, idle / 8), min(_DEEP_SLEEP_SECONDS, idle / 100))))
