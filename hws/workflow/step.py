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
from time import perf_counter, time
from typing import TYPE_CHECKING, Any

from hws.errors import InputError, suggest
from hws.topology.blame import explain
from hws.workflow.activation import DEFERRED, DONE, FAILED, RETRY, REUSED, SKIP, SKIPPED, STOP, Activation
from hws.workflow.events import Bus
from hws.workflow.history import Tally
from hws.workflow.model import FILTER, Activity, Place, Row
from hws.workflow.planning import file_name

if TYPE_CHECKING:
    from hws.workflow.reuse.memo import Memo
    from hws.workflow.run import Run

#: So that a handler which always retries cannot hang a job.
MOST_HANDLER_RETRIES = 1000

_SIMPLE = (str, int, bool, type(None))


class Step:
    def __init__(self, run: Run, activity: Activity, bus: Bus, tally: Tally, log: Logger) -> None:
        assert activity.program
        self.run = run
        self.activity = activity
        self.bus = bus
        self.tally = tally
        self.runner = activity.program.runner(activity, run)
        self.is_filter = activity.operator == FILTER
        self.is_checked = activity.columns is not None or activity.writes is not None
        self.memo: Memo | None = None
        if run.launch.checkpoint:
            from hws.workflow.reuse import memo  # A run with no checkpoint loads none of that.

            self.memo = memo.Memo(run, activity, log)
        self.has_handlers = bool(run.subscribed)
        #: The first attempts that `run_ahead` has begun, for the next calls of `activate`.
        self.ahead: deque[Activation] = deque()

    @cached_property
    def folder(self) -> str:
        folder = os.fspath(self.run.work / file_name(self.activity.name))
        os.makedirs(folder, exist_ok=True)
        return folder

    def run_ahead(self, records: Sequence[tuple[Place, bytes]]) -> None:
        """`activate` must follow for each, in order."""
        self.ahead += [Activation(self, place, packed, 1) for place, packed in records]
        self.runner.run_ahead(self.ahead)

    def activate(self, place: Place, packed: bytes, is_early: bool) -> Activation:
        """Returns the last attempt. A filter that `is_early` and fails is deferred, which is no failure."""
        attempt = 1
        while True:
            activation = (
                self.ahead.popleft() if self.ahead and attempt == 1 else Activation(self, place, packed, attempt)
            )
            activation.started = activation.started or time()
            if self.has_handlers:
                self.run.noticeboard.look()
                self.bus.emit("on_start", activation)
            if activation.verdict in (SKIP, STOP):
                activation.status = SKIPPED
            else:
                activation.verdict = None
                self._attempt(activation)
            if is_early and activation.status == FAILED:
                activation.status = DEFERRED
            self.bus.emit("on_error" if activation.status == FAILED else "on_finish", activation)
            if activation.status == FAILED and activation.verdict is None and attempt <= self.activity.retries:
                activation.verdict = RETRY
            if activation.verdict != RETRY:
                break
            if attempt > self.activity.retries + MOST_HANDLER_RETRIES:
                activation.stop(f"it has asked for {MOST_HANDLER_RETRIES} retries of one tuple")
                break
            attempt += 1
        if activation.verdict:
            activation.results = ()
        elif self.memo and activation.status == DONE:
            self.memo.keep()
        return activation

    def _attempt(self, activation: Activation) -> None:
        tally, packed = self.tally, activation.packed
        began = perf_counter()
        try:
            if self.activity.reads is not None:
                activation.packed = dumps(_project(loads(packed), self.activity.reads))
            if self.memo is None:
                outcome = self._call(activation)
            elif activation.attempt == 1 and (outcome := self.memo.recall(activation)) is not None:
                activation.status = REUSED
            else:
                outcome = self.memo.watch(activation, self._call)
            activation.results = ((packed,) if outcome else ()) if self.is_filter else outcome
        except (Exception, SystemExit) as error:
            activation.status = FAILED
            activation.error, activation.details = explain(error, brief=True), explain(error)
        activation.packed = packed
        activation.seconds = seconds = activation.seconds + perf_counter() - began
        if activation.status == REUSED:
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
