"""What has been learnt about one instance's code. It lasts from pass to pass of the translator, and only grows."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from types import CellType, ModuleType
from typing import Any

from hws.translator import kinds, sources
from hws.translator.kinds import MISSING, Contents, Growing, is_container, is_plain_array, is_plain_tuple
from hws.translator.nans import Nans

#: A compilation takes as long as thousands of unexpected results. Waiting for some lets it serve several calls.
RESULTS_WORTH_COMPILING = 500
#: Containers with more entries than this, in all, take too long to look through before every batch.
MOST_CHECKED_OFTEN = 4096


class Place(Growing):
    """An attribute of any object, or a global, that compiled code uses. It has no kind if it is only a constant."""

    def __init__(self, holder: Any, name: str) -> None:
        super().__init__()
        #: An object, or a dict of globals.
        self.holder = holder
        self.name = name
        self.is_assigned = False
        #: Other code has changed it before. Compiling for each of its values would be slow.
        self.varies = False
        #: The value that is compiled into the code, if any is, and its keys, which `**` compiles in.
        self.pinned: list[Any] = []

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.name, MISSING)
        with suppress(AttributeError, ValueError):  # An empty cell raises the latter.
            return getattr(self.holder, self.name)
        return MISSING

    def pin(self) -> Any:
        self.pinned = [value := self.get(), _keys_of(value)]
        return value

    def is_outdated(self) -> bool:
        if not self.pinned or self.is_assigned:
            return False
        return not kinds.is_same(self.pinned[0], value := self.get()) or self.pinned[1] != _keys_of(value)

    @property
    def is_changed(self) -> bool:
        """Compiled code assigns to it, or changes a container that it leads to."""
        return self.is_assigned or (self.kind is not None and kinds.is_changed(self.kind))

    @property
    def is_shared(self) -> bool:
        """It belongs to a module or a class, and not to an instance."""
        if isinstance(self.holder, dict | ModuleType | type | CellType):
            return True
        in_class = getattr(type(self.holder), self.name, MISSING)
        return in_class is not MISSING and in_class is self.get() and not self.is_assigned

    def is_constant(self) -> bool:
        """An instance's numbers and texts are not, so that other params need no other code."""
        if self.is_assigned or (value := self.get()) is MISSING or not _is_immutable(value):
            return False
        is_data = is_plain_tuple(type(value)) or (kinds.kind_of_scalar(value) and type(value) not in (bool, type(None)))
        return not is_data or (self.is_shared and not self.varies)

    def can_be_set_by_others(self, owner: Any) -> bool:
        is_own = self.is_assigned or (self.holder is owner and not self.is_shared)
        is_library = isinstance(value := self.get(), ModuleType) or (callable(value) and sources.is_of_library(value))
        return not (is_own or is_library)


def _keys_of(value: Any) -> list[Any]:
    return list(value) if type(value) is dict else []


def _is_immutable(value: Any) -> bool:
    if is_plain_tuple(type(value)):
        return all(map(_is_immutable, value))
    return not (is_container(value) or is_plain_array(value))


class Knowledge:
    def __init__(self, outdated: Knowledge | None = None) -> None:
        self.places: dict[tuple[int, str], Place] = {}
        for old in outdated.places.values() if outdated else ():
            if old.varies or old.is_outdated():
                self.place(old.holder, old.name).varies = True
        #: By port, the kinds of the records that have come, and of those that may be sent in batches.
        self.inputs: dict[str, Growing] = defaultdict(Growing)
        self.outputs: dict[str, Growing] = defaultdict(Growing)
        #: For each loop, the variables that it changes.
        self.loops: dict[Hashable, dict[tuple[Hashable, str], Growing]] = defaultdict(dict)
        #: For each expression that makes a list, a dict or a set.
        self.made: dict[Hashable, Contents] = {}
        #: For each call of the interpreter, the plain kinds that it has given.
        self.results: dict[Hashable, list[kinds.Kind]] = {}
        #: How often since the code was compiled a call has given a plain kind that the code does not expect.
        self.unexpected_results = 0
        #: The labels of the rows that attributes or containers hold.
        self.kept_rows: set[str] = set()
        #: The variables whose record takes many shapes, and those whose record is given a list or another record.
        self.many_shapes: set[Hashable] = set()
        self.nesting: set[Hashable] = set()
        #: The ids of the objects that the interpreter works on, and may change. It is empty if that does nothing.
        self.given_away: set[int] = set()
        self.nans: Nans = outdated.nans if outdated else Nans()
        #: `np.seterr` has asked for more than a warning. NumPy must then do its arithmetic itself.
        self.is_numpy_strict = False

    def note_result(self, results: list[kinds.Kind], result: Any) -> None:
        if (kind := kinds.LEARNT[type(result)]) not in results:
            results.append(kind)
        self.unexpected_results += 1

    @property
    def has_new_results(self) -> bool:
        return self.unexpected_results >= RESULTS_WORTH_COMPILING

    def note(self, known: set[Any], member: Hashable) -> None:
        if member not in known:
            known.add(member)
            Growing.changes += 1

    def place(self, holder: Any, name: str) -> Place:
        return self.places.setdefault((id(holder), name), Place(holder, name))

    def place_to_read(self, holder: Any, name: str) -> Place:
        """An attribute that the holder takes from a class is the class's place, if compiled code assigns to that."""
        own = self.place(holder, name)
        if isinstance(holder, dict) or name in getattr(holder, "__dict__", ()):
            return own
        for cls in holder.__mro__[1:] if isinstance(holder, type) else type(holder).__mro__:
            if (found := self.places.get((id(cls), name))) and found.is_assigned:
                if own.is_assigned:
                    raise kinds.Refusal(f"{name} is assigned both here and in {cls.__name__}; give each its own name")
                return found
            if name in vars(cls):
                break
        return own

    def changes(self, holder: Any, function: Any) -> bool:
        """Whether compiled code changes an attribute of the holder's that the function names."""
        named = (self.places.get((id(holder), name)) for name in function.__code__.co_names)
        return any(place.is_changed for place in named if place)

    def state(self) -> list[Place]:
        return [place for place in self.places.values() if place.kind]


class Watch:
    """Notices when other code, such as another filter in the process, changes what compiled code only reads."""

    def __init__(self, owner: Any, places: Iterable[Place], containers: list[Any]) -> None:
        self._values = [(place, place.get()) for place in places if place.can_be_set_by_others(owner)]
        self._containers = containers
        self._entries = list(_entries_of(containers))
        self._sizes = list(map(len, containers))
        self._is_small = len(self._entries) + len(containers) <= MOST_CHECKED_OFTEN
        self._has_skipped_a_look = False

    def is_outdated(self, *, only_globals: bool = False) -> bool:
        """Asked before each batch. An object's attribute may be a new value at each look, and so always outdated."""
        watched = ((place, value) for place, value in self._values if place.is_shared or not only_globals)
        if not all(kinds.is_same(value, place.get()) for place, value in watched):
            return True
        self._has_skipped_a_look = not self._is_small
        return self._is_small and self._have_containers_changed()

    def has_missed_a_change(self) -> bool:
        """Whether a batch may have been processed with a large container's earlier entries."""
        return self._has_skipped_a_look and self._have_containers_changed()

    def _have_containers_changed(self) -> bool:
        entries = _entries_of(self._containers)
        return list(map(len, self._containers)) != self._sizes or any(map(operator.is_not, self._entries, entries))


def _entries_of(containers: list[Any]) -> Iterator[Any]:
    values = (container.values() for container in containers if isinstance(container, dict))
    return itertools.chain.from_iterable(itertools.chain(containers, values))
