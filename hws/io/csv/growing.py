"""The types of a table whose rows are still coming. They are judged as a file's are, by the rows that have come.

A column's type is that of its first values, and stays, except that integers widen to floats.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import pyarrow as pa

from hws.errors import InputError
from hws.io.csv.sample import MOST_ROWS_OF_UNITS, TOTALS, UNITS, Sample, Sums, Typing, Words, is_called_totals
from hws.io.csv.types import Conversion
from hws.io.reading.skipping import misfits


class NumberedRow(NamedTuple):
    #: Its place. Up to hws 0.2, its line's number.
    line: str | int
    cells: list[str]


class GrowingTable:
    """`fault` gets what is wrong with a row. If it returns, the row is left out."""

    #: The text columns that may yet turn out to be numbers with stray words.
    undecided: Mapping[str, Words] = MappingProxyType({})

    def __init__(self, names: list[str], typing: Typing, earlier: GrowingTable | None) -> None:
        """`earlier` is the table of the file that was rotated away, which may spell its values another way."""
        self.names, self.typing = names, typing
        #: Of the columns whose type is settled.
        self.conversions: dict[str, Conversion] = (
            dict(earlier.conversions) if earlier and earlier.typing == typing else {}
        )
        #: The rows that were delivered, while they are too few to rule out units. Then None.
        self.first_rows: list[NumberedRow] | None = []
        self.restart_sums()

    def restart_sums(self) -> None:
        self.sums, self.sums_since_totals = Sums(), Sums()

    def records(self, sample: Sample, fault: Callable[[str], None]) -> list[dict[str, Any]]:
        rows = list(zip(*(texts.to_pylist() for texts in sample.texts.values()), strict=True))
        start = units = self._count_units(sample, rows, fault)
        records, settled = [], set(self.conversions)
        for at in [at for at in range(start, len(rows)) if is_called_totals(rows[at])]:
            records += self._fitting(sample.part(start, at), fault)
            start, cells = at, dict(zip(self.names, rows[at], strict=True))
            if any(sums.are_in(cells, self.conversions) for sums in (self.sums, self.sums_since_totals)):
                fault(f"{sample.place(at)}: {TOTALS}")
                start, self.sums_since_totals = at + 1, Sums()
        records += self._fitting(sample.part(start, len(rows)), fault)
        # Stray words that came before the numbers were delivered as text, so it is too late to skip their rows.
        new = [name for name, how in self.conversions.items() if how.is_guessed_text and name not in settled]
        undecided = {**self.undecided, **{name: ([], "") for name in new}}
        self.undecided = sample.part(units, len(rows)).still_undecided(undecided, may_grow=True)
        return records

    def finish(self) -> None:
        for name, (words, place) in self.undecided.items():
            places = [place] * len(words)
            Sample({name: pa.array(words, pa.string())}, places.__getitem__, self.typing).refuse_stray(name)

    def _count_units(self, sample: Sample, rows: list[Any], fault: Callable[[str], None]) -> int:
        if self.first_rows is None or not rows:
            return 0
        columns = zip(*(row.cells for row in self.first_rows), *rows, strict=True)
        units = Sample(dict(zip(self.names, map(pa.array, columns), strict=True)), str, self.typing).rows_of_units()
        if units and self.first_rows:  # Only now does it show, and it is too late to skip the row.
            raise InputError(f"{self.first_rows[0].line}: {UNITS}")
        for at in range(units):
            fault(f"{sample.place(at)}: {UNITS}")
        if units or len(self.first_rows) + len(rows) >= 2 * MOST_ROWS_OF_UNITS:
            self.first_rows = None
        else:
            self.first_rows += [NumberedRow(sample.place(at), cells) for at, cells in enumerate(rows)]
        return units

    def _fitting(self, sample: Sample, fault: Callable[[str], None]) -> list[dict[str, Any]]:
        records = []

        def take(start: int, stop: int) -> None:
            found = {name: self._column(sample.part(start, stop), name) for name in self.names}
            self.conversions |= {name: conversion for name, (conversion, _) in found.items() if conversion}
            columns = {name: values for name, (_, values) in found.items()}
            self.sums.add(columns)
            self.sums_since_totals.add(columns)
            records.extend(pa.record_batch(columns).to_pylist())

        for _, error in misfits(take, 0, sample.rows, InputError):
            fault(str(error))
        return records

    def _column(self, sample: Sample, name: str) -> tuple[Conversion | None, pa.Array]:
        """The conversion, if these rows settle it, and the values."""
        if conversion := self.conversions.get(name):
            try:
                return conversion, sample.converted(name, conversion)
            except InputError:
                if conversion.type != pa.int64() or (conversion := sample.conversion(name)).type != pa.float64():
                    raise
        elif name in self.typing.given or sample.has_values(name):
            conversion = sample.conversion(name, allows_strays=True)
            if not conversion.is_named and not conversion.fits(sample.texts[name]):
                self.conversions[name] = conversion  # The stray words are then bad lines.
        else:
            return None, pa.nulls(sample.rows)
        # These values may be spelt too plainly to tell how later ones are.
        is_open = conversion.rival_dates or (conversion.is_named and not conversion.dates and conversion.decimal == ".")
        return None if is_open else conversion, sample.converted(name, conversion)
