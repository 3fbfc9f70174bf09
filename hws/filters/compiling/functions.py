"""The `@kernel` decorator, and what stands in for numba's dispatcher until that is needed."""

from __future__ import annotations

import functools
import logging
import operator
import sys
from collections.abc import Callable
from pathlib import Path
from types import MethodType
from typing import Any

from hws.translator import Stamp


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@kernel` or `@kernel(**njit_options)`. Of ranks that start cold, one compiles and the rest sleep."""
    if function is None:
        return functools.partial(kernel, **options)
    # Compiled code finds its globals by the module's name, and is checked against the module's file.
    if function.__module__ in sys.modules and Path(function.__code__.co_filename).is_file():
        compiled = Kernel(function, options)
        return compiled.dispatcher if "signature_or_function" in options else compiled
    return _njit(function, options)


class Kernel:
    """What `@kernel` makes. It stands in for its numba dispatcher, which is made when something first needs it."""

    # With no Python code in between, a call costs hardly more than one of the attribute.
    __call__: Any = property(operator.attrgetter("dispatcher"))

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self.options = function, options
        #: Every stamp that code was made or loaded under. There are several if a global has changed in between.
        self._stamps: set[bytes] = set()

    def __getattr__(self, name: str) -> Any:
        if name in ("__code__", "__defaults__"):
            return getattr(self.py_func, name)
        if name.startswith("_") or name == "dispatcher":
            raise AttributeError(name)
        return getattr(self.dispatcher, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.dispatcher.__reduce__()

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__module__}.{self.py_func.__qualname__}>"

    @functools.cached_property
    def dispatcher(self) -> Any:
        dispatcher = _njit(self.py_func, self.options)
        if dispatcher is not self.py_func:  # It is, under NUMBA_DISABLE_JIT.
            try:
                _add_cache(dispatcher, self)
            except Exception as error:
                _warn_uncached(type(error).__name__)
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        """numba asks any global or argument for this, which lets kernels call kernels."""
        import numba

        return numba.typeof(self.dispatcher)

    def stamp(self) -> bytes:
        """A digest of what code compiled now would depend on."""
        stamp = Stamp(self).value
        self._stamps.add(stamp)
        return stamp

    def is_true_to_stamp(self) -> bool:
        """False if a global has changed since this kernel, or one that it calls, was compiled with its value."""
        kernels = {reached for reached in Stamp(self).kernels if isinstance(reached, Kernel)}
        return all(reached._stamps <= {Stamp(reached).value} for reached in kernels)


def _njit(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import numba

    return numba.njit(**{**options, "cache": False})(function)


def _add_cache(dispatcher: Any, owner: Kernel) -> None:
    from numba.core.errors import NumbaError

    from hws.filters.compiling.numba_cache import KernelCache

    numbas_compile = dispatcher.compile
    cache = KernelCache(dispatcher, owner)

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
    import numba

    logging.getLogger(__name__).warning(
        "the kernel cache does not work with numba %s (%s), so each rank compiles for itself", numba.__version__, cause
    )
