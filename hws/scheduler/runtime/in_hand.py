"""What a filter had in hand when it raised, and where a reader found it. None of this runs before there is an error."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hws import batches
from hws.scheduler.coordination.failure import InHand
from hws.support import secrets
from hws.support.previews import preview

#: Given a record, and its place counted back from the end of what came with it, tells its file and line.
Locate = Callable[[Any, int], str | None]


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
