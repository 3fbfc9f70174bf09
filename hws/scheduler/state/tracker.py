"""Saves the variables that a job has changed, and puts them back. They are told by their digests.

The others need no room, since building the job again brings them back.
"""

from __future__ import annotations

import importlib
import io
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import GeneratorType, ModuleType
from typing import Any

from hws.errors import InputError
from hws.objects import copying, user_code
from hws.objects.digests import of_state
from hws.scheduler.scopes import random_states, variables
from hws.scheduler.scopes.variables import Holder, Place, Reach, Values, Variable
from hws.scheduler.state import pickling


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
