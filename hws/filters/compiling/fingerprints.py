"""A digest of all that a kernel's compiled code depends on, which tells when cached code is stale."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def fingerprint(value: Any) -> bytes:
    """Of a function, a kernel or a constant, or of a tuple of them."""
    seen: dict[FunctionType, Any] = {}
    inputs = list(_inputs(value, seen))
    # The files cover overloads beside a function, and the bytecode a file edited since its import.
    sources = dict.fromkeys(Path(function.__code__.co_filename) for function in seen)
    inputs += [source.read_bytes() for source in sources if source.is_file()]
    return hashlib.sha256(b"\0".join(inputs)).digest()


def functions_reached(value: Any) -> list[Any]:
    """The functions and kernels that the value's fingerprint covers."""
    seen: dict[FunctionType, Any] = {}
    list(_inputs(value, seen))
    return list(seen.values())


def errors_reached(value: Any) -> list[type]:
    """The classes of exceptions that those functions name."""
    named = (it for function in functions_reached(value) for it in _references(inspect.unwrap(function)))
    return [it for it in named if isinstance(it, type) and issubclass(it, BaseException)]


def _inputs(value: Any, seen: dict[FunctionType, Any]) -> Iterator[bytes]:
    """All that numba bakes into compiled code for a value: for a function, also what it refers to."""
    function = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, tuple):
        yield repr((len(value), getattr(value, "_fields", None))).encode()
        for item in value:
            yield from _inputs(item, seen)
    elif isinstance(value, type):
        parts = [getattr(value, name, None) for name in ("_fields", "_field_defaults", "__members__")]
        yield repr((value, parts)).encode()  # Those of a named tuple and of an enum.
    elif not isinstance(function, FunctionType):
        yield repr(value).encode()
    else:
        yield f"{function.__module__}.{function.__name__}".encode()
        if function not in seen and not _is_library(function.__module__):
            seen[function] = value
            yield from _definition(function)
            for name, option in _options(value).items():
                yield repr((name, _in_order(option))).encode()
            yield from _inputs(_references(function), seen)


def _options(value: Any) -> dict[str, Any]:
    """Those of a `Kernel`, or of a numba dispatcher."""
    attributes = getattr(value, "__dict__", {})
    return attributes.get("options") or attributes.get("targetoptions") or {}


def _references(function: FunctionType) -> tuple[Any, ...]:
    names = [name for code in _with_nested_code(function.__code__) for name in code.co_names]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    opened = set()
    for module in used:  # The list grows, which reaches `package.module.NAME`.
        if isinstance(module, ModuleType) and not _is_library(module.__name__) and module not in opened:
            opened.add(module)
            used += [vars(module)[name] for name in names if name in vars(module)]
    return (*used, function.__defaults__)


def _is_library(module: str) -> bool:
    """The source of these libraries is not read, since the cache file's name has their versions."""
    return module.partition(".")[0] in ("numpy", "numba", "llvmlite")


def _with_nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested_code(constant)


def _definition(function: FunctionType) -> Iterator[bytes]:
    for code in _with_nested_code(function.__code__):
        constants = [_in_order(constant) for constant in code.co_consts if not isinstance(constant, CodeType)]
        yield code.co_code + repr((code.co_names, constants)).encode()


def _in_order(value: Any) -> Any:
    """A set of strings prints differently in each process."""
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else value
