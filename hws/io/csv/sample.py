"""Judges some rows of a delimited table: the types of its columns, and whether it begins with rows of units.

Files and endless sources both go by these rules. They differ only in how many rows they have to show.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hws.errors import InputError
from hws.io.csv import strays
from hws.io.csv.dialect import Dialect
from hws.io.csv.options import CsvOptions
from hws.io.csv.strays import Stray
from hws.io.csv.totals import is_called_totals
from hws.io.csv.types import AmbiguousColumn, Conversion, infer_conversion, with_date_format

UNITS = (
    "this row has text where later ones have numbers or dates, like a row of units or a second header; "
    "`skip` the lines down to it, and list the names in `header`; if it is data, see `missing` and `types`"
)
MOST_ROWS_OF_UNITS = 2
USUAL_MISSING = frozenset(mark for mark in pyarrow.csv.ConvertOptions().null_values if mark.lower().strip("-") != "nan")

_BRACKETED = re.compile(r"\(.+\)|\[.+]")


class Typing(NamedTuple):
    """What is known of a table's values before any is seen."""

    #: The conversion to text, with the user's options.
    text: Conversion
    comma_may_be_decimal: bool
    #: The types that the user named. Such a column is no evidence of units or totals.
    given: Mapping[str, pa.DataType]

    @classmethod
    def of(
        cls, options: CsvOptions, dialect: Dialect, given: Mapping[str, pa.DataType], marks: Iterable[str]
    ) -> Typing:
        """`marks` mean no value, unless the user listed others."""
        missing = ("", *(sorted({"NA", *marks}) if options.missing is None else options.missing))
        decimal, thousands = options.decimal or ".", options.thousands or ""
        text = Conversion(pa.string(), missing, decimal, thousands, options.dates, unmarks=dialect.has_marks)
        return cls(text, options.decimal is None and dialect.syntax.delimiter == ";", given)


def stray_error(place: str, name: str, stray: Stray) -> InputError:
    word = stray.word
    kind = "dates" if pa.types.is_temporal(stray.conversion.type) else "numbers"
    return InputError(
        f'{place}: {word!r:.80} stands among {kind} in column "{name}"; list it in `missing` if it means no '
        f'value, or read the column as text with `types`: {{ "{name}" = "string" }}{_hint(word)}'
    )


class Sample:
    def __init__(self, texts: Mapping[str, pa.Array], place: Callable[[int], str], typing: Typing) -> None:
        """`place` says where a row came from."""
        self.texts, self.place, self.typing = texts, place, typing
        self.rows = len(next(iter(texts.values()), ()))
        self._judged = [name for name in texts if name not in typing.given]

    def conversion(self, name: str) -> Conversion:
        texts, (text, commas, given) = self.texts[name], self.typing
        try:
            if name not in given:
                return infer_conversion(texts, text, commas)
            named = replace(text, type=given[name], is_named=True)
            plain = replace(named, dates=None)
            if plain.fits(texts):
                return plain
            if pa.types.is_temporal(named.type):
                return with_date_format(text.present(texts).drop_null(), named) or named
            return replace(plain, decimal=",") if commas and replace(plain, decimal=",").fits(texts) else plain
        except AmbiguousColumn as ambiguity:
            raise self._ambiguity_error(name, ambiguity) from None

    def stray(self, name: str, is_whole: bool = True) -> Stray | None:
        """For a column that `conversion` takes for text. `is_whole` is False if the sample may grow."""
        try:
            return strays.find_stray(self.values(name), self.typing.text, self.typing.comma_may_be_decimal, is_whole)
        except AmbiguousColumn as ambiguity:
            raise self._ambiguity_error(name, ambiguity) from None

    def refuse_stray(self, name: str, is_whole: bool = True) -> None:
        if stray := self.stray(name, is_whole):
            raise stray_error(self.place_of(name, stray.word), name, stray)

    def values(self, name: str) -> pa.Array:
        return self.typing.text.present(self.texts[name]).drop_null()

    def place_of(self, name: str, value: str | pa.Scalar) -> str:
        return self.place(pc.index(pc.utf8_trim_whitespace(self.texts[name]), value).as_py())

    def _ambiguity_error(self, name: str, ambiguity: AmbiguousColumn) -> InputError:
        remedy = f'to keep it as text, set types = {{ "{name}" = "string" }}'
        return InputError(f'{self.place_of(name, ambiguity.value)}: in column "{name}", {ambiguity}; {remedy}')

    def rows_of_units(self) -> int:
        """How many rows of units there are at the top. They would turn columns of numbers into text."""
        for count in range(1, min(MOST_ROWS_OF_UNITS, self.rows // 2) + 1):
            if any(self._is_typed(self.texts[name][count - 1 : count]) for name in self._judged):
                break
            typed = [name for name in self._judged if self._is_typed(self.texts[name][count:])]
            if all(strays.is_mark(self.texts[name][count - 1].as_py().strip()) for name in typed):
                continue
            if len(typed) > 1 or (typed and self._is_like_unit(typed[0])):
                return count if any(self.has_values(name, count) for name in typed) else 0
        return 0

    def has_values(self, name: str, rows: int | None = None) -> bool:
        values = self.typing.text.present(self.texts[name][:rows])
        return values.null_count < len(values)

    def _is_like_unit(self, name: str) -> bool:
        """One word above one column of numbers may be a code, unless it is in brackets or alone in its row."""
        first = {other: texts[0].as_py().strip() for other, texts in self.texts.items()}
        return bool(_BRACKETED.fullmatch(first.pop(name)) or (first and not any(first.values())))

    def _is_typed(self, texts: pa.Array) -> bool:
        try:
            return infer_conversion(texts, self.typing.text, self.typing.comma_may_be_decimal).type != pa.string()
        except AmbiguousColumn:
            return True


def converted(name: str, conversion: Conversion, texts: pa.Array, place: Callable[[int], str]) -> pa.Array:
    try:
        return conversion(texts)
    except ValueError:
        row = conversion.first_misfit(texts)
    spellings = (conversion.dates, conversion.rival_dates) if conversion.rival_dates else ()
    if any(replace(conversion, dates=it, rival_dates=None).fits(texts[row : row + 1]) for it in spellings):
        raise InputError(
            f'{place(row)}: in column "{name}", the dates before {texts[row].as_py()!r:.80} do not show whether the '
            f'day or the month comes first; set dates = "{conversion.dates}" or dates = "{conversion.rival_dates}"'
        )
    origin = "as `types` says" if conversion.is_named else "judging by the start of the input"
    raise InputError(
        f'{place(row)}: {texts[row].as_py()!r:.80} does not fit column "{name}", which is '
        f'{conversion.type} {origin}; set types = {{ "{name}" = "string" }} or another type that fits, '
        f"or list the value in `missing`{_hint(texts[row].as_py())}"
    )


def _hint(word: str) -> str:
    if is_called_totals([word]):
        return "; if the row holds totals, remove it"
    return '; if the line is a comment, set comment = "#"' if word.startswith("#") else ""
