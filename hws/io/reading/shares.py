"""Plans a read. Every byte or row of the files is in one piece, and an instance's pieces are contiguous.

The same files, options and count of instances always give the same pieces, so a position among them can be stored.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.files import sources
from hws.io.files.opening import Source
from hws.io.reading.format import Format, Piece, count_sound
from hws.io.reading.skipping import WrongOption

#: A resumed reader goes over its last piece again, so a large share is cut into several.
PIECE_BYTES = 64 << 20
MOST_PIECES = 16
#: Whoever reads a part of an archive must unpack all before it, so more pieces than this would gain little.
MOST_ARCHIVE_PIECES = 16


class Share(NamedTuple):
    pieces: list[Piece]
    first_row: int


class ReadPlan(NamedTuple):
    sources: list[Source]
    #: What the format found out: dialects, types, row counts.
    layout: Any = None
    #: None if the files must be copied, and so cannot be looked at before they are read.
    shares: list[Share] | None = None
    #: The files that `errors = "skip"` leaves out whole, each with its error.
    damaged: Sequence[tuple[Source, str]] = ()
    #: As in `Listing`.
    everything: Sequence[Source] = ()

    def share_of(self, instance: int, instances: int) -> Share:
        """The plan may have been made for another number of instances."""
        shares = self.shares or []
        own = [share for number, share in enumerate(shares) if number * instances // len(shares) == instance]
        return Share([piece for share in own for piece in share.pieces], own[0].first_row if own else 0)


@dataclass
class Position:
    """The instance has delivered its pieces before number `piece`, and the first `delivered` rows of that one."""

    piece: int = 0
    delivered: int = 0
    #: How many rows `index` counts in the earlier pieces.
    rows: int = 0
    #: The earlier pieces in which something was skipped.
    with_skips: tuple[int, ...] = ()
    #: About how much of the piece is read, from 0 to 1.
    fraction: float = field(default=0, compare=False)

    #: In place of the plan's share: the instance's pieces, each with its file's path for the source.
    pieces: tuple[tuple[Any, ...], ...] | None = None
    #: In place of the plan's layout: the paths of the files that decide the columns, in order.
    described: tuple[str, ...] = ()
    #: Whether folders such as year=2024 add columns.
    has_folder_columns: bool = True

    def for_reader(self, reader: Format) -> Position:
        """A stored position that counts in another way is of a subclass, which converts itself here."""
        return self


class Planner(NamedTuple):
    """Has the format describe the files, and shares them among the instances."""

    reader: Format
    instances: int

    def of_listing(self, listing: sources.Listing) -> ReadPlan:
        return self.of_files(listing.files)._replace(everything=listing.everything)

    def of_copies(self, found: list[Source], folder: str) -> ReadPlan:
        copies, damaged = [], []
        for source in found:
            try:
                copies.append(source.copied_to(folder) if self.reader.needs_copy(source) else source)
            except InputError as error:
                self.reader.skipped_input.add_rest(source, error)
                damaged.append((source, str(error)))
        plan = self.of_files(copies)
        return plan._replace(damaged=[*damaged, *plan.damaged])

    def of_files(self, found: list[Source]) -> ReadPlan:
        reader, instances = self
        files, may_skip = [source for source in found if source.size != 0], reader.skipped_input.allowed
        if any(map(reader.needs_copy, files)):
            return ReadPlan(found)
        if not files:
            return ReadPlan(found, None, [])
        damaged = []
        try:
            reader.layout = reader.describe(files)
        except InputError:
            damaged = list(self._damaged_among(files)) if may_skip else []
            if len(damaged) in (0, len(files)):  # What no file can meet is more likely a wrong option.
                raise
            left_out = {source.path for source, _ in damaged}
            files = [source for source in files if source.path not in left_out]
            reader.layout = reader.describe(files)
        if reader.index and any(source.size is None for source in files):
            instances = 1  # A pipe's rows cannot be counted ahead.
        shares, rows = [], 0
        for number, pieces in enumerate(_divide(reader, files, instances), 1):
            shares.append(Share(pieces, rows))
            for piece in pieces if reader.index and number < instances else ():
                rows += count_sound(reader, piece) if may_skip else reader.count(piece)
        return ReadPlan(found, reader.layout, shares, damaged)

    def _damaged_among(self, files: list[Source]) -> Iterator[tuple[Source, str]]:
        for source in files:
            try:
                self.reader.describe([source])
            except InputError as error:
                if not isinstance(error, WrongOption):
                    yield source, str(error)


def _divide(reader: Format, files: list[Source], instances: int) -> list[list[Piece]]:
    """Lays the files end to end, and gives a piece to the instance in whose part its middle lies."""
    extents = list(map(reader.extent, files))
    total = sum(extents)
    size = sum(source.size or 0 for source in files)
    count = instances * min(MOST_PIECES, 1 + size // instances // PIECE_BYTES)
    marks = sorted({total * n // count for n in range(1, count)})
    shares: list[list[Piece]] = [[] for _ in range(instances)]
    # Only the first instance may have the pipe, so for the sake of the order it also has all files before one.
    last_pipe = max((number for number, source in enumerate(files) if source.is_pipe), default=-1)
    offsets = itertools.accumulate([0, *extents])
    for number, (source, extent, before) in enumerate(zip(files, extents, offsets, strict=False)):
        if source.size is None:
            shares[0].append(Piece(source))
            continue
        inside = marks[bisect_right(marks, before) : bisect_left(marks, before + extent)]
        cuts, expansion = [], 1.0
        if inside and source.seekable:
            cuts = reader.cut(source, [mark - before for mark in inside])
        elif inside and instances > 1 and (estimate := reader.expansion(source)):
            cuts, expansion = _archive_cuts(before, extent, total, instances), estimate
        for start, stop in itertools.pairwise(sorted({0, *cuts, extent})):
            owner = (2 * before + start + stop) * instances // (2 * total)
            piece = Piece(source, start, stop if source.seekable or stop < extent else None, expansion)
            shares[0 if number < last_pipe else owner].append(piece)
    return shares


def _archive_cuts(before: int, extent: int, total: int, instances: int) -> list[int]:
    """Only where one instance's part ends and the next begins."""
    numbers = range(before * instances // total + 1, (before + extent) * instances // total + 1)
    borders = [border for n in numbers if 0 < (border := total * n // instances - before) < extent]
    return borders[len(borders) // MOST_ARCHIVE_PIECES :: len(borders) // MOST_ARCHIVE_PIECES + 1]
