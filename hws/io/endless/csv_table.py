"""Turns rows of cells into typed records as they come, by the rules for files.

A column's type is that of the first values to come, and stays, except that integers widen to floats.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import pyarrow as pa

from hws.errors import InputError
from hws.io.csv import strays
from hws.io.csv.sample import MOST_ROWS_OF_UNITS, UNITS, Sample, Typing, converted
from hws.io.csv.totals import TOTALS, holds_sums, is_called_totals
from hws.io.csv.types import Conversion
from hws.io.endless.parsers import OnFault

#: So many of a text column's values are kept, and then only new ones, to see whether they are stray words.
_FIRST_VALUES = 50
#: A column with more different values, and still no sign of being numbers, is text.
_MOST_DIFFERENT = 20


class NumberedRow(NamedTuple):
    line: int
    cells: list[str]


class Sums:
    """The sum of each column of numbers over some rows, by which a row of totals is recognised."""

    def __init__(self) -> None:
        self.by_column: dict[str, float] = defaultdict(float)
        self.rows = 0


class GrowingTable:
    #: The first rows, cut to one cell, of each text column that may yet turn out to be numbers with stray words.
    open_columns: Mapping[str, list[NumberedRow]] = MappingProxyType({})

    def __init__(self, origin: str, names: list[str], typing: Typing, earlier: GrowingTable | None) -> None:
        """`earlier` is the table of the file that was rotated away."""
        self.origin, self.names, self.typing = origin, names, typing
        #: The conversions of the columns whose type is settled. Another file may spell numbers and dates another way.
        self.conversions: dict[str, Conversion] = {}
        if earlier and earlier.typing == typing:
            self.conversions = dict(earlier.conversions)
        #: The rows that were delivered, while they are too few to rule out units. Then None.
        self.first_rows: list[NumberedRow] | None = []
        self.restart_sums()

    def restart_sums(self) -> None:
        self.sums, self.sums_since_totals = Sums(), Sums()

    def records(self, rows: list[NumberedRow], fault: OnFault) -> list[dict[str, Any]]:
        rows = self._without_units(rows, fault)
        records, start, judged = [], 0, self.open_columns
        for at in [at for at, row in enumerate(rows) if is_called_totals(row.cells)]:
            records += self._fitting(rows[start:at], fault)
            start = at
            if self._is_totals(rows[at]):
                fault(f"{self._place(rows[at])}: {TOTALS}")
                start, self.sums_since_totals = at + 1, Sums()
        records += self._fitting(rows[start:], fault)
        for name, cells in self.open_columns.items():
            if len(cells) > len(judged.get(name, ())):
                self._judge_text(name)
        return records

    def finish(self) -> None:
        for name, cells in self.open_columns.items():
            self._sample(cells, [name]).refuse_stray(name)

    def _judge_text(self, name: str) -> None:
        """Stray words that came before the numbers were delivered as text, so it is too late to skip their rows."""
        cells = self.open_columns[name]
        sample = self._sample(cells, [name])
        sample.refuse_stray(name, is_whole=False)
        values = sample.values(name)
        is_varied = len(values.unique()) > _MOST_DIFFERENT and not strays.may_be_strays(values)
        if is_varied or len(cells) > 10 * _FIRST_VALUES:
            self.open_columns = {other: kept for other, kept in self.open_columns.items() if other != name}

    def _without_units(self, rows: list[NumberedRow], fault: OnFault) -> list[NumberedRow]:
        if self.first_rows is None or not rows:
            return rows
        units = self._sample(self.first_rows + rows).rows_of_units()
        if units and self.first_rows:  # Only now does it show, and it is too late to skip the row.
            raise InputError(f"{self._place(self.first_rows[0])}: {UNITS}")
        for row in rows[:units]:
            fault(f"{self._place(row)}: {UNITS}")
        seen = self.first_rows + rows
        self.first_rows = None if units or len(seen) >= 2 * MOST_ROWS_OF_UNITS else seen
        return rows[units:]

    def _is_totals(self, row: NumberedRow) -> bool:
        cells = dict(zip(self.names, row.cells, strict=True))
        both = self.sums, self.sums_since_totals
        return any(holds_sums(cells, sums.by_column, sums.rows, self.conversions) for sums in both)

    def _fitting(self, rows: list[NumberedRow], fault: OnFault) -> list[dict[str, Any]]:
        """Halves the rows until each misfit stands alone."""
        try:
            return self._converted(rows) if rows else []
        except InputError as error:
            problem = str(error)
        if len(rows) == 1:
            fault(problem)
            return []
        return self._fitting(rows[: len(rows) // 2], fault) + self._fitting(rows[len(rows) // 2 :], fault)

    def _converted(self, rows: list[NumberedRow]) -> list[dict[str, Any]]:
        """Counts no row unless all of them fit."""
        sample = self._sample(rows)
        columns = {name: self._column(sample, name) for name in self.names}
        for name, (conversion, values) in columns.items():
            if conversion is None:
                continue
            if conversion.type == pa.string() and not conversion.is_named:
                self._note_text(name, rows)
            self.conversions[name] = conversion
            if conversion.type in (pa.int64(), pa.float64()) and not conversion.is_named:
                total = sum(filter(None, values))
                self.sums.by_column[name] += total
                self.sums_since_totals.by_column[name] += total
        self.sums.rows += len(rows)
        self.sums_since_totals.rows += len(rows)
        by_row = zip(*(values for _, values in columns.values()), strict=True)
        return [dict(zip(self.names, values, strict=True)) for values in by_row]

    def _note_text(self, name: str, rows: list[NumberedRow]) -> None:
        if name in self.open_columns or name not in self.conversions:
            at = self.names.index(name)
            cells = list(self.open_columns.get(name, ()))
            seen = {row.cells[0] for row in cells}
            for row in rows:
                if (cell := row.cells[at]) and (len(cells) < _FIRST_VALUES or cell not in seen):
                    cells.append(NumberedRow(row.line, [cell]))
                    seen.add(cell)
            self.open_columns = {**self.open_columns, name: cells} if cells else self.open_columns

    def _column(self, sample: Sample, name: str) -> tuple[Conversion | None, Sequence[Any]]:
        """The conversion, if these rows settle it, and the values."""
        texts, conversion = sample.texts[name], self.conversions.get(name)
        if conversion:
            try:
                return conversion, converted(name, conversion, texts, sample.place).to_pylist()
            except InputError:
                if conversion.type != pa.int64() or (conversion := sample.conversion(name)).type != pa.float64():
                    raise
        elif name in self.typing.given or sample.has_values(name):
            conversion = sample.conversion(name)
            if conversion.type == pa.string() and not conversion.is_named and (stray := sample.stray(name)):
                conversion = self.conversions[name] = stray.conversion  # The words are then bad lines.
        else:
            return None, [None] * len(texts)
        # These values may be spelt too plainly to tell how later ones are.
        is_open = conversion.rival_dates or (conversion.is_named and not conversion.dates and conversion.decimal == ".")
        return None if is_open else conversion, converted(name, conversion, texts, sample.place).to_pylist()

    def _sample(self, rows: list[NumberedRow], names: list[str] | None = None) -> Sample:
        columns = zip(names or self.names, zip(*(row.cells for row in rows), strict=True), strict=True)
        texts = {name: pa.array(cells, pa.string()) for name, cells in columns}
        return Sample(texts, lambda at: self._place(rows[at]), self.typing)

    def _place(self, row: NumberedRow) -> str:
        return f"{self.origin}, line {row.line}"
