"""Takes each tuple through a chain of activities. Its outputs and their places are those of the order as written.

A `RoundWorker` takes tuples in rounds while its console program proves quick, since Python runs several times slower on
the caches that a child leaves behind. A round makes all its folders, runs its programs, and then reads all their
outputs. No tuple waits for a round to fill.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pickle import dumps
from time import perf_counter
from typing import Any

from hws.channels.mpi.launcher import leave_job_environment
from hws.errors import InputError
from hws.support import secrets
from hws.workflow.filters.reporting import ReportingFilter
from hws.workflow.filters.step import Step
from hws.workflow.model.activation import DEFERRED, FAILED, STOP, Activation
from hws.workflow.model.activity import SPLIT_MAP, Activity
from hws.workflow.model.events import StoredTuple
from hws.workflow.model.tuples import Place
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.programs.console import Program

#: A slower tuple gains nothing from a round, and could have gone to another rank.
QUICK_SECONDS = 0.003
#: More would be a little faster, but a rank keeps what it has taken even if those tuples turn out slow.
_MOST_TUPLES = 16
_ROUND = "round"


@dataclass(frozen=True)
class Stage:
    """A whole fragment, or one activity of a fragment that runs an activity at a time."""

    order: list[str]
    written: list[str]
    #: The stored relation that its fragment begins at.
    origin: str
    #: The stored relation that it makes, if it ends its fragment.
    output: str | None


class Worker(ReportingFilter):
    def __init__(self, run: WorkflowRun, stage: Stage) -> None:
        self.run = run
        self.stage = stage
        self.steps: list[Step] = []

    def start(self) -> None:
        super().start()
        leave_job_environment()
        stage, definition = self.stage, self.run.definition
        for name in stage.order:
            activity, tally = definition.activities[name], self.reporter.tallies[name]
            self.steps.append(Step(self.run, activity, self.bus, tally, self.log))
        self.as_written = sorted(self.steps, key=lambda step: stage.written.index(step.activity.name))
        #: The filters that run ahead of something that was written before them.
        self.early = {
            step
            for at, step in enumerate(self.steps)
            if set(self.as_written[: self.as_written.index(step)]) - set(self.steps[:at])
        }
        self.origin_depth = definition.depths[stage.origin]
        self.output_tally = self.as_written[-1].tally
        self.is_used = "out" in self.outputs
        #: The places of the tuples of the group that is being reduced.
        self.members: Sequence[Place] = ()

    def process(self, port: str, record: Any) -> None:
        if len(record) == 3:  # A group also has the places of its members.
            self.members = record[2]
            self.steps[0].tally.tuples_in += len(self.members) - 1
        self._flow(self.steps, 0, record[0], record[1])

    def finish(self) -> None:
        self._close()
        super().finish()

    def on_abort(self) -> None:
        self._close()
        super().on_abort()

    def _flow(self, steps: list[Step], at: int, place: Place, packed: bytes) -> None:
        step = steps[at]
        activation = step.activate(place, packed, steps is self.steps and step in self.early)
        if activation.state is DEFERRED:
            self._flow([other for other in self.as_written if other not in steps[:at]], 0, place, packed)
            return
        step.tally.tuples_in += 1
        step.tally.tuples_out += len(activation.results)
        if activation.state is FAILED or activation.verdict is STOP:
            self._settle_failure(step.activity, activation)
        for number, result in enumerate(activation.results):
            its_place = (*place, number) if step.activity.operator == SPLIT_MAP else place
            if at + 1 < len(steps):
                self._flow(steps, at + 1, its_place, result)
                continue
            self.output_tally.bytes_out += len(result)
            if self.on_store and self.stage.output:
                self._store(self.stage.output, its_place, result)
            if self.is_used:
                self.send((its_place, result))

    def _store(self, relation: str, place: Place, packed: bytes) -> None:
        origin = self.stage.origin
        parents = (
            [(origin, member) for member in self.members] if self.members else [(origin, place[: self.origin_depth])]
        )
        self.announce(StoredTuple(relation, place, packed, parents))

    def _settle_failure(self, activity: Activity, activation: Activation) -> None:
        if activation.state is FAILED:
            size, error = len(activation.packed), activation.error or ""
            self.reporter.count_failure(activity.name, activation.place, activation.row, size, error)
        if activation.verdict is STOP or not (activation.verdict or activity.failures):
            message = _failure_message(activity, activation)
            self.reporter.save_unsent(fatal=message)  # Before the other ranks hear of it.
            raise InputError(message)
        if activity.failures:
            packed = dumps({**activation.row, "error": activation.error})
            self._store(activity.failures, activation.place, packed)
            if (port := f"failures-{self.stage.written.index(activity.name)}") in self.outputs:
                self.send((activation.place, packed), port)

    def _close(self) -> None:
        while self.steps:
            self.steps.pop().close()


def _failure_message(activity: Activity, activation: Activation) -> str:
    what = "was stopped at" if activation.verdict is STOP else "failed on"
    which = "the group" if activity.is_blocking else "the tuple"
    attempts = f" in {activation.attempt} attempts" if activation.attempt > 1 else ""
    return f'activity "{activation.activity}" {what} {which} {activation.row!r:.500}{attempts}: {activation.details}'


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
