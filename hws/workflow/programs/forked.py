"""Runs a Python function in a fork of the rank, which a timeout can kill whatever it is doing."""

from __future__ import annotations

import os
import random
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from hws.errors import InputError
from hws.support import children
from hws.topology.blame import explain
from hws.workflow.model.activation import Activation, ActivityContext
from hws.workflow.model.program import Outcome, Runner
from hws.workflow.programs import generators


class ForkedRunner(Runner):
    """The fork serves one activation after another, so what the function has loaded stays loaded."""

    def __init__(self, inner: Runner, context: ActivityContext, timeout: float) -> None:
        self.context = context
        self.params = context.params
        self.inner = inner
        self.timeout = timeout
        self.mark = children.new_mark()
        self.child: tuple[int, Connection] | None = None

    def call(self, activation: Activation) -> Outcome:
        self.child = self.child or self._fork(activation)
        _, pipe = self.child
        try:
            pipe.send((activation.place, activation.packed, activation.attempt, self.params.data))
            if not pipe.poll(self.timeout):
                self._end()
                raise InputError(f"the function timed out after {self.timeout:g} s")
            outcome, error, seed, folder, seen = pipe.recv()
        except (EOFError, ConnectionError):
            raise InputError(f"the function's process {children.ending(self._end())}") from None
        activation.note_used_in_fork(seed, folder)
        self.context.take_over(seen)
        if error:
            raise InputError(error)
        return outcome

    def close(self) -> None:
        if self.child:
            self._end()

    def _end(self) -> int:
        assert self.child
        (pid, pipe), self.child = self.child, None
        children.group_killer().end(pid, self.mark)
        pipe.close()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _fork(self, first: Activation) -> tuple[int, Connection]:
        group_killer = children.group_killer()
        near, far = Pipe()
        _flush_output()
        random_state = random.getstate()
        if not (pid := os.fork()):
            near.close()
            random.setstate(random_state)  # A fork gets a new one, which would forget a seed of the user's.
            self._serve(far, first)
        far.close()
        with suppress(OSError):  # The child does the same, and either may be first.
            os.setpgid(pid, pid)
        group_killer.watch(pid)
        return pid, near

    def _serve(self, pipe: Connection, first: Activation) -> NoReturn:
        try:
            os.setpgid(0, 0)
            os.environ[children.MARK] = self.mark
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # It may print, though its group is not the terminal's.
            generators.reseed_for_fork((first.activity, first.place, first.attempt))
            while True:
                place, packed, attempt, values = pipe.recv()
                activation, outcome, error = Activation(self.context, place, packed, attempt), None, None
                self.params.begin_call(values)
                try:
                    outcome = self.inner.call(activation)
                except (Exception, SystemExit) as raised:
                    error = explain(raised, brief=True)
                _flush_output()
                seen = self.context.hand_over()
                pipe.send((outcome, error, activation.known_seed, activation.known_folder, seen))
        finally:
            os._exit(1)  # It must never return into the rank's loop, or finalise MPI.


def _flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
