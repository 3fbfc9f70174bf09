"""Makes a numba dispatcher keep its compiled code in `KernelFile`s. All use of numba's private cache interface is here.

The entries are those of numba's own cache. With `cache=True` numba would also choose their files, and then it fails
on a damaged one or with no writable folder, lets every rank compile the same function, runs stale code once a function
or a constant in another file has changed, and loads the whole compiler just to read an entry.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import caching, compiler, environment, serialize, sigutils
from numba.core.runtime import rtsys

from hws.translator import KernelFile, Stamp


class KernelCache(caching.NullCache):
    """numba calls `load_overload` before it compiles a signature, and `save_overload` after."""

    def __init__(self, dispatcher: Any, kernel: Any) -> None:
        self.dispatcher, self.kernel = dispatcher, kernel
        if dispatcher.py_func.__closure__:
            # Kernels from one factory share a name, and would share a file and a linker symbol too.
            dispatcher.py_func.__qualname__ += f"_{kernel.stamp().hex()[:16]}"
        self.replaced_cache = dispatcher._cache
        dispatcher._cache = self

    def detach(self) -> None:
        self.dispatcher._cache = self.replaced_cache

    def compile_in_turn(self, compile_or_load: Callable[[Any], Any], signature: Any) -> Any:
        """Calls the dispatcher's own `compile`, once no other process is compiling the same code."""
        if tuple(sigutils.normalize_signature(signature)[0]) in self.dispatcher.overloads:
            return compile_or_load(signature)
        with self._file(signature).turn():
            return compile_or_load(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = self._file(signature).read()
        if payload is None:
            return None
        symbols, reduced = pickle.loads(payload)
        # These register symbols, and only code that links to those needs them. The first compiles numba's allocator,
        # and the second imports all of its implementations, which is most of a warm start.
        for prepare in (rtsys.initialize, type(context).refresh):
            if not all(map(llvmlite.binding.address_of_symbol, symbols)):
                prepare(context)
        return compiler.CompileResult._rebuild(context, *reduced)

    def save_overload(self, signature: Any, result: Any) -> None:
        if _belongs_to_this_process(result, self.kernel) or not self.kernel.is_true_to_stamp():
            return
        module = result.library._final_module
        declared = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
        symbols = [name for name in declared if not name.startswith("llvm.")]
        payload = io.BytesIO()
        _KernelPickler(payload, protocol=4).dump((symbols, result._reduce()))
        self._file(signature).write(payload.getvalue())

    def _file(self, signature: Any) -> KernelFile:
        function, stamp = self.dispatcher.py_func, self.kernel.stamp()
        variant = (
            function.__module__,
            function.__qualname__,
            sigutils.normalize_signature(signature),
            self.dispatcher.targetctx.codegen().magic_tuple(),
            (sys.implementation.cache_tag, numba.__version__, np.__version__),
            [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")],
        )
        return KernelFile(Path(function.__code__.co_filename), function.__name__, repr(variant), stamp)


def _belongs_to_this_process(result: Any, kernel: Any) -> bool:
    """Whether the code holds addresses, or a copy of a class that cannot be imported, such as an error in `__main__`.

    Another process would unpickle the copy as a class of its own, which no `except` there names.
    """
    errors = (cls for cls in Stamp(kernel).classes if issubclass(cls, BaseException))
    classes = [*errors, *_classes_within(result.signature.return_type)]
    return result.lifted or result.library.has_dynamic_globals or not all(map(_can_be_imported, classes))


def _classes_within(kind: Any) -> Iterator[type]:
    """Those of the named tuples and enums in a type of numba's."""
    if cls := getattr(kind, "instance_class", None):
        yield cls
    for inner in getattr(kind, "types", ()):
        yield from _classes_within(inner)
    for name in ("type", "item_type", "key_type", "value_type", "dtype"):
        if isinstance(inner := getattr(kind, name, None), numba.types.Type):
            yield from _classes_within(inner)


def _can_be_imported(cls: type) -> bool:
    found: Any = None if cls.__module__ == "__main__" else sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls


class _KernelPickler(serialize.NumbaPickler):
    def reducer_override(self, value: Any) -> Any:
        # The environment of each built-in that a kernel uses names the built-in's module, whose globals
        # nopython code never reads. Importing it on load would bring in as much as scipy.linalg.
        if isinstance(value, environment.Environment) and value.globals.get("__name__", "").startswith("numba."):
            rebuild, (_, *rest) = value.__reduce__()
            return rebuild, ("numba", *rest)
        return super().reducer_override(value)
