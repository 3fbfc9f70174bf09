"""Reads FASTA as batches of `name` and `sequence`. A record begins at each line that begins with ">"."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.files.opening import Source, as_input_error
from hws.io.sequences.line_table import LineTable
from hws.io.sequences.reader import OnBroken, RecordLines, SequenceReader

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
