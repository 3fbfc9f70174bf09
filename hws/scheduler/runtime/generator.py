"""The `generate()` of a filter or a reader, and how far it has come."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from hws.batches import Batch, Records, Wait
from hws.errors import InputError
from hws.filter import Filter
from hws.scheduler.runtime.pace import Pace

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task


class Exhausted:
    """Follows the last item, so that a loop needs no other test for the end."""


EXHAUSTED = Exhausted()
_NOT_RECORDS = {Batch, Records, Wait, Exhausted}


class Generator:
    def __init__(self, task: Task, owner: Any) -> None:
        self.task = task
        self.owner = owner
        #: Items so far, less the waits, which need not repeat.
        self.taken = 0
        self.exhausted = False
        self.wakes_at = math.inf
        self._source: Any = None
        self._items: Iterator[Any] | None = None

    def items(self) -> Iterator[Any]:
        if self._items is None:
            self._source = self.owner.generate()
            self._items = chain(() if self._source is None else self._source, [EXHAUSTED])
        return self._items

    def may_be_endless(self) -> bool:
        return not self.exhausted and self.owner.endless is not False

    def must_end(self) -> bool:
        """The job was told to drain, and this is not a source that ends by itself."""
        return self.task.rank.draining and self.may_be_endless()

    def is_waiting(self) -> bool:
        if self.wakes_at != math.inf and self.task.clock() >= self.wakes_at:
            self.wakes_at = math.inf
        return self.wakes_at != math.inf

    def wait(self, item: Wait) -> None:
        self.wakes_at = self.task.clock() + min(item.seconds, 1e9)

    def close(self) -> None:
        self.exhausted, self.wakes_at = True, math.inf
        if hasattr(self._source, "close"):
            self._source.close()

    def save(self) -> tuple[int, bool]:
        return self.taken, self.exhausted

    def restore(self, saved: tuple[int, bool]) -> None:
        self.taken, self.exhausted = saved
        if self.taken and not self.exhausted and self.owner.resume == "replay":
            again = (item for item in self.items() if type(item) is not Wait)
            if next(islice(again, self.taken - 1, None), EXHAUSTED) is EXHAUSTED:
                raise InputError(
                    f"generate() cannot be replayed: it had yielded {self.taken} items, and now ends sooner"
                )


class Source(Generator):
    """A filter's own generator, whose items go to its port "out"."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, task.filter)
        self.exists = task.spec.use.overrides(Filter, "generate")
        self.exhausted = not self.exists
        self.pace = Pace(task.clock)

    def run(self, deadline: float) -> bool:
        """True unless it only waits."""
        if self.must_end():
            self.close()
            return True
        if self.is_waiting():
            return False
        task, pace, items = self.task, self.pace, self.items()
        send = task.ports.senders.get("out", task.filter.send)
        before, now = self.taken, task.clock()
        while True:
            count = 0
            for count, item in enumerate(islice(items, pace.stride), 1):
                if type(item) not in _NOT_RECORDS:
                    send(item)
                elif type(item) is Wait:
                    self.taken += count - 1
                    self.wait(item)
                    # It may have called send() itself.
                    return self.taken > before or not all(outlet.is_empty() for outlet in task.outlets)
                else:
                    self._send_many(item)
                if task.must_yield:
                    break
            self.taken += count
            now = pace.lap(now)
            if now >= deadline or self.exhausted or task.halting:
                return True

    def _send_many(self, item: Batch | Records | Exhausted) -> None:
        if isinstance(item, Batch):
            self.task.ports.send_batch(item.data, "out")
        elif isinstance(item, Records):
            for record in item.items:
                self.task.filter.send(record)
        else:
            self.close()
