"""Judges some rows of a delimited table: the types of its columns, stray words, rows of units and rows of totals.

Files and endless sources both go by these rules. They differ only in how many rows they have to show.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hws.errors import InputError
from hws.io.csv.dialect import Dialect
from hws.io.csv.options import CsvOptions
from hws.io.csv.types import AmbiguousColumn, Conversion, infer_conversion, with_date_format

# `find_stray` tells a column of numbers or dates with stray words, such as "***" or "<0.5", from one of text.
#
# Read as text, such a column would rank 9.5 above 10.5 and equal no number. Stray words are few and repeat, whereas the
# words of real text are many.

#: A column with more different words than this is text, unless it is nearly all numbers.
MOST_WORDS = 5
_NEARLY_ALL = 0.9
#: While more rows may come, fewer numbers than this say nothing against ordinary words.
_ENOUGH_NUMBERS = 3

_NUMBER = r"(?i)^[-+]?(?:(?:[0-9][0-9{0}]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?|nan|inf)$"
_DATE = r"^(?:[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/. ]\w{1,3}[-/. ][0-9]{4}|\w{3} [0-9]{1,2}, [0-9]{4})"
_TIME = r"(?:[ T][0-9][-+0-9:.Z]*)?$"
_QUALIFIED_NUMBER = re.compile(r"[<>≤≥~]=? ?[-+]?[\d.,]+(e[-+]?\d+)?|[-+]?[\d.,]+ ?[*†?]+", re.IGNORECASE)
_MARK = re.compile(
    r"[\W_]+|#\d+|(?-i:T)|<? ?(n[./]?[ad]\.?|b\.?d\.?l?\.?|lo[dq]|tr(ace)?|null|none|missing|unknown)", re.IGNORECASE
)
_CHROMOSOME = re.compile(r"[1-9]|[1-3]\d|X|Y|MT")


class Stray(NamedTuple):
    word: str
    #: What the column is without its stray words.
    conversion: Conversion


def find_stray(values: pa.Array, text: Conversion, comma_may_be_decimal: bool, is_whole: bool = True) -> Stray | None:
    """`values` are those that are present in a column that only text would hold whole."""
    first = values[:1000]
    if len(_kinds(first)) > MOST_WORDS and not pc.match_substring_regex(first, r"^[-+.,]?[0-9]").true_count:
        return None  # Plainly text, and it takes long to look at all of it.
    for pattern in (_NUMBER.format(re.escape(f".,{text.thousands}")), _DATE + _TIME):
        is_typed = pc.match_substring_regex(values, pattern)
        if not is_typed.true_count:
            continue
        typed, words = values.filter(is_typed), values.filter(pc.invert(is_typed))
        if len(words) and _are_strays(words, typed, is_whole):
            conversion = infer_conversion(typed, text, comma_may_be_decimal)
            if conversion.type != pa.string():
                return Stray(words[0].as_py(), conversion)
    return _impossible_date(values, text)


def may_be_strays(values: pa.Array) -> bool:
    """Whether they leave open that numbers follow: there are none, or only marks, or one word throughout."""
    if len(_kinds(values[:100])) > MOST_WORDS:
        return False
    kinds = _kinds(values)
    return len(kinds) < 2 or all(map(is_mark, kinds))


def is_mark(word: str) -> bool:
    """Whether it is a usual way to write that a number is missing or inexact."""
    return bool(_MARK.fullmatch(word) or _QUALIFIED_NUMBER.fullmatch(word))


def _kinds(words: pa.Array) -> set[str]:
    """The different words, with all such as "<0.5" as one."""
    return {"<" if _QUALIFIED_NUMBER.fullmatch(word) else word for word in words.unique()[:1000].to_pylist()}


def _are_strays(words: pa.Array, typed: pa.Array, is_whole: bool) -> bool:
    kinds, numbers = _kinds(words), typed.unique()[:1000].to_pylist()
    if all(map(_CHROMOSOME.fullmatch, [*kinds, *numbers])):
        return False
    if len(typed) >= _NEARLY_ALL * (len(typed) + len(words)):
        return True
    if all(map(is_mark, kinds)):
        return True
    are_codes = sum(any(map(str.isdigit, word)) and " " not in word for word in kinds) > 1  # As in: 12, 12A, 14B.
    if are_codes or len(kinds) > MOST_WORDS or (not is_whole and len(typed) < _ENOUGH_NUMBERS):
        return False
    if not all(number.lstrip("+-").isdigit() for number in numbers):
        return len(typed) >= len(words) or len(numbers) > len(kinds)
    return len(typed) > len(words) or len(numbers) > 2 * len(kinds)


def _impossible_date(values: pa.Array, text: Conversion) -> Stray | None:
    """Such as 0000-00-00 or 2023-02-30 among real ones."""
    if len(values) < 2 or not all(re.match(_DATE + "$", values[at].as_py()) for at in (0, -1)):
        return None
    if pc.match_substring_regex(values, _DATE + "$").false_count:
        return None
    for value in values.unique()[:20]:
        with suppress(AmbiguousColumn):
            if (conversion := infer_conversion(pa.array([value]), text, False)).type == pa.date32():
                return Stray(values[next(conversion.misfits(values), 0)].as_py(), conversion)
    return None


TOTALS = "this row holds the totals of those above it; remove it"
_TOTALS_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def is_called_totals(cells: Iterable[str]) -> bool:
    return bool(_TOTALS_LABEL.fullmatch(next(filter(None, map(str.strip, cells)), "")))


class Sums:
    """The sum of each column of numbers over some rows."""

    def __init__(self) -> None:
        self.by_column: dict[str, float] = defaultdict(float)
        self.rows = 0

    def add(self, columns: Mapping[str, pa.Array]) -> None:
        self.rows += len(next(iter(columns.values()), ()))
        for name, values in columns.items():
            if values.type in (pa.int64(), pa.float64()):
                self.by_column[name] += pc.sum(values.cast(pa.float64(), safe=False)).as_py() or 0

    def are_in(self, row: Mapping[str, str], conversions: Mapping[str, Conversion]) -> bool:
        """Whether any cell is its column's sum. A column whose type the user named is no evidence."""
        for name, own in self.by_column.items() if self.rows > 1 else ():
            if name in conversions and not conversions[name].is_named:
                numbers, cell = replace(conversions[name], type=pa.float64(), dates=None), pa.array([row[name]])
                if own and numbers.fits(cell) and math.isclose(own, numbers(cell)[0].as_py() or 0, rel_tol=1e-6):
                    return True
        return False


UNITS = (
    "this row has text where later ones have numbers or dates, like a row of units or a second header; "
    "`skip` the lines down to it, and list the names in `header`; if it is data, see `missing` and `types`"
)
MOST_ROWS_OF_UNITS = 2
USUAL_MISSING = frozenset(mark for mark in pyarrow.csv.ConvertOptions().null_values if mark.lower().strip("-") != "nan")

#: The values that a column of text has shown, or the different ones if they are many, and the place of the first.
Words = tuple[list[str], str]

_ENOUGH_VALUES = 50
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


class Sample:
    def __init__(self, texts: Mapping[str, pa.Array], place: Callable[[int], str], typing: Typing) -> None:
        """`place` says where a row came from."""
        self.texts, self.place, self.typing = texts, place, typing
        self.rows = len(next(iter(texts.values()), ()))

    def part(self, start: int, stop: int) -> Sample:
        texts = {name: column[start:stop] for name, column in self.texts.items()}
        return Sample(texts, lambda row: self.place(start + row), self.typing)

    def conversion(self, name: str, allows_strays: bool = False) -> Conversion:
        """With `allows_strays`, a column is typed as if it had no stray words, which are then misfits."""
        texts, (text, commas, given) = self.texts[name], self.typing
        with self._naming_ambiguity(name):
            if name not in given:
                found = infer_conversion(texts, text, commas)
                stray = allows_strays and found.is_guessed_text and find_stray(self.values(name), text, commas)
                return stray.conversion if stray else found
            named = replace(text, type=given[name], is_named=True)
            plain = replace(named, dates=None)
            if plain.fits(texts):
                return plain
            if pa.types.is_temporal(named.type):
                return with_date_format(self.values(name), named) or named
            return replace(plain, decimal=",") if commas and replace(plain, decimal=",").fits(texts) else plain

    def batch(self, conversions: Mapping[str, Conversion]) -> pa.RecordBatch:
        return pa.record_batch({name: self.converted(name, how) for name, how in conversions.items()})

    def misfits(self, conversions: Mapping[str, Conversion]) -> dict[int, str]:
        """The rows that do not convert, and why. Bad values repeat, so each is tried only once."""
        problems: dict[int, str] = {}
        for name, how in conversions.items():
            texts, values = self.texts[name], self.texts[name].unique()
            bad = values.take(pa.array(how.misfits(values), pa.int64()))
            for row in pc.indices_nonzero(pc.is_in(texts, bad)).to_pylist():
                problems.setdefault(
                    row, f'{texts[row].as_py()!r:.80} does not fit column "{name}", which is {how.type}'
                )
        return problems

    def converted(self, name: str, conversion: Conversion) -> pa.Array:
        texts, place = self.texts[name], self.place
        try:
            return conversion(texts)
        except ValueError:
            row = next(conversion.misfits(texts), 0)
        spellings = (conversion.dates, conversion.rival_dates) if conversion.rival_dates else ()
        if any(replace(conversion, dates=it, rival_dates=None).fits(texts[row : row + 1]) for it in spellings):
            raise InputError(
                f'{place(row)}: in column "{name}", the dates before {texts[row].as_py()!r:.80} do not show whether '
                f'the day or the month comes first; set dates = "{conversion.dates}" or '
                f'dates = "{conversion.rival_dates}"'
            )
        origin = "as `types` says" if conversion.is_named else "judging by the start of the input"
        raise InputError(
            f'{place(row)}: {texts[row].as_py()!r:.80} does not fit column "{name}", which is '
            f'{conversion.type} {origin}; set types = {{ "{name}" = "string" }} or another type that fits, '
            f"or list the value in `missing`{_hint(texts[row].as_py())}"
        )

    def refuse_stray(self, name: str, is_whole: bool = True) -> None:
        """For a column that `conversion` takes for text. `is_whole` is False if the sample may grow."""
        with self._naming_ambiguity(name):
            stray = find_stray(self.values(name), self.typing.text, self.typing.comma_may_be_decimal, is_whole)
        if stray:
            word, kind = stray.word, "dates" if pa.types.is_temporal(stray.conversion.type) else "numbers"
            raise InputError(
                f'{self.place_of(name, word)}: {word!r:.80} stands among {kind} in column "{name}"; list it in '
                f'`missing` if it means no value, or read the column as text with `types`: {{ "{name}" = "string" }}'
                f"{_hint(word)}"
            )

    def refuse_late_type(self, name: str) -> None:
        """For a column that is read as text because it had no value so far."""
        if self.has_values(name) and (kind := self.conversion(name).type) != pa.string():
            value = self.values(name)[0]
            raise InputError(
                f'{self.place_of(name, value)}: column "{name}" has no value at the start of the input, and '
                f'{value.as_py()!r:.80} here; name its type, as in types = {{ "{name}" = "{kind}" }}'
            )

    def still_undecided(self, columns: Mapping[str, Words], may_grow: bool = False) -> dict[str, Words]:
        """Of columns that are text only for want of a number so far: those that these rows leave so too.

        Numbers or dates in them are an error. With `may_grow`, a few values are no proof of text.
        """
        found = {name: self._undecided(name, *known, may_grow) for name, known in columns.items()}
        return {name: words for name, words in found.items() if words}

    def _undecided(self, name: str, words: list[str], place: str, may_grow: bool) -> Words | None:
        texts = self.texts[name]
        different = self.typing.text.present(texts.unique() if words else texts).drop_null()
        if len(different) <= len(words) and set(different.to_pylist()) <= set(words):
            return words, place
        texts = pa.concat_arrays([pa.array(words, pa.string()), texts])
        both = Sample(
            {name: texts}, lambda row: place if row < len(words) else self.place(row - len(words)), self.typing
        )
        values = both.values(name)
        is_whole = not may_grow or len(values) >= _ENOUGH_VALUES
        both.refuse_stray(name, is_whole)
        if is_whole and not may_be_strays(values):
            return None
        return (values.unique()[:100] if is_whole else values).to_pylist(), both.place_of(name, values[0])

    def values(self, name: str) -> pa.Array:
        return self.typing.text.present(self.texts[name]).drop_null()

    def place_of(self, name: str, value: str | pa.Scalar) -> str:
        return self.place(pc.index(pc.utf8_trim_whitespace(self.texts[name]), value).as_py())

    @contextmanager
    def _naming_ambiguity(self, name: str) -> Iterator[None]:
        try:
            yield
        except AmbiguousColumn as error:
            remedy = f'to keep it as text, set types = {{ "{name}" = "string" }}'
            raise InputError(f'{self.place_of(name, error.value)}: in column "{name}", {error}; {remedy}') from None

    def rows_of_units(self) -> int:
        """How many rows of units there are at the top. They would turn columns of numbers into text."""
        judged = [name for name in self.texts if name not in self.typing.given]
        for count in range(1, min(MOST_ROWS_OF_UNITS, self.rows // 2) + 1):
            if any(self._is_typed(self.texts[name][count - 1 : count]) for name in judged):
                break
            typed = [name for name in judged if self._is_typed(self.texts[name][count:])]
            if all(is_mark(self.texts[name][count - 1].as_py().strip()) for name in typed):
                continue
            if len(typed) > 1 or (typed and self._is_like_unit(typed[0])):
                return count if any(self.has_values(name, count) for name in typed) else 0
        return 0

    def has_values(self, name: str, rows: int | None = None) -> bool:
        values = self.typing.text.present(self.texts[name][:rows])
        return values.null_count < len(values)

    def _is_like_unit(self, name: str) -> bool:
        """One word above one column of numbers may be a code, unless it is in brackets or alone in its row."""
        first = {other: (texts[0].as_py() or "").strip() for other, texts in self.texts.items()}
        return bool(_BRACKETED.fullmatch(first.pop(name)) or (first and not any(first.values())))

    def _is_typed(self, texts: pa.Array) -> bool:
        try:
            return infer_conversion(texts, self.typing.text, self.typing.comma_may_be_decimal).type != pa.string()
        except AmbiguousColumn:
            return True


def _hint(word: str) -> str:
    if is_called_totals([word]):
        return "; if the row holds totals, remove it"
    return '; if the line is a comment, set comment = "#"' if word.startswith("#") else ""
