"""The vote's verdicts: on given tallies, and on ranks that speak at different times while frames are in flight."""

import random
from types import SimpleNamespace

import pytest

from hws.scheduler.coordination.vote import Ballot, TerminationDetector, Verdict


def make_referee(ranks, *, wide=False, cycle=False):
    """For a job with one stream, which has a producer on every rank."""
    stream = SimpleNamespace(index=0, wide=wide, cycle=0 if cycle else None, producers=range(ranks))
    return TerminationDetector([stream], int(cycle), ranks)


def ballot(sent=0, received=0, ended=0, active=0, **counts):
    lists = {"stream_sent": [sent], "stream_received": [received], "stream_ended": [ended], "cycle_active": [active]}
    return Ballot(sent=sent, received=received, **lists, **counts)


def add_up(ballots):
    return ballots[0].with_sums([sum(column) for column in zip(*(it.flatten() for it in ballots), strict=True)])


def test_ballots_add_up_field_by_field():
    blank = Ballot.blank(streams=3, cycles=2)
    numbers = list(range(len(blank.flatten())))
    one = blank.with_sums(numbers)
    assert one.flatten() == numbers and (len(one.stream_sent), len(one.cycle_active)) == (3, 2)
    total = add_up([one, blank, one])
    assert total.received == 2 * one.received and total.stream_sent == [2 * count for count in one.stream_sent]


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (ballot(5, 5), ballot(5, 5), Verdict(over=True)),
        (ballot(5, 5), ballot(6, 6), Verdict()),
        (ballot(5, 4), ballot(5, 4), Verdict(quiet=True)),
        (ballot(running=1), ballot(working=1), Verdict()),
        (ballot(running=1), ballot(running=1), Verdict(quiet=True, stuck=True)),
        (ballot(running=1, working=1), ballot(running=1), Verdict()),
        (ballot(running=1), ballot(running=1, pausing=1), Verdict(quiet=True)),
        (ballot(running=1, pausing=2, paused=2), ballot(running=1, pausing=2, paused=2), Verdict(at_rest=True)),
        (ballot(running=1, pausing=2, paused=1), ballot(running=1, pausing=2, paused=2), Verdict(quiet=True)),
        (ballot(pausing=2, paused=2), ballot(pausing=2, paused=2), Verdict(over=True)),
    ],
)
def test_two_rounds(first, second, verdict):
    referee = make_referee(2)
    assert referee.judge(first) == Verdict()
    assert referee.judge(second) == verdict


@pytest.mark.parametrize(("counts", "verdict"), [({"pausing": 2, "paused": 2}, "at_rest"), ({"holding": 1}, "stuck")])
def test_a_verdict_that_sets_ranks_going_needs_two_new_rounds(counts, verdict):
    referee = make_referee(2)
    assert [getattr(referee.judge(ballot(running=1, **counts)), verdict) for _ in range(4)] == [False, True] * 2


class Ranks:
    """Ranks that pass frames on at random. A frame is the number of steps that it may still cause."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = self.random.randint(1, 4)
        self.sent, self.received = [0] * self.count, [0] * self.count
        self.work = [[] for _ in range(self.count)]
        self.in_flight = []

    def give_work(self):
        self.random.choice(self.work).append(self.random.randint(1, 8))

    def step(self):
        rank = self.random.randrange(self.count)
        if self.in_flight and self.random.random() < 0.3:
            self.work[rank].append(self.in_flight.pop(self.random.randrange(len(self.in_flight))))
            self.received[rank] += 1
        elif self.work[rank] and (steps := self.work[rank].pop()):
            for _ in range(self.random.choice([1, 1, 2])):
                self.in_flight.append(steps - 1)
                self.sent[rank] += 1

    def is_still(self):
        return not (self.in_flight or any(self.work))

    def running(self, rank):
        return {"running": len(self.work[rank])}

    def active(self, rank):
        return {"running": 1, "active": len(self.work[rank])}

    def vote(self, counts):
        """The ranks speak in any order, and work goes on between them."""
        ballots = []
        for rank in self.random.sample(range(self.count), self.count):
            for _ in range(self.random.choice([0, 0, 1, 10])):
                self.step()
            ballots.append(ballot(self.sent[rank], self.received[rank], **counts(rank)))
        return add_up(ballots)

    def vote_until(self, referee, counts, is_due):
        """The first verdict that is due. It must come after all work has ended, and within three rounds of that."""
        rounds_late = 0
        while not is_due(verdict := referee.judge(self.vote(counts))):
            rounds_late += self.is_still()
            assert rounds_late <= 3
        assert self.is_still()
        return verdict


def test_the_job_is_over_only_when_nothing_is_left():
    for seed in range(300):
        ranks = Ranks(seed)
        ranks.give_work()
        ranks.vote_until(make_referee(ranks.count), ranks.running, lambda it: it.over)


def test_a_cycle_runs_dry_after_each_round_and_ends_after_an_empty_one():
    for seed in range(100):
        ranks = Ranks(seed)
        referee, verdicts = make_referee(ranks.count, cycle=True), []
        for has_work in [True] * (seed % 3 + 1) + [False]:
            if has_work:
                ranks.give_work()
            verdict = ranks.vote_until(referee, ranks.active, lambda it: it.dry or it.ended)
            verdicts.append((verdict.dry, verdict.ended))
        assert verdicts == [([0], [])] * (seed % 3 + 1) + [([], [0])], seed
        assert not any(referee.judge(ranks.vote(ranks.active)).ended for _ in range(3))


def test_a_wide_stream_closes_once_when_its_last_frame_has_come():
    referee = make_referee(2, wide=True)
    tallies = [ballot(3, 3, ended=1), ballot(4, 3, ended=2), ballot(4, 4, ended=2), ballot(4, 4, ended=2)]
    assert [referee.judge(tally).closed for tally in tallies] == [[], [], [0], []]
    assert not make_referee(2).judge(tallies[-1]).closed, "a narrow stream is closed by its end markers"
