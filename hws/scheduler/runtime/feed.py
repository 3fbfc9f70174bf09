"""The consumer's end of a stream, whatever lies behind it: hands records through the decoders to the filter."""

from __future__ import annotations

import math
from operator import length_hint
from typing import TYPE_CHECKING, Any

from hws import batches
from hws.errors import InputError
from hws.filter import Filter
from hws.io.writing.hints import Schema, names_in, schema_of
from hws.parts import Decoder
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.pace import Pace
from hws.scheduler.runtime.stack import Stack

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task


class Feed:
    #: How many producers must have sent a watermark before it has one. A reader sends none.
    marks_expected = 1

    def __init__(self, task: Task, stream: StreamPlan) -> None:
        assert stream.spec.target
        self.task = task
        self.stream = stream
        self.port = stream.spec.target.name
        self.context = {**stream.names, "instance": task.instance, "instances": len(stream.consumers)}
        use = task.spec.use
        self.takes_each = use.overrides(Filter, "process")
        self.takes_lists = use.overrides(Filter, "process_records")
        self.takes_batches = use.overrides(Filter, "process_batch")
        exits = (self._to_filter, self._batch_to_filter)
        self.decoders = Stack(Decoder, stream.spec.decoders, self.context, exits, stream.cycle is not None)
        #: The records being handed over, and how many of them have been.
        self.hand: list[Any] = []
        self.position = 0
        self.pace = Pace(task.rank.link.now)
        #: Waiting for the ports named by `after`.
        self.held = bool(stream.spec.after)
        self.started = self.finished = False
        self.in_cycle = stream.cycle is not None
        self.records = 0
        #: That of its first batch, as a hint for the writers downstream.
        self.schema: Schema | None = None
        #: Each producer's watermark, or None if it is idle or has ended.
        self.marks: dict[int, Any] = {}
        #: The producers whose last word was that they are idle.
        self.idle_producers: set[int] = set()

    def fetch(self) -> bool:
        """Passes the next piece of input to `take` or `take_batch`. False if there is none now."""
        raise NotImplementedError

    def is_empty(self) -> bool:
        return not self.hand

    def count_in_hand(self) -> int:
        return max(0, len(self.hand) - self.position)

    def is_exhausted(self) -> bool:
        """Nothing more will come."""
        raise NotImplementedError

    def may_be_endless(self) -> bool:
        return False

    def wakes_at(self) -> float:
        return math.inf

    def stream_counts(self) -> dict[str, int]:
        return {}

    def reset_lanes(self) -> None:
        """The producer was rescaled."""

    def start(self) -> None:
        self.started = True
        self.decoders.start()

    def settle(self) -> None:
        if self.in_cycle and not self.finished:
            self.decoders.flush()

    def finish(self) -> None:
        self.finished = True
        self.hand = []
        self.decoders.finish()

    def run(self, deadline: float) -> bool:
        """Hands over input until the deadline, or until there is no more. True if there was any."""
        task, worked = self.task, False
        now = self.pace.begin()
        while not task.halting and (self.hand or self.fetch()):
            worked = True
            if self.hand:
                self._hand_over()
            now = self.pace.lap(now)
            if now >= deadline:
                break
        return worked

    def take(self, records: list[Any]) -> None:
        self.records += len(records)
        if self.takes_lists and not self.decoders.stages:
            self.task.filter.process_records(self.port, records)
        else:
            self.hand, self.position = records, 0

    def take_batch(self, batch: Any) -> None:
        if self.schema is None and (schema := schema_of(batch)) is not None:
            # A plain array that is taken whole, such as a block of text, says nothing of any row.
            self.schema = schema if names_in(schema) or not self.takes_batches else None
        if self.takes_batches or self.decoders.stages:
            self.records += len(batch)
            self.decoders.take_batch(batch)
        else:
            self.take(batches.rows(batch))

    def save(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("finished", "records", "marks", "idle_producers", "schema")}
        return {"decoders": self.decoders.save(), "hand": self.hand[self.position :], **kept}

    def restore(self, saved: dict[str, Any]) -> None:
        self.decoders.restore(saved.pop("decoders"))
        for name, value in saved.items():
            setattr(self, name, value)

    def _hand_over(self) -> None:
        task, end = self.task, min(len(self.hand), self.position + self.pace.stride)
        records = iter(self.hand[self.position : end])
        if self.takes_each and not self.decoders.stages:
            process, port = task.filter.process, self.port
            for record in records:
                process(port, record)
                if task.must_yield:
                    break
        else:
            for record in records:
                self.decoders.take(record)
                if task.must_yield:
                    break
        self.position = end - length_hint(records)
        if self.position == len(self.hand):
            self.hand, self.position = [], 0

    def _to_filter(self, record: Any) -> None:
        if self.task.halting:
            return
        if self.takes_each:
            self.task.filter.process(self.port, record)
        elif self.takes_lists:
            self.task.filter.process_records(self.port, [record])
        else:
            problem = f'"{self.stream.spec.name}" carries records, and the filter has only process_batch()'
            raise InputError(f"{problem}; add process(), or send batches")

    def _batch_to_filter(self, batch: Any) -> None:
        if not self.takes_batches:
            for row in batches.rows(batch):
                self._to_filter(row)
        elif not self.task.halting:
            self.task.filter.process_batch(self.port, batch)
