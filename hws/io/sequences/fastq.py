"""Reads FASTQ as batches of `name`, `sequence` and `quality`.

A quality line may begin with "@" or "+", so no line says by itself where a record begins. Four lines do: a sequence
never begins with either, so only a name has a "+" line two below it and such a line between.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hws.io.files.opening import Source, as_input_error
from hws.io.reading.text import end_of_lines
from hws.io.sequences.line_table import LineTable
from hws.io.sequences.reader import OnBroken, RecordLines, SequenceReader

_AT, _PLUS = b"@+"
_FOUR_LINES = rb"@(.*)\n(?![@+])(.*)\n\+(.*)\n(.*)\n"
_TWO_RECORDS = re.compile(rb"\n(?=%s%s)" % (_FOUR_LINES, _FOUR_LINES))
#: How far to look for a record's start: first as for short reads, and at last as for the longest that there are.
_SEARCH_BYTES = (1 << 11, 1 << 16, 1 << 20, 32 << 20)


class _Record(NamedTuple):
    """By line numbers."""

    name: int
    plus: int
    end: int
    problem: str | None = None
    #: True if the lines ran out before its quality did.
    may_go_on: bool = False


class FastqReader(SequenceReader):
    all_columns = ("name", "sequence", "quality")

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        cuts = []
        with source.open() as file, as_input_error(source):
            for line_start in filter(None, super().cut(source, wanted)):
                for size in _SEARCH_BYTES:
                    file.seek(line_start - 1)
                    if start := _record_start(file.read(size), 0):
                        cuts.append(line_start - 1 + start)
                        break
                else:  # The file ends, or its records are wrapped.
                    break
        return cuts

    def end_of_records(self, data: bytearray) -> int:
        if re.match(_FOUR_LINES, data):
            for size in _SEARCH_BYTES[:2]:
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
