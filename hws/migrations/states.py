"""Brings the state that an earlier release saved for a filter or a part to the form that its class has today."""

import functools
import importlib
import pickle
import pkgutil
from collections.abc import Callable
from io import BufferedReader
from typing import Any, TypeVar

import hws.migrations
from hws.objects import stored_names

#: Gets the filter or the part, which has started, and its old state. Returns what `restore_state` is to get.
Upgrade = TypeVar("Upgrade", bound=Callable[[Any, Any], Any])

#: By the address of a class.
UPGRADES: dict[str, Callable[[Any, Any], Any]] = {}


def upgrades(*classes: str) -> Callable[[Upgrade], Upgrade]:
    """Marks the upgrade for these classes and their subclasses, each given as in "hws.filters.top:TopK"."""

    def register(upgrade: Upgrade) -> Upgrade:
        UPGRADES.update(dict.fromkeys(classes, upgrade))
        return upgrade

    return register


@functools.cache
def load_upgrades() -> None:
    for module in pkgutil.iter_modules(hws.migrations.__path__):
        importlib.import_module(f"hws.migrations.{module.name}")


def load(owner: Any, file: BufferedReader, buffers: list[Any]) -> Any:
    """The state in an old pickle. It goes through the upgrade of a subclass first, as it does in `restore_state`."""
    load_upgrades()
    unpickler = stored_names.Unpickler(file, buffers=buffers)
    state = unpickler.load()
    if file.peek(1):
        state = _load_sliced(state, unpickler)
    if owner is not None:
        owner = owner.restore_state.__self__  # The hidden filter of a writer has the writer's own method.
    users_own: set[str] = set()
    for cls in type(owner).__mro__:
        if not (upgrade := UPGRADES.get(f"{cls.__module__}:{cls.__qualname__}")):
            users_own.update(() if cls.__module__.startswith("hws.") else vars(cls))
        elif users_own >= {"save_state", "restore_state"}:
            _upgrade_on_arrival(cls, owner, upgrade)
        else:
            state = upgrade(owner, state)
    return state


def _upgrade_on_arrival(cls: Any, owner: Any, upgrade: Callable[[Any, Any], Any]) -> None:
    """A user's subclass may keep the state of `cls` anywhere in its own. It is known when `super()` gets it back."""
    defined, waiting = vars(cls).get("restore_state"), {id(owner): owner}

    def restore_state(self: Any, state: Any) -> None:
        restore = defined.__get__(self) if defined else super(cls, self).restore_state
        restore(upgrade(waiting.pop(id(self)), state) if id(self) in waiting else state)

    cls.restore_state = restore_state


def _load_sliced(containers: list[Any], unpickler: pickle.Unpickler) -> Any:
    """hws 0.2 wrote several pickles with one memo: the state's large containers, empty; the objects that these share
    with others; the items of each, in slices; the factories of the defaultdicts among them; and then the state."""
    unpickler.load()
    for container in containers:
        for items in iter(unpickler.load, None):
            if isinstance(container, dict):
                dict.update(container, zip(items[::2], items[1::2], strict=True))
            else:
                (container.extend if isinstance(container, list) else container.update)(items)
    for container, factory in zip(containers, unpickler.load(), strict=True):
        if factory is not None:
            container.default_factory = factory
    return unpickler.load()
