"""Splits the blocks of a CSV file into columns of text. A broken row is an error, or is taken out of its block."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from hws.errors import InputError
from hws.io.csv import formulas
from hws.io.csv.body import Body, ignore
from hws.io.csv.dialect import Dialect
from hws.io.csv.rows import Malformed
from hws.io.csv.totals import is_called_totals
from hws.io.reading import skipping
from hws.io.reading.text import TextBlocks

#: Takes the line, the problem and the text of a row that is skipped.
SkipRow = Callable[[int, str, bytearray], None]


class EndsInsideQuotes(Exception):
    """A piece does, before the end of its file. The message is the place of the quote."""


class CsvFileLayout(NamedTuple):
    dialect: Dialect
    #: The position of each column that is read, or its name in the file's folders.
    positions: dict[str, int | str]
    #: The positions of columns that are there only because every row ends in a delimiter.
    unnamed: list[int]


class CsvChunk(NamedTuple):
    """A block's cells as text, and the means to say where a row of them came from."""

    texts: pa.RecordBatch
    block: bytearray
    blocks: TextBlocks
    body: Body

    def place(self, row: int) -> str:
        return self.blocks.place(self.block[: self.body.rows(self.block, ignore).starts[row]])

    def may_end_in_totals(self) -> bool:
        """By its last line that is not blank, in columns that are not read too."""
        text = self.block.rstrip(f" \t\r\n{self.body.syntax.delimiter}".encode())
        line = text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :]
        has_label = b"total" in line.lower() or b"sum" in line.lower()  # Spares most files a call of Arrow.
        return has_label and is_called_totals(self.body.syntax.cells([line])[0])


class ChunkSplitter:
    def __init__(self, file: CsvFileLayout, folders: dict[str, Any], blocks: TextBlocks) -> None:
        """`folders` are the values that the file's folders name."""
        self._file, self._folders, self._blocks = file, folders, blocks
        self._body = Body(file.dialect)
        self._wanted = [*(at for at in file.positions.values() if isinstance(at, int)), *file.unnamed] or [0]

    def chunks(self, skip_row: SkipRow | None) -> Iterator[CsvChunk]:
        for block in self._blocks:
            table, faults = self._cells(block)
            while faults:
                if not skip_row:
                    self._refuse(block, faults[0])
                self._take_out(block, faults, skip_row)
                table, faults = self._cells(block)
            if len(table):
                texts = pa.record_batch({name: self._column(table, at) for name, at in self._file.positions.items()})
                yield CsvChunk(texts, block, copy.copy(self._blocks), self._body)  # The original moves on.

    def _cells(self, block: bytearray) -> tuple[pa.Table, list[Malformed]]:
        """The table counts only if there are no faults."""
        try:
            table = self._body.columns(block, self._wanted)
        except Malformed:
            faults: list[Malformed] = []
            self._body.rows(block, faults.append)
            return None, faults
        return table, list(_values_without_names(table, self._file.unnamed, block, self._body))

    def _column(self, table: pa.Table, at: int | str) -> pa.Array:
        if isinstance(at, int):
            return _one_array(table[str(at)])
        return pa.repeat(_cell(self._folders[at], self._file.dialect), len(table))

    def _refuse(self, block: bytearray, fault: Malformed) -> NoReturn:
        blocks, edges = self._blocks, self._body.syntax.quotes(block).edges
        place = blocks.place(block[: fault.offset])
        is_at_cut = blocks.offset + len(block) == blocks.piece.stop != blocks.source.size
        if is_at_cut and len(edges) % 2:
            raise EndsInsideQuotes(place)
        raise InputError(f"{place}: {fault}")

    def _take_out(self, block: bytearray, faults: list[Malformed], skip_row: SkipRow) -> None:
        ranges = list(self._body.ranges_to_skip(block, faults))
        lines = list(self._blocks.lines_at(block, [start for start, _, _ in ranges]))
        for (start, stop, fault), line in zip(ranges, lines, strict=True):
            skip_row(line, str(fault), block[start:stop])
            skipping.blank_out(block, start, stop)


def with_next(chunks: Iterator[CsvChunk]) -> Iterator[tuple[CsvChunk, bool]]:
    """Each, and whether anything follows it. An error that follows it comes after it."""
    following = next(chunks, None)
    while chunk := following:
        try:
            following = next(chunks, None)
        except InputError:
            yield chunk, True
            raise
        yield chunk, following is not None


def place_among(chunks: list[CsvChunk], row: int) -> str:
    for chunk in chunks:
        if row < len(chunk.texts):
            break
        row -= len(chunk.texts)
    return chunk.place(row)


def _values_without_names(table: pa.Table, unnamed: list[int], block: bytearray, body: Body) -> Iterator[Malformed]:
    for column in (_one_array(table[str(at)]) for at in unnamed):
        if rows := pc.indices_nonzero(pc.not_equal(pc.utf8_trim_whitespace(column), "")).to_pylist():
            starts = body.rows(block).starts
            yield from (Malformed(starts[row], f"{column[row].as_py()!r} is in a column with no name") for row in rows)
            return


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _cell(value: Any, dialect: Dialect) -> str:
    """A folder's value, as the file would hold it."""
    text = "" if value is None else str(value)
    return formulas.marked(text) if dialect.has_marks else text
