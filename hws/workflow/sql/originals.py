"""Keeps the values that SQL sees in another form, on disk, so that a query can give them back as they were."""

from __future__ import annotations

import hashlib
import marshal
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hws.errors import InputError
from hws.support.spill import SpillFile
from hws.workflow.sql import forms, syntax

#: SQL sees a value that it only carries as this text and the value's offset in the file.
_REFERENCE = f"{syntax.ORIGIN}value:"
#: In place of an offset: the original is what SQL gives.
_UNCHANGED = -1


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
    first, second = forms.nearest(first), forms.nearest(second)
    return _key(first) == _key(second) or (first == second) is True


def _key(value: Any) -> bytes:
    try:
        data = marshal.dumps(value, 2)  # Later versions, like pickle, depend on which objects are shared.
    except ValueError:
        data = ascii(value).encode()
    return hashlib.blake2b(data, digest_size=16).digest()
