"""Writes a JSON value on each line."""

from __future__ import annotations

from typing import Any

from hws import batches
from hws.io.columns import records
from hws.io.columns.json_text import to_json
from hws.io.writing.text_writer import TextWriter


class JsonlWriter(TextWriter):
    """Writes each record as JSON, on a line of its own."""

    prepares = True
    progress_names = ()
    part_extension = ".jsonl"

    def write(self, rows: Any) -> None:
        if len(rows) >= self.least_batch_rows and (batches.is_table(rows) or _has_plain_fields(rows)):
            self._write_batch(rows)
            return
        if batches.is_table(rows):
            columns = records.columns_of(rows, None)
            values = zip(*map(records.as_list, columns.values()), strict=True)
            rows = [dict(zip(columns, row, strict=True)) for row in values]
        self.write_lines(list(map(to_json, rows)))

    def _write_batch(self, batch: Any) -> None:
        from hws.io.columns import cell_text

        for run in cell_text.runs(batch):
            self.write_utf8(cell_text.bytes_of(cell_text.json_objects(records.columns_of(run, None), "\n")))


def _has_plain_fields(rows: Any) -> bool:
    """Whether it is a structured array whose values Arrow spells as NumPy does."""
    if not (batches.is_array(rows) and rows.ndim == 1 and rows.dtype.names):
        return False
    from hws.io.columns import cell_text

    return all(cell_text.as_arrow(rows[name][:1]) is not None for name in rows.dtype.names)
