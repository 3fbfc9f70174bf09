"""In which forms a filter takes its input. The runtime asks here, so it knows of neither compiled code nor arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from hws import batches
from hws.filter import Filter
from hws.io.grids import pieces
from hws.topology.model import Use


class Intake:
    def __init__(self, built: Filter, use: Use) -> None:
        self._filter = built
        #: It is slow with one record at a time, and gives `batch_row` to each error that is a record's fault.
        self.is_in_bulk = built._hws_in_bulk
        self.takes_each = use.overrides(Filter, "process")
        self.takes_lists = use.overrides(Filter, "process_records") or self.is_in_bulk
        self.takes_batches = use.overrides(Filter, "process_batch")

    def takes_whole(self, batch: Any) -> bool:
        """Otherwise it gets the batch's rows."""
        return self.takes_batches and (self._filter.takes_marked_batches or not batches.row_form(batch))

    def is_fault_of_record(self, error: BaseException) -> bool:
        """For the error of a call with input. Code that cannot be compiled is no record's fault."""
        return not self.is_in_bulk or hasattr(error, "batch_row")

    def told_to_reader(self) -> dict[str, Any]:
        """For one whose records come straight to the filter; see `BuiltInReader`."""
        return {"is_for_compiled": self.is_in_bulk}

    def notes(self) -> dict[str, str]:
        """For its counters: the lines of compiled code that are slow after all."""
        return {"interpreted": lines} if (lines := self._filter._hws_interpreted) else {}


def around_calls(called: Filter, records: Sequence[Any]) -> Callable[[Any], AbstractContextManager[None]] | None:
    """For records that must each have a call of their own: what gives the context of that call."""
    return partial(pieces.in_hand, called) if pieces.among(records) else None


def row_at_fault(error: BaseException | None, count: int) -> int | None:
    """A filter that takes many rows in a call names the one that failed in the exception's `batch_row`."""
    row = getattr(error, "batch_row", None)
    return row.__index__() if row is not None and hasattr(row, "__index__") and 0 <= row < count else None
