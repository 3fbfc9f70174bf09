"""The readers, writers and other parts that flows put on their streams."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.io.writing.hints import Hints
from hws.parts import Decoder, Deliverer, Encoder, Sender
from hws.support import returns
from hws.topology.flows.results import Share, assemble

_ITEMS_AT_ONCE = 1000
_ROWS_AT_ONCE = 1 << 16


class Given:
    """The user's records or batch, as one option that a topology does not fill in, search for secrets, or copy."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __repr__(self) -> str:
        return f"<{len(self.data):,} items>"

    def _digested_as(self) -> Any:
        return self.data


class Items(Deliverer):
    """Gives each instance a contiguous share of some records, or of a batch's rows.

    Records are the first rank's, since a file that makes them by chance or from a set has others on each rank.
    """

    endless = False
    resume = "replay"
    transient = ("items",)

    def __init__(self, items: Given) -> None:
        self.items = items.data

    def plan(self) -> list[bytes] | None:
        if isinstance(self.items, list):
            return [pickle.dumps(self._share(number), 5) for number in range(self.instances)]
        return None

    def planned_schema(self) -> Any:
        if batches.is_array(self.items):
            return self.items.dtype if self.items.ndim == 1 and self.items.dtype.names else None
        return self.items.schema if batches.is_table(self.items) else None

    def generate(self) -> Iterator[Any]:
        share = pickle.loads(self.planned[self.instance]) if self.planned else self._share(self.instance)
        if isinstance(share, list | range):
            for start in range(0, len(share), _ITEMS_AT_ONCE):
                yield batches.Records(list(share[start : start + _ITEMS_AT_ONCE]))
            return
        for start in range(0, len(share), _ROWS_AT_ONCE):
            rows = share[start : start + _ROWS_AT_ONCE]
            # The consumer may change an array.
            yield from map(batches.Batch, batches.pieces(rows.copy() if batches.is_array(rows) else rows))

    def _share(self, instance: int) -> Any:
        count = len(self.items)
        return self.items[count * instance // self.instances : count * (instance + 1) // self.instances]


class Collector(Sender):
    """Keeps all that one instance sends, and hands it back to the caller of the job."""

    undoable = True

    def __init__(self) -> None:
        self.pieces: list[Any] = []

    def send_records(self, records: list[Any]) -> None:
        self.pieces.append(records)

    def send_batch(self, batch: Any) -> None:
        self.pieces.append(batch)

    def finish(self) -> None:
        hints = self.upstream() if self.upstream else Hints()
        returns.hand_back(Share(self.instance, self.pieces, Hints(hints.by_distance)))
        self.pieces = []


class SchemaCollector(Collector):
    """Hands back no more than it takes to tell the schema that `collect` would give."""

    def send_records(self, records: list[Any]) -> None:
        self.send_batch(records)

    def send_batch(self, batch: Any) -> None:
        import numpy as np

        from hws.io import Unfit, as_table

        hints = self.upstream() if self.upstream else Hints()
        rows = assemble([Share(0, [batch], Hints(hints.by_distance))])
        try:
            table = as_table(rows) if isinstance(rows, list) else rows
        except Unfit as error:
            raise InputError(f"the flow has no schema, since its records are not rows: {error}") from None
        # A row stays, since the types of a batch without any give way to the others'.
        first = batches.take(table, np.arange(min(1, len(table))))
        if not any(len(it) == len(first) and it.schema == first.schema for it in self.pieces):
            self.pieces.append(first)


class Discard(Sender):
    """Ends a stream that nothing needs."""

    undoable = True

    def send_records(self, records: list[Any]) -> None:
        pass

    def send_batch(self, batch: Any) -> None:
        pass


class GatherShare(Encoder):
    """For a side input: sends all of its instance's records as one, so that the order of instances can be kept."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []

    def encode(self, record: Any) -> None:
        if not (self.pieces and isinstance(self.pieces[-1], list)):
            self.pieces.append([])
        self.pieces[-1].append(record)

    def encode_batch(self, batch: Any) -> None:
        self.pieces.append(batch)

    def flush(self) -> None:
        """Where a place in the order ends. Such pieces belong to no share, and the stream brings them in order."""
        if self.pieces:
            self.send((None, self.pieces))
            self.pieces = []

    def finish(self) -> None:
        self.send((self.instance, self.pieces))
        self.pieces = []


class JoinShares(Decoder):
    """For a side input: delivers what `collect` would give, as one record."""

    def __init__(self, columns: list[str] | None) -> None:
        self.columns = columns
        self.shares: list[tuple[int | None, list[Any]]] = []

    def decode(self, record: tuple[int | None, list[Any]]) -> None:
        self.shares.append(record)

    def finish(self) -> None:
        as_they_came = any(instance is None for instance, _ in self.shares)
        shares = [Share(0 if as_they_came else instance or 0, pieces, Hints()) for instance, pieces in self.shares]
        self.deliver(assemble(shares, self.columns))
        self.shares = []
