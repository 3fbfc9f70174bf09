"""The parameters and annotations of the user's code.

Since Python 3.14 annotations are computed when they are first read, and may name what only a type checker imports.
Reading them then fails, as `inspect.signature` and cloudpickle do.
"""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from hws.objects import user_code

if sys.version_info >= (3, 14):
    from annotationlib import Format, ForwardRef, get_annotations


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def reduce_annotations(value: Any) -> tuple[Any, ...] | None:
    """For a pickler that copies code. Computes a definition's annotations, as texts where that fails.

    Only a reference to a name that is not defined gets a recipe, which leaves out the scope that it was made in.
    """
    if sys.version_info >= (3, 14):
        if isinstance(value, ForwardRef):
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, type | FunctionType) and not user_code.is_library_module(value.__module__):
            try:
                get_annotations(value)
            except NameError:
                value.__annotations__ = get_annotations(value, format=Format.STRING)
    return None
