"""Divides files among instances. Every byte or row is in one piece, and an instance's pieces are contiguous."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

from hws.io.files.opening import Source

#: A resumed reader goes over its last piece again, so a large share is cut into several.
PIECE_BYTES = 64 << 20
MOST_PIECES = 16
#: Whoever reads a part of an archive must unpack all before it, so more pieces than this would gain little.
MOST_ARCHIVE_PIECES = 16


class Piece(NamedTuple):
    """A range of a file in the format's unit, bytes or rows. With no `stop` it goes to the file's end."""

    source: Source
    start: int = 0
    stop: int | None = None
    #: In an archive, `start` and `stop` count stored bytes, each of which stands for about this many bytes of text.
    expansion: float = 1.0

    def stored_bytes(self, extent_of: Callable[[Source], int]) -> float:
        size = self.source.size or 0
        return size - self.start if self.stop is None else size * (self.stop - self.start) / extent_of(self.source)


class Share(NamedTuple):
    pieces: list[Piece]
    first_row: int


def divide(
    files: list[Source],
    instances: int,
    extent_of: Callable[[Source], int],
    cut: Callable[[Source, list[int]], list[int]],
    expansion_of: Callable[[Source], float | None],
) -> list[list[Piece]]:
    """Lays the files end to end, and gives a piece to the instance in whose part its middle lies.

    `expansion_of` gives None for an archive that is to stay whole.
    """
    extents = [extent_of(source) for source in files]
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
            cuts = cut(source, [mark - before for mark in inside])
        elif inside and instances > 1 and (estimate := expansion_of(source)):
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
