"""Runs a Python function in a child of the rank, so that a crash or a timeout costs one activation."""

from __future__ import annotations

import gc
from pickle import dumps, loads
from typing import TYPE_CHECKING

from hws.errors import InputError
from hws.support import generators
from hws.support.children import Child, flush_output
from hws.topology.blame import explain
from hws.workflow.model.activation import Activation, ActivityContext
from hws.workflow.model.program import Outcome, Runner

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class ForkedRunner(Runner):
    """The child serves one activation after another, so what the function has loaded stays loaded."""

    def __init__(self, inner: Runner, context: ActivityContext) -> None:
        self.context = context
        self.params = context.params
        self.inner = inner
        self.child: Child | None = None

    def call(self, activation: Activation) -> Outcome:
        child = self.child = self.child or Child("the function", self._serve)
        if not child.is_running:
            child.start()
            child.send(dumps((activation.activity, activation.place, activation.attempt)))
        child.send(dumps((activation.place, activation.packed, activation.attempt, self.params.data)))
        outcome, error, seed, folder, seen = loads(child.receive(self.context.activity.timeout))
        activation.note_used_in_fork(seed, folder)
        self.context.take_over(seen)
        if error:
            raise InputError(error)
        return outcome

    def close(self) -> None:
        if self.child:
            self.child.close()
            self.child = None

    def _serve(self, pipe: Connection) -> None:
        reseed_for_fork(pipe.recv())
        while True:
            place, packed, attempt, values = pipe.recv()
            activation, outcome, error = Activation(self.context, place, packed, attempt), None, None
            self.params.begin_call(values)
            try:
                outcome = self.inner.call(activation)
            except (Exception, SystemExit) as raised:
                error = explain(raised, brief=True)
            flush_output()
            seen = self.context.hand_over()
            pipe.send((outcome, error, activation.known_seed, activation.known_folder, seen))


def reseed_for_fork(label: object) -> None:
    """Seeds each generator of `random` and NumPy, in place, from its state and a label that no other fork has.

    So one that the user seeded still gives the same numbers in each run.
    """
    gc.unfreeze()  # Or `get_objects` would leave some out.
    kinds = generators.kinds()
    for generator in filter(generators.has_state, [it for it in gc.get_objects() if issubclass(type(it), kinds)]):
        generators.branch(generator, label)
