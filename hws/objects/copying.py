"""The one pickler of the user's values and closures, and copies made with it.

A policy tells the pickler what it is for. `own_copy` has the one to copy a value, and `digests.of_state` the one to
compare it. The one to save it is in `scheduler.state.pickling`, and the one to ship it in `shipping.packer`.
"""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import IO, Any

import cloudpickle

from hws.errors import InputError
from hws.objects import generators, signatures, user_code

#: A module's name, and a name within it.
Address = tuple[str, str]

_IMMUTABLE = {str, bytes, int, float, complex, bool, type(None), range}
#: Their objects never change, and may be large.
_IMMUTABLE_PACKAGES = ("hws", "numba", "pyarrow", "pathlib")
#: By id: the random generators and the closures' cells that a running job looks after by other means.
not_copied: dict[int, Any] = {}


class Pickler(cloudpickle.Pickler):
    """`write` gets the pickle in pieces. `policy` is asked about all but numbers, texts and built-in containers.

    It answers with a recipe as of `__reduce__`, with NotImplemented for the way of plain pickle, or with None for the
    `usual_recipe`, which copies the code that no name leads to. Closures that share a variable still do afterwards.
    """

    def __init__(self, write: Callable[[Any], object], policy: Callable[[Any], Any], **options: Any) -> None:
        super().__init__(SimpleNamespace(write=write), 5, **options)
        self.policy = policy

    def reducer_override(self, value: Any) -> Any:
        recipe = self.policy(value)
        return self.usual_recipe(value) if recipe is None else recipe

    def usual_recipe(self, value: Any) -> Any:
        if isinstance(value, CellType):
            return reduce_cell(value)
        return signatures.reduce_annotations(value) or super().reducer_override(value)


def load(file: IO[bytes], substitutes: Mapping[Address, Any], **options: Any) -> Any:
    """Unpickles, with the substitutes in place of the classes and functions at their addresses."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return substitutes[module, name] if (module, name) in substitutes else super().find_class(module, name)

    return Unpickler(file, **options).load()


class Reduced:
    """Is pickled as the call of a function, so it loads as what that returns."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.recipe = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def own_copy(value: Any, *, is_only_user: bool = False, keeps: tuple[type, ...] = ()) -> Any:
    """A copy of a param or a variable for one instance, such as it would have on a rank of its own.

    What stands for something outside the process's memory, such as a lock or a connection, is not copied. Neither is
    what cannot change, nor an object of the classes `keeps`. Only its only user may have a running generator.
    """
    if type(value) in _IMMUTABLE:
        return value
    file, buffers, shared = io.BytesIO(), list[pickle.PickleBuffer](), []

    def share(part: Any) -> tuple[Any, ...]:
        shared.append(part)
        return _shared_object, (len(shared) - 1,)

    def policy(part: Any) -> Any:
        if id(part) in not_copied or isinstance(part, keeps):
            return share(part)
        if part is _shared_object or isinstance(part, Reduced | CellType):
            return None
        if is_nested_function(part) and (part.__closure__ or part.__defaults__ or part.__kwdefaults__):
            return reduce_function(part, Reduced(*share(part)))
        if isinstance(part, GeneratorType) and part.gi_frame and not is_only_user:
            raise InputError(f"several instances cannot share the generator {part.__qualname__}; make it a list")
        # The copy of an object with a `__del__` would close the same handle.
        recipe = None if is_constant(part) or hasattr(type(part), "__del__") else try_reduce(part)
        return recipe if isinstance(recipe, tuple) else share(part)

    Pickler(file.write, policy, buffer_callback=buffers.append).dump(value)
    file.seek(0)
    substitutes = {(__name__, _shared_object.__name__): shared.__getitem__}
    return load(file, substitutes, buffers=[bytearray(buffer.raw()) for buffer in buffers])


def _shared_object(index: int) -> Any:
    """Only its name is pickled, and `own_copy` loads a look-up of the shared objects in its place."""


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
