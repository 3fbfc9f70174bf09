"""The rank's side of `isolate = true`: stands in for a filter whose methods all run in a child process.

The filter's state lives in the child, which sends a snapshot of it after each call that has changed it. A child that
replaces a crashed one is brought back as from a checkpoint: `start()` with its output dropped, and then the snapshot.
Snapshots of a large state come less often, and the calls since the last one are then made again, with their output
dropped too. So a crash undoes the call that crashed, and no other.
"""

import pickle
import time
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from hws.channels import frames
from hws.errors import InputError
from hws.filter import HOOKS, INPUT_HOOKS, Filter
from hws.scheduler.coordination.failure import FatalError
from hws.scheduler.runtime.failures.isolated_child import Reply, Server, Snapshot
from hws.scheduler.state import random_states
from hws.scheduler.state.scopes import Scope
from hws.support.children import Child, ChildEnded
from hws.topology.blame import ExplainedError
from hws.topology.model import FailurePolicy


class IsolatedFilter:
    """Whatever it lacks comes from the rank's own copy of the filter, which is built but never started."""

    def __init__(self, built: Filter, policy: FailurePolicy, scope: Scope, fatal: FatalError) -> None:
        self._built = built
        self._randoms = scope.randoms
        self._crashes_in_a_row = 0
        self._timeout = policy.timeout
        self._fatal = fatal
        self._survives_crashes = policy.collects or policy.retries > 0
        self._child = Child("the filter", Server(built, scope, keeps_snapshots=self._survives_crashes).serve)
        self._has_started = False
        self._is_in_call = False
        self._snapshot: Snapshot | None = None
        #: The requests that the child has answered since its last snapshot.
        self._since_snapshot: list[bytearray] = []
        for name in HOOKS:
            method = getattr(built, name)
            is_written = callable(method) and getattr(method, "__func__", None) is not getattr(Filter, name)
            if is_written and not hasattr(IsolatedFilter, name):
                setattr(self, name, partial(self._call, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name)

    def start(self) -> None:
        self._call("start")
        self._has_started = True

    def finish(self) -> None:
        """The rank learns how far the child has drawn from the random generators."""
        for name, state in self._call("finish").items():
            self._randoms.write(name, state)

    def on_abort(self) -> None:
        """A child that is still inside a call is not waited for."""
        if self._child.is_running and not self._is_in_call:
            self._call("on_abort")

    def save_state(self) -> Snapshot:
        return self._call("save")

    def restore_state(self, state: Snapshot) -> None:
        self._call("restore", state)

    def state_without_draws(self) -> Any:
        state, digests, _ = self.save_state()
        return state, {name: digest for name, digest in digests.items() if name[0] != random_states.HOLDER}

    def close(self) -> None:
        self._child.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._fatal:
            request = self._request(method, *arguments)
        if not (self._child.is_running and self._send_if_alive(request)):
            with self._fatal:
                self._bring_back()
                self._child.send(request)
        reply = self._await_reply(self._timeout if method in INPUT_HOOKS else None, self._carry_out)
        if method in INPUT_HOOKS:
            self._crashes_in_a_row = 0
        if reply.is_state_known:
            self._snapshot, self._since_snapshot = reply.snapshot or self._snapshot, []
        elif self._survives_crashes and method not in ("start", "save"):
            self._since_snapshot.append(request)
        if reply.error:
            error = _exception_for(reply)
            if reply.is_fatal:
                self._fatal.note(error)
            raise error
        return reply.result

    def _request(self, method: str, *arguments: Any) -> bytearray:
        """With the ports, which change with the topology. The task sets `inputs` and `outputs` here."""
        sides = {side: vars(self)[side] for side in ("inputs", "outputs") if side in vars(self)}
        return frames.join(frames.pack((method, arguments, (sides, tuple(self._built._hws_send))))[0])

    def _send_if_alive(self, request: bytearray) -> bool:
        """A child that has died between two calls is no fault of the next record's."""
        try:
            self._child.send(request)
        except ChildEnded:
            if not self._survives_crashes:
                raise
        return self._child.is_running

    def _await_reply(self, timeout: float | None, carry_out: Callable[[str, Any], None]) -> Reply:
        began, self._is_in_call = time.monotonic(), True
        while True:
            try:
                effects, reply = pickle.loads(self._child.receive(timeout, began))
            except ChildEnded:
                self._is_in_call = False
                raise
            self._is_in_call = reply is None
            with self._fatal:
                for name, packed in effects:
                    carry_out(name, frames.unpack(packed))
            if reply is not None:
                return Reply(*reply)

    def _carry_out(self, name: str, arguments: Any) -> None:
        """Does to the real ports, task or log what the filter did to their stand-ins."""
        attrgetter(name)(self._built)(*arguments)

    def _bring_back(self) -> None:
        self._child.start()
        if not self._has_started:
            return
        setting_up = [self._request("start"), *([self._request("restore", self._snapshot)] if self._snapshot else [])]
        try:
            for number, request in enumerate([*setting_up, *self._since_snapshot]):
                self._child.send(request)
                is_setting_up = number < len(setting_up)
                reply = self._await_reply(None if is_setting_up else self._timeout, lambda *_: None)
                if reply.error and (is_setting_up or reply.is_fatal):
                    raise _exception_for(reply)
            self._crashes_in_a_row += 1
            if self._crashes_in_a_row > 1:  # The cause may be the random numbers, which each child would draw again.
                self._child.send(self._request("branch"))
                self._await_reply(None, lambda *_: None)
            self._child.send(self._request("save"))
            self._snapshot, self._since_snapshot = self._await_reply(None, lambda *_: None).result, []
        except InputError as error:
            raise InputError(f"its state cannot be brought back after a crash: {error}") from None


def _exception_for(reply: Reply) -> ExplainedError:
    assert reply.error
    error = ExplainedError(*reply.error)
    if reply.batch_row is not None:
        error.batch_row = reply.batch_row  # type: ignore[attr-defined]
    return error
