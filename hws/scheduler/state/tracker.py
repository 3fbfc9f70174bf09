"""Tells which variables a job has changed, by comparing digests with those that they began with.

A `Tracker` saves the changed ones and puts them back. The others need no room, since building the job again brings
them back. `SharedVariables` refuses a change to one that two steps use: a step sees another's changes only if they
happen to share a rank, and then at no certain time.
"""

from __future__ import annotations

import importlib
import io
import sys
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from numbers import Number
from pathlib import Path
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from hws.errors import InputError, TopologyError
from hws.resumable import Resumable
from hws.scheduler.state import pickling, random_states, variables
from hws.scheduler.state.variables import Holder, Place, Reach, Values, Variable
from hws.support import copying, user_code
from hws.support.digests import of_state

_UNCHANGING = (str, bytes, Number, tuple)
#: The modules whose objects are looked into, beside the user's own.
_CONTAINERS = ("builtins", "collections", "itertools", "array", "queue", "types", "argparse", "numpy")


class Tracker:
    """Tells which variables of some holders have changed since it was made."""

    def __init__(self, find_holders: Callable[[], dict[str, Holder]]) -> None:
        self.find_holders = find_holders
        self.first_holders = set(holders := find_holders())
        #: The objects that the digests know by their ids, which must not be given to others.
        self.kept: list[Any] = []
        self.initial = {name: of_state(value, self.kept) for name, value in self.values().items()}
        for (key, name), value in self.values().items():
            if _is_open_iterator(value) and _is_used(holders[key], name):
                raise _cannot_hold((key, name), f"the place of a {type(value).__name__} cannot be saved")

    def values(self) -> Values:
        holders = self.find_holders()
        found = variables.read(holders).items()
        return {(key, name): value for (key, name), value in found if not variables.is_transient(holders[key], name)}

    def capture(self, outer: Values) -> tuple[dict[Variable, str], pickling.Saved | None]:
        """The digests of the changed variables, and their values. These may refer to `outer` variables."""
        values = self.values()
        digests = {name: digest for name in values if (digest := of_state(values[name], [])) != self.initial.get(name)}
        # A connection that is opened on first use will be opened again.
        changed = {name: values[name] for name in digests if not _is_reopened(values[name])}
        if not changed:
            return {}, None
        with pickling.referring_to({**outer, **{name: values[name] for name in values if name not in digests}}):
            try:
                saved = pickling.dumps(changed)
            except Exception as error:
                failing = [name for name in changed if pickling.obstacle_in(changed[name])]
                # Of a module that was imported later, it is not known whether the variable has changed at all.
                if known := [name for name in failing if name[0] in self.first_holders]:
                    raise _cannot_hold(known[0], str(error)) from None
                changed = {name: changed[name] for name in changed if name not in failing}
                saved = pickling.dumps(changed)
        return {name: digests[name] for name in changed}, saved

    def restore(self, digests: Mapping[Variable, str], saved: pickling.Saved, outer: Values) -> Values:
        """Only the variables in `digests`. Returns what it has loaded."""
        for module in {key.partition(":")[0] for key, _ in digests} - sys.modules.keys() - {random_states.HOLDER}:
            importlib.import_module(module)
        holders, values = self.find_holders(), self.values()
        # A replayed generator has made them again, and may still hold these very objects.
        if all(name in values and of_state(values[name], []).startswith(digest) for name, digest in digests.items()):
            return {}
        with pickling.referring_to({**outer, **values}):
            loaded = pickling.load(None, saved)
        for key, name in digests:
            if key in holders and not variables.is_transient(holders[key], name):
                variables.write(holders[key], name, loaded[key, name])
        return loaded

    def lasting(self) -> Values:
        """The variables that are the same after a resume, and that a state may therefore refer to by name."""
        return {name: value for name, value in self.values().items() if not _is_reopened(value)}


def module_holders() -> dict[str, Holder]:
    return variables.holders_in(user_code.loaded_modules())


def _is_reopened(value: object) -> bool:
    return copying.is_resource(value) and not _is_open_iterator(value)


def _is_open_iterator(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable() and not value.writable() and value is not sys.stdin
    if isinstance(value, GeneratorType):
        return value.gi_frame is not None
    return isinstance(value, Iterator) and not hasattr(value, "close") and copying.is_resource(value)


def _is_used(holder: Holder, name: str) -> bool:
    """A global that none of its module's code uses was only needed while that was imported."""
    return not isinstance(holder, ModuleType) or Place(holder, name) in Reach(list(vars(holder).items())).places


def _cannot_hold(variable: Variable, cause: str) -> InputError:
    key, name = variable
    module, _, holder = key.partition(":")
    if key == random_states.HOLDER:
        what = f'the random generator "{name}"'
    elif holder:
        what = f"{holder}.{name}"
    else:
        what = f'the global "{name}" of {Path(str(sys.modules[module].__file__)).name}'
    remedy = f"if it need not be saved, name it in its {'class' if holder else 'module'}'s `transient = (...)`"
    return InputError(f"a checkpoint cannot hold {what} ({cause}); {remedy}")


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
