"""Takes requests from the mailbox on rank 0, one at a time, and sees each through on all ranks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.scheduler.control.mailbox import Mailbox
from hws.scheduler.coordination.failure import Refusal
from hws.topology.amendments import Amendments
from hws.topology.model import Graph

if TYPE_CHECKING:
    from hws.scheduler.control.changes import Changes
    from hws.scheduler.job import Job

_POLL_SECONDS = 0.1


class Desk:
    def __init__(self, job: Job, run_dir: Path, graph: Graph, amendments: Amendments) -> None:
        self.job = job
        self.rank = job.rank
        self.mailbox = Mailbox(run_dir)
        self.initial = graph, amendments
        self.changes: Changes | None = None
        self.taken: tuple[str, dict[str, Any]] | None = None
        self.problem: str | None = None
        self.poll_at = 0.0
        self.begun_in_round = 0
        self.rank.on_turn.append(self._watch)

    @property
    def amendments(self) -> Amendments:
        return self.changes.amendments if self.changes else self.initial[1]

    def at_rest(self, *, stopping: bool) -> None:
        """Collective. Begins the request that rank 0 has taken, or completes the one that is under way."""
        if self.changes and self.changes.complete:
            if not self.rank.voter.tally.changing:
                self.begun_in_round = self.rank.voter.rounds
                self.changes.complete()
        elif request := self.job.link.broadcast(self.taken and self.taken[1]):
            from hws.scheduler.control.changes import Changes

            self.changes = self.changes or Changes(self.job, *self.initial)
            self.problem, self.begun_in_round = None, self.rank.voter.rounds
            try:
                if stopping:
                    raise Refusal("the job is stopping")
                if self.initial[0].workflow:
                    raise Refusal("a workflow cannot be changed or drained while it runs")
                self.changes.begin(request)
            except Refusal as refusal:
                self.problem = str(refusal)
            self.taken = self.taken and (self.taken[0], {})

    def answer(self) -> None:
        """After `at_rest`, and after the checkpoint that makes the change last."""
        if self.taken and not self.taken[1] and not self.rank.change_left:
            self.mailbox.answer(self.taken[0], self.problem)
            self.taken = None

    def close(self, *, done: bool) -> None:
        """A job that is done has drained whatever it was draining."""
        if done and self.taken and (not self.taken[1] or self.taken[1]["verb"] == "stop"):
            self.mailbox.answer(self.taken[0], None)
        self.mailbox.close()

    def _watch(self, now: float) -> None:
        rank = self.rank
        if rank.change_left:
            rank.pausing |= rank.voter.rounds > self.begun_in_round and not rank.voter.tally.changing
        elif rank.number == 0 and now >= self.poll_at and not self.taken:
            self.poll_at = now + _POLL_SECONDS
            self.taken = self.mailbox.take()
            rank.pausing |= self.taken is not None
