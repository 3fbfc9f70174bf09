"""A rank's part in the vote: when to cast a ballot, and what follows from each verdict."""

from collections.abc import Iterable
from typing import Protocol

from hws.channels.link import Link
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.coordination.pause import Pause, Reason
from hws.scheduler.coordination.vote import Ballot, TerminationDetector, Verdict
from hws.scheduler.plan.plan import Plan

_MOST_LINES = 20


class EndlessSources:
    """What a rank knows of the job's sources that may have no end."""

    #: True once `ctl stop` has asked them to end.
    must_end = False
    #: True while the last vote found none running, on any rank.
    have_ended = False


class Participant(Protocol):
    """The rank, as the vote sees it."""

    def fill_in(self, ballot: Ballot) -> None: ...

    def obey(self, verdict: Verdict) -> None: ...

    def come_to_rest(self, *, stop: bool) -> None: ...

    def describe_waits(self) -> list[str]: ...


class Voter:
    def __init__(self, rank: Participant, link: Link, plan: Plan, pause: Pause, sources: EndlessSources) -> None:
        self.rank = rank
        self.link = link
        self.plan = plan
        self.pause = pause
        self.sources = sources
        self.detector = TerminationDetector(plan.streams, len(plan.cycles), link.size)
        #: This rank's ballot in the round in progress, and the sum of the last round.
        self.cast: Ballot | None = None
        self.tally = Ballot()
        self.rounds = 0
        self.counted_at = 0.0
        self.has_worked = True
        self.quiet_since: float | None = None
        self.is_over = False
        #: Cycles that the round in progress may find dry. Their instances wait for it, so that none gets a
        #: record of the cycle's next round before it has heard that this one ended.
        self.frozen_cycles: set[int] = set()

    def note_work(self) -> None:
        """The rank has done something since its last ballot."""
        self.has_worked = True

    def adopt(self, plan: Plan) -> None:
        """The same cycles may have other numbers in the new plan."""
        kept = dict(self.save_cycles())
        kept |= {cycle: None for cycle in plan.cycles if cycle not in self.plan.cycles}
        self.plan = plan
        self.restore_cycles((cycle, sent) for cycle, sent in kept.items() if cycle in plan.cycles)

    def save_cycles(self) -> list[tuple[frozenset[str], int | None]]:
        """Each cycle that has not ended, with the number of frames that it had sent when it last ran dry."""
        return [(self.plan.cycles[index], sent) for index, sent in self.detector.sent_when_dry.items()]

    def restore_cycles(self, saved: Iterable[tuple[Iterable[str], int | None]]) -> None:
        cycles = self.plan.cycles
        sent_when_dry = {cycles.index(frozenset(names)): sent for names, sent in saved}
        self.detector = TerminationDetector(self.plan.streams, len(cycles), self.link.size, sent_when_dry)

    def poll(self, now: float, is_idle: bool) -> bool:
        """True if the vote gave the rank something to do."""
        if self.cast is None:
            is_eager = (is_idle or self.pause.is_on) and (self.has_worked or self.quiet_since is None)
            if not is_eager and now - self.counted_at < self.plan.limits.vote_seconds:
                return False
            self.cast = self._new_ballot()
            self.frozen_cycles = {cycle for cycle in self.detector.suspected if not self.cast.cycle_active[cycle]}
            self.link.start_sum(self.cast.flatten())
        sums = self.link.poll_sum()
        if sums is None:
            return False
        self.tally, self.cast = self.cast.with_sums(sums), None
        self.rounds += 1
        self.counted_at = now
        thawed, self.frozen_cycles = self.frozen_cycles, set()
        return self._follow(self.detector.judge(self.tally), now) or bool(thawed)

    def check_counts(self) -> None:
        """Once the job is over, every frame that a stream sent must have come."""
        for name, sent, received in self._uneven_streams():
            raise Failure(f'"{name}" sent {sent} frames and received {received}')

    def _new_ballot(self) -> Ballot:
        ballot = Ballot.blank(len(self.plan.streams), len(self.plan.cycles))
        # Before the counts are read, since another thread may take in a frame meanwhile.
        ballot.working, self.has_worked = int(self.has_worked), False
        ballot.pausing = ballot.paused = int(self.pause.is_on)
        ballot.stopping = int(self.pause.wants_stop)
        if self.pause.count_change_left:
            ballot.changing = self.pause.count_change_left()
            ballot.running += 1
        self.rank.fill_in(ballot)
        return ballot

    def _follow(self, verdict: Verdict, now: float) -> bool:
        tally = self.tally
        self.rank.obey(verdict)
        self.is_over = verdict.over
        if tally.pausing:
            self.pause.request(Reason.OTHER_RANK)
        subscriptions_close = not (tally.sources or self.sources.have_ended)
        self.sources.have_ended = not tally.sources
        if not subscriptions_close:
            self._watch_for_standstill(verdict, now)
        if verdict.at_rest:
            self.rank.come_to_rest(stop=tally.stopping > 0)
        holds_give_way = verdict.stuck and tally.holding > 0
        gives_work = bool(verdict.closed or verdict.dry or verdict.ended or verdict.at_rest)
        gives_work = gives_work or subscriptions_close or holds_give_way
        if gives_work:
            self.note_work()
        return gives_work or verdict.over

    def _watch_for_standstill(self, verdict: Verdict, now: float) -> None:
        tally = self.tally
        if not verdict.quiet:
            self.quiet_since = None
        elif self.quiet_since is None:
            self.quiet_since = now
        change_can_go_on = self.pause.count_change_left is not None and not tally.changing
        if verdict.stuck and not (tally.holding or tally.waiting or change_can_go_on):
            waits = [line for lines in self.link.allgather(self.rank.describe_waits()) for line in lines]
            raise Failure(list_waits("the job cannot go on, since every instance waits for another:", waits))
        missing = tally.sent - tally.received
        if missing and self.quiet_since is not None and now - self.quiet_since > self.plan.limits.lost_seconds:
            lossy = ", ".join(f'"{name}"' for name, _, _ in self._uneven_streams())
            raise Failure(f"{missing} frames were sent and never came, on {lossy or 'the link between ranks'}")

    def _uneven_streams(self) -> list[tuple[str, int, int]]:
        counts = zip(self.plan.streams, self.tally.stream_sent, self.tally.stream_received, strict=True)
        return [(stream.spec.name, sent, received) for stream, sent, received in counts if sent != received]


def list_waits(heading: str, lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return "\n  ".join([heading, *lines[:_MOST_LINES], *rest])
