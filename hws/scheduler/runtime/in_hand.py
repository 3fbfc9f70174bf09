"""What a filter had in hand when it raised, and where a reader found it. None of this runs before there is an error.

Nothing travels with a record to say where it was read. If it came by a route, the files are read again.
"""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from hws import batches
from hws.io.reading.reader import FileReader
from hws.scheduler.coordination.failure import InHand
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.support import secrets
from hws.support.previews import preview
from hws.topology.construct import construct

#: Given a record, and its place counted back from the end of what came with it, tells its file and line.
Locate = Callable[[Any, int], str | None]
_MOST_SECONDS = 2.0


def of_record(record: Any, from_end: int, locate: Locate) -> InHand:
    return _describe("the record", record, from_end, locate)


def of_many(records: Any, error: BaseException | None, locate: Locate) -> InHand | None:
    """`records` is a list or a batch. Unless the filter has said which it was, the first stands for all."""
    if not (count := len(records)):
        return None
    row = 0 if count == 1 else row_at_fault(error, count)
    one = records[row or 0 : (row or 0) + 1]
    (record,) = one if isinstance(one, list) else batches.rows(one)
    if row is not None:
        return of_record(record, row - count, locate)
    whole = f"a list of {count:,} records" if isinstance(records, list) else f"a batch of {count:,} rows"
    return _describe(f"{whole}, of which the first is", record, -count, locate)._replace(record=records)


def row_at_fault(error: BaseException | None, count: int) -> int | None:
    """A filter that takes many rows in a call names the one that failed in the exception's `batch_row`."""
    row = getattr(error, "batch_row", None)
    return row.__index__() if row is not None and hasattr(row, "__index__") and 0 <= row < count else None


def _describe(lead: str, record: Any, from_end: int, locate: Locate) -> InHand:
    text = f"\n  in hand: {lead} {preview(record)}"
    with suppress(Exception):  # The filter's error is the one to report.
        if place := locate(record, from_end):
            text += f"\n  read from {secrets.hide(place)}"
    return InHand(record, text)


def find_place(plan: Plan, stream: StreamPlan, record: Any) -> str | None:
    """That of the first record that is equal. `stream` is the one that it came by."""
    if batches.is_array(record) or not (stream.source and plan.graph.filters[stream.source].hidden):
        return None
    (read,) = plan.into[stream.source]
    use = read.spec.read
    if not (use and issubclass(use.cls, FileReader)):
        return None
    planned = plan.scan.readers[use.where].planned
    if planned.shares is None or any(source.size is None for source in planned.sources):
        return None  # A pipe cannot be read again, and a copy would take too long.
    silent = logging.Logger(read.spec.name, logging.CRITICAL)
    reader = construct(use, **read.names, planned=planned, log=silent)
    deadline, text = time.monotonic() + _MOST_SECONDS, repr(record)
    reader.start()
    with closing(reader.generate()) as items:
        for item in items:
            # By their text, since NaN is not equal to itself.
            if text in (texts := list(map(repr, _records_of(item)))):
                return f"{reader.place_of_record(texts.index(text))} (or a later record that is equal)"
            if time.monotonic() > deadline:
                break
    return str(planned.sources[0]) if len(planned.sources) == 1 else None


def _records_of(item: Any) -> list[Any]:
    if type(item) is batches.Batch:
        return batches.rows(item.data)
    return item.items if type(item) is batches.Records else [item]
