"""What the FASTQ and FASTA readers share: blocks of whole records, the choice of columns, and broken records."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from hws.errors import InputError, suggest
from hws.io import options
from hws.io.files.opening import Source
from hws.io.reading.shares import Piece
from hws.io.reading.text import TextBlocks, TextReader
from hws.io.sequences.line_table import LineTable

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
    shares_archives = True

    def check_options(self) -> None:
        super().check_options()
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

    def count(self, piece: Piece) -> int:
        return sum(len(records.name) for _, _, records in self._parsed(piece))

    def place_in(self, piece: Piece, row: int) -> str:
        for blocks, _, records in self._parsed(piece):
            if row < len(records.name):
                return blocks.place(later=int(records.name[row]))
            row -= len(records.name)
        return str(piece.source)

    def _parsed(self, piece: Piece) -> Iterator[tuple[TextBlocks, LineTable, RecordLines]]:
        blocks = self.text_blocks(piece, self.item_bytes, self.end_of_records)
        for block in blocks:
            # A lone CR ends lines only in a file that has no LF at all.
            if blocks.offset <= len(codecs.BOM_UTF8) and b"\n" not in block:
                block = block.replace(b"\r", b"\n")
            lines = LineTable(block if block.endswith(b"\n") else block + b"\n")
            yield blocks, lines, self.find_records(lines, partial(self._on_broken, blocks, lines))

    def _on_broken(self, blocks: TextBlocks, lines: LineTable, broken: range, problem: str) -> None:
        if not self.skips_errors:
            remedy = 'mend the file, or leave such records out with errors = "skip"'
            raise InputError(f"{blocks.place(later=broken.start)}: {problem}; {remedy}")
        self.skip_row(blocks.source, blocks.line() + broken.start, problem, lines.text_of(broken))
