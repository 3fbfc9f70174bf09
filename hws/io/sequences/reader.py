"""What the FASTQ and FASTA readers share: the choice of columns, and errors that name the line."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from hws.errors import InputError, suggest
from hws.io import options
from hws.io.files.opening import Source
from hws.io.reading.shares import Piece
from hws.io.reading.text import TextReader, end_of_lines
from hws.io.sequences.line_table import BrokenRecord


@dataclass(eq=False, kw_only=True)
class SequenceReader(TextReader):
    columns: Sequence[str] | None = None

    all_columns: ClassVar[tuple[str, ...]]

    def check_options(self) -> None:
        super().check_options()
        options.expect_names(self, "columns")
        for name in self.columns or ():
            if name not in self.all_columns:
                raise ValueError(f'`columns` has the unknown column "{name}"; {suggest(name, self.all_columns)}')

    @property
    def chosen(self) -> Sequence[str]:
        return self.columns or self.all_columns

    def needs_copy(self, source: Source) -> bool:
        return False

    def planned_schema(self) -> pa.Schema:
        schema = pa.schema([(name, pa.string()) for name in self.chosen])
        return schema.append(pa.field(self.index, pa.int64())) if self.index else schema

    def whole_lines(self, piece: Piece, end_of: Callable[[bytearray], int]) -> Iterator[bytearray]:
        """Blocks that end with a line feed. A lone CR ends lines only in a file that has no LF at all."""
        for number, block in enumerate(self.text_blocks(piece, self.item_bytes, end_of)):
            if number == piece.start == 0 and b"\n" not in block:
                block = block.replace(b"\r", b"\n")
            yield block if block.endswith(b"\n") else block + b"\n"

    def refusal(self, piece: Piece, lines_before: int, broken: BrokenRecord) -> InputError:
        """`lines_before` is the number of the piece's lines before the block that has the broken record."""
        place = self.text_blocks(piece, self.item_bytes, end_of_lines).place(later=lines_before + broken.line)
        return InputError(f'{place}: {broken}; mend the file, or read it as it is with use = "lines"')
