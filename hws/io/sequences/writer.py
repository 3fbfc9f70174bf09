"""Writes rows of `name` and `sequence` as FASTA, and with `quality` as FASTQ. A string is written as a line."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from hws import batches
from hws.io.columns.records import Unfit
from hws.io.writing.text_writer import TextWriter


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
    progress_names = ()
    fields = ("name", "sequence")
    template = ">{}\n{}"


class FastqWriter(SequenceWriter):
    progress_names = ()
    fields = ("name", "sequence", "quality")
    template = "@{}\n{}\n+\n{}"
