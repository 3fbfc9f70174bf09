"""Reads CSV and TSV. The dialects and the types are settled once, so that all instances read alike."""

from __future__ import annotations

import codecs
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hws.channels.files import options
from hws.channels.files.csv_dialect import Dialect, Wishes, find_dialect
from hws.channels.files.csv_rows import Malformed, Syntax
from hws.channels.files.csv_sample import Chunk, Sample
from hws.channels.files.csv_types import Conversion
from hws.channels.files.selection import TableReader
from hws.channels.files.shares import Piece
from hws.channels.files.sources import Source
from hws.channels.files.text import Blocks, TextReader
from hws.errors import InputError

_HEAD_BYTES = 1 << 16


class FileLayout(NamedTuple):
    dialect: Dialect
    #: The position of each column that is read.
    positions: dict[str, int]
    #: Columns that are there only because every row ends in a delimiter.
    void: list[int]


class Layout(NamedTuple):
    files: dict[str, FileLayout]
    conversions: dict[str, Conversion]


@dataclass(eq=False, kw_only=True)
class CsvReader(TableReader, TextReader):
    delimiter: str | None = None
    quote: str = '"'
    header: bool | Sequence[str] | None = None
    skip: int | None = None
    missing: Sequence[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    dates: str | None = None

    usual_delimiter = ","

    def check_options(self) -> None:
        super().check_options()
        options.expect_characters(self.delimiter or self.usual_delimiter, self.quote)
        if not isinstance(self.header, bool):
            options.expect_names(self, "header")
        if self.missing != []:
            options.expect_names(self, "missing")
        options.expect(self, str, "text", "thousands", "dates")
        if self.skip is not None and (type(self.skip) is not int or self.skip < 0):
            raise ValueError(f"`skip` must be a number of lines, not {self.skip!r}")
        if self.decimal not in (None, ".", ",") or self.thousands == (self.decimal or "."):
            raise ValueError('`decimal` must be "." or ",", and differ from `thousands`')

    def describe(self, files: list[Source]) -> Layout:
        self.layout = Layout({}, {})
        names: list[str] = []
        given, last = {}, None
        for source in files:
            head = self._head(source)
            if not (last and self._shares_header(head, last.dialect)):
                wishes = Wishes(self.delimiter, self.usual_delimiter, self.quote, self.header, self.skip)
                last, known = self._arrange(find_dialect(head, wishes, source), head, source, names)
                if known and not names:
                    names = list(last.positions)
                    given = self.named_types({name: known[last.positions[name]] for name in names}, known, source)
            self.layout.files[source.path] = last
        return self.layout._replace(conversions=self._conversions(files, names, given))

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        """Only a walk from the start can tell which line ends are inside quotes."""
        if not codecs.lookup(self.encoding).name.startswith("utf-8"):
            return []
        if not self.quote:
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
        for chunk in self._chunks(piece, self.item_bytes):
            yield pa.record_batch({name: self._converted(chunk, name) for name in self.layout.conversions})

    def _file(self, source: Source) -> FileLayout:
        return self.layout.files[source.path]

    def _head(self, source: Source) -> bytearray:
        """Enough whole lines to reach below whatever stands above the table."""
        head = bytearray()
        for block in Blocks(Piece(source), self.encoding, _HEAD_BYTES, Syntax(",", "").end_of_rows):
            head += block
            lines = head.splitlines()[self.skip or 0 :]
            if len(head) > _HEAD_BYTES // 2 and sum(line[:1] not in b"#" for line in lines) > 2:
                break
        return head

    def _shares_header(self, head: bytearray, dialect: Dialect) -> bool:
        is_named = dialect.names and dialect.names[-1] and dialect.names[0].encode() in dialect.top
        return bool(is_named) and dialect.top.endswith(b"\n") and head.startswith(dialect.top)

    def _arrange(
        self, dialect: Dialect, head: bytearray, source: Source, earlier: list[str]
    ) -> tuple[FileLayout, list[str]]:
        """Where the wanted columns are in this file, and the names of all its columns."""
        names, void = list(dialect.names), []
        if names and not names[-1]:
            data = head[len(dialect.top) :]
            rows = [dialect.syntax.cells(data[start:stop]) for start, stop in dialect.syntax.rows(data)]
            while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows):
                names.pop()
                void.append(len(names))
        names = [name or f"column{number}" for number, name in enumerate(names)]
        chosen = self.select(names, source, earlier) if names else {}
        return FileLayout(dialect, {name: names.index(spelt) for name, spelt in chosen.items()}, void), names

    def _blocks(self, piece: Piece, size: int) -> Blocks:
        dialect = self._file(piece.source).dialect
        return Blocks(piece, self.encoding, size, dialect.syntax.end_of_rows, len(dialect.top))

    def _chunks(self, piece: Piece, size: int) -> Iterator[Chunk]:
        (syntax, names, _), positions, void = self._file(piece.source)
        blocks = self._blocks(piece, size)
        for block in blocks:
            try:
                table = syntax.parse(block, len(names), [*positions.values(), *void])
            except Malformed as error:
                raise InputError(f"{blocks.place(block[: error.offset])}: {error}") from None
            columns = [column.combine_chunks() for column in table.columns]
            chunk = Chunk(pa.record_batch(columns[: len(positions)], list(positions)), block, blocks, syntax)
            for column in columns[len(positions) :]:
                if (row := pc.index(pc.not_equal(pc.utf8_trim_whitespace(column), ""), True).as_py()) >= 0:
                    raise InputError(f"{chunk.place(row)}: {column[row].as_py()!r} is in a column with no name")
            if len(table):
                yield chunk

    def _conversions(self, files: list[Source], names: list[str], given: dict[str, Any]) -> dict[str, Conversion]:
        chunks = []
        for source, size in self.sample_sizes(files):
            for chunk in self._chunks(Piece(source), min(size, 1 << 20)):
                chunks.append(chunk._replace(blocks=copy.copy(chunk.blocks)))  # The original moves on.
                if chunk.blocks.offset + len(chunk.block) >= size:
                    break
        if not chunks:  # Should rows come after all, text changes none of them.
            return {name: Conversion(given.get(name, pa.string()), ("",), is_named=True) for name in names}
        sample = Sample(chunks)
        missing = sample.missing_marks() if self.missing is None else ("", *self.missing)
        text = Conversion(pa.string(), missing, self.decimal or ".", self.thousands or "", self.dates)
        comma_may_be_decimal = self.decimal is None and chunks[0].syntax.delimiter == ";"
        conversions = {name: sample.conversion(name, text, given.get(name), comma_may_be_decimal) for name in names}
        sample.refuse_units_and_totals([name for name in names if name not in given], conversions)
        return conversions

    def _converted(self, chunk: Chunk, name: str) -> pa.Array:
        conversion, texts = self.layout.conversions[name], chunk.texts[name]
        try:
            return conversion(texts)
        except ValueError:
            row = conversion.first_misfit(texts)
        origin = "as `types` says" if conversion.is_named else "judging by the start of the input"
        raise InputError(
            f'{chunk.place(row)}: {texts[row].as_py()!r:.80} does not fit column "{name}", which is '
            f'{conversion.type} {origin}; set types = {{ "{name}" = "string" }} or another type that fits, '
            "or list the value in `missing`"
        )


class TsvReader(CsvReader):
    usual_delimiter = "\t"
