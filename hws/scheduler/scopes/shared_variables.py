"""Refuses a change to a variable that two steps use.

A step sees another's changes only if they happen to share a rank, and then at no certain time.
"""

from __future__ import annotations

from abc import ABCMeta
from collections import defaultdict
from collections.abc import Hashable, Mapping
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

from hws.errors import TopologyError
from hws.objects import copying, user_code
from hws.objects.digests import of_state
from hws.resumable import Resumable
from hws.scheduler.scopes import variables
from hws.scheduler.scopes.variables import Place, Reach

_UNCHANGING = (str, bytes, Number, tuple)
#: The modules whose objects are looked into, beside the user's own.
_CONTAINERS = ("builtins", "collections", "itertools", "array", "queue", "types", "argparse", "numpy")


class SharedVariables:
    def __init__(self, reaches: Mapping[str, Reach]) -> None:
        """`reaches` is by the steps' names."""
        users: defaultdict[Hashable, dict[Place, list[str]]] = defaultdict(lambda: defaultdict(list))
        for step, reach in reaches.items():
            for place, value in reach.places.items():
                if _is_watched(place, value):
                    users[place.identity][place].append(step)
                    if not (isinstance(value, _UNCHANGING) or value is None or copying.is_constant(value)):
                        users[id(value)][place].append(step)  # Two names may lead to one list.
        #: The steps that use each variable.
        self.steps: dict[Place, list[str]] = {}
        #: The variables that begin as None, and that each of their steps can set for itself, such as to a model.
        self.made_on_first_use: set[Place] = set()
        for places in users.values():
            if len(steps := list(dict.fromkeys(step for some in places.values() for step in some))) > 1:
                for place, (step, *_) in places.items():
                    self.steps[place] = steps
                    is_unset = reaches[step].places[place] is None
                    if is_unset and all(place.identity in reaches[other].assigned for other in steps):
                        self.made_on_first_use.add(place)
        # A change to an instance's own copy of a closure could not be seen.
        self.cells = {id(place.cell): place.cell for place in self.steps if place.cell is not None}
        copying.not_copied.update(self.cells)
        self.kept: list[Any] = []
        #: For each group of instances, since each has its own version of the modules.
        self.initial: dict[int, dict[Place, str]] = {}

    def note(self, group: int) -> None:
        """With the group's versions in place. The variables must stay as they are now."""
        self.initial[group] = {place: of_state(place.value, self.kept, _is_opaque) for place in self.steps}

    def check(self, group: int) -> None:
        for place, digest in self.initial[group].items():
            value = place.value
            is_made = place in self.made_on_first_use and not isinstance(value, _UNCHANGING)
            kept: list[Any] = []
            if is_made or (now := of_state(value, kept, _is_opaque)) == digest:
                continue
            if of_state(value, kept, _is_opaque) == now:  # Or it pickles in a new way each time.
                raise TopologyError(_refusal(place, self.steps[place]))

    def close(self) -> None:
        for key in self.cells:
            copying.not_copied.pop(key, None)


def _is_watched(place: Place, value: Any) -> bool:
    """Each instance has its own attributes of a filter's class. A library's metaclass may keep a cache."""
    holder = place.holder
    if variables.is_transient(*place) or isinstance(value, FunctionType):  # What a function holds has its own places.
        return False
    return not isinstance(holder, type) or (type(holder) in (type, ABCMeta) and not issubclass(holder, Resumable))


def _is_opaque(value: Any) -> bool:
    """A library's object may change inside when it is only read, as a lazily loaded dataset does."""
    module = str(type(value).__module__)
    return copying.is_constant(value) or (module not in _CONTAINERS and user_code.is_library_module(module))


def _refusal(place: Place, steps: list[str]) -> str:
    holder, name = place
    if isinstance(holder, FunctionType):
        code, remedy = holder.__code__, "use functools.cache"
        variable = f'{code.co_filename}:{code.co_firstlineno}: the variable "{name}" of {holder.__name__}()'
    elif isinstance(holder, ModuleType):
        variable = f'{getattr(holder, "__file__", "the session")}: the global "{name}"'
        remedy = f'write `transient = ("{name}",)` beside it'
    else:
        variable, remedy = f"{holder.__qualname__}.{name}", f'write `transient = ("{name}",)` in its class'
    return (
        f'{variable} changes while the job runs, and the steps "{steps[0]}" and "{steps[1]}" both use it, though they '
        f"need not share a process. Give each step its own, or send the values as records. If it is a cache, {remedy}"
    )
