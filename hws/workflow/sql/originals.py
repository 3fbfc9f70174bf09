"""The forms in which SQL can see a column of Python values, and the originals that a query gives back for them.

A column takes the first form that holds all of its values. Those that the form changes are kept on disk.
"""

from __future__ import annotations

import datetime
import decimal
import hashlib
import marshal
import numbers
import pickle
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from pickle import dumps
from typing import Any

from hws import batches, nanoseconds
from hws.errors import InputError
from hws.support import digests
from hws.support.spill import SpillFile
from hws.workflow.sql import syntax

#: Values of just one of these types come back from SQL as they were.
_EXACT_TYPES = (bool, int, float, str, bytes, datetime.date)
_HUGEINT_LIMIT = 10**38
#: SQL sees a value that it only carries as this text and the value's offset in the file.
_REFERENCE = f"{syntax.ORIGIN}value:"
#: In place of an offset: the original is what SQL gives.
_UNCHANGED = -1


@dataclass(frozen=True)
class Form:
    #: Gets each value but None. Raises ValueError, TypeError or OverflowError for a value that the form cannot hold.
    convert: Callable[[Any], Any] | None
    #: Whether SQL gives back the very value.
    is_exact: bool
    #: What SQL must cast the converted values to.
    sql_type: str | None = None


def forms_for(types: Collection[type], carried: Form | None) -> list[Form]:
    """`carried` is the form of a column that the query never looks at."""
    kinds = set(types) - {type(None)}
    exact = [Form(None, is_exact=True)] if len(kinds) <= 1 and kinds <= set(_EXACT_TYPES) else []
    if carried:
        return [*exact, carried]
    if kinds == {int}:
        exact += [Form(_hugeint_text, True, "hugeint"), Form(str, True, "varint")]
    are_numbers = all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds)
    as_float = [Form(float, is_exact=False)] if are_numbers else []
    return [*exact, Form(nearest, is_exact=False), *as_float, Form(_text, is_exact=False)]


def nearest(value: Any) -> Any:
    """What SQL has for such a value: text for a file, a list for an array, a tuple or a set."""
    if isinstance(value, PurePath):
        return str(value)
    if batches.is_array(value) and value.dtype.kind in "biufU" and value.dtype.char != "g":
        return value.tolist()
    if isinstance(value, list | tuple) or (batches.is_array(value) and value.ndim):
        return list(map(nearest, value))
    if isinstance(value, set | frozenset):
        return sorted(map(nearest, value), key=repr)
    if isinstance(value, dict):
        return {name: nearest(item) for name, item in value.items()}
    if hasattr(value, "dtype") and hasattr(value, "item"):
        return nanoseconds.from_numpy(value) if value.dtype.kind in "mM" else value.item()
    return value


def _hugeint_text(value: int) -> str:
    if abs(value) >= _HUGEINT_LIMIT:
        raise OverflowError
    return str(value)


def _text(value: Any) -> str:
    """Equal for equal values, which is all that SQL can ask of an object."""
    if isinstance(value, str | PurePath | numbers.Number | datetime.date):
        return str(value).encode(errors="backslashreplace").decode()
    return f"{type(value).__name__} {digests.of_bytes(dumps(value)).hex()[:32]}"


class ValueFile:
    """Pickled values by their offsets, and the texts that stand for them in SQL."""

    def __init__(self, folder: str) -> None:
        self.file = SpillFile(folder)
        self.has_references = False

    def add(self, packed: bytes) -> int:
        return self.file.append(packed)

    def get(self, offset: int) -> Any:
        return pickle.loads(self.file.read(offset)[0])

    def close(self) -> None:
        self.file.close()

    def reference_to(self, value: Any) -> str:
        self.has_references = True
        return f"{_REFERENCE}{self.add(pickle.dumps(value))}"

    def resolve(self, text: str) -> Any:
        return self.get(int(text.removeprefix(_REFERENCE))) if text.startswith(_REFERENCE) else text


class Originals:
    """Finds the values of one column, and the items in them, by what SQL gives for them."""

    def __init__(self, name: str, file: ValueFile, pairs: Callable[[], Iterable[tuple[Any, Any]]]) -> None:
        """`pairs` gives each row's value, and what SQL gives for it."""
        self.name = name
        self.file = file
        self.offsets: dict[bytes, int] = {}
        #: SQL may give one thing for two values, such as 1 and 1.0. Then only the row's number tells them apart.
        self.by_row: dict[tuple[int, bytes], int] = {}
        #: The keys of such values that are not even equal.
        self.ambiguous: set[bytes] = set()
        #: The keys that also stand for a value that SQL has not changed.
        self.unchanged: set[bytes] = set()
        unchanged = sum(not self._add(number, *pair) for number, pair in enumerate(pairs()) if pair[0] is not None)
        if self.offsets and unchanged:
            for number, (original, seen) in enumerate(pairs()):
                self._add_unchanged(number, original, seen)

    def _add(self, number: int, original: Any, seen: Any) -> bool:
        """Returns whether SQL has changed it."""
        if (packed := pickle.dumps(original)) == pickle.dumps(seen):
            return False
        if (key := _key(seen)) not in self.offsets:
            self.offsets[key] = self.file.add(packed)
        elif pickle.dumps(first := self.file.get(self.offsets[key])) != packed:
            self.by_row[number, key] = self.file.add(packed)
            if not _are_equal(first, original):
                self.ambiguous.add(key)
        for item, its_form in _items(original, seen):
            self._add(number, item, its_form)
        return True

    def _add_unchanged(self, number: int, original: Any, seen: Any) -> None:
        if (key := _key(seen)) in self.offsets and pickle.dumps(original) == pickle.dumps(seen):
            self.by_row[number, key] = _UNCHANGED
            self.unchanged.add(key)


def restore(value: Any, columns: Sequence[tuple[Originals, int | None]]) -> Any:
    """The original of a value of these columns, each with the number of its row if that is known."""
    if value is None:
        return None
    key = _key(value)
    for originals, number in columns:
        if key not in originals.offsets:
            continue
        if number is not None:
            offset = originals.by_row.get((number, key), originals.offsets[key])
        elif key in originals.unchanged:
            offset = _UNCHANGED
        elif key in originals.ambiguous:
            raise InputError(
                f'column "{originals.name}" has different values that are all {value!r:.80} to SQL; '
                "give them a type that SQL has, in a map before the query"
            )
        else:
            offset = originals.offsets[key]
        return value if offset == _UNCHANGED else originals.file.get(offset)
    if isinstance(value, dict):
        return {name: restore(item, columns) for name, item in value.items()}
    return [restore(item, columns) for item in value] if isinstance(value, list) else value


def _items(original: Any, seen: Any) -> Iterable[tuple[Any, Any]]:
    """The items that a query may take out of a list or a dict. A number is the same number to SQL."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(original, list | tuple) and isinstance(seen, list):
        pairs = zip(original, seen, strict=False)
    elif isinstance(original, dict) and isinstance(seen, dict):
        pairs = ((item, seen.get(name)) for name, item in original.items())
    return (pair for pair in pairs if type(pair[0]) not in (int, float, str))


def _are_equal(first: Any, second: Any) -> bool:
    first, second = nearest(first), nearest(second)
    return _key(first) == _key(second) or (first == second) is True


def _key(value: Any) -> bytes:
    try:
        data = marshal.dumps(value, 2)  # Later versions, like pickle, depend on which objects are shared.
    except ValueError:
        data = ascii(value).encode()
    return hashlib.blake2b(data, digest_size=16).digest()
