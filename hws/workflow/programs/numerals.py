"""Reads a number as C's printf, Fortran, NumPy, R or Python writes it."""

from __future__ import annotations

import math
import re

#: 007 is a code, and no number.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
#: With no point it has one digit before its exponent, or a sign in it, since 12e34 is more likely a hash.
_FLOAT = re.compile(
    r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eEdDqQ][-+]?[0-9]+)?|[0-9][eE][0-9]{1,3}|(0|[1-9][0-9]*)[eEdD][-+][0-9]+)"
)
#: Fortran leaves out the letter before an exponent of three digits.
_LETTERLESS = re.compile(r"([-+]?[0-9]?\.[0-9]+)([-+][1-3][0-9][0-9])")
_HEXADECIMAL = re.compile(r"[-+]?0[xX][0-9a-fA-F](\.[0-9a-fA-F]*)?[pP][-+][0-9]{1,4}")
_NOT_FINITE = re.compile(r"([-+]?(inf|Inf|INF|infinity|Infinity|INFINITY|nan|NaN|NAN))(\(\w*\))?")
_NUMPY_REPR = re.compile(r"np\.(?:u?int|float)[0-9]+\((.*)\)")
_EXPONENT_LETTERS = str.maketrans("dDqQ", "eeee")


def parse(text: str) -> int | float | None:
    """None unless the whole text is a number that Python can hold."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        number = float(text.translate(_EXPONENT_LETTERS))
    elif found := _LETTERLESS.fullmatch(text):
        number = float(f"{found[1]}e{found[2]}")
    elif found := _NOT_FINITE.fullmatch(text):
        return float(found[1])
    elif found := _NUMPY_REPR.fullmatch(text):
        return parse(found[1])
    elif _HEXADECIMAL.fullmatch(text):
        try:
            return float.fromhex(text)
        except OverflowError:
            return None
    else:
        return None
    return number if math.isfinite(number) else None
