"""The `@kernel` decorator: `numba.njit` with a cache of compiled code that suits many ranks.

The cache rests on private names of numba's. If those change, a kernel compiles in each process, and still runs.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.errors import NumbaError


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@kernel` or `@kernel(**njit_options)`. Of ranks that start cold, one compiles and the rest sleep."""
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**{**options, "cache": False})(function)
    # Compiled code finds its globals by the module's name, and is checked against the module's file.
    has_source = function.__module__ in sys.modules and Path(function.__code__.co_filename).is_file()
    if has_source and dispatcher is not function:
        try:
            _add_cache(dispatcher)
        except Exception as error:
            _warn_uncached(type(error).__name__)
    return dispatcher


def _add_cache(dispatcher: Any) -> None:
    from hws.filters.compiling.numba_cache import KernelCache

    numbas_compile = dispatcher.compile
    cache = KernelCache(dispatcher)

    def compile_with_cache(signature: Any) -> Any:
        try:
            return cache.compile_in_turn(numbas_compile, signature)
        except NumbaError:
            raise  # The kernel itself is wrong.
        except Exception as error:
            cause = type(error).__name__
        cache.detach()
        dispatcher.compile = numbas_compile
        compiled = numbas_compile(signature)  # If the cache was not at fault, this raises the same error again.
        _warn_uncached(cause)
        return compiled

    dispatcher.compile = compile_with_cache


@functools.cache
def _warn_uncached(cause: str) -> None:
    """Warns once for each cause, and not for each kernel."""
    logging.getLogger(__name__).warning(
        "the kernel cache does not work with numba %s (%s), so each rank compiles for itself", numba.__version__, cause
    )
