"""A rank's part in the vote: when to speak, what to say, and what to do about each verdict."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from hws.scheduler.coordination.failure import Failure
from hws.scheduler.coordination.vote import Ballot, TerminationDetector, Verdict
from hws.scheduler.observe import waits
from hws.scheduler.plan.plan import Plan

if TYPE_CHECKING:
    from hws.scheduler.runtime.rank import Rank


class Voter:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.link = rank.link
        self.limits = rank.plan.limits
        self.referee = TerminationDetector((), 0, rank.link.size)
        self.cast: Ballot | None = None
        self.tally = Ballot()
        self.rounds = 0
        #: The rank did something since its last ballot.
        self.worked = True
        self.counted_at = 0.0
        self.quiet_since: float | None = None
        #: Cycles that the round in progress may find dry. Their instances wait for it, so that none gets a
        #: record of the next round before it has heard that this one ended.
        self.frozen: set[int] = set()

    def adopt(self, earlier: Plan) -> None:
        """The rank has a new plan, in which the same cycles may have other numbers."""
        plan, before = self.rank.plan, self.referee
        self.referee = TerminationDetector(plan.streams, len(plan.cycles), self.link.size)
        for index, cycle in enumerate(earlier.cycles) if earlier is not plan else ():
            if cycle in plan.cycles and index in before.sent_when_dry:
                self.referee.sent_when_dry[plan.cycles.index(cycle)] = before.sent_when_dry[index]
            elif cycle in plan.cycles:
                del self.referee.sent_when_dry[plan.cycles.index(cycle)]

    def poll(self, now: float, idle: bool) -> bool:
        """True if the vote gave the rank something to do."""
        with self.rank.exchange.lock:
            if self.cast is None:
                eager = (idle or self.rank.pausing) and (self.worked or self.quiet_since is None)
                if not eager and now - self.counted_at < self.limits.vote_seconds:
                    return False
                self.cast = self._ballot()
                self.worked = False
                self.frozen = {cycle for cycle in self.referee.suspected if not self.cast.cycle_active[cycle]}
                self.link.start_sum(self.cast.flatten())
            sums = self.link.poll_sum()
        if sums is None:
            return False
        self.tally, self.cast = self.cast.with_sums(sums), None
        self.rounds += 1
        self.counted_at = now
        thawed, self.frozen = self.frozen, set()
        return self._obey(self.referee.judge(self.tally), now) or bool(thawed)

    def _ballot(self) -> Ballot:
        rank, exchange = self.rank, self.rank.exchange
        ballot = Ballot.blank(len(rank.plan.streams), len(rank.plan.cycles))
        ballot.working = int(self.worked)
        ballot.pausing, ballot.stopping = int(rank.pausing), int(rank.stopping)
        ballot.paused = int(rank.pausing and not rank.blocked)
        ballot.changing = rank.change_left() if rank.change_left else 0
        ballot.running += rank.change_left is not None
        ballot.sent, ballot.received = exchange.sent, exchange.received
        for task in rank.tasks:
            ballot.running += not task.halted or bool(task.chores)
            ballot.waiting += task.wakes_at() != math.inf
            ballot.sources += task.may_go_on_forever()
            if task.cycle is not None:
                ballot.cycle_active[task.cycle] += not task.is_idle_in_cycle()
        for (stream, _), outlet in exchange.outlets.items():
            ballot.running += not outlet.ended
            ballot.stream_ended[stream] += outlet.ended and not outlet.task.retiring
            ballot.stream_sent[stream] += outlet.sent
        for (stream, _), inlet in exchange.inlets.items():
            ballot.holding += bool(inlet.parked)
            ballot.stream_received[stream] += inlet.received
        return ballot

    def _obey(self, verdict: Verdict, now: float) -> bool:
        rank = self.rank
        for (stream, _), inlet in rank.exchange.inlets.items():
            if stream in verdict.closed or (inlet.stream.feedback and inlet.stream.cycle in verdict.ended):
                with rank.exchange.lock, inlet.task.lane_guard:
                    inlet.close()
            inlet.overrule_hold |= verdict.stuck and bool(inlet.parked)
        for outlet in rank.exchange.outlets.values():
            if outlet.stream.feedback and outlet.stream.cycle in verdict.ended:
                outlet.seal()
        for task in rank.tasks:
            task.cycle_ran_dry |= task.cycle in verdict.dry
        rank.over = verdict.over
        rank.pausing |= self.tally.pausing > 0
        doors_close = not (rank.sources_ended or self.tally.sources)
        rank.sources_ended = not self.tally.sources
        if not doors_close:
            self._watch_for_standstill(verdict, now)
        if verdict.at_rest:
            rank.come_to_rest(stop=self.tally.stopping > 0)
        decided = bool(verdict.closed or verdict.dry or verdict.ended or verdict.at_rest or doors_close)
        decided |= verdict.stuck and self.tally.holding > 0
        self.worked |= decided
        return decided or verdict.over

    def _watch_for_standstill(self, verdict: Verdict, now: float) -> None:
        if not verdict.quiet:
            self.quiet_since = None
        elif self.quiet_since is None:
            self.quiet_since = now
        if verdict.stuck and not (
            self.tally.holding or self.tally.waiting or (self.rank.change_left and not self.tally.changing)
        ):
            waiting = [line for lines in self.link.allgather(waits.describe(self.rank)) for line in lines]
            raise Failure(waits.report("the job cannot go on, since every instance waits for another:", waiting))
        missing = self.tally.sent - self.tally.received
        if missing and self.quiet_since is not None and now - self.quiet_since > self.limits.lost_seconds:
            counts = zip(self.rank.plan.streams, self.tally.stream_sent, self.tally.stream_received, strict=True)
            lossy = ", ".join(f'"{stream.spec.name}"' for stream, sent, received in counts if sent != received)
            raise Failure(f"{missing} frames were sent and never came, on {lossy or 'the link between ranks'}")
