"""Turns columns of text into typed ones. A column's type is the first that Arrow can cast all its values to.

The same conversion chooses a type and applies it, so a value that would have chosen otherwise is an error.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.columns import cell_text
from hws.io.csv import formulas
from hws.io.reading.skipping import misfits

#: Digits that a number would not give back: 007, 0x1F, +15551234567.
_CODE = r"^(?:[-+]?0[0-9xX]|\+[0-9]{7,}$)"
_LONG_WHOLE = r"^[-+]?[0-9]{16,}$"
_OTHER_NUMBER = (
    r"^(?:[-+−]?[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?|[-+−]?[0-9]{1,3}(?:[\x{a0}\x{202f}'][0-9]{3})+(?:[.,][0-9]+)?"
    r"|[-+−]?[0-9][0-9. ]*,[0-9]+|\([0-9][0-9.,]*\)|[0-9][0-9.,]*-|−[0-9][0-9.eE+−-]*|[-－]?[０-９][０-９.．]*"
    r"|#[A-Z/0]+[!?])$"
)
_DAYS = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S"]


class AmbiguousColumn(Exception):
    """A column cannot be typed without a guess, as `value` shows."""

    def __init__(self, reason: str, value: pa.Scalar) -> None:
        super().__init__(reason)
        self.value = value


@dataclass(frozen=True)
class Conversion:
    type: pa.DataType
    #: What stands for no value. Text has no missing values.
    missing: tuple[str, ...]
    decimal: str = "."
    thousands: str = ""
    dates: str | None = None
    #: True if the user named the type, which then may turn 007 into 7.
    is_named: bool = False
    #: Whether text loses the mark that keeps a formula from running.
    unmarks: bool = False
    #: Another spelling that gave the same dates so far, as both do for 01/01/2024.
    rival_dates: str | None = None

    @property
    def is_guessed_text(self) -> bool:
        return self.type == pa.string() and not self.is_named

    def __call__(self, texts: pa.Array) -> pa.Array:
        """Raises ValueError if any value does not fit."""
        if self.type in (pa.string(), pa.large_string(), pa.binary()):
            if self.unmarks and pc.starts_with(texts, formulas.MARK).true_count:
                texts = pa.array(map(formulas.unmarked, texts.to_pylist()), pa.string())
            return texts.cast(self.type)
        values = self.present(texts)
        if pa.types.is_integer(self.type) or pa.types.is_floating(self.type) or pa.types.is_decimal(self.type):
            return self._numbers(values)
        if pa.types.is_boolean(self.type) and not self.is_named and _any_match(values, r"^[01]$"):
            raise ValueError("a number among true and false")
        if not self.dates:
            return values.cast(self.type)
        times = self._by_format(values, self.dates)
        if self.rival_dates:
            rival = replace(self, dates=self.rival_dates, rival_dates=None)
            if rival.fits(texts) and not rival(texts).equals(times):
                raise ValueError("the day or the month may come first")
        return times

    def present(self, texts: pa.Array) -> pa.Array:
        """Trimmed, and with nulls. The range of the bytes shows for most numbers that there is nothing to do."""
        data = cell_text.bytes_of(texts)
        low, high = chr(data.min(initial=255)), chr(data.max(initial=0))
        values = texts if low > " " and high.isascii() else pc.utf8_trim_whitespace(texts)
        may_have_marks = not high.isascii() or any(
            mark and low <= min(mark) <= max(mark) <= high for mark in self.missing
        )
        if not may_have_marks and np.diff(cell_text.bounds_of(values)).all():
            return values
        absent = pc.is_in(values, pa.array(self.missing, pa.string()))
        return pc.if_else(absent, pa.scalar(None, pa.string()), values) if absent.true_count else values

    def check(self, texts: pa.Array) -> None:
        self(texts[:50])  # Arrow takes long to fail on many values.
        if len(texts) > 50:
            self(texts)

    def fits(self, texts: pa.Array) -> bool:
        try:
            self.check(texts)
        except ValueError:
            return False
        return True

    def misfits(self, texts: pa.Array) -> Iterator[int]:
        return (row for row, _ in misfits(lambda at, stop: self.check(texts[at:stop]), 0, len(texts), ValueError))

    def _numbers(self, values: pa.Array) -> pa.Array:
        if self.thousands:
            values = pc.replace_substring(values, self.thousands, "")
        if self.decimal != ".":
            if _any_match(values, r"\."):
                raise ValueError("a point among decimal commas")
            values = pc.replace_substring(values, self.decimal, ".")
        if not self.is_named and _may_be_codes(values) and _any_match(values, _CODE):
            raise ValueError("a code")
        if pa.types.is_integer(self.type):
            try:
                return values.cast(self.type)
            except pa.ArrowInvalid:
                return pc.replace_substring_regex(values, r"^\+?(-?[0-9]+)(?:\.0*)?$", r"\1").cast(self.type)
        numbers = values.cast(self.type)
        if pa.types.is_decimal(self.type) or not (np.abs(numbers.to_numpy(zero_copy_only=False)) >= 2.0**53).any():
            return numbers
        large = values.filter(pc.greater_equal(pc.abs(numbers), pa.scalar(2.0**53)))
        overflows = values.filter(pc.is_inf(numbers))
        if _any_match(overflows, "[0-9]") or (not self.is_named and _any_match(large, _LONG_WHOLE)):
            raise ValueError("too large")
        return numbers

    def _by_format(self, values: pa.Array, spelling: str) -> pa.Array:
        # Arrow's own strptime turns 31 February into March.
        coded = values.dictionary_encode()
        times = [datetime.datetime.strptime(text, spelling) for text in coded.dictionary.to_pylist()]
        return pa.array(times, pa.timestamp("us")).cast(self.type).take(coded.indices)


def infer_conversion(texts: pa.Array, text: Conversion, comma_may_be_decimal: bool) -> Conversion:
    """`text` is the conversion to string, with the user's options. Raises AmbiguousColumn rather than guess."""
    values = text.present(texts).drop_null()
    if not len(values):
        return text
    plain = replace(text, dates=None)
    for candidate in _candidates(values, plain):
        if candidate.fits(values):
            return candidate
    commas = replace(plain, type=pa.float64(), decimal=",")
    if comma_may_be_decimal and commas.fits(values) and _any_match(values, r",(?:\d{0,2}|\d{4,})$|^-?0,|\d{4},"):
        return commas
    if dated := with_date_format(values, text):
        return dated
    _refuse_other_numbers(values, replace(plain, type=pa.float64(), is_named=True))
    return text


def _candidates(values: pa.Array, plain: Conversion) -> Iterator[Conversion]:
    if re.match("(?![fint])[a-z]", values[0].as_py(), re.IGNORECASE):  # No number, boolean or ISO date begins so.
        return
    if not (cell_text.bytes_of(values) == ord(plain.decimal)).any():
        yield replace(plain, type=pa.int64())
    for kind in (pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        yield replace(plain, type=kind)


def with_date_format(values: pa.Array, base: Conversion) -> Conversion | None:
    """The one spelling of dates that fits all the values, if any does."""
    if not base.dates and not _any_match(values[:1], r"[-/.\s]") and len(values):
        return None  # Spares the compiling of every spelling.
    spellings = [base.dates] if base.dates else [day + time for day in _DAYS for time in _TIMES]
    fitting = []
    for spelling in spellings:
        has_time = ":" in spelling or "%H" in spelling
        kind = pa.timestamp("us", "UTC" if "%z" in spelling else None) if has_time else pa.date32()
        if (candidate := replace(base, type=base.type if base.is_named else kind, dates=spelling)).fits(values):
            fitting.append(candidate)
    if len(fitting) > 1 and not fitting[0](values).equals(fitting[1](values)):
        remedy = f'set dates = "{fitting[0].dates}" or dates = "{fitting[1].dates}"'
        raise AmbiguousColumn(f"{values[0].as_py()!r} may begin with the day or the month; {remedy}", values[0])
    if len(fitting) > 1:
        return replace(fitting[0], rival_dates=fitting[1].dates)
    return fitting[0] if fitting else None


def _refuse_other_numbers(values: pa.Array, number: Conversion) -> None:
    """As text they would reach filters that expect numbers, with no hint of why."""
    is_other = pc.match_substring_regex(values, _OTHER_NUMBER)
    if is_other.true_count and number.fits(values.filter(pc.invert(is_other))):
        value = max(values.filter(is_other)[:1000], key=lambda value: len(value.as_py()))
        remedy = "mend it, or see the options `decimal`, `thousands` and `missing`"
        raise AmbiguousColumn(f"{value.as_py()!r} is not a plain number; {remedy}", value)


def _may_be_codes(values: pa.Array) -> bool:
    """A look at the first bytes of each value, which is several times faster than the pattern."""
    bounds, text = cell_text.bounds_of(values), np.frombuffer(values.buffers()[2] or b" ", np.uint8)
    starts = bounds[:-1]
    first = text.take(starts, mode="clip")
    starts = starts + (first == ord("-"))
    is_zero = (text.take(starts, mode="clip") == ord("0")) & (starts + 1 < bounds[1:])
    return bool((first == ord("+")).any() or (is_zero & (text.take(starts + 1, mode="clip") != ord("."))).any())


def _any_match(values: pa.Array, pattern: str) -> bool:
    return pc.match_substring_regex(values, pattern).true_count > 0
