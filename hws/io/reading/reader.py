"""Makes a deliverer of a `Format`. The files are shared out once, and a `Cursor` goes through each share."""

from __future__ import annotations

import math
import socket
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.io.files import sources
from hws.io.files.opening import Source
from hws.io.reading.format import Format, Piece, RowsLeftOut, count_sound, sound_chunks, unlisting
from hws.io.reading.shares import Planner, Position, ReadPlan, Share
from hws.io.reading.skipping import Skips
from hws.parts import BuiltInReader, Deliverer
from hws.support import staging


class FileReader(Format, BuiltInReader):
    """The base class of all formats. `Format` has what they write, and these methods are for their users."""

    endless = False
    resume = "attributes"
    position = Position()

    @cached_property
    def piece_cursor(self) -> Cursor:
        return Cursor(self)

    def share_like(self, outer: Deliverer) -> None:
        """For a reader inside another deliverer, before `plan()`: it reads the share of that one's instance."""
        self.instance, self.instances, self.on_node = outer.instance, outer.instances, outer.on_node
        self.is_one_of_several = outer.is_one_of_several

    def plan(self) -> ReadPlan:
        if self.per_node:
            return ReadPlan([])
        listing = sources.listing(self.path, self.storage)
        if self.is_one_of_several and (pipe := next((file for file in listing.files if file.is_pipe), None)):
            raise InputError(
                f"{pipe}: a pipe can be read only once; read it into one instance, and broadcast from there"
            )
        return Planner(self, self.instances).of_listing(listing)

    def stamps(self) -> dict[str, str]:
        stamps: dict[str, list[str]] = {}
        for source in self.planned.everything:  # URLs that differ only in their queries share a name.
            stamps.setdefault(str(source), []).append(source.stamp())
        return {name: ", ".join(several) for name, several in stamps.items()}

    def files(self) -> list[str]:
        self.planned = self.planned or self.plan()
        return list(map(str, self.planned.sources))

    def generate(self) -> Iterator[Any]:
        return self.piece_cursor.items()

    def progress(self) -> tuple[float, float] | None:
        return self.piece_cursor.progress()

    def place_of_row(self, row: int) -> str:
        """For a message, once reading has begun: the file that holds the row of this `index`, and its number there."""
        *earlier, source = (source for source in self.planned.sources if source.size != 0)
        for candidate in earlier:
            if row < (count := unlisting(self).count(Piece(candidate))):
                source = candidate
                break
            row -= count
        return f"{source}: row {row} (counting from 0)"

    def place_of_record(self, number: int) -> str | None:
        """For a message: where a record of the last item is. It may read the file again."""
        if not self.piece_cursor.last_item:
            return None
        piece, rows_before = self.piece_cursor.last_item
        if piece.source.size is not None:
            with suppress(InputError):
                return unlisting(self).place_in(piece, rows_before + number)
        return str(piece.source)

    def save_state(self) -> tuple[Position, Any]:
        return self.position, self.piece_cursor.node_inputs()

    def restore_state(self, state: tuple[Position, Any]) -> None:
        position, node_inputs = state
        if node_inputs != self.piece_cursor.node_inputs():
            raise InputError(
                f"{self.path}: this instance's share of its node's files is not what it was at the checkpoint"
            )
        self.position = position.for_reader(self)


class Cursor:
    """One instance's way through its pieces. It keeps the reader's `position` just after the last item."""

    def __init__(self, reader: FileReader) -> None:
        self.reader = reader
        #: The instance's pieces, once reading has begun.
        self.pieces: list[Piece] = []
        #: The piece of the last item, and how many of its rows came before that item.
        self.last_item: tuple[Piece, int] | None = None
        #: The bytes of each piece, kept because a format may open a file to tell its extent.
        self._sizes: list[float] = []

    @property
    def sharing(self) -> tuple[int, int]:
        """This instance's number among those that share its files, and their count."""
        return self.reader.on_node if self.reader.per_node else (self.reader.instance, self.reader.instances)

    @property
    def paths(self) -> list[str]:
        paths = sources.entries(self.reader.path)
        return [path.replace("{node}", socket.gethostname()) for path in paths] if self.reader.per_node else paths

    @cached_property
    def _node_files(self) -> sources.Listing:
        """Listed once, so that a checkpoint names the versions that were read."""
        return sources.listing(self.paths, self.reader.storage)

    def node_inputs(self) -> Any:
        """The job checks its inputs before it resumes, but cannot see those that only a node has."""
        return self.reader.per_node and (self.sharing, [(str(it), it.stamp()) for it in self._node_files.everything])

    def plan(self) -> ReadPlan:
        reader = self.reader
        if reader.per_node:
            return Planner(reader, self.sharing[1]).of_listing(self._node_files)
        reader.planned = reader.planned or reader.plan()
        return reader.planned

    def items(self) -> Iterator[Any]:
        reader, is_first = self.reader, self.sharing[0] == 0
        start = reader.position = reader.position.for_reader(reader)
        plan = self.plan()
        if start.described:
            found = {source.path: source for source in plan.sources}
            plan = Planner(reader, 1).of_files([found[path] for path in start.described])
        with ExitStack() as stack:
            if plan.shares is None and is_first:
                plan = Planner(reader, 1).of_copies(plan.sources, stack.enter_context(staging.temporary_folder()))
            reader.layout, self._sizes = plan.layout, []
            self.pieces, first_row = self._share(plan, start)
            if reader.skipped_input.allowed:
                reader.skipped_input = Skips(allowed=True)
                reader.skipped_input.begin_list(reader.run_dir, reader.stream, reader.instance)
                for source, error in plan.damaged if is_first else ():
                    reader.skipped_input.add_file(source, error)
                for number in start.with_skips:  # After a resume, so that the list has each fault once.
                    count_sound(reader, self.pieces[number])
            for piece in self.pieces[start.piece :]:
                start = yield from self._items_of(piece, start, first_row)
            reader.position = start
            reader.skipped_input.report()
            with_rows = {piece.source.path for share in plan.shares or () for piece in share.pieces}
            for source in plan.sources if is_first else ():
                if source.path not in with_rows:
                    source.check_unchanged()

    def _share(self, plan: ReadPlan, position: Position) -> Share:
        if position.pieces is None:
            return plan.share_of(*self.sharing)
        found = {source.path: source for source in plan.sources}
        return Share([Piece(found[path], *bounds) for path, *bounds in position.pieces], 0)

    def _items_of(self, piece: Piece, start: Position, first_row: int) -> Generator[Any, None, Position]:
        """From `start` on. Returns the position at the next piece."""
        reader, skips_before = self.reader, self.reader.skipped_input.count
        row = delivered = reader.reached = 0
        counts_bytes = type(reader).extent is Format.extent and not reader.batch_rows
        for number, chunk in enumerate(chunks_to_deliver(reader, piece), 1):
            row += len(chunk)
            if type(chunk) is RowsLeftOut or (delivered := delivered + len(chunk)) <= start.delivered:
                continue
            if (new := delivered - start.delivered) < len(chunk):  # The position lies within the chunk.
                chunk = chunk[len(chunk) - new :]
            # How far into an archive it is cannot be told from what came out.
            length = piece.stop - piece.start if piece.stop and piece.source.seekable else math.inf
            guess = number * reader.item_bytes if counts_bytes else delivered
            fraction = (reader.reached - piece.start if reader.reached else guess) / length
            reader.position = replace(start, delivered=delivered, fraction=min(1, fraction))
            self.last_item = piece, row - len(chunk)
            if reader.index:
                chunk = _numbered(chunk, reader.index, first_row + start.rows + row - len(chunk), piece.source)
            if isinstance(chunk, list):
                yield batches.Records(chunk)
            else:
                yield batches.Records(batches.rows(chunk)) if reader.batches is False else batches.Batch(chunk)
        skips = (*start.with_skips, start.piece) if reader.skipped_input.count != skips_before else start.with_skips
        return replace(start, piece=start.piece + 1, delivered=0, rows=start.rows + row, with_skips=skips, fraction=0)

    def progress(self) -> tuple[float, float] | None:
        reader, plan, at = self.reader, self.reader.planned, self.reader.position
        if reader.per_node or not plan or plan.shares is None:
            return None
        if not self.pieces:  # Reading has not begun.
            reader.layout = plan.layout
        pieces = self.pieces or self._share(plan, at).pieces
        if any(piece.source.size is None for piece in pieces):
            return None
        sizes = self._sizes = self._sizes or list(map(self._stored_bytes, pieces))
        return sum(sizes[: at.piece]) + at.fraction * sum(sizes[at.piece : at.piece + 1]), sum(sizes)

    def _stored_bytes(self, piece: Piece) -> float:
        source, start, stop, _ = piece
        size = source.size or 0
        return size - start if stop is None else size * (stop - start) / self.reader.extent(source)


def chunks_to_deliver(reader: Format, piece: Piece) -> Iterator[Any]:
    """One for each item, and `RowsLeftOut` between them."""
    chunks = filter(len, sound_chunks(reader, piece))
    return _of_size(chunks, reader.batch_rows) if reader.batch_rows else chunks


def _of_size(chunks: Iterable[Any], rows: int) -> Iterator[Any]:
    """Only the last batch is shorter, and one before rows that are left out."""
    held: list[Any] = []
    missing = rows
    for chunk in chunks:
        if isinstance(chunk, RowsLeftOut):
            yield from (*_joined(held), chunk)
            held, missing = [], rows
            continue
        at = 0
        while len(chunk) - at >= missing:
            yield from _joined([*held, chunk[at : at + missing]])
            held, at, missing = [], at + missing, rows
        if at < len(chunk):
            held.append(chunk[at:])
            missing -= len(chunk) - at
    yield from _joined(held)


def _joined(parts: list[Any]) -> list[Any]:
    if len(parts) < 2:
        return parts
    return [[record for part in parts for record in part]] if isinstance(parts[0], list) else batches.join(parts)


def _numbered(rows: Any, name: str, first: int, source: Source) -> Any:
    """Dicts or a batch, with one more column."""
    is_list = isinstance(rows, list)
    if any(name in row for row in rows) if is_list else name in batches.column_names(rows):
        raise InputError(f'{source}: it has a column "{name}" already; give `index` another name')
    if is_list:
        return [{**row, name: number} for number, row in enumerate(rows, first)]
    import numpy as np

    from hws.io.columns import arrays

    numbers = np.arange(first, first + len(rows), dtype=np.int64)
    if batches.is_array(rows):
        return arrays.structured({**arrays.fields(rows, "values"), name: numbers})
    return batches.without_stand_in(rows.append_column(name, numbers))
