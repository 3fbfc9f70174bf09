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


class Piece(NamedTuple):
    """A range of a file in the format's unit, bytes or rows. With no `stop` it goes to the file's end."""

    source: Source
    start: int = 0
    stop: int | None = None


class Share(NamedTuple):
    pieces: list[Piece]
    first_row: int


def divide(
    files: list[Source],
    instances: int,
    extent_of: Callable[[Source], int],
    cut: Callable[[Source, list[int]], list[int]],
) -> list[list[Piece]]:
    """Lays the files end to end, and gives a piece to the instance in whose part its middle lies."""
    extents = [extent_of(source) for source in files]
    total = sum(extents)
    size = sum(source.size or 0 for source in files)
    count = instances * min(MOST_PIECES, 1 + size // instances // PIECE_BYTES)
    marks = sorted({total * n // count for n in range(1, count)})
    shares: list[list[Piece]] = [[] for _ in range(instances)]
    for source, extent, before in zip(files, extents, itertools.accumulate([0, *extents]), strict=False):
        if source.size is None:
            shares[0].append(Piece(source))
            continue
        inside = marks[bisect_right(marks, before) : bisect_left(marks, before + extent)]
        cuts = cut(source, [mark - before for mark in inside]) if inside and source.seekable else []
        for start, stop in itertools.pairwise(sorted({0, *cuts, extent})):
            owner = (2 * before + start + stop) * instances // (2 * total)
            shares[owner].append(Piece(source, start, stop if source.seekable else None))
    return shares


def own_shares(shares: list[Share], instance: int, instances: int) -> list[Share]:
    return [share for number, share in enumerate(shares) if number * instances // len(shares) == instance]
