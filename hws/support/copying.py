"""Gives an instance its own copy of a param or a variable, as it would have on a rank of its own.

Values are copied by pickling. What stands for something outside the process's memory, such as a lock or a
connection, is not copied, and neither is what cannot change.
"""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
from collections.abc import Callable
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import Any

from hws.support import generators, user_code
from hws.support.errors import InputError

_IMMUTABLE = {str, bytes, int, float, complex, bool, type(None), range}
#: Their objects never change, and may be large.
_IMMUTABLE_PACKAGES = ("hws", "numba", "pyarrow", "pathlib")
#: By id: the random generators and the closures' cells that a running job looks after by other means.
not_copied: dict[int, Any] = {}


def own_copy(value: Any, *, is_only_user: bool = False, keeps: tuple[type, ...] = ()) -> Any:
    """The only user of a generator may have the generator itself, which cannot be copied.

    Objects of the classes `keeps` are not copied either.
    """
    if type(value) in _IMMUTABLE:
        return value
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _CopyPickler(file, buffers, is_only_user, keeps)
    pickler.dump(value)
    file.seek(0)
    return _CopyUnpickler(file, pickler.shared, [bytearray(buffer.raw()) for buffer in buffers]).load()


def is_resource(value: object) -> bool:
    """Whether the object itself, apart from what it holds, cannot be pickled."""
    if isinstance(value, type | FunctionType | ModuleType | CellType | dict | list | tuple | pickle.PickleBuffer):
        return False
    return not is_constant(value) and try_reduce(value) is None


def is_constant(value: Any) -> bool:
    """Whether there is nothing in the object that a job could change, apart from files."""
    kind = type(value)
    if isinstance(value, type | FunctionType | ModuleType):
        return True
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        return not value.flags.writeable or isinstance(value, numpy.memmap)
    # A bare object is a marker, known by its identity.
    is_marker = kind is object or id(value) in not_copied or generators.is_global(value)
    return is_marker or str(kind.__module__).partition(".")[0] in _IMMUTABLE_PACKAGES


def try_reduce(value: Any, protocol: int = 5) -> Any:
    """What pickle would make of the object, or None if it would fail."""
    registered = copyreg.dispatch_table.get(type(value))
    try:
        return registered(value) if registered else value.__reduce_ex__(protocol)
    except Exception:
        return None


def is_nested_function(value: object) -> bool:
    """A lambda or an inner function of the user's. No name leads to it, and its closure may hold state."""
    if not isinstance(value, FunctionType) or user_code.is_library_file(value.__code__.co_filename):
        return False
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return getattr(found, "__func__", found) is not value


def reduce_function(function: FunctionType, home: Any) -> tuple[Any, ...]:
    """`home` is a module, or a function, with the same globals. The cells are pickled as objects of their own,
    so that functions which share one still do."""
    names = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__")
    attributes = {name: getattr(function, name) for name in names} | vars(function)
    return make_function, (function.__code__, home, function.__closure__), attributes, None, None, set_attributes


def reduce_cell(cell: CellType) -> tuple[Any, ...]:
    """It is filled afterwards, since it may hold the function that it belongs to."""
    try:
        return make_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_attributes
    except ValueError:
        return make_cell, ()


def make_function(code: Any, home: ModuleType | FunctionType, cells: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(home) if isinstance(home, ModuleType) else home.__globals__, closure=cells)


def make_cell() -> CellType:
    return CellType()


def set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


class Reduced:
    """Is pickled as the call of a function, so it loads as what that returns."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduction = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduction


class _Shared:
    """Stands in a pickle for an object that is not copied."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _shared_object(index: int) -> Any:
    """Only its name is pickled, and `_CopyUnpickler` resolves that name to a look-up of the shared objects."""


class _CopyPickler(pickle.Pickler):
    def __init__(
        self, file: io.BytesIO, buffers: list[pickle.PickleBuffer], is_only_user: bool, keeps: tuple[type, ...]
    ) -> None:
        super().__init__(file, 5, buffer_callback=buffers.append)
        self.is_only_user = is_only_user
        self.keeps = keeps
        self.shared: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if value is _shared_object:
            return NotImplemented
        if id(value) in not_copied or isinstance(value, self.keeps):
            value = _Shared(value)
        if isinstance(value, CellType):
            return reduce_cell(value)
        if is_nested_function(value) and (value.__closure__ or value.__defaults__ or value.__kwdefaults__):
            return reduce_function(value, _Shared(value))
        if isinstance(value, GeneratorType) and value.gi_frame and not self.is_only_user:
            raise InputError(f"several instances cannot share the generator {value.__qualname__}; make it a list")
        if isinstance(value, _Shared):
            value = value.value
        elif not (is_constant(value) or hasattr(type(value), "__del__")):  # Its copy would close the same handle.
            reduced = try_reduce(value)
            if isinstance(reduced, tuple):
                return reduced
        self.shared.append(value)
        return _shared_object, (len(self.shared) - 1,)


class _CopyUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[Any], buffers: list[bytearray]) -> None:
        super().__init__(file, buffers=buffers)
        self.shared = shared

    def find_class(self, module: str, name: str) -> Any:
        """Every other class and function is among the shared objects."""
        return self.shared.__getitem__ if name == _shared_object.__name__ else super().find_class(module, name)
