"""The `generate()` of a filter or a reader, and how far it has come."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from hws.batches import Batch, Records, Wait
from hws.errors import InputError, TopologyError
from hws.filter import Filter
from hws.scheduler.runtime.clock import Pace
from hws.scheduler.runtime.context import Context, Owner
from hws.scheduler.runtime.ports import Ports

_HOW_TO_RESUME = (
    'set `resume = "replay"` on the class if it yields the same every time, or `resume = "attributes"` if it '
    "keeps its place in attributes that it updates before each yield"
)


class Exhausted:
    """Follows the last item, so that a loop needs no other test for the end."""


EXHAUSTED = Exhausted()
_NOT_RECORDS = {Batch, Records, Wait, Exhausted}


class Generator:
    def __init__(self, context: Context, source: Any, where: str, *, exists: bool = True) -> None:
        """`source` is the filter or the reader."""
        if exists and context.journal and source.resume not in ("replay", "attributes"):
            name = type(source).__name__
            raise TopologyError(f"{where}: {name}.generate() cannot go on from a checkpoint; {_HOW_TO_RESUME}")
        self.source = source
        self.exists = exists
        self.clock = context.link.now
        self.endless_sources = context.sources
        #: Items so far, less the waits, which need not repeat.
        self.taken = 0
        self.is_exhausted = not exists
        self.wakes_at = math.inf
        self._iterable: Any = None
        self._items: Iterator[Any] | None = None

    def items(self) -> Iterator[Any]:
        if self._items is None:
            self._iterable = self.source.generate()
            self._items = chain(() if self._iterable is None else self._iterable, [EXHAUSTED])
        return self._items

    def take_one(self) -> Any:
        item = next(self.items())
        if item is not EXHAUSTED and type(item) is not Wait:
            self.taken += 1
        return item

    def may_be_endless(self) -> bool:
        return not self.is_exhausted and self.source.endless is not False

    def must_end(self) -> bool:
        """The job was told to drain, and this is not a source that ends by itself."""
        return self.endless_sources.must_end and self.may_be_endless()

    def is_waiting(self) -> bool:
        if self.wakes_at != math.inf and self.clock() >= self.wakes_at:
            self.wakes_at = math.inf
        return self.wakes_at != math.inf

    def wait(self, item: Wait) -> None:
        self.wakes_at = self.clock() + min(item.seconds, 1e9)

    def close(self) -> None:
        self.is_exhausted, self.wakes_at = True, math.inf
        if hasattr(self._iterable, "close"):
            self._iterable.close()

    def save(self) -> tuple[int, bool]:
        return self.taken, self.is_exhausted

    def restore(self, saved: tuple[int, bool]) -> None:
        self.taken, self.is_exhausted = saved
        if self.taken and not self.is_exhausted and self.source.resume == "replay":
            again = (item for item in self.items() if type(item) is not Wait)
            if next(islice(again, self.taken - 1, None), EXHAUSTED) is EXHAUSTED:
                problem = f"it had yielded {self.taken} items, and now ends sooner"
                raise InputError(f"generate() cannot be replayed: {problem}")


class FilterGenerator(Generator):
    """A filter's own, whose items go to its port "out"."""

    def __init__(self, context: Context, owner: Owner, ports: Ports) -> None:
        super().__init__(context, owner.filter, owner.spec.where, exists=owner.spec.use.overrides(Filter, "generate"))
        self.owner = owner
        self.ports = ports
        self.pace = Pace(self.clock)

    def run(self, deadline: float) -> bool:
        """True unless it only waits."""
        if self.must_end():
            self.close()
            return True
        if self.is_waiting():
            return False
        owner, pace, items = self.owner, self.pace, self.items()
        send = self.ports.senders.get("out", owner.filter.send)
        before, now = self.taken, self.clock()
        while True:
            count = 0
            for count, item in enumerate(islice(items, pace.stride), 1):
                if type(item) not in _NOT_RECORDS:
                    send(item)
                elif type(item) is Wait:
                    self.taken += count - 1
                    self.wait(item)
                    # It may have called send() itself.
                    return self.taken > before or self.ports.has_unsent()
                else:
                    self._send_many(item)
                if owner.must_yield:
                    break
            self.taken += count
            now = pace.lap(now)
            if now >= deadline or self.is_exhausted or not owner.takes_input:
                return True

    def _send_many(self, item: Batch | Records | Exhausted) -> None:
        if isinstance(item, Batch):
            self.ports.send_batch(item.data, "out")
        elif isinstance(item, Records):
            for record in item.items:
                self.source.send(record)
        else:
            self.close()
