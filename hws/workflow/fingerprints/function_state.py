"""Tells whether a function's own state may have changed, as when it has put what it read in a cache.

It is asked after every call that reads a file. So what is too large to look at so often counts as changed.
"""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Callable
from typing import Any

from hws.support import user_code
from hws.support.content_digests import cells_of
from hws.workflow.fingerprints.values import Digester

_MOST_ITEMS = 200
_LARGEST_ARRAY_BYTES = 1 << 16


class FunctionState(Digester):
    """Visits the values that a fingerprint would, and keeps a getter for each that can change."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        #: Each getter gives the objects that something holds now.
        self.getters: list[Callable[[], list[Any]]] = []
        self.is_changed = False
        self.digest(function)
        self.first = self._snapshot()
        self.parts, self.strings = [], set()

    def has_changed(self) -> bool:
        """Stays true even if the state changes back."""
        if not self.is_changed:
            now = self._snapshot()
            self.is_changed = len(now) != len(self.first) or not all(map(_is_same, now, self.first))
        return self.is_changed

    def note_change(self) -> None:
        """It has changed in a fork of this process."""
        self.is_changed = True

    def _snapshot(self) -> list[Any]:
        return [item for getter in self.getters for item in getter()]

    def _compound(self, value: Any, kind: type) -> None:
        if isinstance(value, tuple):
            self._all("", value)
        elif isinstance(value, dict | list | set | deque) and len(value) > _MOST_ITEMS:
            self.is_changed = True
        elif isinstance(value, dict | list | set | deque):
            self.getters.append(functools.partial(_items, value))
            self._all("", _items(value))
        else:
            if isinstance(value, types.FunctionType):
                self.getters.append(functools.partial(cells_of, value))
            elif isinstance(value, type) and not user_code.is_library_module(value.__module__):
                self.getters.append(lambda: list(vars(value).values()))
            elif hasattr(kind, "cache_info"):
                self.getters.append(lambda: [value.cache_info().currsize])
            super()._compound(value, kind)

    def _members(self, members: dict[str, Any], names: set[str]) -> None:
        watched = sorted(names)  # Also those that are not yet defined.
        self.getters.append(lambda: list(map(members.get, watched)))
        super()._members(members, names)

    def _as_pickled(self, value: Any, kind: type) -> None:
        getter = functools.partial(_attributes, value)
        self.getters.append(getter)
        if isinstance(value, functools.partial):
            self._all("", [value.func, value.args, value.keywords])
        elif isinstance(value, types.SimpleNamespace) or not user_code.is_library_module(kind.__module__):
            self._all("", [kind, *getter()])
        elif kind.__name__ == "ndarray" and value.nbytes <= _LARGEST_ARRAY_BYTES:
            self.getters.append(lambda: [hash(value.tobytes())])
        elif kind.__hash__ is None:  # Such as a large array or a data frame, which can be filled in place.
            self.is_changed = True


def _items(container: Any) -> list[Any]:
    return [len(container), *(container.values() if isinstance(container, dict) else container)]


def _attributes(value: Any) -> list[Any]:
    slots = [slot for cls in type(value).__mro__ if "__slots__" in vars(cls) for slot in vars(cls).items()]
    filled = [getattr(value, name, None) for name, slot in slots if isinstance(slot, types.MemberDescriptorType)]
    return [*getattr(value, "__dict__", {}).values(), *filled]


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is int is type(second) and first == second)
