"""The `@kernel` decorator: `numba.njit` with a cache of compiled code that suits many ranks.

numba's own cache fails on a damaged file or with no writable folder, lets every rank compile the same
function, misses changes to what a function calls, and loads the whole compiler just to read an entry.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import caching, compiler, environment, serialize, sigutils
from numba.core.runtime import rtsys

from hws.filters.kernel_files import KernelFile


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@kernel` or `@kernel(**njit_options)`. Of ranks that start cold, one compiles and the rest sleep."""
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**{**options, "cache": False})(function)
    # Compiled code finds its globals by the module's name, and is checked against the module's file.
    has_source = function.__module__ in sys.modules and Path(function.__code__.co_filename).is_file()
    if has_source and dispatcher is not function:
        dispatcher._cache = cache = _Cache(dispatcher)
        dispatcher.compile = functools.partial(cache.compile_in_turn, dispatcher.compile)
    return dispatcher


class _Cache(caching.NullCache):
    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher

    def compile_in_turn(self, compile_or_load: Callable[[Any], Any], signature: Any) -> Any:
        if tuple(sigutils.normalize_signature(signature)[0]) in self.dispatcher.overloads:
            return compile_or_load(signature)
        with self._file(signature).turn():
            return compile_or_load(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = self._file(signature).read()
        if payload is None:
            return None
        symbols, reduced = pickle.loads(payload)
        rtsys.initialize(context)
        # refresh() imports all of numba's implementations, which is most of a warm start. A few of them
        # register symbols, and only code that links to those needs it.
        if not all(map(llvmlite.binding.address_of_symbol, symbols)):
            context.refresh()
        return compiler.CompileResult._rebuild(context, *reduced)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.lifted or result.library.has_dynamic_globals:
            return  # The code holds addresses of this process.
        module = result.library._final_module
        declared = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
        symbols = [name for name in declared if not name.startswith("llvm.")]
        payload = io.BytesIO()
        _Pickler(payload, protocol=4).dump((symbols, result._reduce()))
        self._file(signature).write(payload.getvalue())

    def _file(self, signature: Any) -> KernelFile:
        function, stamp = self.dispatcher.py_func, self._stamp
        variant = (
            function.__module__,
            function.__qualname__,
            sigutils.normalize_signature(signature),
            self.dispatcher.targetctx.codegen().magic_tuple(),
            (sys.implementation.cache_tag, numba.__version__, np.__version__),
            [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")],
        )
        return KernelFile(Path(function.__code__.co_filename), function.__name__, repr(variant), stamp)

    @functools.cached_property
    def _stamp(self) -> bytes:
        stamp = hashlib.sha256(b"\0".join(_ingredients(self.dispatcher, set()))).digest()
        if self.dispatcher.py_func.__closure__:
            # Kernels from one factory share a name, and would share a file and a linker symbol too.
            self.dispatcher.py_func.__qualname__ += f"_{stamp.hex()[:16]}"
        return stamp


class _Pickler(serialize.NumbaPickler):
    def reducer_override(self, value: Any) -> Any:
        # The environment of each built-in that a kernel uses names the built-in's module, whose globals
        # nopython code never reads. Importing it on load would bring in as much as scipy.linalg.
        if isinstance(value, environment.Environment) and value.globals.get("__name__", "")[:6] == "numba.":
            rebuild, (_, *rest) = value.__reduce__()
            return rebuild, ("numba", *rest)
        return super().reducer_override(value)


def _ingredients(value: Any, seen: set[Any]) -> Iterator[bytes]:
    """All that numba bakes into compiled code for a value: for a function, also what it refers to."""
    function = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif not isinstance(function, FunctionType):
        yield repr(value).encode()
    else:
        yield f"{function.__module__}.{function.__name__}".encode()
        if function not in seen and not _is_library(function.__module__):
            seen.add(function)
            yield from _definition(function)
            for name, option in getattr(value, "targetoptions", {}).items():
                yield repr((name, _in_order(option))).encode()
            yield from _ingredients(_references(function), seen)


def _references(function: FunctionType) -> tuple[Any, ...]:
    names = [name for code in _nested(function.__code__) for name in code.co_names]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [it for it in used if isinstance(it, ModuleType) and not _is_library(it.__name__)]
    used += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return (*used, function.__defaults__)


def _is_library(module: str) -> bool:
    """The versions of these stand for their source."""
    return module.partition(".")[0] in ("numpy", "numba", "llvmlite")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _definition(function: FunctionType) -> Iterator[bytes]:
    """The file covers overloads beside the function, and the bytecode a file edited since its import."""
    source = Path(function.__code__.co_filename)
    yield source.read_bytes() if source.is_file() else b""
    for code in _nested(function.__code__):
        constants = [_in_order(constant) for constant in code.co_consts if not isinstance(constant, CodeType)]
        yield code.co_code + repr((code.co_names, constants)).encode()


def _in_order(value: Any) -> Any:
    """A set of strings prints differently in each process."""
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else value
