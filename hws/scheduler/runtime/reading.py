"""Input that has no producers: the `generate()` of a reader or a filter, and a subscription.

A reader runs only when its consumer is ready.
"""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from hws.batches import Batch, Records, Wait
from hws.errors import InputError, TopologyError
from hws.parts import BuiltInReader
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.clock import Pace
from hws.scheduler.runtime.context import Context, Owner
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.outlet import Ports
from hws.scheduler.state import pickling
from hws.topology.construct import construct

_HOW_TO_RESUME = (
    'set `resume = "replay"` on the class if it yields the same every time, or `resume = "attributes"` if it '
    "keeps its place in attributes that it updates before each yield"
)


class _Exhausted:
    """Follows the last item, so that a loop needs no other test for the end."""


_EXHAUSTED = _Exhausted()
_NOT_RECORDS = {Batch, Records, Wait, _Exhausted}


class Generator:
    """A `generate()`, and how far it has come."""

    def __init__(self, context: Context, source: Any, where: str, *, exists: bool = True) -> None:
        """`source` is the filter or the reader."""
        if exists and context.journal and source.resume not in ("replay", "attributes"):
            name = type(source).__name__
            raise TopologyError(f"{where}: {name}.generate() cannot go on from a checkpoint; {_HOW_TO_RESUME}")
        self.source = source
        self.exists = exists
        self.clock = context.link.now
        self.pace = Pace(context.link)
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
            self._items = chain(() if self._iterable is None else self._iterable, [_EXHAUSTED])
        return self._items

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
            if next(islice(again, self.taken - 1, None), _EXHAUSTED) is _EXHAUSTED:
                problem = f"it had yielded {self.taken} items, and now ends sooner"
                raise InputError(f"generate() cannot be replayed: {problem}")

    def send_until(self, deadline: float, owner: Owner, ports: Ports) -> bool:
        """For a filter's own, whose items go to its port "out". True unless it only waits."""
        if self.must_end():
            self.close()
            return True
        if self.is_waiting():
            return False
        pace, items, send = self.pace, self.items(), ports.senders.get("out", self.source.send)
        before, now = self.taken, self.clock()
        while True:
            count = 0
            for count, item in enumerate(islice(items, pace.stride), 1):
                if type(item) not in _NOT_RECORDS:
                    send(item)
                elif type(item) is Batch:
                    ports.send_batch(item.data, "out")
                elif type(item) is Records:
                    for record in item.items:
                        self.source.send(record)
                elif type(item) is Wait:
                    self.taken += count - 1
                    self.wait(item)
                    return self.taken > before or ports.has_unsent()  # It may have called send() itself.
                else:
                    self.close()
                if owner.must_yield:
                    break
            self.taken += count
            now = pace.lap(now)
            if now >= deadline or self.is_exhausted or not owner.takes_input:
                return True


class ReadFeed(Feed):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        plan, use = context.plan, stream.spec.read
        assert use
        self.reader = construct(
            use,
            **self.names | plan.told_to_reader(stream, owner.instance),
            **({} if stream.spec.decoders else owner.intake.told_to_reader()),
            log=context.logs.for_instance(*owner.key),
            run_dir=context.logs.run_dir,
            memory=context.memory,
        )
        self.generator = Generator(context, self.reader, stream.spec.where)
        #: How many records the reader's last item had, or 0 if it came before a resume.
        self.item_length = 0

    def start(self) -> None:
        super().start()
        self.reader.start()

    def fetch(self) -> bool:
        generator, reader = self.generator, self.reader
        is_stopping = generator.must_end() or self.is_cut_off
        if generator.is_exhausted or (generator.is_waiting() and not is_stopping):
            return False
        if is_stopping:
            reader.stopping = True
        # An endless reader that is told to stop still gives what it already has, until it next waits.
        item: Any = _EXHAUSTED if reader.halted or (is_stopping and not reader.endless) else next(generator.items())
        if item is _EXHAUSTED or (is_stopping and type(item) is Wait):
            generator.close()
            return True
        if type(item) is Wait:
            generator.wait(item)
            return False
        generator.taken += 1
        if type(item) is Batch:
            self.item_length = len(item.data)
            if item.stands_for is not None:
                self.record_count += item.stands_for - len(item.data)
            self.take_batch(item.data)
        else:
            records = item.items if type(item) is Records else [item]
            self.item_length = len(records)
            self.take(records)
        return True

    def locate(self, record: Any, from_end: int) -> str | None:
        if not (self.item_length and isinstance(self.reader, BuiltInReader)):
            return None
        return self.reader.place_of_record(self.item_length + from_end)

    def may_be_endless(self) -> bool:
        return not self.is_waiting_for_port and self.generator.may_be_endless()

    def stream_counts(self) -> dict[str, int]:
        return {"records": self.record_count, "bytes": int((self.progress() or (0, 0))[0])}

    def progress(self) -> tuple[float, float] | None:
        known = self.reader.progress()
        return (known[1], known[1]) if known and self.generator.is_exhausted else known

    def wakes_at(self) -> float:
        return self.generator.wakes_at

    def is_exhausted(self) -> bool:
        return self.generator.is_exhausted and not self.current_records

    def finish(self) -> None:
        self.generator.close()
        self.reader.finish()
        super().finish()

    def save(self) -> dict[str, Any]:
        return {**super().save(), "reader": pickling.capture(self.reader), "generator": self.generator.save()}

    def replay(self, saved: dict[str, Any]) -> None:
        self.generator.restore(saved["generator"])

    def restore(self, saved: dict[str, Any]) -> None:
        pickling.restore(self.reader, saved["reader"])
        self.reader.stopping = False
        super().restore(saved)


class SubscriptionFeed(Feed):
    """Keeps a subscribed port open for producers to come, while any source of the job may have no end."""

    marks_expected = 0

    def is_exhausted(self) -> bool:
        return self.is_cut_off or self.owner.context.sources.have_ended
