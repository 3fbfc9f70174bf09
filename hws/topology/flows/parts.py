"""The readers, writers and other parts that flows put on their streams."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from hws import batches
from hws.io.writing.hints import Hints
from hws.parts import Decoder, Deliverer, Encoder, Sender
from hws.support import returns
from hws.topology.flows.results import Share, assemble

_ITEMS_AT_ONCE = 1000
_ROWS_AT_ONCE = 1 << 16


class Items(Deliverer):
    """Gives each instance a contiguous share of some records, or of a batch's rows.

    Records are the first rank's, since a file that makes them by chance or from a set has others on each rank.
    """

    endless = False
    resume = "replay"

    def __init__(self, items: Sequence[Any] = (), batch: Any = None) -> None:
        self.items, self.batch = items, batch

    def plan(self) -> list[bytes] | None:
        if isinstance(self.items, range):
            return None
        return [pickle.dumps(self._share(self.items, number), 5) for number in range(self.instances)]

    def planned_schema(self) -> Any:
        return self.batch.schema if batches.is_table(self.batch) else None

    def generate(self) -> Iterator[Any]:
        if self.batch is not None:
            share = self._share(self.batch, self.instance)
            for start in range(0, len(share), _ROWS_AT_ONCE):
                yield from map(batches.Batch, batches.pieces(share[start : start + _ROWS_AT_ONCE]))
            return
        share = pickle.loads(self.planned[self.instance]) if self.planned else self._share(self.items, self.instance)
        for start in range(0, len(share), _ITEMS_AT_ONCE):
            yield batches.Records(list(share[start : start + _ITEMS_AT_ONCE]))

    def save_state(self) -> dict[str, Any]:
        return {}

    def _share(self, whole: Any, instance: int) -> Any:
        return whole[len(whole) * instance // self.instances : len(whole) * (instance + 1) // self.instances]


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
        returns.hand_back(Share(self.instance, self.pieces, Hints(hints.by_distance, hints.columns)))
        self.pieces = []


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

    def finish(self) -> None:
        self.send((self.instance, self.pieces))
        self.pieces = []


class JoinShares(Decoder):
    """For a side input: delivers what `collect` would give, as one record."""

    def __init__(self, is_table: bool) -> None:
        self.is_table = is_table
        self.shares: list[tuple[int, list[Any]]] = []

    def decode(self, record: tuple[int, list[Any]]) -> None:
        self.shares.append(record)

    def finish(self) -> None:
        self.deliver(assemble([Share(instance, pieces, Hints()) for instance, pieces in self.shares], self.is_table))
        self.shares = []
