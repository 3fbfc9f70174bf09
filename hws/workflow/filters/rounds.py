"""A worker for one console program, which takes tuples in rounds while the program proves quick.

Python runs several times slower on the caches that a child leaves behind. So a round makes all its folders,
runs its programs one after another, and then reads all their outputs. No tuple waits for a round to fill.
"""

from __future__ import annotations

from collections.abc import Hashable
from time import perf_counter
from typing import Any

from hws.support import secrets
from hws.workflow.filters.worker import Stage, Worker
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.programs.console import Program

#: A slower tuple gains nothing from a round, and could have gone to another rank.
QUICK_SECONDS = 0.003
#: More would be a little faster, but a rank keeps what it has taken even if those tuples turn out slow.
_MOST_TUPLES = 16
_ROUND = "round"


def may_use_rounds(run: WorkflowRun, stage: Stage) -> bool:
    """Handlers, a checkpoint, secrets and the rest of a chain act between activations, and `reads` within one."""
    first, *rest = (run.definition.activities[name] for name in stage.order)
    is_alone = not (rest or run.subscribed or run.launch.checkpoint or secrets.are_known())
    return is_alone and isinstance(run.definition.programs[first.name], Program) and first.reads is None


class RoundWorker(Worker):
    def start(self) -> None:
        super().start()
        self.waiting: list[Any] = []
        self.size = 1

    def process(self, port: str, record: Any) -> None:
        self.waiting.append(record)
        if len(self.waiting) >= self.size:
            self._run_round()
        elif len(self.waiting) == 1:
            self.set_timer(0, _ROUND)

    def on_timer(self, tag: Hashable) -> None:
        if tag == _ROUND:
            self._run_round()
        else:
            super().on_timer(tag)

    def finish(self) -> None:
        self._run_round()
        super().finish()

    def _run_round(self) -> None:
        records, self.waiting = self.waiting, []
        if not records:
            return
        began = perf_counter()
        self.steps[0].run_ahead([record[:2] for record in records])
        for record in records:
            super().process("in", record)
        is_quick = perf_counter() - began < QUICK_SECONDS * len(records)
        self.size = min(2 * self.size, _MOST_TUPLES) if is_quick else 1
