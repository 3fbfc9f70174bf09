"""The feeds that have no producers: a reader, which runs only when its consumer is ready, and a subscription."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hws.batches import Batch, Records, Wait
from hws.scheduler.plan.file_ends import reads_everything
from hws.scheduler.plan.file_scan import takes_records
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.generator import EXHAUSTED, Generator
from hws.scheduler.state import pickling as state
from hws.topology.construct import construct

if TYPE_CHECKING:
    from hws.scheduler.runtime.task import Task


class ReadFeed(Feed):
    def __init__(self, task: Task, stream: StreamPlan) -> None:
        super().__init__(task, stream)
        plan, use = task.rank.plan, stream.spec.read
        assert use
        share: dict[str, Any] = {"on_node": plan.on_node(task.spec.name, task.instance)}
        if reads_everything(stream.spec):
            share = {"instance": 0, "instances": 1, "on_node": (0, 1)}
        self.reader = construct(
            use,
            **{**self.context, **share},
            planned=plan.survey.readers[use.where].planned,
            takes_records=takes_records(plan.graph, stream.spec),
            log=task.rank.logs.for_instance(task.spec.name, task.instance),
            run_dir=task.rank.logs.run_dir,
        )
        self.generator = Generator(task, self.reader)
        #: Its consumer is being removed, so it ends even if it is finite.
        self.cut_off = False

    def start(self) -> None:
        super().start()
        self.reader.start()

    def fetch(self) -> bool:
        generator, reader = self.generator, self.reader
        stopping = generator.must_end() or self.cut_off
        if generator.exhausted or (generator.is_waiting() and not stopping):
            return False
        if stopping:
            reader.stopping = True
        item = EXHAUSTED if reader.halted or (stopping and not reader.endless) else next(generator.items())
        if item is EXHAUSTED or (stopping and type(item) is Wait):
            generator.close()
            return True
        if type(item) is Wait:
            generator.wait(item)
            return False
        generator.taken += 1
        if type(item) is Batch:
            self.take_batch(item.data)
        else:
            self.take(item.items if type(item) is Records else [item])
        return True

    def may_be_endless(self) -> bool:
        return not self.held and self.generator.may_be_endless()

    def stream_counts(self) -> dict[str, int]:
        return {"records": self.records, "bytes": int((self.progress() or (0, 0))[0])}

    def progress(self) -> tuple[float, float] | None:
        known = self.reader.progress()
        return (known[1], known[1]) if known and self.generator.exhausted else known

    def wakes_at(self) -> float:
        return self.generator.wakes_at

    def is_exhausted(self) -> bool:
        return self.generator.exhausted and not self.hand

    def finish(self) -> None:
        self.generator.close()
        self.reader.finish()
        super().finish()

    def save(self) -> dict[str, Any]:
        return {**super().save(), "reader": state.capture(self.reader), "generator": self.generator.save()}

    def restore(self, saved: dict[str, Any]) -> None:
        state.restore(self.reader, saved.pop("reader"))
        self.reader.stopping = False
        super().restore(saved)


class OpenDoor(Feed):
    """Keeps a subscribed port open for producers to come, while any source of the job may have no end."""

    marks_expected = 0
    cut_off = False

    def fetch(self) -> bool:
        return False

    def is_exhausted(self) -> bool:
        return self.cut_off or self.task.rank.sources_ended
