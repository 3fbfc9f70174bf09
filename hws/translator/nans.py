"""Which NaNs are one object. Python's containers find a NaN only by that, so `in`, `==` and keys all depend on it.

A float has a second word, its identity, which counts only if it is a NaN. Compiled code gives each float that it makes
a new negative one, and a NaN that comes from Python gets a positive one here. 0 is that of no NaN in particular.
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from typing import Any
from weakref import WeakSet

#: Unused NaNs are forgotten once there may be this many.
LEAST_FORGOTTEN = 256
#: Those of all instances in the process, which may pass a NaN on to each other.
_TABLES: WeakSet[Nans] = WeakSet()


class Nans:
    """The NaN objects that have passed between Python and one instance's compiled code."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        #: By the id of each of those.
        self._identities: dict[int, int] = {}
        self._numbers = itertools.count(1)
        self._count_in_use = 0
        _TABLES.add(self)

    def identity_of(self, nan: Any) -> int:
        if id(nan) not in self._identities:
            self._add(next(self._numbers), nan)
        return self._identities[id(nan)]

    def object_for(self, identity: int, new: Any) -> Any:
        """`new` is a NaN of the right class and bits, which becomes the object if there is none yet."""
        if identity and identity not in self._objects:
            self._add(identity, new)
        return self._objects.get(identity, new)

    def _add(self, identity: int, nan: Any) -> None:
        if len(self._objects) > 2 * self._count_in_use + LEAST_FORGOTTEN:
            self._forget_unused()
        self._objects[identity], self._identities[id(nan)] = nan, identity

    def _forget_unused(self) -> None:
        """If only tables hold an object, no one can tell it from the one that its identity gets next time."""
        table, in_tables = self._objects, Counter(address for it in _TABLES for address in it._identities)
        self._objects = {it: table[it] for it in table if sys.getrefcount(table[it]) > 1 + in_tables[id(table[it])]}
        self._identities = {id(nan): identity for identity, nan in self._objects.items()}
        self._count_in_use = len(self._objects)
