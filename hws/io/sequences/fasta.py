"""Reads FASTA as batches of `name` and `sequence`. A record begins at each line that begins with ">"."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.files.opening import Source, as_input_error
from hws.io.reading.shares import Piece
from hws.io.sequences.line_table import BrokenRecord, LineTable
from hws.io.sequences.reader import SequenceReader

_NAME, _COMMENT, _SPACE = b">; "
_SEARCH_BYTES = 1 << 16
#: An Arrow string holds less than 2 GiB.
_LONGEST_RECORD = (2 << 30) - 16


@dataclass(eq=False, kw_only=True)
class FastaReader(SequenceReader):
    #: It limits a whole record, however that is wrapped.
    longest_line: int = _LONGEST_RECORD

    all_columns = ("name", "sequence")

    def check_options(self) -> None:
        super().check_options()
        if self.longest_line > _LONGEST_RECORD:
            raise ValueError('a FASTA record may have 2 GiB at most; read longer ones with use = "lines"')

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        cuts = [0]
        with source.open() as file, as_input_error(source):
            for start in super().cut(source, wanted):
                if start <= cuts[-1]:
                    continue
                file.seek(start - 1)
                data = file.read(_SEARCH_BYTES)
                while b"\n>" not in data and (more := file.read(_SEARCH_BYTES)):
                    data = data[-1:] + more
                if b"\n>" not in data:
                    break
                cuts.append(file.tell() - len(data) + data.index(b"\n>") + 1)
        return cuts

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        lines_before = 0
        for block in self.whole_lines(piece, _end_of_records):
            lines = LineTable(block)
            try:
                yield self._batch(lines)
            except BrokenRecord as broken:
                raise self.refusal(piece, lines_before, broken) from None
            lines_before += len(lines)

    def _batch(self, lines: LineTable) -> pa.RecordBatch:
        is_name = lines.initials == _NAME
        names = np.flatnonzero(is_name)
        letters = np.flatnonzero(~is_name & (lines.initials != _COMMENT) & (lines.lengths > 0))
        if len(letters) and not is_name[: letters[0]].any():
            raise BrokenRecord(int(letters[0]), 'a FASTA record must begin with ">"')
        columns = {"name": lines.column(names, skip=1), "sequence": _sequences(lines, letters, names)}
        return pa.RecordBatch.from_arrays([columns[name] for name in self.chosen], names=self.chosen)


def _end_of_records(data: bytearray) -> int:
    return data.rfind(b"\n>") + 1


def _sequences(lines: LineTable, letters: np.ndarray, names: np.ndarray) -> pa.Array:
    sequences = lines.joined(letters, names)
    codes = np.frombuffer(sequences.buffers()[2], np.uint8, lines.lengths[letters].sum())
    lowest = codes.min(initial=255)
    if lowest <= _NAME and (codes == _NAME).any():  # As when a file with no last line feed had another appended.
        first = pc.index(pc.match_substring(lines.column(letters), ">"), True).as_py()
        raise BrokenRecord(int(letters[first]), 'a sequence has a ">" in it, which must begin a line')
    return pc.replace_substring_regex(sequences, r"\s+", "") if lowest <= _SPACE else sequences
