"""Makes one value of all that a stream carried: a table if the records are rows, and otherwise a list."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hws import batches
from hws.io.columns.records import Unfit
from hws.io.writing.hints import Hints


class Share(NamedTuple):
    """What one instance sent."""

    instance: int
    #: Batches, and lists of records.
    pieces: list[Any]
    hints: Hints


def assemble(shares: Iterable[Share], columns: Sequence[str] | None = None) -> Any:
    """In the order of the instances. Nothing at all is a table if `columns` or the hints give its columns."""
    shares = sorted(shares, key=lambda share: share.instance)
    everything = [piece for share in shares for piece in share.pieces]
    pieces = [piece for piece in everything if len(piece)] or everything
    if any(map(len, pieces)) and all(map(_are_rows, pieces)):  # One side of a union may have columns and no rows.
        pieces = [it for it in everything if len(it) or batches.is_of_dicts(it)]
    if pieces and all(map(_are_rows, pieces)):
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
    return set(map(type, piece)) == {dict} and set(map(type, set().union(*piece))) == {str}


def _table(pieces: list[Any], hints: Hints) -> Any:
    import pyarrow as pa

    from hws.io.columns import tables

    if all(isinstance(piece, pa.RecordBatch) and piece.schema == pieces[0].schema for piece in pieces):
        return pa.Table.from_batches(pieces).replace_schema_metadata()
    if all(isinstance(piece, list) for piece in pieces):
        rows = [row for piece in pieces for row in piece]
        return tables.narrow(tables.as_table(rows, hints=hints.types), hints.types)
    return tables.join([tables.as_table(piece, hints=hints.types) for piece in pieces])
