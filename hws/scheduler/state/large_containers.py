"""Pickles a state's large dicts, lists and sets of plain data with no memo of their items.

A pickler notes every string and container that it meets, in case it meets them again, and that takes about as much
memory as they do. An object with only one reference cannot be met again. So those with more are pickled first, with
the memo, and then the container goes in slices with the memo closed to new entries.
"""

import copyreg
import pickle
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from itertools import chain, compress, islice
from typing import Any

_LARGE_ITEMS = 20_000
_SLICE_ITEMS = 4096
#: How many objects are looked at, from the top of the state down, to find the large ones.
_MOST_SEARCHED = 100_000

_DICTS = (dict, defaultdict, Counter)
_FILLABLE = frozenset({*_DICTS, list, set})
_NUMBERS = frozenset({int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, set, tuple, frozenset})
_PLAIN = _CONTAINERS | {str, bytes}
_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__")


def dump(pickler: Any, state: Any, left_alone: Container[int]) -> None:
    """As several pickles, for `load`. The objects whose ids are `left_alone` are not looked into."""
    shared: dict[int, Any] = {}
    large = [found for found in _find(state, left_alone) if _note_shared(found, shared)]
    empties = [type(container)() for container in large]
    pickler.dump(empties)
    # From here on, a reference to a container loads as its empty one, which is filled before any other code sees it.
    memo = pickler.memo.copy()
    for container, empty in zip(large, empties, strict=True):
        memo[id(container)] = (memo.pop(id(empty))[0], container)
    pickler.memo = memo
    pickler.dump(list(shared.values()))
    pickler.fast = True
    for container in large:
        for items in _slices(container):
            pickler.dump(items)
        pickler.dump(None)
    pickler.fast = False
    pickler.dump([getattr(container, "default_factory", None) for container in large])
    pickler.dump(state)


def load(unpickler: pickle.Unpickler) -> Any:
    large = unpickler.load()
    unpickler.load()  # The shared objects, which the unpickler's memo keeps.
    for container in large:
        for items in iter(unpickler.load, None):
            if isinstance(container, dict):
                dict.update(container, zip(items[::2], items[1::2], strict=True))
            else:
                (container.extend if isinstance(container, list) else container.update)(items)
    for container, factory in zip(large, unpickler.load(), strict=True):
        if factory is not None:
            container.default_factory = factory
    return unpickler.load()


def _find(state: Any, left_alone: Container[int]) -> list[Any]:
    """Only where the pickler is sure to go too."""
    found, seen, waiting = [], set(), deque([state])
    room = _MOST_SEARCHED
    while waiting:
        value = waiting.popleft()
        if id(value) in seen or id(value) in left_alone:
            continue
        seen.add(id(value))
        if type(value) in _FILLABLE and len(value) >= _LARGE_ITEMS:
            found.append(value)
        else:
            children = list(islice(_children(value), room))
            room -= len(children)
            waiting += (child for child in children if type(child) not in _NUMBERS and type(child) is not str)
    return found


def _children(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind in _DICTS:
        return value.values()
    if kind in (list, tuple):
        return value
    is_pickled_as_usual = (
        kind.__module__ != "builtins"
        and not isinstance(value, type | type(sys))
        and kind not in copyreg.dispatch_table
        and all(getattr(kind, name, None) is getattr(object, name, None) for name in _PICKLING_METHODS)
    )
    return vars(value).values() if is_pickled_as_usual and kind.__dictoffset__ else ()


def _note_shared(container: Any, shared: dict[int, Any]) -> bool:
    """Adds what has other references too. False if that is most of it, or if anything in it is not plain data."""
    own: dict[int, Any] = {}
    holder = [object()]
    (alone,) = _reference_counts(holder.copy())
    for level in _slices(container):
        while level := [item for item in level if type(item) not in _NUMBERS]:
            if not _PLAIN.issuperset(map(type, level)):
                return False
            counts = _reference_counts(level)
            if max(counts) > alone:
                new = {id(item): item for item in compress(level, map(alone.__lt__, counts)) if id(item) not in own}
                own |= new
                level = [*compress(level, map(alone.__ge__, counts)), *new.values()]
            level = list(chain.from_iterable(_items(item) for item in level if type(item) in _CONTAINERS))
        if len(own) > len(container) // 4:
            return False
    shared |= own
    return True


def _reference_counts(objects: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


def _items(container: Any) -> Iterator[Any]:
    """Of a dict, each key and then its value."""
    return chain.from_iterable(container.items()) if isinstance(container, dict) else iter(container)


def _slices(container: Any) -> Iterator[list[Any]]:
    items = _items(container)
    return iter(lambda: list(islice(items, _SLICE_ITEMS)), [])
