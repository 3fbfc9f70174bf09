"""The filter that keeps the first records of its input, and then has the reading stop."""

from __future__ import annotations

from typing import Any

import hws
from hws.filters.functions import Pass


class Limit(Pass):
    """Sends the first `count` records, in the order of the input. The filters that lead only to it then stop."""

    partitioned_by = {"in": ()}
    takes_marked_batches = True

    class Planning(hws.Planning):
        sees_order = stops_producers = True

        def input_parts(self, port: str) -> dict[str, Any]:
            return {"encoder": {"use": FirstOfEachRun, "count": self.filter.left}}

    def __init__(self, count: int) -> None:
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
            raise hws.InputError(f"count must be a whole number of 0 or more, not {count!r:.80}")
        self.left = int(count)

    def process(self, port: str, record: Any) -> None:
        if self.left:
            super().process(port, record)
        self._note_sent(1)

    def process_batch(self, port: str, batch: Any) -> None:
        super().process_batch(port, batch[: self.left])
        self._note_sent(len(batch))

    def _note_sent(self, count: int) -> None:
        self.left = max(0, self.left - count)
        if not self.left:
            self.halt()


class FirstOfEachRun(hws.Encoder):
    """Spares the stream what cannot be among the first. An instance's rows are one run, unless they were dealt out."""

    borrows = True
    takes_marked_batches = True

    def __init__(self, count: int) -> None:
        #: Even a limit of 0 waits for something that shows the columns.
        self.count = self.left = max(1, count)

    def encode(self, record: Any) -> None:
        if self.left:
            self.left -= 1
            self.send(record)

    def encode_batch(self, batch: Any) -> None:
        if self.left:
            self.send_batch(first := batch[: self.left])
            self.left -= len(first)

    def flush(self) -> None:
        self.left = self.count
