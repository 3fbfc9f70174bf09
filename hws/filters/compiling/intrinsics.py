"""`numba.extending.intrinsic` with less to write. Importing this loads numba."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba import extending, types


def intrinsic(result: str) -> Callable[[Callable[..., Any]], Any]:
    """For a function that writes LLVM IR in place of its call by a kernel. `result` names a type of numba's.

    It gets an `IRBuilder` and the arguments: any integer as an int64, and an array with its `data` and its `shape`.
    """

    def decorate(write: Callable[..., Any]) -> Any:
        @functools.wraps(write)
        def definition(_context: Any, *kinds: Any) -> Any:
            widened = (types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)
            return getattr(types, result)(*widened), functools.partial(_emit, write)

        return extending.intrinsic(definition)

    return decorate


def _emit(write: Callable[..., Any], context: Any, builder: Any, signature: Any, values: Any) -> Any:
    try:
        arguments = (
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        )
        return write(builder, *arguments)
    except (AttributeError, ImportError, TypeError) as error:  # It takes names that numba does not promise to keep.
        problem = f"hws cannot compile its {write.__name__}() with numba {numba.__version__} ({error})"
        raise RuntimeError(f"{problem}; install an earlier numba, or a later hws") from error
