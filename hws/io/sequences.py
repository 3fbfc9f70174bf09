"""FASTQ and FASTA, as Arrow batches that are cut straight out of the text, with no Python object for a row.

A FASTA record begins at each line that begins with ">". In FASTQ a quality line may begin with "@" or "+", so no line
says by itself where a record begins. Four lines do: a sequence never begins with either, so only a name has a "+" line
two below it and such a line between.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import batches
from hws.errors import suggest
from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.format import Piece
from hws.io.reading.text import Block, Places, TextBlocks, TextReader, end_of_lines
from hws.io.writing.text_writer import TextWriter

_LF, _SPACE = b"\n "


class LineTable:
    """The lines of UTF-8 text that ends with a line feed. `ends` leaves out the white space at their ends."""

    def __init__(self, text: bytes | bytearray) -> None:
        self.text = text
        data = np.frombuffer(text, np.uint8)
        feeds = np.flatnonzero(data == _LF)
        self.starts = np.zeros_like(feeds)
        self.starts[1:] = feeds[:-1] + 1
        self.ends = feeds
        padded = np.flatnonzero(data[feeds - 1] <= _SPACE)
        while len(padded := padded[self.ends[padded] > self.starts[padded]]):
            self.ends[padded] -= 1
            padded = padded[data[self.ends[padded] - 1] <= _SPACE]
        self.lengths = self.ends - self.starts
        #: The first byte of each line. That of an empty one is its ending.
        self.initials = data[self.starts]

    def __len__(self) -> int:
        return len(self.starts)

    def have(self, byte: int) -> np.ndarray:
        """For each line, whether the byte is in it."""
        found = np.zeros(len(self), bool)
        found[np.searchsorted(self.ends, np.flatnonzero(np.frombuffer(self.text, np.uint8) == byte))] = True
        return found

    def column(self, lines: np.ndarray, skip: int = 0) -> pa.Array:
        """These lines, which are in order, without their first `skip` bytes."""
        if not len(lines):
            return _strings(np.zeros(1, np.int32), pa.py_buffer(b""))
        # Every second string of this array is a wanted line, and the others are what lies between.
        offsets = np.column_stack([self.starts[lines] + skip, self.ends[lines]]).astype(np.int32)
        wanted = np.arange(0, offsets.size, 2)
        # `pa.array` would import pandas, if that is installed.
        indices = pa.Array.from_buffers(pa.int64(), len(wanted), [None, pa.py_buffer(wanted)])
        return _strings(offsets.ravel(), pa.py_buffer(self.text)).take(indices)

    def joined(self, lines: np.ndarray, firsts: np.ndarray) -> pa.Array:
        """A string for each run of `lines`. The runs begin at the line numbers `firsts`."""
        borders = np.append(np.searchsorted(lines, firsts), len(lines))
        offsets = np.append(0, np.cumsum(self.lengths[lines]))[borders]
        return _strings(offsets.astype(np.int32), self.column(lines).buffers()[2])


def _strings(offsets: np.ndarray, data: pa.Buffer) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), data)


#: Gets the lines of a broken record, and what is wrong with it. If it returns, the record is left out.
OnBroken = Callable[[range, str], None]


class RecordLines(NamedTuple):
    """Which lines of a block hold each column. A record's lines lie between its name and the next."""

    name: np.ndarray
    sequence: np.ndarray
    quality: np.ndarray | None = None


@dataclass(eq=False, kw_only=True)
class SequenceReader(TextReader):
    """A format says where to `cut`, and gives `end_of_records` and `find_records`."""

    columns: Sequence[str] | None = None

    all_columns: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        for name in self.columns or ():
            if name not in self.all_columns:
                raise ValueError(f'`columns` has the unknown column "{name}"; {suggest(name, self.all_columns)}')

    def end_of_records(self, data: bytearray) -> int:
        """How much of some text, which begins with a record, is whole records."""
        raise NotImplementedError

    def find_records(self, lines: LineTable, on_broken: OnBroken) -> RecordLines:
        raise NotImplementedError

    def column(self, name: str, lines: LineTable, records: RecordLines) -> pa.Array:
        if name == "name":
            return lines.column(records.name, skip=1)
        return lines.joined(getattr(records, name), records.name)

    def needs_copy(self, source: Source) -> bool:
        return False

    def planned_schema(self) -> pa.Schema:
        schema = pa.schema([(name, pa.string()) for name in self.columns or self.all_columns])
        return schema.append(pa.field(self.index, pa.int64())) if self.index else schema

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        names = self.columns or self.all_columns
        for _, lines, records in self._parsed(piece):
            yield pa.RecordBatch.from_arrays([self.column(name, lines, records) for name in names], names=names)

    def places(self, piece: Piece) -> Iterator[Places]:
        return (block.places(records.name) for block, _, records in self._parsed(piece))

    def _parsed(self, piece: Piece) -> Iterator[tuple[Block, LineTable, RecordLines]]:
        for block in TextBlocks(self, piece, self.end_of_records):
            # A lone CR ends lines only in a file that has no LF at all.
            data = block.data.replace(b"\r", b"\n") if block.is_first and b"\n" not in block.data else block.data
            lines = LineTable(data if data.endswith(b"\n") else data + b"\n")
            yield block, lines, self.find_records(lines, partial(self._on_broken, block, lines))

    def _on_broken(self, block: Block, lines: LineTable, broken: range, problem: str) -> None:
        text = lines.text[lines.starts[broken[0]] : lines.ends[broken[-1]]]
        remedy = '; mend the file, or leave such records out with errors = "skip"'
        self.reject(block, broken.start, problem, text, remedy)


_NAME, _COMMENT = b">;"
#: An Arrow string holds less than 2 GiB.
_LONGEST_RECORD = (2 << 30) - 16


@dataclass(eq=False, kw_only=True)
class FastaReader(SequenceReader):
    """Reads FASTA as batches of `name` and `sequence`."""

    #: It limits a whole record, however that is wrapped.
    longest_line: int = _LONGEST_RECORD

    all_columns = ("name", "sequence")
    cut_after = rb"\n(?=>)"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.longest_line > _LONGEST_RECORD:
            raise ValueError('a FASTA record may have 2 GiB at most; read longer ones with use = "lines"')

    def end_of_records(self, data: bytearray) -> int:
        return data.rfind(b"\n>") + 1

    def find_records(self, lines: LineTable, on_broken: OnBroken) -> RecordLines:
        is_name = lines.initials == _NAME
        is_sequence = ~is_name & (lines.initials != _COMMENT) & (lines.lengths > 0)
        borders = np.append(np.flatnonzero(is_name), len(lines))
        if is_sequence[: borders[0]].any():
            on_broken(range(int(is_sequence.argmax()), borders[0]), 'a FASTA record must begin with ">"')
            is_sequence[: borders[0]] = False
        # As when a file with no last line feed had another appended.
        has_mark = lines.have(_NAME) & is_sequence
        for record in np.unique(np.searchsorted(borders, np.flatnonzero(has_mark))):
            start, stop = map(int, borders[record - 1 : record + 1])
            on_broken(range(start, stop), 'the FASTA record that begins here has a ">" within its sequence')
            is_name[start:stop] = is_sequence[start:stop] = False
        return RecordLines(np.flatnonzero(is_name), np.flatnonzero(is_sequence))

    def column(self, name: str, lines: LineTable, records: RecordLines) -> pa.Array:
        column = super().column(name, lines, records)
        if name == "sequence":
            letters = np.frombuffer(column.buffers()[2], np.uint8, lines.lengths[records.sequence].sum())
            if letters.min(initial=255) <= _SPACE:
                return pc.replace_substring_regex(column, r"\s+", "")
        return column


_AT, _PLUS = b"@+"
_FOUR_LINES = rb"@(.*)\n(?![@+])(.*)\n\+(.*)\n(.*)\n"
_TWO_RECORDS = re.compile(rb"\n(?=%s%s)" % (_FOUR_LINES, _FOUR_LINES))
#: How far to look for a record's start: first as for short reads, and at last as for the longest that there are.
_FASTQ_SEARCH_BYTES = (1 << 11, 1 << 16, 1 << 20, 32 << 20)


class _Record(NamedTuple):
    """By line numbers."""

    name: int
    plus: int
    end: int
    problem: str | None = None
    #: True if the lines ran out before its quality did.
    may_go_on: bool = False


class FastqReader(SequenceReader):
    """Reads FASTQ as batches of `name`, `sequence` and `quality`."""

    all_columns = ("name", "sequence", "quality")

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        cuts = []
        with source.open() as file, as_input_error(source):
            for line_start in filter(None, super().cut(source, wanted)):
                for size in _FASTQ_SEARCH_BYTES:
                    file.seek(line_start - 1)
                    if start := _record_start(file.read(size), 0):
                        cuts.append(line_start - 1 + start)
                        break
                else:  # The file ends, or its records are wrapped.
                    break
        return cuts

    def end_of_records(self, data: bytearray) -> int:
        if re.match(_FOUR_LINES, data):
            for size in _FASTQ_SEARCH_BYTES[:2]:
                if start := _record_start(data, len(data) - size):
                    return start
        if not (end := end_of_lines(data)):
            return 0
        lines = LineTable(data[:end])
        # The last record may go on, and so may a broken one before it.
        records = itertools.takewhile(lambda record: not record.may_go_on, _walk(lines))
        sound = [record.name for record in records if not record.problem]
        return int(lines.starts[sound[-1]]) if sound else 0

    def find_records(self, lines: LineTable, on_broken: OnBroken) -> RecordLines:
        if _has_four_line_records(lines):
            names = np.arange(0, len(lines), 4)
            return RecordLines(names, names + 1, names + 3)
        columns: tuple[list[int], ...] = ([], [], [])
        for name, plus, end, problem, _ in _walk(lines):
            if problem:
                on_broken(range(name, end), problem)
                continue
            for column, own in zip(columns, ([name], range(name + 1, plus), range(plus + 1, end)), strict=True):
                column.extend(own)
        return RecordLines(*(np.array(column, np.int64) for column in columns))


def _record_start(text: bytes | bytearray, after: int) -> int | None:
    """Where two records of four lines begin. A wrapped quality can make up such lines, but all of one length."""
    for found in _TWO_RECORDS.finditer(text, max(0, after)):
        name, sequence, plus, quality, _, next_sequence, _, next_quality = found.groups()
        repeats_name = name == plus and len(set(name.rstrip())) > 1  # Runs of one score are alike too.
        may_be_quality = len(name) == len(plus) == len(sequence) - 1 and not repeats_name
        if len(sequence) == len(quality) and len(next_sequence) == len(next_quality) and not may_be_quality:
            return found.end()
    return None


def _has_four_line_records(lines: LineTable) -> bool:
    """The usual layout, checked for all records at once."""
    if len(lines) % 4:
        return False
    initials, lengths = lines.initials.reshape(-1, 4), lines.lengths.reshape(-1, 4)
    has_marks = (initials[:, 0] == _AT) & (initials[:, 2] == _PLUS)
    has_sequence = (initials[:, 1] != _AT) & (initials[:, 1] != _PLUS)
    return bool((has_marks & has_sequence & (lengths[:, 1] == lengths[:, 3])).all())


def _walk(lines: LineTable) -> Iterator[_Record]:
    """Goes line by line, which allows wrapped records and blank lines. A broken record ends at the next sound one."""
    initials, lengths = lines.initials.tolist(), lines.lengths.tolist()
    line = 0
    while line < len(lines):
        if not lengths[line]:
            line += 1
            continue
        record = _record_at(line, initials, lengths)
        if record.problem:
            later = (at for at in range(line + 1, len(lines)) if not _record_at(at, initials, lengths).problem)
            record = record._replace(end=next(later, len(lines)))
        yield record
        line = record.end


def _record_at(name: int, initials: list[int], lengths: list[int]) -> _Record:
    if initials[name] != _AT:
        return _Record(name, name, name, 'a FASTQ record must begin with "@"')
    plus = name + 1
    while plus < len(initials) and initials[plus] not in (_AT, _PLUS):
        plus += 1
    if plus == len(initials) or initials[plus] == _AT:
        return _Record(name, plus, plus, 'the FASTQ record that begins here has no "+" line')
    bases, scores, end = sum(lengths[name + 1 : plus]), 0, plus + 1
    while scores < bases and end < len(lengths):
        scores, end = scores + lengths[end], end + 1
    may_go_on = scores < bases
    if plus == name + 2 and end > plus + 2 and not (scores == bases and _is_quality(plus + 1, end, initials, lengths)):
        scores, end = lengths[plus + 1], plus + 2
    problem = f"the FASTQ record that begins here has {bases} bases but {scores} quality scores"
    return _Record(name, plus, end, None if scores == bases else problem, may_go_on)


def _is_quality(start: int, end: int, initials: list[int], lengths: list[int]) -> bool:
    """Whether these lines are a wrapped quality, and not a short one that the next records happen to fill up."""
    if end < len(lengths) and lengths[end] and initials[end] != _AT:
        return False
    is_even = len(set(lengths[start : end - 1])) == 1
    return is_even or not any(
        (initials[at], initials[at + 2]) == (_AT, _PLUS) and lengths[at + 1] == lengths[at + 3]
        for at in range(start + 1, end - 3)
    )


class SequenceWriter(TextWriter):
    fields: ClassVar[tuple[str, ...]]
    template: ClassVar[str]
    progress_names = ()

    def write(self, rows: Any) -> None:
        rows = rows if isinstance(rows, list) else batches.rows(rows)
        self.write_lines([row if isinstance(row, str) else self._record(row) for row in rows])

    def _record(self, row: Any) -> str:
        values: Any = [row.get(field) for field in self.fields] if isinstance(row, Mapping) else row
        is_whole = isinstance(values, list | tuple) and len(values) == len(self.fields)
        if not (is_whole and all(isinstance(value, str) and "\n" not in value for value in values)):
            raise Unfit(f"a record must have {', '.join(self.fields)}, each one line of text, unlike {row!r:.80}")
        name, sequence, *quality = values
        if sequence.startswith((">", "@", "+", ";")):
            raise Unfit(f"the sequence of {name!r:.80} begins with {sequence[0]!r}, which would be read as a mark")
        if quality and len(quality[0]) != len(sequence):
            raise Unfit(f"{name!r:.80} has {len(sequence)} bases but {len(quality[0])} quality scores")
        return self.template.format(*values)


class FastaWriter(SequenceWriter):
    """Writes rows of `name` and `sequence` as FASTA. A string is written as a line."""

    progress_names = ()
    fields = ("name", "sequence")
    template = ">{}\n{}"


class FastqWriter(SequenceWriter):
    """Writes rows of `name`, `sequence` and `quality` as FASTQ. A string is written as a line."""

    progress_names = ()
    fields = ("name", "sequence", "quality")
    template = "@{}\n{}\n+\n{}"
