"""The readers, writers and other parts that flows put on their streams, and the one value that `collect` gives."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.writing.hints import Hints
from hws.parts import Decoder, Deliverer, Encoder, Sender
from hws.support import returns

_ITEMS_AT_ONCE = 1000
_ROWS_AT_ONCE = 1 << 16


class Share(NamedTuple):
    """What one instance sent."""

    instance: int
    #: Batches, and lists of records.
    pieces: list[Any]
    hints: Hints


def assemble(shares: Iterable[Share], columns: Sequence[str] | None = None) -> Any:
    """All that the instances sent, in their order: a table if the records are rows, and otherwise a list.

    Nothing at all is a table if `columns` or the hints give its columns.
    """
    shares = sorted(shares, key=lambda share: share.instance)
    everything = [piece for share in shares for piece in share.pieces]
    pieces = [piece for piece in everything if len(piece)] or everything
    if any(map(len, pieces)) and all(map(_are_rows, pieces)):  # One side of a union may have columns and no rows.
        pieces = [it for it in everything if len(it) or batches.is_of_dicts(it)]
    if all(map(_are_rows, pieces)) and any(not isinstance(it, list) or any(it) for it in pieces):  # Not only `{}`.
        with suppress(Unfit):  # The dicts hold objects that no column can.
            return _table(pieces, max((share.hints for share in shares), key=lambda it: len(it.by_distance)))
    if not pieces:
        for hints in [*(share.hints for share in shares), Hints(columns=columns)]:
            if hints.columns is not None:
                return hints.empty_table(hints.columns)
    return [record for piece in pieces for record in (piece if isinstance(piece, list) else batches.rows(piece))]


def _are_rows(piece: Any) -> bool:
    if not isinstance(piece, list):
        return bool(batches.column_names(piece))
    return set(map(type, piece)) == {dict} and set(map(type, set().union(*piece))) <= {str}


def _table(pieces: list[Any], hints: Hints) -> Any:
    import pyarrow as pa

    from hws.io.columns import tables

    if all(isinstance(piece, pa.RecordBatch) and piece.schema == pieces[0].schema for piece in pieces):
        return pa.Table.from_batches(pieces).replace_schema_metadata()
    if all(isinstance(piece, list) for piece in pieces):
        rows = [row for piece in pieces for row in piece]
        return tables.narrow(tables.as_table(rows, hints=hints.types), hints.types)
    return tables.join([tables.as_table(piece, hints=hints.types) for piece in pieces])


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
        if batches.is_table(batch) and batch.num_columns and batches.is_slice(batch):
            import pyarrow as pa

            batch = pa.RecordBatch.from_arrays([pa.concat_arrays([it]) for it in batch.columns], schema=batch.schema)
        self.pieces.append(batch)

    def finish(self) -> None:
        returns.hand_back(self._share(self.pieces))
        self.pieces = []

    def _share(self, pieces: list[Any]) -> Share:
        return Share(self.instance, pieces, Hints(self.upstream().by_distance) if self.upstream else Hints())


class SchemaCollector(Collector):
    """Hands back no more than it takes to tell the schema that `collect` would give."""

    def send_records(self, records: list[Any]) -> None:
        self.send_batch(records)

    def send_batch(self, batch: Any) -> None:
        import numpy as np

        from hws.io import Unfit, as_table

        rows = assemble([self._share([batch])])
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
