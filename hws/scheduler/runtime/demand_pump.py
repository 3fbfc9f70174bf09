"""Keeps a `demand` stream going while its producer's rank is inside a long call.

Without it, every consumer would wait for the one that shares a rank with the producer.
"""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING

from hws.scheduler.runtime.demand import DemandOutlet

if TYPE_CHECKING:
    from hws.scheduler.runtime.rank import Rank

_SWITCH_SECONDS = 0.0001
_BUSY_SECONDS = 0.002
_EMPTY_SECONDS = 0.02


class Attendant:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.outlets: list[DemandOutlet] = []
        self.done = threading.Event()
        self.thread: threading.Thread | None = None

    def resume(self) -> None:
        """At the start and after each pause, when work may be waiting and the streams may be others."""
        self.outlets = [outlet for outlet in self.rank.exchange.outlets.values() if isinstance(outlet, DemandOutlet)]
        for outlet in self.outlets:
            with outlet.task.lane_guard:
                outlet.dispatch()
        if self.outlets and self.rank.link.threads_allowed and not self.thread:
            # Each MPI call gives the interpreter back to the long call, by default for 5 ms.
            sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
            self.thread = threading.Thread(target=self._watch, name="hws attendant", daemon=True)
            self.thread.start()

    def dismiss(self) -> None:
        self.done.set()
        if self.thread:
            self.thread.join()

    def _watch(self) -> None:
        rank = self.rank
        try:
            while not self.done.wait(_BUSY_SECONDS if any(outlet.queue for outlet in self.outlets) else _EMPTY_SECONDS):
                if not rank.pausing and rank.link.now() - rank.turned_at > _BUSY_SECONDS and rank.exchange.pump():
                    rank.voter.worked = True
        except BaseException as error:
            rank.doom = rank.doom or error
