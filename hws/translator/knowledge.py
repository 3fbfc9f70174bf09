"""What has been learnt about one instance's code. It lasts from pass to pass of the translator, and only grows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from types import CellType, ModuleType
from typing import Any

from hws.translator import kinds
from hws.translator.encoding import MISSING, is_container, is_plain_array, is_plain_tuple
from hws.translator.kinds import Contents, Growing

#: A compilation takes as long as thousands of unexpected results. Waiting for some lets it serve several calls.
RESULTS_WORTH_COMPILING = 500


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
    def is_shared(self) -> bool:
        """It belongs to a module or a class, and not to an instance."""
        if isinstance(self.holder, dict | ModuleType | type | CellType):
            return True
        in_class = getattr(type(self.holder), self.name, MISSING)
        return in_class is not MISSING and in_class is self.get() and not self.is_assigned

    def is_constant(self) -> bool:
        """An instance's numbers and texts are not, so that other params need no other code."""
        value = self.get()
        if self.is_assigned or value is MISSING or is_container(value) or is_plain_array(value):
            return False
        if is_plain_tuple(type(value)) or (kinds.kind_of_scalar(value) and type(value) not in (bool, type(None))):
            return self.is_shared and not self.varies and _is_immutable(value)
        return True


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
        #: The ids of the objects that the interpreter works on, and may change.
        self.given_away: set[int] = set()

    def note_result(self, results: list[kinds.Kind], result: Any) -> None:
        if (kind := kinds.LEARNT[type(result)]) not in results:
            results.append(kind)
        self.unexpected_results += 1

    @property
    def has_new_results(self) -> bool:
        return self.unexpected_results >= RESULTS_WORTH_COMPILING

    @property
    def uses_interpreter(self) -> bool:
        return bool(self.given_away)

    def give_away(self, held: Any) -> None:
        self.note(self.given_away, id(held))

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

    def state(self) -> list[Place]:
        return [place for place in self.places.values() if place.kind]
