"""Reads FASTQ as batches of `name`, `sequence` and `quality`.

A quality line may begin with "@" or "+", so no line says by itself where a record begins. Four lines do: a sequence
never begins with either, so only a name has a "+" line two below it and such a line between.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hws.io.files.opening import Source, as_input_error
from hws.io.reading.shares import Piece
from hws.io.reading.text import end_of_lines
from hws.io.sequences.line_table import BrokenRecord, LineTable
from hws.io.sequences.reader import SequenceReader

_AT, _PLUS = b"@+"
_RECORD = re.compile(rb"\n(?=@.*\n(?![@+])(.*)\n\+.*\n(.*)\n@.*\n(?![@+])(.*)\n\+.*\n(.*)\n)")
#: How far to look for a record's start: first as for short reads, and at last as for the longest that there are.
_SEARCH_BYTES = (1 << 10, 1 << 16, 1 << 20, 32 << 20)


class _Records(NamedTuple):
    """The line numbers of the whole records in a block."""

    names: np.ndarray
    sequences: np.ndarray
    qualities: np.ndarray
    #: The first line that they leave over.
    end: int


class FastqReader(SequenceReader):
    all_columns = ("name", "sequence", "quality")

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        cuts = []
        with source.open() as file, as_input_error(source):
            for line_start in filter(None, super().cut(source, wanted)):
                for size in _SEARCH_BYTES:
                    file.seek(line_start - 1)
                    if start := _first_record(file.read(size)):
                        cuts.append(line_start - 1 + start)
                        break
                else:  # The file ends, or its records are wrapped.
                    break
        return cuts

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        rest: bytes | bytearray = b""
        lines_before = 0
        try:
            for block in self.whole_lines(piece, end_of_lines):
                lines = LineTable(rest + block)
                records = _four_line_records(lines) or _any_records(lines, is_last=False)
                yield self._batch(lines, records)
                rest, lines_before = lines.text_from(records.end), lines_before + records.end
            lines = LineTable(rest)
            yield self._batch(lines, _any_records(lines, is_last=True))
        except BrokenRecord as broken:
            raise self.refusal(piece, lines_before, broken) from None

    def _batch(self, lines: LineTable, records: _Records) -> pa.RecordBatch:
        parts = {"sequence": records.sequences, "quality": records.qualities}
        columns = [
            lines.column(records.names, skip=1) if name == "name" else lines.joined(parts[name], records.names)
            for name in self.chosen
        ]
        return pa.RecordBatch.from_arrays(columns, names=self.chosen)


def _first_record(text: bytes) -> int | None:
    """Where two records of four lines begin. One alone could be made up by the quality of a wrapped record."""
    for found in _RECORD.finditer(text):
        if len(found[1]) == len(found[2]) and len(found[3]) == len(found[4]):
            return found.end()
    return None


def _four_line_records(lines: LineTable) -> _Records | None:
    """The usual layout, checked for all records at once. None if the block has anything else."""
    end = len(lines) // 4 * 4
    initials, lengths = lines.initials[:end].reshape(-1, 4), lines.lengths[:end].reshape(-1, 4)
    has_marks = (initials[:, 0] == _AT) & (initials[:, 2] == _PLUS)
    has_sequence = (initials[:, 1] != _AT) & (initials[:, 1] != _PLUS)
    if not (has_marks & has_sequence & (lengths[:, 1] == lengths[:, 3])).all():
        return None
    names = np.arange(0, end, 4)
    return _Records(names, names + 1, names + 3, end)


def _any_records(lines: LineTable, is_last: bool) -> _Records:
    """Goes line by line, which allows wrapped records and blank lines, and finds what is broken."""
    initials, lengths = lines.initials.tolist(), lines.lengths.tolist()
    names: list[int] = []
    sequences: list[int] = []
    qualities: list[int] = []
    line = 0
    while line < len(lines):
        if not lengths[line]:
            line += 1
        elif found := _record_at(line, initials, lengths):
            plus, end = found
            names.append(line)
            sequences += range(line + 1, plus)
            qualities += range(plus + 1, end)
            line = end
        elif is_last:
            raise BrokenRecord(line, "the FASTQ record that begins here is cut short")
        else:
            break
    return _Records(np.array(names, np.int64), np.array(sequences, np.int64), np.array(qualities, np.int64), line)


def _record_at(name: int, initials: list[int], lengths: list[int]) -> tuple[int, int] | None:
    """The record's "+" line and the line after its last. None if the lines end before it does."""
    if initials[name] != _AT:
        raise BrokenRecord(name, 'a FASTQ record must begin with "@"')
    plus = name + 1
    while plus < len(initials) and initials[plus] not in (_AT, _PLUS):
        plus += 1
    if plus == len(initials):
        return None
    if initials[plus] == _AT:
        raise BrokenRecord(name, 'the FASTQ record that begins here has no "+" line')
    bases, scores, end = sum(lengths[name + 1 : plus]), 0, plus + 1
    is_wrapped = plus > name + 2
    while scores < bases and (is_wrapped or end == plus + 1):
        if end == len(lengths):
            return None
        scores, end = scores + lengths[end], end + 1
    if scores != bases:
        raise BrokenRecord(name, f"the FASTQ record that begins here has {bases} bases but {scores} quality scores")
    return plus, end
