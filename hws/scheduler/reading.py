"""A feed from a reader, which runs only when its consumer is ready for more."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hws.batches import Batch, Records
from hws.scheduler import state
from hws.scheduler.ends import reads_everything
from hws.scheduler.feed import Feed
from hws.scheduler.generator import EXHAUSTED, Generator
from hws.scheduler.plan import StreamPlan
from hws.scheduler.survey import takes_records
from hws.topology.construct import construct

if TYPE_CHECKING:
    from hws.scheduler.task import Task


class ReadFeed(Feed):
    def __init__(self, task: Task, stream: StreamPlan) -> None:
        super().__init__(task, stream)
        plan, use = task.rank.plan, stream.spec.read
        assert use
        share: dict[str, Any] = {"on_node": plan.on_node(task.spec.name, task.instance)}
        if reads_everything(stream.spec):
            share = {"instance": 0, "instances": 1, "on_node": (0, 1)}
        planned, takes = plan.survey.planned[use.where], takes_records(plan.graph, stream.spec)
        self.reader = construct(use, **{**self.context, **share}, planned=planned, takes_records=takes)
        self.generator = Generator(self.reader)

    def start(self) -> None:
        super().start()
        self.reader.start()

    def fetch(self) -> bool:
        if self.generator.exhausted:
            return False
        item = EXHAUSTED if self.reader.halted else next(self.generator.items())
        self.generator.taken += 1
        if item is EXHAUSTED:
            self.generator.close()
        elif type(item) is Batch:
            self.counts["records"] += len(item.data)
            self.take_batch(item.data)
        else:
            records = item.items if type(item) is Records else [item]
            self.counts["records"] += len(records)
            self.take(records)
        return True

    def is_exhausted(self) -> bool:
        return self.generator.exhausted and not self.hand

    def finish(self) -> None:
        self.generator.close()
        self.reader.finish()
        super().finish()

    def save(self) -> dict[str, Any]:
        return {**super().save(), "reader": state.capture(self.reader), "generator": self.generator.save()}

    def restore(self, saved: dict[str, Any]) -> None:
        self.generator.restore(saved.pop("generator"))
        state.restore(self.reader, saved.pop("reader"))
        super().restore(saved)
