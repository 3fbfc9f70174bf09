"""Functions that merge two values into one. The built-in ones give the same answer in any order."""

from __future__ import annotations

import datetime
import decimal
import operator
import sys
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
_LABELLING_LIBRARIES = ("pandas", "polars", "xarray")


def summand(value: Any) -> Any:
    """The value in a type that is wide enough to add to. Narrow types wrap round, or stop growing."""
    if type(value) in _PLAIN_NUMBERS or (value := batches.unmasked(value)) is None:
        return value
    if type(value) is bool:
        return int(value)
    if _is_labelled(value):
        return _labelled_summand(value)
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    if (
        kind not in "biufcmO"
        or isinstance(value, _NOT_NUMBERS)
        or getattr(type(value), "__add__", None) in _NOT_ADDITION
    ):
        raise InputError(f"cannot sum {value!r:.80}, which is not a number")
    if batches.is_array(value):
        if kind == "O":
            for item in value.flat:
                summand(item)  # Raises if the item is no number.
    elif not getattr(value, "ndim", 0):
        return value.item() if kind in "biuf" else comparable(value) if kind == "m" else value
    if kind in "biu" and value.dtype.itemsize < 8:
        return value.astype("i8")
    return value.astype("f8") if kind == "f" and value.dtype.itemsize < 4 else value


def _library(value: Any) -> str:
    """Which of the libraries with labels has the value's class, or a class that it extends."""
    names = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((name for name in names if name in _LABELLING_LIBRARIES), "")


def _is_labelled(value: Any) -> bool:
    """Whether it is a Series, a data frame, a DataArray or a Dataset."""
    has_columns = hasattr(value, "data_vars") or (hasattr(value, "to_numpy") and hasattr(value, "shape"))
    return has_columns and bool(_library(value))


def _labelled_summand(value: Any) -> Any:
    """The library's own `+` is to match the labels, so integers get a type in which no two of them overflow."""
    library = _library(value)
    if library == "xarray" and hasattr(value, "data_vars"):
        return value.assign({name: summand(variable) for name, variable in value.data_vars.items()})
    if batches.is_frame(value):
        return value.apply(summand) if library == "pandas" else type(value)(list(map(summand, value.get_columns())))
    import numpy as np

    if library == "polars":
        if value.dtype.is_integer() or value.dtype.to_python() is bool:
            value = value.cast(sys.modules["polars"].Int128)
            return value if _is_huge(value) else value.cast(int)
    elif value.dtype.kind in "biu":
        is_huge = value.dtype.itemsize == 8 and _is_huge(value)
        return value.astype(object if is_huge else "i8" if isinstance(value.dtype, np.dtype) else "Int64")
    items = np.asarray(value.dropna() if library == "pandas" and value.dtype.kind == "O" else value)
    summand(items)  # Raises if they are no numbers.
    return value.astype("f8") if items.dtype == np.float16 and library != "polars" else value


def _is_huge(integers: Any) -> bool:
    return bool((integers >= 2**62).any() or (integers <= -(2**62)).any())


def field_summand(field: Fields | None, value: Any) -> Any:
    """`summand`, with an error that names the field that the value came from."""
    try:
        return summand(value)
    except InputError:
        raise InputError(f"the field {field!r} holds {value!r:.80}, which is not a number") from None


def add(total: Any, value: Any) -> Any:
    """Exact for integers and decimals. None is no value, and nor is a masked one. Arrays add as by their own `+`."""
    if type(total) in _PLAIN_NUMBERS and type(value) in _PLAIN_NUMBERS:
        return total + value
    total, value = summand(total), summand(value)
    if total is None or value is None:
        return value if total is None else total
    try:
        if _is_labelled(total) or _is_labelled(value):
            return total + value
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
    if kinds <= {"i", "u", "O"} and (batches.is_masked(left) or batches.is_masked(right)):
        mask = np.ma.getmaskarray(left) | np.ma.getmaskarray(right)
        filler = (left if batches.is_masked(left) else right).fill_value
        return np.ma.array(_add_arrays(np.ma.filled(left, 0), np.ma.filled(right, 0)), mask=mask, fill_value=filler)
    if "O" in kinds:
        return np.frompyfunc(add, 2, 1)(left, right)
    if not kinds <= {"i", "u"}:
        return left + right
    largest = sum(max(int(array.max(initial=0)), -int(array.min(initial=0))) for array in arrays)
    dtype = np.dtype("u8" if kinds == {"u"} else "i8")
    if largest <= np.iinfo(dtype).max:
        return np.add(left, right, dtype=dtype, casting="unsafe")
    exact = arrays[0].astype(object) + arrays[1].astype(object)
    return exact.astype(dtype) if np.iinfo(dtype).min <= exact.min() and exact.max() <= np.iinfo(dtype).max else exact


def smaller(left: Any, right: Any) -> Any:
    if type(left) in _PLAIN_NUMBERS and type(right) in _PLAIN_NUMBERS:
        return left if left <= right or left != left else right
    return _extreme("minimum", operator.le, left, right)


def larger(left: Any, right: Any) -> Any:
    if type(left) in _PLAIN_NUMBERS and type(right) in _PLAIN_NUMBERS:
        return left if left >= right or left != left else right
    return _extreme("maximum", operator.ge, left, right)


def _ordered(value: Any) -> Any:
    """Python orders the times of one zone by their clocks, which go back when summer time ends."""
    return comparable(value) if isinstance(value, datetime.datetime) else value


def _extreme(numpy_function: str, is_better: Function, left: Any, right: Any) -> Any:
    left, right = batches.unmasked(left), batches.unmasked(right)
    if left is None or right is None:
        return right if left is None else left
    if any(_is_labelled(it) or (batches.is_array(it) and it.ndim) for it in (left, right)):
        import numpy as np

        return getattr(np, numpy_function)(left, right)
    # NaN wins, as in NumPy. Python's min() and max() keep it only if it comes first.
    return left if is_better(_ordered(left), _ordered(right)) or left != left else right


REDUCERS: dict[str, Function] = {"sum": add, "min": smaller, "max": larger}


def find_function(function: str | Function, built_in: Mapping[str, Function] = REDUCERS) -> Function:
    """The function that an option gives: a callable, a name in `built_in`, "file.py:name" or "package.module:name"."""
    found: Any = function
    if isinstance(function, str) and ":" in function:
        from hws.objects.references import load_reference

        found = load_reference(function)
    elif isinstance(function, str):
        if function not in built_in:
            hint = f"; {suggest(function, built_in)}" if built_in else ""
            raise InputError(f'the function "{function}" is not "file.py:name" or "module:name"{hint}')
        found = built_in[function]
    if not callable(found):
        raise InputError(f"{function!r} is not a function")
    return found
