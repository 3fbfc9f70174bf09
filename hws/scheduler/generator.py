"""The `generate()` of a filter or a reader, and how far it has come."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from hws.errors import InputError


class Exhausted:
    """Follows the last item, so that a loop needs no other test for the end."""


EXHAUSTED = Exhausted()


class Generator:
    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.taken = 0
        self.exhausted = False
        self._source: Any = None
        self._items: Iterator[Any] | None = None

    def items(self) -> Iterator[Any]:
        if self._items is None:
            self._source = self.owner.generate()
            self._items = chain(() if self._source is None else self._source, [EXHAUSTED])
        return self._items

    def close(self) -> None:
        self.exhausted = True
        if hasattr(self._source, "close"):
            self._source.close()

    def save(self) -> tuple[int, bool]:
        return self.taken, self.exhausted

    def restore(self, saved: tuple[int, bool]) -> None:
        self.taken, self.exhausted = saved
        if self.taken and not self.exhausted and self.owner.resume == "replay":
            last = next(islice(self.items(), self.taken - 1, None), EXHAUSTED)
            if last is EXHAUSTED:
                raise InputError(
                    f"generate() cannot be replayed: it had yielded {self.taken} items, and now ends sooner"
                )
