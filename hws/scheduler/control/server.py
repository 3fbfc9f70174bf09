"""Takes requests from the mailbox on rank 0, one at a time, and sees each through on all ranks."""

from dataclasses import dataclass
from typing import Any

from hws.scheduler.control import changes
from hws.scheduler.control.changes import Change, Stage
from hws.scheduler.control.editor import Editor
from hws.scheduler.control.mailbox import Mailbox
from hws.scheduler.coordination.agreement import Refusal
from hws.scheduler.coordination.pause import Reason

_POLL_SECONDS = 0.1


@dataclass
class _Request:
    name: str
    body: dict[str, Any]
    is_begun: bool = False
    problem: str | None = None


class ControlServer:
    def __init__(self, editor: Editor, mailbox: Mailbox) -> None:
        self.editor = editor
        self.mailbox = mailbox
        self.link, self.pause, self.voter = editor.rank.link, editor.rank.pause, editor.rank.voter
        #: On rank 0: the request that has not been answered yet.
        self.request: _Request | None = None
        #: The change that is half done, and the round of the vote in which it took its last step.
        self.change: Change | None = None
        self.advanced_in_round = 0
        self.poll_at = 0.0
        editor.rank.on_each_turn(self._watch)

    def at_rest(self, *, is_stopping: bool) -> None:
        """Collective. Begins the request that rank 0 has taken, or goes on with the change that is half done."""
        if self.change:
            if not self.voter.tally.changing:
                self._advance(self.change)
        elif body := self.link.broadcast(self.request.body if self.request else None):
            problem = None
            try:
                self._advance(self._build(body, is_stopping))
            except Refusal as refusal:
                problem = str(refusal)
            if self.request:
                self.request.is_begun, self.request.problem = True, problem

    def answer(self) -> None:
        """After `at_rest`, and after the checkpoint that makes the change last."""
        if self.request and self.request.is_begun and not self.change:
            self.mailbox.answer(self.request.name, self.request.problem)
            self.request = None

    def close(self, *, is_done: bool) -> None:
        """A job that is done has drained whatever it was draining."""
        if is_done and self.request and (self.request.is_begun or self.request.body["verb"] == "stop"):
            self.mailbox.answer(self.request.name, None)
        self.mailbox.close()

    def _build(self, body: dict[str, Any], is_stopping: bool) -> Change:
        if is_stopping:
            raise Refusal("the job is stopping")
        if self.editor.graph.workflow:
            raise Refusal("a workflow cannot be changed or drained while it runs")
        return changes.build(self.editor, body)

    def _advance(self, change: Change) -> None:
        self.advanced_in_round = self.voter.rounds
        change.advance()
        self.change = None if change.stage is Stage.DONE else change
        self.pause.note_change(self.change.count_left if self.change else None)

    def _watch(self, now: float) -> None:
        if self.change:
            if self.voter.rounds > self.advanced_in_round and not self.voter.tally.changing:
                self.pause.request(Reason.CHANGE)
        elif self.link.rank == 0 and now >= self.poll_at and not self.request:
            self.poll_at = now + _POLL_SECONDS
            if taken := self.mailbox.take():
                self.request = _Request(*taken)
                self.pause.request(Reason.CHANGE)
