"""Reads CSV and TSV. The dialects and the types are settled once, so that all instances read alike."""

from __future__ import annotations

import codecs
import copy
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hws.errors import InputError
from hws.io.csv import formulas
from hws.io.csv.body import Body, ignore
from hws.io.csv.dialect import Dialect, column_names, end_of_comments, find_dialect
from hws.io.csv.options import CsvOptions
from hws.io.csv.rows import LONGEST_ROW, Malformed, Syntax
from hws.io.csv.sample import TOTALS, UNITS, USUAL_MISSING, Sample, Sums, Typing, Words, is_called_totals
from hws.io.csv.types import Conversion
from hws.io.files.opening import Source, as_input_error
from hws.io.reading import skipping
from hws.io.reading.reader import unlisting
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.shares import Piece
from hws.io.reading.text import TextBlocks, TextReader

_HEAD_BYTES = 1 << 16
_LONGEST_TOP = 64 << 20
#: Marks such as "n/a" mean a missing value only in a table that uses them from its first rows on.
_FIRST_ROWS = 1000


class CsvLayout(NamedTuple):
    files: dict[str, CsvFileLayout]
    conversions: dict[str, Conversion]
    #: The columns that are text only for want of a number in the sample.
    undecided: dict[str, Words]
    #: For each file, the values that its folders name.
    folders: dict[str, dict[str, Any]]
    typing: Any = None

    @property
    def schema(self) -> pa.Schema | None:
        return pa.schema({name: how.type for name, how in self.conversions.items()}) if self.conversions else None


@dataclass(eq=False, kw_only=True)
class CsvReader(CsvOptions, TableReader, TextReader):
    """Reads a table as Arrow batches, and finds its delimiter, its header and its types."""

    longest_line: int = LONGEST_ROW

    shares_archives = skips_lines = True

    def check_options(self) -> None:
        super().check_options()
        self.check_csv_options()

    def describe(self, files: list[Source]) -> CsvLayout:
        self.layout = CsvLayout({}, {}, {}, self.folder_values(files))
        names: list[str] = []
        given, last = {}, None
        for source in files:
            head, first_bad_byte = self._head(source)
            if not (last and self._shares_header(head, last.dialect)):
                last, known = self._locate_columns(find_dialect(head, self, source), head, source, names)
                if known and not names:
                    names = list(last.positions)
                    spelling = {name: at if isinstance(at, str) else known[at] for name, at in last.positions.items()}
                    given = self._folder_types(last) | named_types(self.types, spelling, known, source)
            if first_bad_byte < len(last.dialect.top) or (first_bad_byte == 0 and self.header is None):
                raise InputError(f"{source}: the header is not valid {self.encoding}; see the `encoding` option")
            self.layout.files[source.path] = last
        return self._with_types(files, names, given)

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        if not codecs.lookup(self.encoding).name.startswith("utf-8"):
            return []
        if not self.quote_mark:
            return [cut for cut in super().cut(source, wanted) if cut > len(self._file(source).dialect.top) + 3]
        if self.extent(source) <= 4 * self.item_bytes or self.follows_version_1 or self.skips_errors:
            return self._cuts_by_walking(source, wanted)
        found = _cuts_near(wanted, source, self._file(source).dialect, self.item_bytes)
        return found or self._cuts_by_walking(source, wanted)

    def _cuts_by_walking(self, source: Source, wanted: list[int]) -> list[int]:
        size = min(self.item_bytes, 1 + self.extent(source) // (16 * len(wanted)))
        blocks = self._blocks(Piece(source), size)
        found: list[int] = []
        try:
            for _ in blocks:
                while len(found) < len(wanted) and blocks.offset >= wanted[len(found)]:
                    found.append(blocks.offset)
                if len(found) == len(wanted):
                    break
        except InputError as error:  # If it may be skipped, the last piece meets it again.
            self.skip_rest(source, error)
        return found

    def count(self, piece: Piece) -> int:
        return sum(len(chunk.texts) for chunk in self._chunks(piece))

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        undecided = {} if self.skips_errors else self.layout.undecided  # No one row is at fault there.
        for chunk, bad_rows in self._judged_chunks(piece):
            if undecided:
                sample = self._sample_of(chunk)
                for name in (name for name, (words, _) in undecided.items() if not words):
                    sample.refuse_late_type(name)
                undecided = sample.still_undecided(undecided)
            batch = self._converted(chunk, bad_rows)
            for number, (name, at) in enumerate(self._file(piece.source).positions.items()):
                if isinstance(at, str) and self.layout.folders[piece.source.path][at] is None:
                    # A cell of text cannot be null, but a folder's value can.
                    batch = batch.set_column(number, name, pa.nulls(len(batch), batch[name].type))
            yield batch

    def share_of_piece(self, piece: Piece, chunks: int) -> float:
        return super().share_of_piece(piece, chunks * self._blocks(piece).size // self.item_bytes)

    def place_in(self, piece: Piece, row: int) -> str:
        for chunk, bad_rows in self._judged_chunks(piece):
            kept = [at for at in range(len(self._converted(chunk, bad_rows)) + len(bad_rows)) if at not in bad_rows]
            if row < len(kept):
                return chunk.place(kept[row])
            row -= len(kept)
        return str(piece.source)

    def undecodable_rows(self, block: bytearray, source: Source) -> list[tuple[int, int]]:
        """With all the lines of a row, once the file's syntax is known."""
        lines = super().undecodable_rows(block, source)
        if source.path not in self.layout.files:
            return lines
        starts, stops, _ = self._file(source).dialect.syntax.rows(block)
        rows = dict.fromkeys(stops.searchsorted([start for start, _ in lines], "right").tolist())
        return [(int(starts[row]), int(stops[row])) for row in rows]

    def take_out(self, block: bytearray, start: int, stop: int) -> None:
        skipping.blank_out(block, start, stop)

    def _judged_chunks(self, piece: Piece) -> Iterator[tuple[CsvChunk, dict[int, str]]]:
        """Each with the problems of the rows that are to be skipped."""
        blocks = self._blocks(piece)
        for chunk, is_followed in _with_next(self._chunks_of(blocks)):
            if not is_followed and blocks.has_reached_end and chunk.may_end_in_totals():
                ends_in_totals = unlisting(self)._ends_in_totals(piece.source)
                if ends_in_totals and not self.skips_errors:
                    raise InputError(f"{chunk.place(len(chunk.texts) - 1)}: {TOTALS}")
                yield chunk, {len(chunk.texts) - 1: TOTALS} if ends_in_totals else {}
            else:
                yield chunk, {}

    def _converted(self, chunk: CsvChunk, bad_rows: dict[int, str]) -> pa.RecordBatch:
        """Adds to `bad_rows` the rows that it skips."""
        conversions, texts = self.layout.conversions, chunk.texts
        if not self.skips_errors:
            sample = self._sample_of(chunk)
            return pa.record_batch({name: sample.converted(name, how) for name, how in conversions.items()})
        if not bad_rows:
            with suppress(ValueError):
                return pa.record_batch({name: how(texts[name]) for name, how in conversions.items()})
        for name, how in conversions.items():
            for row in how.misfit_rows(texts[name]):
                value = texts[name][row].as_py()
                bad_rows.setdefault(row, f'{value!r:.80} does not fit column "{name}", which is {how.type}')
        rows, numbers = chunk.body.rows(chunk.block, ignore), sorted(bad_rows)
        for row, line in zip(numbers, chunk.blocks.lines_at(chunk.block, rows.starts[numbers].tolist()), strict=True):
            self.skip_row(chunk.blocks.source, line, bad_rows[row], chunk.block[rows.starts[row] : rows.stops[row]])
        texts = texts.filter(pa.array([row not in bad_rows for row in range(len(texts))]))
        return pa.record_batch({name: how(texts[name]) for name, how in conversions.items()})

    def _sample_of(self, chunk: CsvChunk) -> Sample:
        return Sample(
            dict(zip(chunk.texts.schema.names, chunk.texts.columns, strict=True)), chunk.place, self.layout.typing
        )

    def _ends_in_totals(self, source: Source) -> bool:
        """A last row of totals would count everything twice. It takes a pass over the file to be sure of one."""
        conversions, sums = self.layout.conversions, Sums()
        for chunk, is_followed in _with_next(self._chunks(Piece(source))):
            above = chunk.texts if is_followed else chunk.texts[:-1]
            sums.add(
                pa.record_batch({name: how(above[name]) for name, how in conversions.items() if how.fits(above[name])})
            )
        return sums.are_in(chunk.texts[-1:].to_pylist()[0], conversions)

    def _file(self, source: Source) -> CsvFileLayout:
        return self.layout.files[source.path]

    def _head(self, source: Source) -> tuple[bytearray, float]:
        """Enough whole lines to reach below whatever stands above the table, and the offset of any bad bytes."""
        head, rows, skipped = bytearray(), -(self.skip or 0), [math.inf]

        def blank_undecodable(block: bytearray, _: TextBlocks) -> None:
            for start, stop in skipping.undecodable_lines(block):
                skipping.blank_out(block, start, stop)
                skipped.append(len(head) + start)

        blocks = self.text_blocks(Piece(source), _HEAD_BYTES, Syntax(",", "").end_of_rows)
        blocks.mend = blank_undecodable if self.skips_errors else None
        try:
            for block in blocks:
                head += block
                rows += sum(line[:1] not in f"#{self.comment or ''}".encode() for line in block.splitlines())
                if len(head) > _HEAD_BYTES // 2 and rows > 2:
                    break
                if len(head) > _LONGEST_TOP or (len(head) - end_of_comments(head) > 8 * _HEAD_BYTES and rows >= 0):
                    break
        except InputError:
            if not (self.skips_errors and head):  # The rows before the damage can still be read.
                raise
        return head, min(skipped)

    def _shares_header(self, head: bytearray, dialect: Dialect) -> bool:
        is_named = dialect.names and dialect.names[-1] and dialect.names[0].encode() in dialect.top
        return bool(is_named) and dialect.top.endswith(b"\n") and head.startswith(dialect.top)

    def _locate_columns(
        self, dialect: Dialect, head: bytearray, source: Source, earlier: list[str]
    ) -> tuple[CsvFileLayout, list[str]]:
        """Where the wanted columns are in this file, and the names of all its columns."""
        names = column_names(dialect, head)
        unnamed = list(range(len(names), len(dialect.names)))
        own, from_folders = {name.casefold() for name in names}, self.layout.folders[source.path]
        places: dict[str, int | str] = {name: at for at, name in enumerate(names)}
        places |= {name: name for name in from_folders if names and name.casefold() not in own}
        names = [*names, *(name for name, at in places.items() if isinstance(at, str))]
        chosen = self.select(names, source, earlier) if names else {}
        return CsvFileLayout(dialect, {name: places[spelt] for name, spelt in chosen.items()}, unnamed), names

    def _folder_types(self, file: CsvFileLayout) -> dict[str, pa.DataType]:
        """All their values are known, so they need no sample."""
        types = {}
        for name, key in file.positions.items():
            if isinstance(key, str):
                values = pa.array([folders[key] for folders in self.layout.folders.values()])
                types[name] = pa.int64() if values.type == pa.int64() else pa.string()
                with suppress(pa.ArrowInvalid):
                    types[name] = values.cast(pa.date32()).type if values.type == pa.string() else types[name]
        return types

    def _blocks(self, piece: Piece, size: int = 0) -> TextBlocks:
        size = size or self.table_block_bytes(piece.source, len(self.layout.conversions))
        dialect = self._file(piece.source).dialect
        return self.text_blocks(piece, size, dialect.syntax.end_of_rows, len(dialect.top))

    def _chunks(self, piece: Piece, size: int = 0) -> Iterator[CsvChunk]:
        return self._chunks_of(self._blocks(piece, size))

    def _chunks_of(self, blocks: TextBlocks) -> Iterator[CsvChunk]:
        file, folders = self._file(blocks.source), self.layout.folders[blocks.source.path]
        body = Body(file.dialect)
        wanted = [*(at for at in file.positions.values() if isinstance(at, int)), *file.unnamed] or [0]
        for block in blocks:
            table = body.columns(block, wanted, file.unnamed, partial(self._reject, block, blocks))
            if len(table):
                texts = {
                    name: _one_array(table[str(at)])
                    if isinstance(at, int)
                    else _repeated(folders[at], file, len(table))
                    for name, at in file.positions.items()
                }
                yield CsvChunk(pa.record_batch(texts), block, copy.copy(blocks), body)  # The original moves on.

    def _reject(self, block: bytearray, blocks: TextBlocks, broken: list[tuple[int, int, Malformed]]) -> None:
        source = blocks.source
        if self.skips_errors:
            for (start, stop, fault), line in zip(
                broken, blocks.lines_at(block, [it[0] for it in broken]), strict=True
            ):
                self.skip_row(source, line, str(fault), block[start:stop])
            return
        fault = broken[0][2]
        is_at_cut = blocks.offset + len(block) == blocks.piece.stop != source.size
        if is_in_quotes := is_at_cut and len(self._file(source).dialect.syntax.quotes(block).edges) % 2:
            next(self._chunks(Piece(source, blocks.offset)), None)  # This raises if the file is at fault, not the cut.
        raise InputError(f"{blocks.place(block[: fault.offset])}: {_WRONG_CUT if is_in_quotes else fault}")

    def _with_types(self, files: list[Source], names: list[str], given: dict[str, Any]) -> CsvLayout:
        chunks = []
        for source, size in self.sample_sizes(files):
            try:
                for chunk in self._chunks(Piece(source), min(size, 1 << 20)):
                    chunks.append(chunk)
                    if chunk.blocks.offset + len(chunk.block) >= size:
                        break
            except InputError as error:
                self.skip_rest(source, error)
        if not chunks:  # Should rows come after all, text changes none of them.
            conversions = {name: Conversion(given.get(name, pa.string()), ("",), is_named=True) for name in names}
            return self.layout._replace(conversions=conversions)
        table = pa.Table.from_batches([chunk.texts for chunk in chunks])
        texts = {name: table[name].combine_chunks() for name in names}
        first = pc.utf8_trim_whitespace(pa.chunked_array([column[:_FIRST_ROWS] for column in texts.values()]))
        marks = first.filter(pc.is_in(first, pa.array(USUAL_MISSING))).unique().to_pylist()
        dialect = self._file(chunks[0].blocks.source).dialect
        sample = Sample(texts, partial(_place_among, chunks), Typing.of(self, dialect, given, marks))
        conversions = {name: sample.conversion(name) for name in names}
        for name in names if self.skips_errors else ():
            if conversions[name].is_guessed_text and (stray := sample.stray(name)):
                conversions[name] = stray.conversion
        if not self.skips_errors and sample.rows_of_units():
            raise InputError(f"{sample.place(0)}: {UNITS}")
        undecided = sample.still_undecided({name: ([], "") for name in names if conversions[name].is_guessed_text})
        return self.layout._replace(conversions=conversions, undecided=undecided, typing=sample.typing)


class TsvReader(CsvReader):
    """Reads a table with tabs between its cells, by the rules for CSV."""

    usual_delimiter = "\t"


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


def _with_next(chunks: Iterator[CsvChunk]) -> Iterator[tuple[CsvChunk, bool]]:
    """Each, and whether anything follows it. An error that follows it comes after it."""
    following = next(chunks, None)
    while chunk := following:
        try:
            following = next(chunks, None)
        except InputError:
            yield chunk, True
            raise
        yield chunk, following is not None


def _place_among(chunks: list[CsvChunk], row: int) -> str:
    for chunk in chunks:
        if row < len(chunk.texts):
            break
        row -= len(chunk.texts)
    return chunk.place(row)


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _repeated(value: Any, file: CsvFileLayout, count: int) -> pa.Array:
    """A folder's value, as the file would hold it."""
    text = "" if value is None else str(value)
    return pa.repeat(formulas.marked(text) if file.dialect.has_marks else text, count)


# The rest finds the start of a row in the middle of a file, without a walk from the top to learn what is in quotes.
#
# A cut is checked all the same: the piece before it must end outside quotes, or the job fails.

#: How much of a file is looked at to find all its cuts, and at least for each.
_ALL_WINDOWS_BYTES, _LEAST_WINDOW_BYTES = 16 << 20, 1 << 16

_WRONG_CUT = (
    "a quoted value holds very many lines that each look like a row; "
    """set quote = '"' if it is one value, or quote = "" if quotes mean nothing here"""
)


def _cuts_near(wanted: list[int], source: Source, dialect: Dialect, most_bytes: int) -> list[int] | None:
    """None if the bytes at some offset, of which it reads `most_bytes` at most, do not show where a row begins."""
    found, size = [], min(most_bytes, max(_ALL_WINDOWS_BYTES // len(wanted), _LEAST_WINDOW_BYTES))
    with source.open() as file, as_input_error(source):
        for offset in (min(offset, (source.size or 0) - size) for offset in wanted):
            if offset > len(codecs.BOM_UTF8) + len(dialect.top):
                file.seek(offset)
                if (start := _row_start(file.read(size), dialect.syntax)) is None:
                    return None
                found.append(offset + start)
    return sorted(found)


def _row_start(window: bytes, syntax: Syntax) -> int | None:
    if syntax.quote.encode() in window:
        quote, delimiter = re.escape(syntax.quote), re.escape(syntax.delimiter)
        # Had this line begun inside quotes, its first single quote would close them, and so end the cell.
        plain = rf"[^{quote}\n]*"
        found = re.search(rf"\n{plain}(?:{quote}{quote}{plain})*{quote}[^{quote}{delimiter} \r\n]".encode(), window)
        return found.start() + 1 if found else None
    start, stop = window.find(b"\n") + 1, window.rfind(b"\n") + 1
    lines, delimiters = window.count(b"\n", start, stop), window.count(syntax.delimiter.encode(), start, stop)
    are_like_rows = lines > 1 and syntax.width > 1 and delimiters == lines * (syntax.width - 1)
    return start if are_like_rows and syntax.doubts_quotes else None
