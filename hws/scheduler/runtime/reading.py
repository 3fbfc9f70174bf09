"""The feeds that have no producers: a reader, which runs only when its consumer is ready, and a subscription."""

from typing import Any

from hws.batches import Batch, Records, Wait
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.context import Context, Owner
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.generator import EXHAUSTED, Generator
from hws.scheduler.state import pickling
from hws.topology.construct import construct


class ReadFeed(Feed):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        plan, use = context.plan, stream.spec.read
        assert use
        share: dict[str, Any] = {"on_node": plan.on_node(owner.spec.name, owner.instance)}
        if stream.spec.route_class.broadcast:
            share = {"instance": 0, "instances": 1, "on_node": (0, 1)}
        self.reader = construct(
            use,
            **{**self.names, **share},
            planned=plan.scan.readers[use.where].planned,
            takes_records=plan.scan.readers[use.where].takes_records,
            is_for_order=any(it.spec.keeps_order for it in plan.out_of[owner.spec.name]),
            is_for_compiled=owner.filter._hws_in_bulk and not stream.spec.decoders,
            tabled_dicts=_tabled_dicts(plan, owner),
            log=context.logs.for_instance(owner.spec.name, owner.instance),
            run_dir=context.logs.run_dir,
            memory=context.memory,
        )
        self.generator = Generator(context, self.reader, stream.spec.where)
        #: How many records the reader's last item had, or 0 if it came before a resume.
        self.item_length = 0
        self.is_cut_off = False

    def start(self) -> None:
        super().start()
        self.reader.start()

    def cut_off(self) -> None:
        self.is_cut_off = True

    def fetch(self) -> bool:
        generator, reader = self.generator, self.reader
        is_stopping = generator.must_end() or self.is_cut_off
        if generator.is_exhausted or (generator.is_waiting() and not is_stopping):
            return False
        if is_stopping:
            reader.stopping = True
        # An endless reader that is told to stop still gives what it already has, until it next waits.
        item = EXHAUSTED if reader.halted or (is_stopping and not reader.endless) else generator.take_one()
        if item is EXHAUSTED or (is_stopping and type(item) is Wait):
            generator.close()
        elif type(item) is Wait:
            generator.wait(item)
            return False
        elif type(item) is Batch:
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
        if not (self.item_length and hasattr(self.reader, "place_of_record")):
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


def _tabled_dicts(plan: Plan, owner: Owner) -> str | None:
    """See `WriterFormat`. None unless the reader's hidden filter leads straight to a writer of one plain file."""
    stream = plan.out_of[owner.spec.name][0].spec if owner.spec.hidden else None
    if not (stream and stream.write) or stream.encoders or stream.decoders:
        return None
    is_plain = not stream.write.options.keys() & {"partition_by", "index", "live", "roll_bytes", "roll_seconds"}
    return getattr(stream.write.cls, "tabled_dicts", None) if is_plain else None


class SubscriptionFeed(Feed):
    """Keeps a subscribed port open for producers to come, while any source of the job may have no end."""

    marks_expected = 0

    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(context, owner, stream)
        self.sources = context.sources
        self.is_cut_off = False

    def cut_off(self) -> None:
        self.is_cut_off = True

    def fetch(self) -> bool:
        return False

    def is_exhausted(self) -> bool:
        return self.is_cut_off or self.sources.have_ended
