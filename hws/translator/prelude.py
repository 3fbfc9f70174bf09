"""Built-in functions and methods, written in the Python that compiles. They are inlined like a user's functions.

`calls` finds them by their names.
"""

from __future__ import annotations

import math
import struct
import sys
from typing import Any

import numpy as np

#: Since Python 3.12, `sum` keeps the rounding errors of floats and adds them at the end. Since 3.14 it does so for
#: the ints that it adds to a float too.
_COMPENSATES, _COMPENSATES_INTS = sys.version_info >= (3, 12), sys.version_info >= (3, 14)
_ABSENT = object()
#: Python sorts a longer list sooner.
LONGEST_INSERTION_SORT = 24
_LONGEST_BLOCK = 128
#: Some versions of NumPy sum a longer array in parts, and some do not.
_NUMPY_BUFFER = np.getbufsize()


def raise_as(function: Any, *arguments: Any) -> Any:
    """The translator's own: Python makes a call that fails, so the error is in its own words."""


def builtin_sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(start, str | bytes):
        raise_as(sum, (), start)
    total, lost = start * 1.0 if type(start) is float else start, 0.0  # Python's too is a new float.
    for item in items:
        is_compensated = type(item) is float or (_COMPENSATES_INTS and isinstance(item, int))
        if _COMPENSATES and type(total) is float and is_compensated:
            item = float(item)
            rounded = total + item
            lost += (total - rounded) + item if abs(total) >= abs(item) else (item - rounded) + total
            total = rounded
        else:
            total = total + item
    return total + lost if _COMPENSATES and lost and math.isfinite(lost) else total


def builtin_min(items: Any, /, *, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(items, key, default, min)


def builtin_max(items: Any, /, *, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(items, key, default, max)


def _extreme(items: Any, key: Any, default: Any, function: Any) -> Any:
    is_empty = True
    for item in items:
        measure = item if key is None else key(item)
        if is_empty or (measure > record if function is max else measure < record):  # type: ignore[has-type]  # noqa: F821
            is_empty, best, record = False, item, measure  # noqa: F841
    if not is_empty:
        return best
    if default is _ABSENT:
        raise_as(function, ())
    return default


def builtin_any(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def builtin_all(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def builtin_divmod(left: Any, right: Any, /) -> Any:
    return left // right, left % right


def builtin_set(items: Any = (), /) -> Any:
    return {item for item in items}  # noqa: C416


def builtin_map(function: Any, items: Any, /) -> Any:
    return (function(item) for item in items)


def builtin_sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    made = list(items)
    list_sort(made, key=key, reverse=reverse)
    return made


def list_sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    keys = items if key is None else [key(item) for item in items]
    if len(items) > LONGEST_INSERTION_SORT or not all(is_ordered(measure) for measure in keys):
        order, before = order_by_python(keys, reverse), list(items)
        for at in range(len(items)):
            low, high = order[4 * at] | order[4 * at + 1] << 8, order[4 * at + 2] | order[4 * at + 3] << 8
            items[at] = before[low | high << 16]
        return
    for end in range(1, len(items)):
        place, item, measure = end, items[end], keys[end]
        while place and (keys[place - 1] < measure if reverse else measure < keys[place - 1]):
            place -= 1
        for at in range(end, place, -1):
            items[at], keys[at] = items[at - 1], keys[at - 1]
        items[place], keys[place] = item, measure


def is_ordered(value: Any) -> Any:
    """The translator's own: false of NaN, whose place depends on the way of sorting, and of what may hold one."""


def order_by_python(keys: Any, reverse: bool) -> bytes:
    """The interpreter runs this. It gives the places of the keys in their order, each as four bytes."""
    return struct.pack(f"<{len(keys)}I", *sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse))


def list_reverse(items: Any, /) -> None:
    for at in range(len(items) // 2):
        items[at], items[-1 - at] = items[-1 - at], items[at]


def list_count(items: Any, sought: Any, /) -> int:
    return sum(1 for item in items if sought in (item,))


def list_index(items: Any, sought: Any, /) -> int:
    for at, item in enumerate(items):
        if sought in (item,):
            return at
    return raise_as(tuple.index, (), sought) if isinstance(items, tuple) else raise_as(list.index, [], sought)


def list_copy(items: Any, /) -> Any:
    return list(items)


def copy_table(table: Any, /, **more: Any) -> Any:
    made = {key: item for key, item in table.items()}  # noqa: C416
    made.update(more)
    return made


def set_update(members: Any, items: Any, /) -> None:
    for item in items:
        members.add(item)


def counter_update(counts: Any, items: Any, /) -> None:
    if isinstance(items, dict):
        is_copy = not counts
        for key, count in items.items():
            counts[key] = count if is_copy else count + counts.get(key, 0)
    elif items is not None:
        for key in items:
            counts[key] = counts.get(key, 0) + 1


def dict_update(table: Any, items: Any, /) -> None:
    if isinstance(items, dict):
        for key, item in items.items():
            table[key] = item
    else:
        for key, item in items:
            table[key] = item


def str_join(separator: Any, items: Any, /) -> Any:
    joined = separator[:0]
    for at, item in enumerate(items):
        if isinstance(separator, str) and not isinstance(item, str):
            raise_as(str.join, separator, [""] * at + [item])
        joined = joined + separator + item if at else joined + item
    return joined


tuple_count, tuple_index, bytes_join = list_count, list_index, str_join


def str_translate(text: str, table: Any, /) -> str:
    changed = ""
    for character in text:
        found = table.get(ord(character), character) if type(table) is dict else _translated(character, table)
        if found is not None:
            changed += found if isinstance(found, str) else chr(found)
    return changed


def _translated(character: str, table: Any) -> Any:
    try:
        return table[ord(character)]
    except LookupError:
        return character


def rsplit(text: Any, sep: Any, maxsplit: int = -1) -> Any:
    pieces: list[Any] = []
    while len(pieces) != maxsplit and (sep in text or not sep):
        text, _, last = text.rpartition(sep)
        pieces.append(last)
    pieces.append(text)
    pieces.reverse()
    return pieces


def array_fill(array: Any, item: Any, /) -> None:
    array[:] = item


def pairwise(items: Any, /) -> Any:
    last: list[Any] = []
    return (_next_pair(last, item) for item in items if last or last.extend((item,)))  # type: ignore[func-returns-value]


def _next_pair(last: list[Any], item: Any) -> Any:
    earlier, last[0] = last[0], item
    return earlier, item


def bisect_left(items: Any, sought: Any, /) -> int:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if items[middle] < sought else (low, middle)
    return low


def bisect_right(items: Any, sought: Any, /) -> int:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if sought < items[middle] else (middle + 1, high)
    return low


# NumPy's functions of one flat array.


def flat(array: Any) -> Any:
    """The translator's own: the array, or a refusal."""


def zero_of_sum(array: Any) -> Any:
    """The translator's own: 0, in the type that NumPy sums this array in."""


def by_numpy(function: Any, array: Any) -> Any:
    """The translator's own: a call of NumPy."""


def array_searchsorted(array: Any, sought: Any, /, side: str = "left") -> Any:
    """NaN is the largest number, and a plain float is a float64."""
    if isinstance(sought, tuple | list):
        flat(sought)  # Refused, since the result would be a new array.
    if side not in ("left", "right"):
        raise_as(np.searchsorted, array, sought, side)
    array, sought = flat(array), np.float64(sought) if type(sought) is float else sought
    low, high = 0, len(array)
    while low < high:
        middle = (low + high) // 2
        first, second = (array[middle], sought) if side == "left" else (sought, array[middle])
        is_less = bool(first < second or (second != second and first == first))
        low, high = (middle + 1, high) if is_less == (side == "left") else (low, middle)
    return np.int64(low)


def array_sum(array: Any, /) -> Any:
    """In NumPy's order: a long array is halved again and again, and the halves' sums are added."""
    array = flat(array)
    if len(array) <= _LONGEST_BLOCK:
        return zero_of_sum(array) + _sum_of_block(array)
    if len(array) > _NUMPY_BUFFER:
        return by_numpy(np.sum, array)
    waiting = [(0, len(array))]
    sums: list[Any] = []
    while waiting:
        start, count = waiting.pop()
        if count > _LONGEST_BLOCK:
            half = count // 2 - count // 2 % 8
            waiting += [(0, 0), (start + half, count - half), (start, half)]
        else:
            sums.append(_sum_of_block(array[start : start + count]) if count else sums.pop() + sums.pop())
    return zero_of_sum(array) + sums[0]


def _sum_of_block(array: Any) -> Any:
    """Eight running sums, and then what is left over."""
    total, whole = zero_of_sum(array), len(array) - len(array) % 8
    if whole:
        a = b = c = d = e = f = g = h = total
        for at in range(0, whole, 8):
            a, b, c, d = a + array[at], b + array[at + 1], c + array[at + 2], d + array[at + 3]
            e, f, g, h = e + array[at + 4], f + array[at + 5], g + array[at + 6], h + array[at + 7]
        total = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for at in range(whole, len(array)):
        total += array[at]
    return total


def array_mean(array: Any, /) -> Any:
    total = array_sum(array)
    if isinstance(total, np.floating):
        return type(total)(np.float64(total) / len(array))
    # NumPy adds integers as floats, which is the same while their sums are exact.
    if sum(abs(float(item)) for item in array) > 2**53:
        return by_numpy(np.mean, array)
    return np.float64(total) / len(array)


def _place_of_extreme(array: Any, function: Any) -> Any:
    array = flat(array)
    if not len(array):
        raise_as(function, array)
    is_max = function is np.max or function is np.argmax
    best, record = 0, array[0]
    for at, item in enumerate(array):
        if not (item <= record if is_max else item >= record):
            if item != item:
                return np.int64(at)
            best, record = at, item
    return np.int64(best)


def array_argmin(array: Any, /) -> Any:
    return _place_of_extreme(array, np.argmin)


def array_argmax(array: Any, /) -> Any:
    return _place_of_extreme(array, np.argmax)


def array_min(array: Any, /) -> Any:
    return array[_place_of_extreme(array, np.min)]


def array_max(array: Any, /) -> Any:
    return array[_place_of_extreme(array, np.max)]
