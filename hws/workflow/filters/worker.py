"""Takes each tuple through a chain of activities. Its outputs and their places are those of the order as written.

A `RoundWorker` takes tuples in rounds while its console program proves quick, since Python runs several times slower on
the caches that a child leaves behind. A round makes all its folders, runs its programs, and then reads all their
outputs. No tuple waits for a round to fill.
"""

from __future__ import annotations

import functools
import gc
import numbers
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pickle import dumps, loads
from time import perf_counter, time
from typing import Any

from hws.channels.mpi.launcher import leave_job_environment
from hws.errors import InputError, suggest
from hws.messages import secrets
from hws.objects import generators
from hws.support import children
from hws.topology.blame import explain
from hws.workflow import model
from hws.workflow.filters.reporting import ReportingFilter
from hws.workflow.model import DEFERRED, DONE, FAILED, RETRY, STOP, Activation, Activity, Place, Row, WorkflowRun
from hws.workflow.programs.console import Program
from hws.workflow.programs.function import PythonFunction

#: So that a handler which always retries cannot hang a job.
MOST_HANDLER_RETRIES = 1000
#: A slower tuple gains nothing from a round, and could have gone to another rank.
QUICK_SECONDS = 0.003
#: More would be a little faster, but a rank keeps what it has taken even if those tuples turn out slow.
_MOST_TUPLES = 16
_ROUND = "round"
#: What counts as each of these in `columns`. NumPy's numbers do too.
_NUMBERS: dict[type, type] = {int: numbers.Integral, float: numbers.Real}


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
            self.steps.append(Step(self, definition.activities[name]))
        self.as_written = sorted(self.steps, key=lambda step: stage.written.index(step.activity.name))
        #: The filters that run ahead of something that was written before them.
        self.early = {
            step
            for at, step in enumerate(self.steps)
            if set(self.as_written[: self.as_written.index(step)]) - set(self.steps[:at])
        }
        self.origin_depth = definition.depths[stage.origin]
        self.output_tally = self.as_written[-1].tally
        #: The places of the tuples of the group that is being reduced.
        self.members: Sequence[Place] = ()

    def process(self, port: str, record: Any) -> None:
        if len(record) == 3:  # A group also has the places of its members.
            self.members = record[2]
            self.steps[0].tally.tuples_in += len(self.members) - 1
        try:
            self._flow(self.steps, 0, record[0], record[1])
        except Exception as error:  # A handler's, for one. The run's record must say that it has failed.
            raise self.fatal(explain(error), loads(record[1])) from error

    def finish(self) -> None:
        self._close()
        super().finish()

    def on_abort(self) -> None:
        self._close()
        super().on_abort()

    def _flow(self, steps: list[Step], at: int, place: Place, packed: bytes) -> None:
        step = steps[at]
        activation = step.activate(place, packed, steps is self.steps and step in self.early)
        if activation.status == DEFERRED:
            self._flow([other for other in self.as_written if other not in steps[:at]], 0, place, packed)
            return
        step.tally.tuples_in += 1
        step.tally.tuples_out += len(activation.results)
        if activation.status == FAILED or activation.verdict == STOP:
            self._settle_failure(step, activation)
        for number, result in enumerate(activation.results):
            its_place = (*place, number) if step.activity.operator == model.SPLIT_MAP else place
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
        parents = [(origin, it) for it in self.members] if self.members else [(origin, place[: self.origin_depth])]
        self.store(relation, place, packed, parents)

    def _settle_failure(self, step: Step, activation: Activation) -> None:
        activity, cause, step.error = step.activity, step.error, None
        if activation.status == FAILED:
            size, error = len(activation.packed), activation.error or ""
            self.count_failure(activity.name, activation.place, activation.row, size, error)
        if activation.verdict == STOP or not (activation.verdict or activity.failures):
            what = "was stopped at" if activation.verdict == STOP else "failed on"
            which = f"the {'group' if activity.is_blocking else 'tuple'} {activation.row!r:.500}"
            attempts = f" in {activation.attempt} attempts" if activation.attempt > 1 else ""
            message = f'activity "{activity.name}" {what} {which}{attempts}: {activation.details}'
            raise self.fatal(message, activation.row) from cause
        if activity.failures:
            packed = dumps({**activation.row, "error": activation.error})
            self._store(activity.failures, activation.place, packed)
            if (port := f"failures-{self.stage.written.index(activity.name)}") in self.outputs:
                self.send((activation.place, packed), port)

    def _close(self) -> None:
        while self.steps:
            self.steps.pop().runner.close()


def may_use_rounds(run: WorkflowRun, stage: Stage) -> bool:
    """Handlers, a checkpoint, secrets and the rest of a chain act between activations, and `reads` within one."""
    first, *rest = (run.definition.activities[name] for name in stage.order)
    is_alone = not (rest or run.definition.handlers or run.launch.checkpoint or secrets.are_known())
    return is_alone and isinstance(first.program, Program) and first.reads is None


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
        began, step = perf_counter(), self.steps[0]
        step.ahead += [step.new_activation(record[0], record[1], 1) for record in records]
        step.runner.run_ahead(step.ahead)
        for record in records:
            super().process("in", record)
        is_quick = perf_counter() - began < QUICK_SECONDS * len(records)
        self.size = min(2 * self.size, _MOST_TUPLES) if is_quick else 1


class Step:
    """One activity on one rank: the life of an activation, from the search for an earlier result to its events.

    Each attempt ends in one `on_finish` or `on_error`, and only an outcome that the handlers let stand is kept.
    """

    def __init__(self, worker: Worker, activity: Activity) -> None:
        assert activity.program
        self.run = run = worker.run
        self.activity = activity
        self.tally = worker.tallies[activity.name]
        self.handlers = worker.handlers
        self.new_activation = functools.partial(Activation, run, activity, self.handlers)
        self.is_checked = activity.columns is not None or activity.writes is not None
        #: The first attempts that a round has begun, for the next calls of `activate`.
        self.ahead: deque[Activation] = deque()
        self.runner = activity.program.runner(run, activity)
        if isinstance(activity.program, PythonFunction) and activity.is_isolated:
            self.runner = ForkedRunner(self.runner, self)
        #: What the latest attempt raised.
        self.error: BaseException | None = None
        self.cache = None
        if run.launch.checkpoint:
            from hws.workflow.reuse.cache import ResultCache  # A run with no checkpoint loads none of that.

            self.cache = ResultCache(run, activity, worker.log)

    def activate(self, place: Place, packed: bytes, is_early: bool) -> Activation:
        """Returns the last attempt. A filter that `is_early` and fails is deferred, which is no failure."""
        activation = self.ahead.popleft() if self.ahead else None
        if activation and not activation.seconds:  # Its round ended before its program had run.
            activation.started = time()
        activation = activation or self.new_activation(place, packed, 1)
        while True:
            self.error = None
            if self.run.definition.handlers:
                self.run.param_changes.refresh()
                for handler in self.handlers["on_start"]:
                    handler(activation)
                if activation.verdict == RETRY:  # That means nothing yet.
                    activation.verdict = None
            if activation.verdict:
                activation.status = model.SKIPPED
            else:
                self._attempt(activation, is_early)
            has_failed = activation.status == FAILED
            for handler in self.handlers["on_error" if has_failed else "on_finish"]:
                handler(activation)
            if activation.verdict == RETRY and activation.attempt > self.activity.retries + MOST_HANDLER_RETRIES:
                activation.stop(f"it has asked for {MOST_HANDLER_RETRIES} retries of one tuple")
            has_retries = has_failed and not activation.verdict and activation.attempt <= self.activity.retries
            if not (has_retries or activation.verdict == RETRY):
                break
            activation = self.new_activation(place, packed, activation.attempt + 1)
        if activation.verdict:
            activation.results = ()
        elif self.cache and activation.status == DONE:
            self.cache.keep(activation)
        return activation

    def _attempt(self, activation: Activation, is_early: bool) -> None:
        tally, packed, began = self.tally, activation.packed, perf_counter()
        try:
            if self.activity.reads is not None:
                activation.packed = dumps(_project(loads(packed), self.activity.reads))
            if self.cache is None:
                outcome = self._call(activation)
            elif activation.attempt == 1 and (outcome := self.cache.recall(activation)) is not None:
                activation.status = model.REUSED
            else:
                outcome = self.cache.watch(activation, self._call)
            activation.results = (packed,) if outcome is True else outcome or ()
        except (Exception, SystemExit) as error:
            self.error = error
            activation.status = DEFERRED if is_early else FAILED
            activation.error, activation.details = explain(error, brief=True), explain(error)
        activation.packed = packed
        activation.seconds = seconds = activation.seconds + perf_counter() - began
        if activation.status == model.REUSED:
            tally.reused += 1
        else:
            tally.activations += 1
            tally.seconds += seconds
            if seconds > tally.longest:
                tally.longest = seconds

    def _call(self, activation: Activation) -> Any:
        """A filter's answer, or the pickled outputs."""
        outcome = self.runner.call(activation)
        if self.is_checked and isinstance(outcome, list):
            for output in outcome:
                self._check(loads(output), activation)
        return outcome

    def _check(self, output: Row, activation: Activation) -> None:
        columns, writes = self.activity.columns, self.activity.writes
        if columns is not None:
            if output.keys() != columns.keys():
                raise InputError(f"its output has the columns {list(output)}, and columns= declares {list(columns)}")
            for name, kind in columns.items():
                if kind and not isinstance(output[name], _NUMBERS.get(kind, kind) | None):
                    title = getattr(kind, "__name__", kind)
                    raise InputError(f'its output has {output[name]!r:.80} in "{name}", which is no {title}')
        if writes is not None:
            given = activation.row
            for name in (given.keys() | output.keys()).difference(writes):
                if not (name in given and name in output and self._are_same(given[name], output[name])):
                    raise InputError(f'it changed the column "{name}", which is not in writes={list(writes)}')

    def _are_same(self, first: Any, second: Any) -> bool:
        if type(first) in (str, int, bool, type(None)):
            return type(first) is type(second) and first == second
        digester = self.run.digester
        return dumps(first) == dumps(second) or digester().digest(first) == digester().digest(second)


def _project(row: Row, names: tuple[str, ...]) -> Row:
    try:
        return {name: row[name] for name in names}
    except KeyError as missing:
        name = missing.args[0]
        raise InputError(f'reads= names "{name}", which the tuple lacks; {suggest(name, row)}') from None


class ForkedRunner(model.Runner):
    """Runs a Python function in a child of the rank, so that a crash or a timeout costs one activation.

    The child serves one activation after another, so what the function has loaded stays loaded.
    """

    def __init__(self, inner: model.Runner, step: Step) -> None:
        self.inner, self.step = inner, step
        self.params = step.run.definition.params
        self.child: children.Child | None = None

    def call(self, activation: Activation) -> model.Outcome:
        child = self.child = self.child or children.Child("the function", self._serve)
        if not child.is_running:
            child.start()
            child.send(dumps((activation.activity, activation.place, activation.attempt)))
        child.send(dumps((self.params.data, activation.place, activation.packed, activation.attempt)))
        reply = loads(child.receive(self.step.activity.timeout))
        outcome, error, activation.known_seed, activation.known_folder, seen = reply
        if self.step.cache:
            self.step.cache.take_over(*seen)
        if error:
            raise InputError(error)
        return outcome

    def close(self) -> None:
        if self.child:
            self.child.close()

    def _serve(self, pipe: Any) -> None:
        # Each generator goes on from its state and a label that no other fork has, so the user's seed still counts.
        label, kinds = pipe.recv(), generators.kinds()
        gc.unfreeze()  # Or `get_objects` would leave some out.
        for generator in filter(generators.has_state, [it for it in gc.get_objects() if issubclass(type(it), kinds)]):
            generators.branch(generator, label)
        while True:
            self.params.data, *attempt = pipe.recv()
            self.params.read = set()
            activation, outcome, error = self.step.new_activation(*attempt), None, None
            try:
                outcome = self.inner.call(activation)
            except (Exception, SystemExit) as raised:
                error = explain(raised, brief=True)
            children.flush_output()
            seen = self.step.cache and self.step.cache.hand_over()
            pipe.send((outcome, error, activation.known_seed, activation.known_folder, seen))
