"""Functions that merge two values into one. The built-in ones give the same answer in any order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hws import batches
from hws.errors import InputError, suggest

Function = Callable[..., Any]


def widened(value: Any) -> Any:
    """NumPy's narrow integers wrap round when added, and its booleans stop at True."""
    if getattr(getattr(value, "dtype", None), "kind", "") not in ("b", "i", "u"):
        return value
    if not batches.is_array(value):
        return int(value)
    return value.astype("i8") if value.itemsize < 8 else value


def add(total: Any, value: Any) -> Any:
    if type(total) is list and type(value) is list:
        total += value  # A new list each time would take quadratic time. Callers own the total.
        return total
    return widened(total) + widened(value)


def smaller(left: Any, right: Any) -> Any:
    return _extreme("minimum", left, right, left <= right)


def larger(left: Any, right: Any) -> Any:
    return _extreme("maximum", left, right, left >= right)


def _extreme(name: str, left: Any, right: Any, left_wins: Any) -> Any:
    if batches.is_array(left_wins):
        import numpy as np

        return getattr(np, name)(left, right)
    # NaN wins, as in NumPy. Python's min() and max() keep it only if it comes first.
    return left if left_wins or left != left else right


REDUCERS: dict[str, Function] = {"sum": add, "min": smaller, "max": larger}


def find_function(function: str | Function, built_in: dict[str, Function]) -> Function:
    """A callable, a built-in name, "file.py:name" or "package.module:name"."""
    found: Any = function
    if isinstance(function, str) and ":" in function:
        from hws.topology.references import load_reference

        found = load_reference(function)
    elif isinstance(function, str):
        if function not in built_in:
            hint = f"; {suggest(function, built_in)}" if built_in else ""
            raise InputError(f'the function "{function}" is not "file.py:name" or "module:name"{hint}')
        found = built_in[function]
    if not callable(found):
        raise InputError(f"{function!r} is not a function")
    return found
