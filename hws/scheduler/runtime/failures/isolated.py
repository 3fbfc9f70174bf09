"""`isolate = true`: all of a filter's methods run in a child process, and an `IsolatedFilter` stands in for it.

The filter's state lives in the child, which sends a snapshot of it after each call that has changed it. Most calls
change nothing, and that shows in a digest, which is far quicker to make. A child that replaces a crashed one is brought
back as from a checkpoint: `start()` with its output dropped, and then the snapshot. Snapshots of a large state come
less often, and the calls since the last one are then made again, with their output dropped too. So a crash undoes the
call that crashed, and no other.
"""

from __future__ import annotations

import gc
import io
import logging
import pickle
import sys
import time
from contextlib import nullcontext, suppress
from functools import partial
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from hws.channels import frames
from hws.errors import InputError, is_out_of_memory
from hws.filter import HOOKS, INPUT_HOOKS, Filter
from hws.objects import digests
from hws.scheduler.coordination import debugger
from hws.scheduler.coordination.failure import FatalError
from hws.scheduler.intake import around_calls
from hws.scheduler.runtime.failures.held import RelayingPorts
from hws.scheduler.scopes import random_states
from hws.scheduler.scopes.scopes import Scope
from hws.scheduler.scopes.variables import Holder, Variable
from hws.scheduler.state import pickling
from hws.scheduler.state.tracker import Tracker, module_holders
from hws.support import children
from hws.support.children import Child, ChildEnded
from hws.topology.blame import ExplainedError, cause_and_place, explain
from hws.topology.model import FailurePolicy

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

#: No crash is survived after these, and `finish()` may leave what cannot be pickled.
_LAST_METHODS = ("finish", "on_abort", "cross_check_facts", "cross_check")
#: The effects of a call go to the rank whenever they have come to this size.
_MESSAGE_BYTES = 1 << 20
#: A snapshot that takes longer than this is taken only when the calls since the last have taken many times as long.
_QUICK_SECONDS = 0.002
_WORK_PER_SNAPSHOT = 10

#: The filter's state; and the digests and the values of the class attributes and globals that it has changed.
Snapshot = tuple[pickling.Saved, dict[Variable, str], pickling.Saved | None]


class Reply(NamedTuple):
    result: Any = None
    #: The arguments of an `ExplainedError`.
    error: tuple[str, str, str | None, bool] | None = None
    batch_row: int | None = None
    #: The error is no fault of the record's.
    is_fatal: bool = False
    #: The state is now that of `snapshot`, or if there is none, of the last one that was sent.
    is_state_known: bool = False
    snapshot: Snapshot | None = None

    def exception(self) -> ExplainedError:
        assert self.error
        error = ExplainedError(*self.error)
        if self.batch_row is not None:
            error.batch_row = self.batch_row  # type: ignore[attr-defined]
        return error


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
        reply = self._await_reply(self._timeout if method in INPUT_HOOKS else None, is_muted=False)
        if method in INPUT_HOOKS:
            self._crashes_in_a_row = 0
        if reply.is_state_known:
            self._snapshot, self._since_snapshot = reply.snapshot or self._snapshot, []
        elif self._survives_crashes and method not in ("start", "save"):
            self._since_snapshot.append(request)
        if reply.error:
            error = reply.exception()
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

    def _await_reply(self, timeout: float | None, *, is_muted: bool = True) -> Reply:
        began, self._is_in_call = time.monotonic(), True
        while True:
            try:
                effects, reply = pickle.loads(self._child.receive(timeout, began))
            except ChildEnded:
                self._is_in_call = False
                raise
            self._is_in_call = reply is None
            with self._fatal:
                # What the filter did to the stand-ins for its ports, its task and its log is done to the real ones.
                for path, packed in () if is_muted else effects:
                    attrgetter(path)(self._built)(*frames.unpack(packed))
            if reply is not None:
                return Reply(*reply)

    def _bring_back(self) -> None:
        self._child.start()
        if not self._has_started:
            return

        def ask(request: bytearray, timeout: float | None = None, *, may_fail: bool = False) -> Any:
            self._child.send(request)
            if (reply := self._await_reply(timeout)).error and (reply.is_fatal or not may_fail):
                raise reply.exception()
            return reply.result

        try:
            ask(self._request("start"))
            if self._snapshot:
                ask(self._request("restore", self._snapshot))
            for request in self._since_snapshot:
                ask(request, self._timeout, may_fail=True)
            self._crashes_in_a_row += 1
            if self._crashes_in_a_row > 1:  # The cause may be the random numbers, which each child would draw again.
                ask(self._request("branch"))
            self._snapshot, self._since_snapshot = ask(self._request("save")), []
        except InputError as error:
            raise InputError(f"its state cannot be brought back after a crash: {error}") from None


# The child.


class Server:
    """It is built in the rank, and serves in each child."""

    def __init__(self, served: Filter, scope: Scope, *, keeps_snapshots: bool) -> None:
        self._filter = served
        self._scope = scope
        self._keeps_snapshots = keeps_snapshots

    def serve(self, pipe: Connection) -> None:
        served = self._filter
        self._effects = effects = _Effects(pipe)
        self._snapshots: Snapshots | None = None
        ports = RelayingPorts(lambda method, *given: effects.add(f"_hws_ports.{method}", *given), effects.fatal)
        task: Any = _StandIn(effects, "_hws_task")
        task.spec = served._hws_task.spec
        for name, value in {"_hws_task": task, "_hws_ports": ports, "_hws_send": ports.senders}.items():
            object.__setattr__(served, name, value)
        if "log" in served._hws_given:
            served.log.handlers = [_LogRelay(effects)]
        debugger.refuse_breakpoints()
        known_ports = None
        while True:
            method, arguments, (sides, sendable) = frames.unpack(pipe.recv_bytes())
            if (sides, sendable) != known_ports:
                known_ports = sides, sendable
                ports.declare(sendable)
                for side, names in sides.items():
                    with suppress(AttributeError):  # The class has made it a property.
                        setattr(served, side, names)
            try:
                reply = self._answer(method, arguments)
                children.flush_output()
                effects.flush(reply)
            except BaseException as error:
                effects.flush(Reply(error=_explained(error), is_fatal=True))

    def _answer(self, method: str, arguments: tuple[Any, ...]) -> Reply:
        snapshots = self._snapshots = self._snapshots or Snapshots(self._filter, self._scope, self._keeps_snapshots)
        if method == "save":
            return Reply(snapshots.take())
        began, reply = time.monotonic(), Reply()
        if method == "restore":
            snapshots.restore(*arguments)
        elif method == "branch":
            self._scope.randoms.branch()
        elif method == "rescale":
            self._filter.rescale([snapshots.load_state(snapshot) for snapshot in arguments[0]])
        else:
            reply = self._call(method, arguments)
        if self._effects.fatal.error:
            raise self._effects.fatal.error
        if method == "finish":
            _flush_files(self._filter)
            if self._scope.modules:
                self._scope.scopes.shared.check(self._scope.group)
            reply = reply._replace(result=dict(self._scope.randoms.read()))
        if method in _LAST_METHODS or not self._keeps_snapshots or (reply.error and method not in INPUT_HOOKS):
            return reply
        is_known, snapshot = snapshots.update(time.monotonic() - began if method in INPUT_HOOKS else None)
        return reply._replace(is_state_known=is_known, snapshot=snapshot)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Reply:
        try:
            given: Any = arguments[-1:] if method == "process" else arguments[-1] if method == "process_records" else ()
            with around(given[0]) if (around := around_calls(self._filter, given)) else nullcontext():
                result = getattr(self._filter, method)(*arguments)
        except (Exception, SystemExit) as error:
            return Reply(error=_explained(error), batch_row=getattr(error, "batch_row", None))
        return Reply(result if method == "cross_check_facts" else None)


class _Effects:
    """What the filter does to its ports, its task and its log: each as the path to a method, and its arguments."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._waiting: list[tuple[str, bytearray]] = []
        self._bytes = 0
        #: Why something could not be passed on, even if the filter has caught it.
        self.fatal = FatalError()

    def add(self, method: str, *arguments: Any) -> None:
        with self.fatal:
            packed, size = frames.pack(arguments)
        self._waiting.append((method, frames.join(packed)))
        self._bytes += size
        if self._bytes > _MESSAGE_BYTES:
            self.flush()

    def flush(self, reply: Reply | None = None) -> None:
        self._pipe.send_bytes(pickle.dumps((self._waiting, reply and tuple(reply)), 5))
        self._waiting, self._bytes = [], 0


class _StandIn:
    def __init__(self, effects: _Effects, path: str) -> None:
        self._effects, self._path = effects, path

    def __getattr__(self, name: str) -> _StandIn:
        return _StandIn(self._effects, f"{self._path}.{name}")

    def __call__(self, *arguments: Any) -> None:
        self._effects.add(self._path, *arguments)


class _LogRelay(logging.Handler):
    def __init__(self, effects: _Effects) -> None:
        super().__init__()
        self._effects = effects

    def emit(self, record: logging.LogRecord) -> None:
        """At once, since the line before a crash is the one that matters."""
        self._effects.add("log.log", record.levelno, self.format(record))
        self._effects.flush()


def _explained(error: BaseException) -> tuple[str, str, str | None, bool]:
    return explain(error), *cause_and_place(error), is_out_of_memory(error)


def _flush_files(served: Filter) -> None:
    """The child is ended without Python's cleaning up, which would have flushed the files that were left open."""
    for thing in (*gc.get_objects(), *vars(served).values()):
        if issubclass(type(thing), io.IOBase):
            with suppress(Exception):
                thing.flush()
    children.flush_c_files()


class Snapshots:
    """Made before the filter starts, so that it knows how the variables began."""

    def __init__(self, served: Filter, scope: Scope, is_for_crashes: bool) -> None:
        self._filter = served
        self._scope = scope
        self._is_for_crashes = is_for_crashes
        self._holders: dict[str, Holder] = {}
        self._module_count = 0
        self._tracker = Tracker(self._find_holders)
        self._lasting: dict[Variable, Any] = {}
        #: The variables' part of the last snapshot, and their digest from that time.
        self._variables: tuple[dict[Variable, str], pickling.Saved | None] = ({}, None)
        self._variables_digest: str | None = None
        #: The digests of the state and the variables, from when `update` last gave a snapshot.
        self._updated_at: tuple[str | None, str | None] = (None, None)
        #: The objects that the latest digests know by their ids, which must not be given to others.
        self._kept: list[Any] = []
        self._cost = self._work = 0.0

    def update(self, seconds: float | None) -> tuple[bool, Snapshot | None]:
        """After a call that took so long, or with None after one that must not be made again.

        Gives whether the state was looked at, and a snapshot if it has changed.
        """
        self._work += seconds or 0
        if seconds is not None and self._cost > _QUICK_SECONDS and self._work < _WORK_PER_SNAPSHOT * self._cost:
            return False, None
        began = time.thread_time()
        _earlier, self._kept = self._kept, []
        now = self._digest(self._filter.save_state()), self._digest(self._tracker.values())
        snapshot = self._take(now[1]) if None in now or now != self._updated_at else None
        # The snapshot after `start()` also pays for imports.
        self._cost, self._work = 0.0 if seconds is None else time.thread_time() - began, 0.0
        self._updated_at = now
        return True, snapshot

    def take(self) -> Snapshot:
        return self._take(self._digest(self._tracker.values()))

    def restore(self, snapshot: Snapshot) -> None:
        _, changed, values = snapshot
        if values:
            self._tracker.restore(changed, pickling.own_buffers(values), {})
        self._filter.restore_state(self.load_state(snapshot))
        self._updated_at, self._variables_digest = (None, None), None

    def load_state(self, snapshot: Snapshot) -> Any:
        with pickling.referring_to(self._tracker.lasting()):
            return pickling.load(self._filter, pickling.own_buffers(snapshot[0]))

    def _take(self, variables_digest: str | None) -> Snapshot:
        try:
            if variables_digest is None or variables_digest != self._variables_digest:
                changed, values = self._tracker.capture({})
                self._variables = changed, values and pickling.own_buffers(values)
                self._variables_digest, self._lasting = variables_digest, self._tracker.lasting()
            with pickling.referring_to(self._lasting):
                return pickling.own_buffers(pickling.capture(self._filter)), *self._variables
        except InputError as error:
            if not self._is_for_crashes:
                raise
            raise InputError(f"an isolated filter is saved as for a checkpoint, but {error}") from None

    def _find_holders(self) -> dict[str, Holder]:
        if len(sys.modules) != self._module_count:
            self._holders, self._module_count = module_holders() | self._scope.class_holders(), len(sys.modules)
        return self._holders

    def _digest(self, value: Any) -> str | None:
        """None if it cannot be told whether the value has changed."""
        digest = digests.of_state(value, self._kept, lambda it: isinstance(it, FunctionType | ModuleType))
        return None if digest.startswith(digests.UNKNOWN) else digest
