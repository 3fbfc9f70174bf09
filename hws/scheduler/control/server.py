"""Takes requests from the mailbox on rank 0, one at a time, and sees each through on all ranks."""

from collections.abc import Callable
from typing import Any

from hws.scheduler.control.changes import Change, Editor
from hws.scheduler.control.mailbox import Mailbox
from hws.scheduler.coordination.agreement import Refusal
from hws.scheduler.coordination.pause import Reason

_POLL_SECONDS = 0.1


class ControlServer:
    def __init__(self, editor: Editor, mailbox: Mailbox, on_new_plan: Callable[[], None]) -> None:
        self.editor = editor
        self.mailbox = mailbox
        self.on_new_plan = on_new_plan
        self.link, self.pause, self.voter = editor.rank.link, editor.rank.pause, editor.rank.voter
        #: On rank 0: the name and the body of the request that has not been answered, and why it was refused.
        self.request: tuple[str, dict[str, Any]] | None = None
        self.problem: str | None = None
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
        elif body := self.link.broadcast(self.request and self.request[1]):
            try:
                if is_stopping:
                    raise Refusal("the job is stopping")
                if self.editor.graph.workflow:
                    raise Refusal("a workflow cannot be changed or drained while it runs")
                self._advance(getattr(self.editor, body["verb"])(**body["arguments"]))
            except Refusal as refusal:
                self.problem = str(refusal)

    def answer(self) -> None:
        """After an `at_rest` that has left no change half done, and after the checkpoint that makes it last."""
        if self.request:
            self.mailbox.answer(self.request[0], self.problem)
        self.request = self.problem = None

    def close(self, *, is_done: bool) -> None:
        """A job that is done has drained whatever it was draining."""
        if is_done and self.request and (self.change or self.request[1]["verb"] == "stop"):
            self.answer()
        self.mailbox.close()

    def _advance(self, change: Change) -> None:
        self.advanced_in_round, plan = self.voter.rounds, self.editor.rank.plan
        self.pause.count_change_left = next(change, None)
        self.change = change if self.pause.count_change_left else None
        if self.editor.rank.plan is not plan:
            self.on_new_plan()

    def _watch(self, now: float) -> None:
        if self.change:
            if self.voter.rounds > self.advanced_in_round and not self.voter.tally.changing:
                self.pause.request(Reason.CHANGE)
        elif self.link.rank == 0 and now >= self.poll_at and not self.request:
            self.poll_at, self.request = now + _POLL_SECONDS, self.mailbox.take()
            if self.request:
                self.pause.request(Reason.CHANGE)
