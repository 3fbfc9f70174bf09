"""Built-in functions and methods, written in the Python that compiles. They are inlined like a user's functions."""

from __future__ import annotations

import math
import sys
from typing import Any

#: Since Python 3.12, `sum` keeps the rounding errors of floats and adds them at the end.
_COMPENSATES = sys.version_info >= (3, 12)
_ABSENT = object()
_EMPTY = "arg is an empty sequence" if sys.version_info < (3, 12) else "iterable argument is empty"


def sum_(items: Any, /, start: Any = 0) -> Any:
    total, lost = start, 0.0
    for item in items:
        if _COMPENSATES and type(total) is float and type(item) is float:
            rounded = total + item
            lost += (total - rounded) + item if abs(total) >= abs(item) else (item - rounded) + total
            total = rounded
        else:
            total = total + item
    return total + lost if _COMPENSATES and lost and math.isfinite(lost) else total


def min_(items: Any, /, *, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(items, key, default, "min")


def max_(items: Any, /, *, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(items, key, default, "max")


def _extreme(items: Any, key: Any, default: Any, name: str) -> Any:
    is_empty = True
    for item in items:
        measure = item if key is None else key(item)
        if is_empty or (measure > record if name == "max" else measure < record):  # type: ignore[has-type]  # noqa: F821
            is_empty, best, record = False, item, measure  # noqa: F841
    if not is_empty:
        return best
    if default is _ABSENT:
        raise ValueError(f"{name}() {_EMPTY}")
    return default


def any_(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def divmod_(left: Any, right: Any, /) -> Any:
    return left // right, left % right


def set_(items: Any = (), /) -> Any:
    return {item for item in items}  # noqa: C416


def map_(function: Any, items: Any, /) -> Any:
    return (function(item) for item in items)


def sorted_(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    made = list(items)
    list_sort(made, key=key, reverse=reverse)
    return made


def list_sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    """A stable merge sort. It gives Python's order wherever there is only one, so it refuses NaN."""
    keys = [item if key is None else key(item) for item in items]
    for measure in keys:
        if measure != measure:
            raise ValueError("compiled code cannot sort NaN, whose place is an accident of Python; leave it out first")
    count, width = len(items), 1
    order, merged = list(range(count)), list(range(count))
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for at in range(start, end):
                if left < middle and right < end:
                    first, second = keys[order[left]], keys[order[right]]
                    takes_right = bool(first < second if reverse else second < first)
                else:
                    takes_right = right < end
                merged[at] = order[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        order, merged, width = merged, order, 2 * width
    before = list(items)
    for at in range(count):
        items[at] = before[order[at]]


def list_reverse(items: Any, /) -> None:
    for at in range(len(items) // 2):
        items[at], items[-1 - at] = items[-1 - at], items[at]


def list_count(items: Any, sought: Any, /) -> int:
    return sum(1 for item in items if item == sought)


def list_index(items: Any, sought: Any, /) -> int:
    for at, item in enumerate(items):
        if item == sought:
            return at
    raise ValueError("tuple.index(x): x not in tuple" if isinstance(items, tuple) else f"{sought!r} is not in list")


def list_copy(items: Any, /) -> Any:
    return list(items)


def set_update(members: Any, items: Any, /) -> None:
    for item in items:
        members.add(item)


def counter_update(counts: Any, items: Any, /) -> None:
    if isinstance(items, dict):
        for key, count in items.items():
            counts[key] = count + counts.get(key, 0)
    else:
        for key in items:
            counts[key] = counts.get(key, 0) + 1


def dict_update(table: Any, items: Any, /) -> None:
    if isinstance(items, dict):
        for key, item in items.items():
            table[key] = item
    else:
        for key, item in items:
            table[key] = item


def text_join(separator: Any, items: Any, /) -> Any:
    joined, is_first = separator[:0], True
    for item in items:
        joined = joined + item if is_first else joined + separator + item
        is_first = False
    return joined


def text_translate(text: str, table: Any, /) -> str:
    changed = ""
    for character in text:
        found = table.get(ord(character), character)
        if found is not None:
            changed += found if isinstance(found, str) else chr(found)
    return changed


def text_rsplit(text: Any, sep: Any, maxsplit: int = -1) -> Any:
    pieces = []
    while len(pieces) != maxsplit and (sep in text or not sep):
        text, _, last = text.rpartition(sep)
        pieces.append(last)
    pieces.append(text)
    pieces.reverse()
    return pieces


def array_fill(array: Any, item: Any, /) -> None:
    array[:] = item
