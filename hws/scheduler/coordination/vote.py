"""The halt vote, with no I/O: what a rank says, and what every rank concludes from the sum.

One round is no snapshot, since ranks speak at different times. Two rounds in a row with the same sums are:
counts only grow, so nothing moved between the two, and equal counts mean that nothing was in flight.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from hws.scheduler.plan.plan import StreamPlan


@dataclass
class Ballot:
    #: Instances that have not halted or still have something to send, and ranks with a change half done.
    running: int = 0
    #: Ranks that did some work since their last ballot.
    working: int = 0
    #: Instances that wait for the clock.
    waiting: int = 0
    #: Sources that may have no end.
    sources: int = 0
    #: What a change still waits for.
    changing: int = 0
    #: Inlets with frames that their filter holds back.
    holding: int = 0
    #: Ranks that want a pause.
    pausing: int = 0
    #: Ranks that want the job to stop at that pause.
    stopping: int = 0
    #: Ranks that want a pause, and have no instance inside a call.
    paused: int = 0
    #: Frames of every kind.
    sent: int = 0
    received: int = 0
    #: For each stream: producers that have ended, and frames of data.
    stream_ended: list[int] = field(default_factory=list)
    stream_sent: list[int] = field(default_factory=list)
    stream_received: list[int] = field(default_factory=list)
    #: For each cycle: instances that are not idle.
    cycle_active: list[int] = field(default_factory=list)

    @classmethod
    def blank(cls, streams: int, cycles: int) -> Ballot:
        lists = {name: [0] * streams for name in ("stream_ended", "stream_sent", "stream_received")}
        return cls(**lists, cycle_active=[0] * cycles)  # type: ignore[arg-type]

    def flatten(self) -> list[int]:
        return [number for value in vars(self).values() for number in (value if isinstance(value, list) else [value])]

    def with_sums(self, sums: Sequence[int]) -> Ballot:
        """The tally of ballots of this one's shape."""
        numbers, own = iter(sums), vars(self).values()
        shaped: Any = [list(islice(numbers, len(it))) if isinstance(it, list) else next(numbers) for it in own]
        return Ballot(*shaped)


@dataclass
class Verdict:
    #: Streams whose every frame has come.
    closed: list[int] = field(default_factory=list)
    #: Cycles that have run dry.
    dry: list[int] = field(default_factory=list)
    #: Cycles that stayed dry after their filters were told.
    ended: list[int] = field(default_factory=list)
    over: bool = False
    at_rest: bool = False
    #: No rank did anything between two rounds.
    quiet: bool = False
    #: It is quiet with nothing in flight, so no rank ever will do anything.
    stuck: bool = False


class TerminationDetector:
    """Every rank has one, and gives it the same tallies, so that all reach the same verdicts."""

    def __init__(
        self, streams: Sequence[StreamPlan], cycles: int, ranks: int, sent_when_dry: dict[int, int | None] | None = None
    ) -> None:
        self.streams = streams
        self.ranks = ranks
        self.previous: Ballot | None = None
        self.open_streams = {stream.index for stream in streams if stream.wide}
        #: For each cycle that has not ended, how many frames it had sent when it last ran dry.
        self.sent_when_dry = dict.fromkeys(range(cycles)) if sent_when_dry is None else sent_when_dry
        #: For the cycles that looked dry in the last round, how many frames they had sent.
        self.suspected: dict[int, int] = {}

    def judge(self, tally: Ballot) -> Verdict:
        verdict = Verdict()
        self._close_streams(tally, verdict)
        self._watch_cycles(tally, verdict)
        previous, self.previous = self.previous, tally
        if previous is None or (previous.sent, previous.received) != (tally.sent, tally.received):
            return verdict
        landed = tally.sent == tally.received
        verdict.over = landed and not previous.running
        verdict.at_rest = landed and not verdict.over and previous.paused == self.ranks
        decided = verdict.closed or verdict.dry or verdict.ended or self.suspected or verdict.at_rest
        verdict.quiet = not (decided or verdict.over or previous.working or tally.working)
        verdict.stuck = verdict.quiet and landed and not (previous.pausing or tally.pausing)
        if verdict.at_rest or (verdict.stuck and tally.holding):
            self.previous = None
        return verdict

    def _close_streams(self, tally: Ballot, verdict: Verdict) -> None:
        """One round is enough here: what ended producers have sent is final."""
        for index in sorted(self.open_streams):
            all_ended = tally.stream_ended[index] == len(self.streams[index].producers)
            if all_ended and tally.stream_sent[index] == tally.stream_received[index]:
                self.open_streams.remove(index)
                verdict.closed.append(index)

    def _watch_cycles(self, tally: Ballot, verdict: Verdict) -> None:
        for cycle in list(self.sent_when_dry):
            inside = [stream.index for stream in self.streams if stream.cycle == cycle]
            sent = sum(tally.stream_sent[index] for index in inside)
            suspected = self.suspected.pop(cycle, None)
            if tally.cycle_active[cycle] or sent != sum(tally.stream_received[index] for index in inside):
                continue
            if suspected != sent:
                self.suspected[cycle] = sent
            elif self.sent_when_dry[cycle] == sent:
                del self.sent_when_dry[cycle]
                verdict.ended.append(cycle)
            else:
                self.sent_when_dry[cycle] = sent
                verdict.dry.append(cycle)
