"""The readers of NetCDF and Zarr in hws 0.2 left out groups, and cut each piece of a file by itself."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hws.errors import InputError
from hws.io.reading.format import Piece
from hws.migrations.states import upgrades


@upgrades("hws.io.grids.reader:GridReader")
def records_by_piece(reader: Any, state: tuple[Any, Any]) -> tuple[Any, ...]:
    """The other instances' shares end where they did, so the rest of this one's gets the same records as then."""
    (old, node_inputs), reader.group = state, reader.group or "/"
    records, old.item = old.item, 0  # Each item was one record, so the piece need not be read to count them.
    position = replace(old.for_reader(reader), delivered=records)
    sources, cuts = {source.path: source for source in reader.piece_cursor.plan().sources}, {}
    for path, start, stop, _ in position.pieces[position.piece :]:
        with suppress(InputError):  # Reading it reports the damage, or skips it.
            cuts[path, start] = _cuts(reader, Piece(sources[path], start, stop))
    return (position, node_inputs), 0, reader.group, cuts


def _cuts(reader: Any, piece: Piece) -> list[slice] | None:
    import xarray as xr

    from hws.io.grids.reader import cut_between_chunks, share_of

    with reader._opened(piece.source) as whole:
        chosen, split = reader._choose(whole, piece.source)
        if not (length := chosen.sizes.get(split)):
            return None
        chunk, most = reader._record_length(xr.decode_cf(chosen.copy(), concat_characters=False), split)
    chunks = share_of(math.ceil(length / chunk), piece)
    return cut_between_chunks(range(chunks.start * chunk, min(length, chunks.stop * chunk)), chunk, most)
