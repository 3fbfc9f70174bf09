"""Reads CSV and TSV. The dialects and the types are settled once, so that all instances read alike."""

from __future__ import annotations

import codecs
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hws.errors import InputError
from hws.io.csv import strays
from hws.io.csv.body import Body
from hws.io.csv.dialect import Dialect, column_names, end_of_comments, find_dialect
from hws.io.csv.options import CsvOptions
from hws.io.csv.rows import LONGEST_ROW, Malformed, Syntax
from hws.io.csv.sample import UNITS, USUAL_MISSING, Sample, Typing, converted, stray_error
from hws.io.csv.totals import TOTALS, as_numbers, holds_sums, is_called_totals
from hws.io.csv.types import Conversion
from hws.io.files.opening import Source
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.shares import Piece
from hws.io.reading.text import TextBlocks, TextReader

_HEAD_BYTES = 1 << 16
_LONGEST_TOP = 64 << 20
#: Marks such as "n/a" mean a missing value only in a table that uses them from its first rows on.
_FIRST_ROWS = 1000


class CsvFileLayout(NamedTuple):
    dialect: Dialect
    #: The position of each column that is read.
    positions: dict[str, int]
    #: The positions of columns that are there only because every row ends in a delimiter.
    unnamed: list[int]


class UndecidedColumn(NamedTuple):
    """A column that is text only for want of a number in the sample."""

    typing: Typing
    #: Its different values in the sample, and where the first of them is.
    words: list[str]
    place: str


class CsvLayout(NamedTuple):
    files: dict[str, CsvFileLayout]
    conversions: dict[str, Conversion]
    undecided: dict[str, UndecidedColumn]


class CsvChunk(NamedTuple):
    """A block's cells as text, and the means to say where a row of them came from."""

    texts: pa.RecordBatch
    block: bytearray
    blocks: TextBlocks
    body: Body

    def place(self, row: int) -> str:
        return self.blocks.place(self.block[: self.body.rows(self.block).starts[row]])

    def may_end_in_totals(self) -> bool:
        """By its last line that is not blank, in columns that are not read too."""
        text = self.block.rstrip(f" \t\r\n{self.body.syntax.delimiter}".encode())
        line = text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :]
        has_label = b"total" in line.lower() or b"sum" in line.lower()  # Spares most files a call of Arrow.
        return has_label and is_called_totals(self.body.syntax.cells([line])[0])


@dataclass(eq=False, kw_only=True)
class CsvReader(CsvOptions, TableReader, TextReader):
    longest_line: int = LONGEST_ROW

    def check_options(self) -> None:
        super().check_options()
        self.check_csv_options()

    def describe(self, files: list[Source]) -> CsvLayout:
        self.layout = CsvLayout({}, {}, {})
        names: list[str] = []
        given, last = {}, None
        for source in files:
            head = self._head(source)
            if not (last and self._shares_header(head, last.dialect)):
                last, known = self._locate_columns(find_dialect(head, self, source), head, source, names)
                if known and not names:
                    names = list(last.positions)
                    spelling = {name: known[last.positions[name]] for name in names}
                    given = named_types(self.types, spelling, known, source)
            self.layout.files[source.path] = last
        return CsvLayout(self.layout.files, *self._types(files, names, given))

    def planned_schema(self) -> pa.Schema | None:
        if not (self.planned.layout and self.planned.layout.conversions):
            return None
        types = {name: conversion.type for name, conversion in self.planned.layout.conversions.items()}
        return pa.schema(types | ({self.index: pa.int64()} if self.index else {}))

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        """Only a walk from the start can tell which line ends are inside quotes."""
        if not codecs.lookup(self.encoding).name.startswith("utf-8"):
            return []
        if not self.quote_mark:
            return [cut for cut in super().cut(source, wanted) if cut > len(self._file(source).dialect.top) + 3]
        size = min(self.item_bytes, 1 + self.extent(source) // (16 * len(wanted)))
        blocks = self._blocks(Piece(source), size)
        cuts: list[int] = []
        for _ in blocks:
            while len(cuts) < len(wanted) and blocks.offset >= wanted[len(cuts)]:
                cuts.append(blocks.offset)
            if len(cuts) == len(wanted):
                break
        return cuts

    def count(self, piece: Piece) -> int:
        return sum(len(chunk.texts) for chunk in self._chunks(piece, self.item_bytes))

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        undecided = self.layout.undecided
        for chunk, following in _with_next(self._chunks(piece, self.item_bytes)):
            if not following and piece.stop in (None, piece.source.size) and chunk.may_end_in_totals():
                self._refuse_totals(piece.source)
            undecided = {name: known for name, known in undecided.items() if _stays_undecided(name, known, chunk)}
            columns = self.layout.conversions.items()
            yield pa.record_batch({name: converted(name, how, chunk.texts[name], chunk.place) for name, how in columns})

    def _refuse_totals(self, source: Source) -> None:
        """A last row of totals would count everything twice. It takes a pass over the file to be sure of one."""
        conversions = self.layout.conversions
        sums = {name: 0.0 for name, conversion in conversions.items() if not conversion.is_named}
        rows = 0
        for chunk, following in _with_next(self._chunks(Piece(source), self.item_bytes)):
            above = chunk.texts if following else chunk.texts[:-1]
            rows += len(above)
            for name in list(sums):
                try:
                    sums[name] += pc.sum(as_numbers(conversions[name])(above[name])).as_py() or 0
                except ValueError:
                    del sums[name]
        if holds_sums(chunk.texts[-1:].to_pylist()[0], sums, rows, conversions):
            raise InputError(f"{chunk.place(len(chunk.texts) - 1)}: {TOTALS}")

    def _file(self, source: Source) -> CsvFileLayout:
        return self.layout.files[source.path]

    def _head(self, source: Source) -> bytearray:
        """Enough whole lines to reach below whatever stands above the table."""
        head, rows = bytearray(), -(self.skip or 0)
        for block in self.text_blocks(Piece(source), _HEAD_BYTES, Syntax(",", "").end_of_rows):
            head += block
            rows += sum(line[:1] not in f"#{self.comment or ''}".encode() for line in block.splitlines())
            if len(head) > _HEAD_BYTES // 2 and rows > 2:
                break
            if len(head) > _LONGEST_TOP or (len(head) - end_of_comments(head) > 8 * _HEAD_BYTES and rows >= 0):
                break
        return head

    def _shares_header(self, head: bytearray, dialect: Dialect) -> bool:
        is_named = dialect.names and dialect.names[-1] and dialect.names[0].encode() in dialect.top
        return bool(is_named) and dialect.top.endswith(b"\n") and head.startswith(dialect.top)

    def _locate_columns(
        self, dialect: Dialect, head: bytearray, source: Source, earlier: list[str]
    ) -> tuple[CsvFileLayout, list[str]]:
        """Where the wanted columns are in this file, and the names of all its columns."""
        names = column_names(dialect, head)
        unnamed = list(range(len(names), len(dialect.names)))
        chosen = self.select(names, source, earlier) if names else {}
        return CsvFileLayout(dialect, {name: names.index(spelt) for name, spelt in chosen.items()}, unnamed), names

    def _blocks(self, piece: Piece, size: int) -> TextBlocks:
        dialect = self._file(piece.source).dialect
        return self.text_blocks(piece, size, dialect.syntax.end_of_rows, len(dialect.top))

    def _chunks(self, piece: Piece, size: int) -> Iterator[CsvChunk]:
        dialect, positions, unnamed = self._file(piece.source)
        blocks, body = self._blocks(piece, size), Body(dialect)
        for block in blocks:
            try:
                table = body.columns(block, [*positions.values(), *unnamed])
            except Malformed as error:
                raise InputError(f"{blocks.place(block[: error.offset])}: {error}") from None
            columns = [column.combine_chunks() for column in table.columns]
            texts = pa.record_batch(columns[: len(positions)], list(positions))
            chunk = CsvChunk(texts, block, copy.copy(blocks), body)  # The original moves on.
            for column in columns[len(positions) :]:
                if (row := pc.index(pc.not_equal(pc.utf8_trim_whitespace(column), ""), True).as_py()) >= 0:
                    raise InputError(f"{chunk.place(row)}: {column[row].as_py()!r} is in a column with no name")
            if len(table):
                yield chunk

    def _types(
        self, files: list[Source], names: list[str], given: dict[str, Any]
    ) -> tuple[dict[str, Conversion], dict[str, UndecidedColumn]]:
        chunks = []
        for source, size in self.sample_sizes(files):
            for chunk in self._chunks(Piece(source), min(size, 1 << 20)):
                chunks.append(chunk)
                if chunk.blocks.offset + len(chunk.block) >= size:
                    break
        if not chunks:  # Should rows come after all, text changes none of them.
            return {name: Conversion(given.get(name, pa.string()), ("",), is_named=True) for name in names}, {}
        table = pa.Table.from_batches([chunk.texts for chunk in chunks])
        texts = {name: table[name].combine_chunks() for name in names}
        seen = {text.strip() for column in texts.values() for text in column[:_FIRST_ROWS].unique().to_pylist()}
        dialect = self._file(chunks[0].blocks.source).dialect
        sample = Sample(texts, partial(_place, chunks), Typing.of(self, dialect, given, USUAL_MISSING & seen))
        conversions = {name: sample.conversion(name) for name in names}
        if sample.rows_of_units():
            raise InputError(f"{sample.place(0)}: {UNITS}")
        undecided = {}
        for name in names:
            if name not in given and conversions[name].type == pa.string():
                sample.refuse_stray(name)
                if strays.may_be_strays(values := sample.values(name)):
                    words = values.unique()[:100].to_pylist()
                    place = sample.place_of(name, words[0]) if words else ""
                    undecided[name] = UndecidedColumn(sample.typing, words, place)
        return conversions, undecided


class TsvReader(CsvReader):
    usual_delimiter = "\t"


def _stays_undecided(name: str, known: UndecidedColumn, chunk: CsvChunk) -> bool:
    """Whether the chunk too leaves the column's type undecided. Numbers or dates in it are an error."""
    sample = Sample({name: chunk.texts[name].unique()}, chunk.place, known.typing)
    values = sample.values(name)
    if len(values) <= len(known.words) and set(values.to_pylist()) <= set(known.words):
        return True
    text, commas, _ = known.typing
    sample = Sample({name: chunk.texts[name]}, chunk.place, known.typing)
    if known.words:
        values = pa.concat_arrays([pa.array(known.words), sample.values(name)])
        if stray := strays.find_stray(values, text, commas):
            raise stray_error(known.place, name, stray)
    elif (kind := sample.conversion(name).type) != pa.string():
        raise InputError(
            f'{sample.place_of(name, values[0])}: column "{name}" has no value at the start of the input, and '
            f'{values[0].as_py()!r:.80} here; name its type, as in types = {{ "{name}" = "{kind}" }}'
        )
    else:
        sample.refuse_stray(name)
    return strays.may_be_strays(values)


def _with_next(chunks: Iterator[CsvChunk]) -> Iterator[tuple[CsvChunk, CsvChunk | None]]:
    following = next(chunks, None)
    while chunk := following:
        following = next(chunks, None)
        yield chunk, following


def _place(chunks: list[CsvChunk], row: int) -> str:
    for chunk in chunks:
        if row < len(chunk.texts):
            break
        row -= len(chunk.texts)
    return chunk.place(row)
