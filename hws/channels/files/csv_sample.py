"""The first rows of a delimited table, which decide its types and show rows that are not data."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hws.channels.files import csv_types
from hws.channels.files.csv_rows import Syntax
from hws.channels.files.csv_types import Conversion, Doubt
from hws.channels.files.text import Blocks
from hws.errors import InputError

#: Marks such as "n/a" mean a missing value only in a table that uses them from its first rows on.
_FIRST_ROWS = 1000


class Chunk(NamedTuple):
    """A block's cells as text, and the means to say where a row of them came from."""

    texts: pa.RecordBatch
    block: bytearray
    blocks: Blocks
    syntax: Syntax

    def place(self, row: int) -> str:
        start, _ = next(itertools.islice(self.syntax.rows(self.block), row, None))
        return self.blocks.place(self.block[:start])


class Sample:
    def __init__(self, chunks: list[Chunk]) -> None:
        self.chunks = chunks
        table = pa.Table.from_batches([chunk.texts for chunk in chunks])
        self.texts = {name: table[name].combine_chunks() for name in table.column_names}

    def missing_marks(self) -> tuple[str, ...]:
        usual = {mark for mark in pyarrow.csv.ConvertOptions().null_values if mark.lower().strip("-") != "nan"}
        seen = {text.strip() for texts in self.texts.values() for text in texts[:_FIRST_ROWS].unique().to_pylist()}
        return tuple(sorted({"", "NA"} | (usual & seen)))

    def conversion(self, name: str, text: Conversion, given: pa.DataType | None, commas: bool) -> Conversion:
        texts = self.texts[name]
        try:
            if given is None:
                return csv_types.infer(texts, text, commas)
            named = replace(text, type=given, is_named=True)
            plain = replace(named, dates=None)
            if plain.fits(texts):
                return plain
            if pa.types.is_temporal(given):
                return csv_types.with_date_format(text.present(texts).drop_null(), named) or named
            return replace(plain, decimal=",") if commas and replace(plain, decimal=",").fits(texts) else plain
        except Doubt as doubt:
            reason, value = doubt.args
            place = self._place(pc.index(pc.utf8_trim_whitespace(texts), value).as_py())
            remedy = f'to keep it as text, set types = {{ "{name}" = "string" }}'
            raise InputError(f'{place}: in column "{name}", {reason}; {remedy}') from None

    def refuse_units_and_totals(self, names: list[str], conversions: dict[str, Conversion]) -> None:
        """The first would turn columns of numbers into text, and the second count everything twice."""
        if not names or len(self.texts[names[0]]) < 3:
            return
        numbers = {name: replace(conversions[name], type=pa.float64(), dates=None) for name in names}
        if self._begins_with_units(numbers):
            raise InputError(
                f"{self._place(0)}: this row has text where all later ones have numbers, like a row of units "
                "or a second header; `skip` the lines down to it, and list the names in `header`"
            )
        if self._ends_with_totals(numbers):
            place = self._place(len(self.texts[names[0]]) - 1)
            raise InputError(f"{place}: this row holds the totals of those above it; remove it")

    def _begins_with_units(self, numbers: dict[str, Conversion]) -> bool:
        first = {name: number.present(self.texts[name][:1]) for name, number in numbers.items()}
        if all(value.null_count or numbers[name].fits(value) for name, value in first.items()):
            return False
        if any(not value.null_count and numbers[name].fits(value) for name, value in first.items()):
            return False
        below = {name: number.present(self.texts[name][1:]).drop_null() for name, number in numbers.items()}
        numeric = [name for name, values in below.items() if len(values) and numbers[name].fits(values)]
        return len(numeric) > 1 and any(not first[name].null_count for name in numeric)

    def _ends_with_totals(self, numbers: dict[str, Conversion]) -> bool:
        last = [text for texts in self.texts.values() if (text := texts[-1].as_py().strip())]
        if not last or not re.fullmatch(r"(grand )?(totals?|sum):?", last[0], re.IGNORECASE):
            return False
        columns = [number(self.texts[name]) for name, number in numbers.items() if number.fits(self.texts[name])]
        sums = [(pc.sum(values[:-1]).as_py(), values[-1].as_py()) for values in columns]
        return any(above and total and math.isclose(above, total, rel_tol=1e-6) for above, total in sums)

    def _place(self, row: int) -> str:
        for chunk in self.chunks:
            if row < len(chunk.texts):
                break
            row -= len(chunk.texts)
        return chunk.place(row)
