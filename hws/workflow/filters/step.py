"""One activity on one rank: the life of an activation, from the search for an earlier result to its events.

Each attempt ends in one `on_finish` or `on_error`, and only an outcome that the handlers let stand is kept.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from logging import Logger
from pickle import dumps, loads
from time import perf_counter
from typing import Any

from hws.errors import InputError, suggest
from hws.scheduler.coordination import debugger
from hws.workflow.model.activation import DEFERRED, DONE, FAILED, RETRY, REUSED, SKIPPED, Activation
from hws.workflow.model.activity import FILTER, Activity, file_name
from hws.workflow.model.events import EventBus
from hws.workflow.model.history import ActivityTally
from hws.workflow.model.tuples import Place, Row
from hws.workflow.planning.run import WorkflowRun

#: So that a handler which always retries cannot hang a job.
MOST_HANDLER_RETRIES = 1000

_SIMPLE = (str, int, bool, type(None))


class Step:
    """It is the `ActivityContext` of its activations."""

    def __init__(self, run: WorkflowRun, activity: Activity, bus: EventBus, tally: ActivityTally, log: Logger) -> None:
        self.run = run
        self.activity = activity
        self.params = run.params
        self.here = run.here
        self.bus = bus
        self.on_finish, self.on_error = bus.handlers["on_finish"], bus.handlers["on_error"]
        self.tally = tally
        self.is_filter = activity.operator == FILTER
        self.is_checked = activity.columns is not None or activity.writes is not None
        self.has_handlers = bool(run.subscribed)
        #: The first attempts that `run_ahead` has begun, for the next calls of `activate`.
        self.ahead: deque[Activation] = deque()
        self.runner = run.definition.programs[activity.name].runner(self)
        self.cache = run.reuse.cache_for(activity, log) if run.reuse else None

    @cached_property
    def folder(self) -> str:
        folder = os.fspath(self.run.work / file_name(self.activity.name))
        os.makedirs(folder, exist_ok=True)
        return folder

    def seed_for(self, rows: list[Row]) -> int:
        return self.run.seed_for(self.activity.name, rows)

    def set_param(self, name: str, value: Any) -> None:
        self.run.param_changes.publish(name, value)

    def hand_over(self) -> bytes:
        return dumps((self.params.read, self.cache.hand_over())) if self.cache else b""

    def take_over(self, packed: bytes) -> None:
        if self.cache:
            params_read, seen = loads(packed)
            self.params.note_read(params_read)
            self.cache.take_over(*seen)

    def run_ahead(self, records: Sequence[tuple[Place, bytes]]) -> None:
        """`activate` must follow for each, in order."""
        self.ahead += [Activation(self, place, packed, 1) for place, packed in records]
        self.runner.run_ahead(self.ahead)

    def activate(self, place: Place, packed: bytes, is_early: bool) -> Activation:
        """Returns the last attempt. A filter that `is_early` and fails is deferred, which is no failure."""
        if self.ahead:
            activation = self.ahead.popleft()
            activation.begin_late()
        else:
            activation = Activation(self, place, packed, 1)
        while True:
            if self.has_handlers:
                self.run.param_changes.refresh()
                self.bus.emit("on_start", activation)
                activation.heed_start_handlers()
            if activation.state is not SKIPPED:
                self._attempt(activation, is_early)
            for handler in self.on_error if activation.state is FAILED else self.on_finish:
                handler(activation)
            if activation.verdict is None:
                if activation.state is not FAILED or activation.attempt > self.activity.retries:
                    break
            elif activation.verdict is not RETRY:
                break
            elif activation.attempt > self.activity.retries + MOST_HANDLER_RETRIES:
                activation.stop(f"it has asked for {MOST_HANDLER_RETRIES} retries of one tuple")
                break
            activation = Activation(self, place, packed, activation.attempt + 1)
        if activation.verdict:
            activation.drop_results()
        elif self.cache and activation.state is DONE:
            self.cache.keep(activation)
        return activation

    def close(self) -> None:
        self.runner.close()

    def _attempt(self, activation: Activation, is_early: bool) -> None:
        tally, packed, reads, state = self.tally, activation.packed, self.activity.reads, DONE
        began = perf_counter()
        try:
            if reads is not None:
                activation.show(dumps(_project(loads(packed), reads)))
            if self.cache is None:
                outcome = self._call(activation)
            elif activation.attempt == 1 and (outcome := self.cache.recall(activation)) is not None:
                state = REUSED
            else:
                outcome = self.cache.watch(activation, self._call)
        except (Exception, SystemExit) as error:
            debugger.note_caught(error)
            activation.fail(DEFERRED if is_early else FAILED, error, perf_counter() - began)
        else:
            if self.is_filter:
                outcome = (packed,) if outcome else ()
            activation.succeed(state, outcome, perf_counter() - began)
        if reads is not None:
            activation.show(packed)
        if state is REUSED:
            tally.reused += 1
        else:
            tally.activations += 1
            seconds = activation.seconds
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
                if kind and not isinstance(output[name], (int, float, type(None)) if kind is float else kind | None):
                    raise InputError(f'its output has {output[name]!r:.80} in "{name}", which is no {kind.__name__}')
        if writes is not None:
            given = activation.row
            for name in (given.keys() | output.keys()).difference(writes):
                if not (name in given and name in output and self._are_same(given[name], output[name])):
                    raise InputError(f'it changed the column "{name}", which is not in writes={list(writes)}')

    def _are_same(self, first: Any, second: Any) -> bool:
        if type(first) in _SIMPLE:
            return type(first) is type(second) and first == second
        return dumps(first) == dumps(second) or self.run.digest(first) == self.run.digest(second)


def _project(row: Row, names: tuple[str, ...]) -> Row:
    try:
        return {name: row[name] for name in names}
    except KeyError as missing:
        name = missing.args[0]
        raise InputError(f'reads= names "{name}", which the tuple lacks; {suggest(name, row)}') from None
