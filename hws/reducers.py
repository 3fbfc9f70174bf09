"""Functions that merge two values into one. The built-in ones give the same answer in any order."""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

from hws import batches
from hws.errors import InputError, suggest
from hws.keys import comparable
from hws.values import Fields

Function = Callable[..., Any]


_MOST_DIGITS = 10_000
#: Python's own context rounds to 28 digits.
_EXACT = decimal.Context(_MOST_DIGITS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[decimal.Inexact])
_PLAIN_NUMBERS = (int, float)
#: The `__add__` of types that have no `+`, or whose `+` joins sequences.
_NOT_ADDITION = (None, tuple.__add__, list.__add__)
_NOT_NUMBERS = (str, bytes, bytearray, datetime.date)


def summand(value: Any) -> Any:
    """The value in a type that is wide enough to add to. NumPy's narrow types wrap round, or stop growing."""
    if type(value) in _PLAIN_NUMBERS or value is None:
        return value
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    if (
        kind not in "biufcmO"
        or isinstance(value, _NOT_NUMBERS)
        or getattr(type(value), "__add__", None) in _NOT_ADDITION
    ):
        raise InputError(f"cannot sum {value!r:.80}, which is not a number")
    if not batches.is_array(value):
        if kind in "biuf":
            return value.item()
        return comparable(value) if kind == "m" else value
    if kind == "O":
        for item in value.flat:
            summand(item)  # Raises if the item is no number.
    if kind in "biu" and value.itemsize < 8:
        return value.astype("i8")
    return value.astype("f8") if kind == "f" and value.itemsize < 4 else value


def field_summand(field: Fields | None, value: Any) -> Any:
    """`summand`, with an error that names the field that the value came from."""
    try:
        return summand(value)
    except InputError:
        raise InputError(f"the field {field!r} holds {value!r:.80}, which is not a number") from None


def add(total: Any, value: Any) -> Any:
    """Exact for integers and decimals. None is no value."""
    if type(total) in _PLAIN_NUMBERS and type(value) in _PLAIN_NUMBERS:
        return total + value
    total, value = summand(total), summand(value)
    if total is None or value is None:
        return value if total is None else total
    try:
        if batches.is_array(total) or batches.is_array(value):
            return _add_arrays(total, value)
        if isinstance(total, decimal.Decimal) or isinstance(value, decimal.Decimal):
            return _EXACT.add(total, value)
        return total + value
    except decimal.Inexact:
        raise InputError(f"the sum of {total!r:.80} and {value!r:.80} has over {_MOST_DIGITS} digits") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot add {value!r:.80} to {total!r:.80} ({error}); give the values one type") from None


def divide(total: Any, count: int) -> Any:
    """The mean of `count` values, from the total that `add` gave."""
    if not isinstance(total, decimal.Decimal):
        return total / count
    # Enough for every digit of the total, and for the usual precision after them.
    return decimal.Context(len(total.as_tuple().digits) + decimal.DefaultContext.prec).divide(total, count)


def _add_arrays(left: Any, right: Any) -> Any:
    """Integers that outgrow 64 bits become an array of Python's integers."""
    import numpy as np

    arrays = np.asarray(left), np.asarray(right)
    kinds = {array.dtype.kind for array in arrays}
    if "O" in kinds:
        return np.frompyfunc(add, 2, 1)(left, right)
    if not kinds <= {"i", "u"}:
        return left + right
    largest = sum(max(int(array.max(initial=0)), -int(array.min(initial=0))) for array in arrays)
    dtype = np.dtype("u8" if kinds == {"u"} else "i8")
    if largest <= np.iinfo(dtype).max:
        return np.add(*arrays, dtype=dtype, casting="unsafe")
    exact = arrays[0].astype(object) + arrays[1].astype(object)
    return exact.astype(dtype) if np.iinfo(dtype).min <= exact.min() and exact.max() <= np.iinfo(dtype).max else exact


def smaller(left: Any, right: Any) -> Any:
    if type(left) in _PLAIN_NUMBERS and type(right) in _PLAIN_NUMBERS:
        return left if left <= right or left != left else right
    return _extreme("minimum", left, right, _ordered(left) <= _ordered(right))


def larger(left: Any, right: Any) -> Any:
    if type(left) in _PLAIN_NUMBERS and type(right) in _PLAIN_NUMBERS:
        return left if left >= right or left != left else right
    return _extreme("maximum", left, right, _ordered(left) >= _ordered(right))


def _ordered(value: Any) -> Any:
    """Python orders the times of one zone by their clocks, which go back when summer time ends."""
    return comparable(value) if isinstance(value, datetime.datetime) else value


def _extreme(numpy_function: str, left: Any, right: Any, left_wins: Any) -> Any:
    if batches.is_array(left_wins):
        import numpy as np

        return getattr(np, numpy_function)(left, right)
    # NaN wins, as in NumPy. Python's min() and max() keep it only if it comes first.
    return left if left_wins or left != left else right


REDUCERS: dict[str, Function] = {"sum": add, "min": smaller, "max": larger}


def find_function(function: str | Function, built_in: Mapping[str, Function] = REDUCERS) -> Function:
    """The function that an option gives: a callable, a name in `built_in`, "file.py:name" or "package.module:name"."""
    found: Any = function
    if isinstance(function, str) and ":" in function:
        from hws.support.references import load_reference

        found = load_reference(function)
    elif isinstance(function, str):
        if function not in built_in:
            hint = f"; {suggest(function, built_in)}" if built_in else ""
            raise InputError(f'the function "{function}" is not "file.py:name" or "module:name"{hint}')
        found = built_in[function]
    if not callable(found):
        raise InputError(f"{function!r} is not a function")
    return found
