"""Tells a column of numbers or dates with stray words, such as "***" or "<0.5", from a column of text.

Read as text, such a column would rank 9.5 above 10.5 and equal no number. Stray words are few and repeat, whereas the
words of real text are many.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hws.io.csv.types import AmbiguousColumn, Conversion, infer_conversion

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
                return Stray(values[conversion.first_misfit(values)].as_py(), conversion)
    return None
