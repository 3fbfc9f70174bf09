"""The producer's end of a stream to a writer.

Rows for one file are formatted here, so that all instances share that work. They are gathered until they make a good
row group or a good member of an archive. What the format cannot prepare travels as it is.
"""

import itertools
import math
from typing import Any

from hws import batches
from hws.channels import frames
from hws.io.writing.format import PreparingFormat
from hws.io.writing.hints import schema_of
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.context import Context, Owner
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.runtime.outlet import Outlet, Payload
from hws.scheduler.runtime.places import Place
from hws.topology.construct import construct

#: What all producers together gather, since the writer may get that much at once.
_GATHERED_BY_ALL = 256 << 20
_LEAST_GATHERED = 1 << 20
#: Rows on their way to the file are in memory several times: gathered, formatted, as a frame, and at the writer.
_PART_OF_BUDGET = 1 / 64
#: Rows of different places are never joined, and fewer than this would make a poor member of an archive.
_LEAST_PREPARED_RUN = 16 << 10


def outlet_to_writer(context: Context, owner: Owner, stream: StreamPlan) -> Outlet:
    spec = stream.spec
    assert spec.write
    scanned, count = context.plan.scan.writers[spec.write.where], len(stream.producers)
    if scanned.single and issubclass(spec.write.cls, PreparingFormat) and not spec.decoders and count > 1:
        sender = construct(spec.write, **stream.names, instances=count, endless=scanned.endless)
        if sender.gains_from_instances:
            return PreparingOutlet(context, owner, stream, sender.writer)
    return WriterOutlet(context, owner, stream)


class WriterOutlet(Outlet):
    def send_watermark(self, time: Any) -> None:
        """A writer has no use for one."""

    def _send_batch(self, batch: Any) -> None:
        if batches.row_form(batch):
            for record in batches.rows(batch):
                self.pending.add(record)
        else:
            super()._send_batch(batch)


class PreparingOutlet(WriterOutlet):
    def __init__(self, context: Context, owner: Owner, stream: StreamPlan, writer: PreparingFormat) -> None:
        """`writer` is never started."""
        super().__init__(context, owner, stream)
        self._writer = writer
        writer.hints = lambda: context.seen_schemas.hints(context.plan, self.name)
        budget = context.plan.limits.memory_bytes or math.inf
        share = max(_LEAST_GATHERED, min(_GATHERED_BY_ALL // len(stream.producers), budget * _PART_OF_BUDGET))
        self._enough_bytes = min(writer.prepared_bytes, share)
        #: Lists of records, and batches.
        self._unprepared: list[Any] = []
        self._unprepared_bytes = 0

    def count_unsent(self) -> int:
        return super().count_unsent() + sum(map(len, self._unprepared))

    def save(self) -> dict[str, Any]:
        return {**super().save(), "unprepared": (frames.join(frames.pack(self._unprepared)[0]), self._unprepared_bytes)}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        if saved["unprepared"]:
            packed, self._unprepared_bytes = saved["unprepared"]
            self._unprepared = frames.unpack(packed)

    def _send_records(self, records: list[Any], size: int) -> None:
        self._gather(records, size)

    def _send_whole(self, kind: frames.Kind, value: Any, packed: Payload | None) -> None:
        if packed:
            self._gather(frames.unpack(frames.join(packed[0])), packed[1])
        else:
            self._gather(value, value.nbytes + 500 * len(batches.column_names(value)))

    def _send_place(self, start: Place, stop: Place | None) -> None:
        with self.fatal:
            self._send_gathered(may_prepare=self._unprepared_bytes >= _LEAST_PREPARED_RUN)
        super()._send_place(start, stop)

    def _end(self) -> None:
        with self.fatal:
            self._send_gathered()
        super()._end()

    def _gather(self, rows: Any, size: int) -> None:
        if self.owner.is_muted:
            return
        self._unprepared_bytes += size
        if self._unprepared_bytes >= self._enough_bytes or not self._writer.can_prepare(rows):
            self._unprepared.append(rows)
            self._send_gathered()
        else:
            # A batch still belongs to the filter that sent it, and even Arrow's may be a view of an array that changes.
            self._unprepared.append(rows if isinstance(rows, list) else copy_of(rows))

    def _send_gathered(self, may_prepare: bool = True) -> None:
        parts, self._unprepared, self._unprepared_bytes = self._unprepared, [], 0
        for are_records, alike in itertools.groupby(parts, lambda rows: isinstance(rows, list)):
            for rows in [list(itertools.chain.from_iterable(alike))] if are_records else batches.join(list(alike)):
                if may_prepare and (prepared := self._writer.prepared(rows)):
                    prepared.schema = None if are_records else schema_of(rows)
                    self._send_shares(frames.BATCH, [(0, prepared)])
                else:
                    self._send_shares(frames.RECORDS if are_records else frames.BATCH, [(0, rows)])
