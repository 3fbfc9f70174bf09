"""Reads CSV and TSV. The dialects and the types are settled once, so that all instances read alike."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hws.errors import InputError
from hws.io.csv import BLANK, formulas
from hws.io.csv.body import Body, Chunk
from hws.io.csv.dialect import Dialect, column_names, end_of_comments, find_dialect
from hws.io.csv.options import CsvOptions
from hws.io.csv.rows import LONGEST_ROW, Syntax
from hws.io.csv.sample import TOTALS, UNITS, USUAL_MISSING, Sample, Sums, Typing, Words, is_called_totals
from hws.io.csv.types import Conversion
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.format import Piece, unlisting
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.text import BadRow, Block, Places, TextBlocks, TextReader, place_among

_HEAD_BYTES = 1 << 16
_LONGEST_TOP = 64 << 20
#: Marks such as "n/a" mean a missing value only in a table that uses them from its first rows on.
_FIRST_ROWS = 1000


class CsvFileLayout(NamedTuple):
    dialect: Dialect
    #: The position of each column that is read, or its name in the file's folders.
    positions: dict[str, int | str]
    #: How many cells of a row have names. Any others are there only because every row ends in a delimiter.
    named: int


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

    skips_lines = True
    #: A file of so few items is cut by a walk from its top.
    walked_items: ClassVar[float] = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_csv_options()

    def describe(self, files: list[Source]) -> CsvLayout:
        self.layout = CsvLayout({}, {}, {}, self.folder_values(files))
        names: list[str] = []
        given, last = {}, None
        for source in files:
            head, first_bad_byte = self._head(source)
            if not (last and _shares_header(head, last.dialect)):
                dialect = find_dialect(head, self, source)
                known = column_names(dialect, head)
                last = CsvFileLayout(dialect, {}, len(known))
                own = {name.casefold() for name in known}
                in_folders = [name for name in self.layout.folders[source.path] if own and name.casefold() not in own]
                places = {name: at for at, name in enumerate(known)} | {name: name for name in in_folders}
                chosen = self.select([*known, *in_folders], source, names) if known else {}
                last.positions.update({name: places[spelt] for name, spelt in chosen.items()})
                if known and not names:
                    names = list(chosen)
                    given = {name: self._folder_type(spelt) for name, spelt in chosen.items() if spelt in in_folders}
                    given |= named_types(self.types, chosen, list(places), source)
            if first_bad_byte < len(last.dialect.top) or (first_bad_byte == 0 and self.header is None):
                raise InputError(f"{source}: the header is not valid {self.encoding}; see the `encoding` option")
            self.layout.files[source.path] = last
        return self._with_types(files, names, given)

    def planned_schema(self) -> Any:
        schema = super().planned_schema()
        is_blank = schema is not None and self.planned.layout.typing is None
        return schema.with_metadata({BLANK: b""}) if is_blank else schema

    def _head(self, source: Source) -> tuple[bytearray, float]:
        """Enough whole lines to reach below whatever stands above the table, and the offset of any bad bytes."""
        head, rows, skipped = bytearray(), -(self.skip or 0), [math.inf]

        def blank_out(block: Block, ranges: list[tuple[int, int]]) -> None:
            for start, stop in ranges:
                block.blank_out(start, stop)
                skipped.append(len(head) + start)

        blocks = TextBlocks(self, Piece(source), Syntax(",", "").end_of_rows, _HEAD_BYTES)
        blocks.mend = blocks.mend and blank_out
        try:
            for block in blocks:
                head += block.data
                rows += sum(line[:1] not in f"#{self.comment or ''}".encode() for line in block.data.splitlines())
                if len(head) > _HEAD_BYTES // 2 and rows > 2:
                    break
                if len(head) > _LONGEST_TOP or (len(head) - end_of_comments(head) > 8 * _HEAD_BYTES and rows >= 0):
                    break
        except InputError:
            if not (self.skipped_input.allowed and head):  # The rows before the damage can still be read.
                raise
        return head, min(skipped)

    def _folder_type(self, name: str) -> pa.DataType:
        """All its values are known, so it needs no sample."""
        values = pa.array([folders[name] for folders in self.layout.folders.values()])
        with suppress(pa.ArrowInvalid):
            if values.type != pa.null():
                return (values.cast(pa.date32()) if values.type == pa.string() else values).type
        return pa.string()

    def _with_types(self, files: list[Source], names: list[str], given: dict[str, Any]) -> CsvLayout:
        chunks = []
        for source, size in self.sample_sizes(files):
            try:
                for chunk in self._chunks(self._blocks(Piece(source), min(size, 1 << 20))):
                    chunks.append(chunk)
                    if chunk.block.offset + len(chunk.block.data) >= size:
                        break
            except InputError as error:
                self.skipped_input.add_rest(source, error)
        if not chunks:  # Should rows come after all, text changes none of them.
            conversions = {name: Conversion(given.get(name, pa.string()), ("",), is_named=True) for name in names}
            return self.layout._replace(conversions=conversions)
        texts = {name: pa.concat_arrays([chunk.texts[name] for chunk in chunks]) for name in names}
        first = pc.utf8_trim_whitespace(pa.chunked_array([column[:_FIRST_ROWS] for column in texts.values()]))
        marks = first.filter(pc.is_in(first, pa.array(USUAL_MISSING))).unique().to_pylist()
        typing = Typing.of(self, chunks[0].body.dialect, given, marks)
        sample = Sample(texts, lambda row: str(place_among(((it.count, it.place) for it in chunks), row)), typing)
        conversions = {name: sample.conversion(name, allows_strays=self.skipped_input.allowed) for name in names}
        if not self.skipped_input.allowed and sample.rows_of_units():
            raise InputError(f"{sample.place(0)}: {UNITS}")
        undecided = sample.still_undecided({name: ([], "") for name in names if conversions[name].is_guessed_text})
        return self.layout._replace(conversions=conversions, undecided=undecided, typing=typing)

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        dialect = self.layout.files[source.path].dialect
        if not codecs.lookup(self.encoding).name.startswith("utf-8"):
            return []
        if not self.quote_mark:
            return [cut for cut in super().cut(source, wanted) if cut > len(dialect.top) + 3]
        is_walked = self.extent(source) <= self.walked_items * self.item_bytes or self.skipped_input.allowed
        found = None if is_walked else _cuts_near(wanted, source, dialect, self.item_bytes)
        return found or self._cuts_by_walking(source, wanted)

    def _cuts_by_walking(self, source: Source, wanted: list[int]) -> list[int]:
        size = min(self.item_bytes, 1 + self.extent(source) // (16 * len(wanted)))
        found: list[int] = []
        try:
            for block in self._blocks(Piece(source), size):
                while len(found) < len(wanted) and block.offset >= wanted[len(found)]:
                    found.append(block.offset)
                if len(found) == len(wanted):
                    break
        except InputError as error:  # If it may be skipped, the last piece meets it again.
            self.skipped_input.add_rest(source, error)
        return found

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        return (batch for _, batch in self._converted(piece))

    def places(self, piece: Piece) -> Iterator[Places]:
        chunks = (
            (it for it, _ in self._converted(piece))
            if self.skipped_input.allowed
            else self._chunks(self._blocks(piece))
        )
        return ((chunk.count, chunk.place) for chunk in chunks)

    def leave_out_undecodable(self, block: Block, ranges: list[tuple[int, int]]) -> None:
        """With all the lines of their rows."""
        starts, stops, _ = self.layout.files[block.origin.path].dialect.syntax.rows(block.data)
        rows = dict.fromkeys(stops.searchsorted([start for start, _ in ranges], "right").tolist())
        super().leave_out_undecodable(block, [(int(starts[row]), int(stops[row])) for row in rows])

    def _blocks(self, piece: Piece, size: int = 0) -> TextBlocks:
        # Each column of a block costs some calls, so a wide table in small blocks would take quadratic time.
        size = size or self.item_bytes * self.widening(len(self.layout.conversions))
        dialect = self.layout.files[piece.source.path].dialect
        return TextBlocks(self, piece, dialect.syntax.end_of_rows, size, len(dialect.top))

    def _chunks(self, blocks: TextBlocks) -> Iterator[Chunk]:
        """Those that have rows."""
        path = blocks.piece.source.path
        (dialect, positions, named), folders = self.layout.files[path], self.layout.folders[path]
        columns = {
            name: at if isinstance(at, int) else _as_cell(folders[at], dialect) for name, at in positions.items()
        }
        body = Body(dialect, columns, named, partial(self._reject, blocks.piece))
        return (chunk for chunk in map(body.chunk, blocks) if chunk.count)

    def _reject(self, piece: Piece, block: Block, rows: list[BadRow]) -> None:
        if self.skipped_input.allowed:
            return self.reject_ranges(block, rows)
        source, problem = piece.source, rows[0].problem
        is_at_cut = block.offset + len(block.data) == piece.stop != source.size
        if is_at_cut and len(self.layout.files[source.path].dialect.syntax.quotes(block.data).edges) % 2:
            # This raises if the file is at fault, and not the cut.
            next(self._chunks(self._blocks(Piece(source, block.offset))), None)
            problem = _WRONG_CUT
        raise InputError(f"{block.place_at(rows[0].at)}: {problem}")

    def _converted(self, piece: Piece) -> Iterator[tuple[Chunk, pa.RecordBatch]]:
        """Each without the rows that are skipped."""
        _, conversions, undecided, _, typing = self.layout
        blocks = self._blocks(piece)
        for chunk, is_followed in _with_next(self._chunks(blocks)):
            if not is_followed and blocks.has_reached_end and unlisting(self)._ends_in_totals(chunk):
                chunk.leave_out({chunk.count - 1: TOTALS})
            sample = Sample(chunk.texts, chunk.place, typing)
            if undecided and not self.skipped_input.allowed:  # No one row is at fault there.
                for name in (name for name, (words, _) in undecided.items() if not words):
                    sample.refuse_late_type(name)
                undecided = sample.still_undecided(undecided)
            try:
                batch = sample.batch(conversions)
            except InputError:
                if not self.skipped_input.allowed:
                    raise
                chunk.leave_out(sample.misfits(conversions))
                batch = Sample(chunk.texts, chunk.place, typing).batch(conversions)
            yield chunk, batch

    def _ends_in_totals(self, last: Chunk) -> bool:
        """A last row of totals would count everything twice. It takes a pass over the file to be sure of one."""
        syntax, conversions, sums = last.body.syntax, self.layout.conversions, Sums()
        text = last.block.data.rstrip(f" \t\r\n{syntax.delimiter}".encode())
        # By the line, since its label may be in a column that is not read.
        line = text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :]
        if not (re.search(rb"(?i)total|sum", line) and is_called_totals(syntax.cells([line])[0])):
            return False
        for chunk, is_followed in _with_next(self._chunks(self._blocks(Piece(last.block.origin)))):
            above = {name: texts if is_followed else texts[:-1] for name, texts in chunk.texts.items()}
            sums.add({name: how(above[name]) for name, how in conversions.items() if how.fits(above[name])})
        return sums.are_in({name: texts[-1].as_py() for name, texts in last.texts.items()}, conversions)


class TsvReader(CsvReader):
    """Reads a table with tabs between its cells, by the rules for CSV."""

    usual_delimiter = "\t"


def _shares_header(head: bytearray, dialect: Dialect) -> bool:
    is_named = dialect.names and dialect.names[-1] and dialect.names[0].encode() in dialect.top
    return bool(is_named) and dialect.top.endswith(b"\n") and head.startswith(dialect.top)


def _with_next(chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, bool]]:
    """Each, and whether anything follows it. An error that follows it comes after it."""
    following = next(chunks, None)
    while chunk := following:
        try:
            following = next(chunks, None)
        except InputError:
            yield chunk, True
            raise
        yield chunk, following is not None


def _as_cell(value: Any, dialect: Dialect) -> pa.Scalar:
    """A folder's value, as the file would hold it."""
    text = value if value is None else formulas.marked(str(value)) if dialect.has_marks else str(value)
    return pa.scalar(text, pa.string())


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
