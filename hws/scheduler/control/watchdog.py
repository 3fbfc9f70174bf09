"""Threads that speak up when a rank makes no progress or a node is lost, and answer `ctl stacks`.

A rank that is inside a long call cannot be asked through the vote, so it looks at a file.
"""

from __future__ import annotations

import signal
import sys
import threading
import traceback
from contextlib import suppress

from hws.channels.node_watch import watch_nodes
from hws.messages import secrets
from hws.scheduler.control.mailbox import FOLDER
from hws.scheduler.coordination.voter import list_waits
from hws.scheduler.runtime.rank import Rank
from hws.support.staging import written_whole
from hws.topology.blame import users_frames

STACKS_REQUEST = f"{FOLDER}/stacks"
_ABORT_SECONDS = 5
_TICK_SECONDS = 0.2


def seconds_between_looks(ranks: int) -> float:
    """However many ranks there are, the file system gets a hundred looks a second at most."""
    return max(1.0, ranks / 100)


class Watchdog:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.link = rank.link
        self.logs = rank.context.logs
        self.patience = rank.plan.limits.patience_seconds
        self.period = min(self.patience / 2, seconds_between_looks(rank.link.size))
        self.watched = threading.get_ident()
        self.done = threading.Event()
        self.warned_after = 0.0
        self.answered = ""

    def __enter__(self) -> None:
        watch_nodes(self.link, self.rank.plan.limits.silence_seconds, self._lose_node)
        threading.Thread(target=self._watch, name="hws watchdog", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.done.set()

    def _lose_node(self, message: str) -> None:
        """The rank may be stuck in MPI, and could not reach all others anyway, so there is no election."""
        if not self.done.is_set():
            sys.stderr.write(f"hws: {message}\n")
            signal.alarm(_ABORT_SECONDS)  # Beyond the cut, an abort waits for a launcher that cannot answer.
            self.link.abort(1, elected=True)

    def _watch(self) -> None:
        looked_at = self.link.now()
        while not self.done.wait(_TICK_SECONDS):
            now = self.link.now()
            if now - self.rank.turned_at > _TICK_SECONDS:
                for task in self.rank.tasks:
                    task.must_yield = True
            if now - looked_at >= self.period:
                looked_at = now
                with suppress(OSError, RuntimeError, KeyError):  # The rank changed what was being read.
                    self._warn_of_stall()
                    self._answer_stacks()

    def _warn_of_stall(self) -> None:
        """Once, and again each time that the wait has grown fourfold."""
        rank = self.rank
        waited = self.link.now() - max(rank.worked_at, rank.voter.counted_at)
        if waited < self.patience:
            self.warned_after = 0.0
        elif waited > 4 * self.warned_after and (lines := rank.describe_waits()):
            self.warned_after = waited
            calls = users_frames(traceback.extract_stack(sys._current_frames()[self.watched]))
            lines += [f"at {frame.filename}:{frame.lineno}: {frame.line}" for frame in calls[-1:]]
            self.logs.warn(list_waits(f"rank {self.link.rank} has made no progress for {waited:.0f} s:", lines))

    def _answer_stacks(self) -> None:
        if self.logs.run_dir is None:
            return
        request = self.logs.run_dir / STACKS_REQUEST
        token = (request / "request").read_text()
        if token != self.answered:
            self.answered = token
            stack = "".join(traceback.format_stack(sys._current_frames()[self.watched]))
            with written_whole(request / f"{self.link.rank}.stack") as file:
                file.write(secrets.hide_in_code("\n".join([*self.rank.describe_waits(), stack])).encode())
