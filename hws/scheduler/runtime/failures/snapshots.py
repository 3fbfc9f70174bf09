"""Snapshots of an isolated filter, taken in its child: what a checkpoint would hold, but after every call.

Most calls change nothing. That shows in a plain pickle, which is far quicker to make than a snapshot.
"""

import io
import pickle
import sys
import time
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any

from hws.errors import InputError
from hws.filter import Filter
from hws.scheduler.state import pickling
from hws.scheduler.state.scopes import Scope
from hws.scheduler.state.tracker import Tracker, module_holders
from hws.scheduler.state.variables import Holder, Variable
from hws.support import copying

#: A snapshot that takes longer than this is taken only when the calls since the last have taken many times as long.
_QUICK_SECONDS = 0.002
_WORK_PER_SNAPSHOT = 10

#: The filter's state; and the digests and the values of the class attributes and globals that it has changed.
Snapshot = tuple[pickling.Saved, dict[Variable, str], pickling.Saved | None]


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
        #: The variables' part of the last snapshot, and their plain pickle from that time.
        self._variables: tuple[dict[Variable, str], pickling.Saved | None] = ({}, None)
        self._variables_pickled: bytes | None = None
        #: The plain pickles of the state and the variables, from when `update` last gave a snapshot.
        self._updated_at: tuple[bytes | None, bytes | None] = (None, None)
        self._cost = self._work = 0.0

    def update(self, seconds: float | None) -> tuple[bool, Snapshot | None]:
        """After a call that took so long, or with None after one that must not be made again.

        Gives whether the state was looked at, and a snapshot if it has changed.
        """
        self._work += seconds or 0
        if seconds is not None and self._cost > _QUICK_SECONDS and self._work < _WORK_PER_SNAPSHOT * self._cost:
            return False, None
        began = time.thread_time()
        pickles = _try_pickle(self._filter.save_state()), self._pickle_variables()
        snapshot = self._take(pickles[1]) if None in pickles or pickles != self._updated_at else None
        # The snapshot after `start()` also pays for imports.
        self._cost, self._work = 0.0 if seconds is None else time.thread_time() - began, 0.0
        self._updated_at = pickles
        return True, snapshot

    def take(self) -> Snapshot:
        return self._take(self._pickle_variables())

    def restore(self, snapshot: Snapshot) -> None:
        _, digests, values = snapshot
        if values:
            self._tracker.restore(digests, pickling.own_buffers(values), {})
        self._filter.restore_state(self.load_state(snapshot))
        self._updated_at, self._variables_pickled = (None, None), None

    def load_state(self, snapshot: Snapshot) -> Any:
        with pickling.referring_to(self._tracker.lasting()):
            return pickling.load(self._filter, pickling.own_buffers(snapshot[0]))

    def _take(self, variables_pickled: bytes | None) -> Snapshot:
        try:
            if variables_pickled is None or variables_pickled != self._variables_pickled:
                digests, values = self._tracker.capture({})
                self._variables = digests, values and pickling.own_buffers(values)
                self._variables_pickled, self._lasting = variables_pickled, self._tracker.lasting()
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

    def _pickle_variables(self) -> bytes | None:
        values = self._tracker.values()
        return _try_pickle(values) or _try_pickle(
            {name: it for name, it in values.items() if not copying.is_resource(it)}
        )


class _ComparingPickler(pickle.Pickler):
    """Its pickles are only compared, so a lambda, a closure or a local class can go by its identity."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and "<" in value.__qualname__:
            held = value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
            return int, (id(value),), held  # As its state, since it may hold itself.
        if isinstance(value, CellType):
            return int, (id(value),), (value.cell_contents,)
        is_local_class = isinstance(value, type) and "<" in value.__qualname__
        return (int, (id(value),)) if is_local_class or isinstance(value, ModuleType) else NotImplemented


def _try_pickle(value: Any) -> bytes | None:
    file = io.BytesIO()
    with suppress(Exception):
        _ComparingPickler(file, 5).dump(value)
        return file.getvalue()
    return None
