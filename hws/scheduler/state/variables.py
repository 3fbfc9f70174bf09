"""The variables that live outside an instance: class attributes, globals, closures and default arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any

from hws.resumable import Resumable
from hws.scheduler.state.random_states import RandomStates
from hws.support import user_code

#: A module, a class, a function, or the `RandomStates`.
Holder = Any
#: A holder's name, and the variable's.
Variable = tuple[str, str]

_DEFAULTS = ("__defaults__", "__kwdefaults__")
#: What `abc` and `typing` keep in a class.
_INTERNAL = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")


def read(holders: dict[str, Holder]) -> dict[Variable, Any]:
    return {(key, name): value for key, holder in holders.items() for name, value in _variables_of(holder)}


def write(holder: Holder, name: str, value: Any) -> None:
    if isinstance(holder, RandomStates):
        holder.write(name, value)
    elif (cell := cell_of(holder, name)) is not None:
        cell.cell_contents = value
    else:
        setattr(holder, name, value)


def replace(holders: dict[str, Holder], values: dict[Variable, Any]) -> dict[Variable, Any]:
    """Makes these the holders' only variables. Returns those that they had."""
    before = read(holders)
    for key, name in before.keys() - values.keys():
        with suppress(AttributeError):  # It is a cell.
            delattr(holders[key], name)
    for (key, name), value in values.items():
        # Setting a class's attribute makes Python forget what it has learnt about the class.
        if before.get((key, name), before) is not value:
            write(holders[key], name, value)
    return before


def value_of(holder: Holder, name: str) -> Any:
    """None if it is not set."""
    if isinstance(holder, FunctionType):
        return dict(_variables_of(holder)).get(name, holder.__globals__.get(name))
    return vars(holder).get(name)


def cell_of(holder: Holder, name: str) -> CellType | None:
    if isinstance(holder, FunctionType) and holder.__closure__ and name in holder.__code__.co_freevars:
        return holder.__closure__[holder.__code__.co_freevars.index(name)]
    return None


def is_transient(holder: Holder, name: str) -> bool:
    return name == "transient" or name in transient_names(getattr(holder, "transient", ()))


def transient_names(declared: object) -> list[str]:
    """A script may well use the name `transient` for something else."""
    return [name for name in declared if isinstance(name, str)] if isinstance(declared, tuple | list) else []


def holders_in(modules: Iterable[ModuleType], *, with_filters: bool = False) -> dict[str, Holder]:
    """The modules, with their classes and functions. Of a filter's or a part's class, by default only methods."""
    found: dict[str, Holder] = {}
    for module in modules:
        found[module.__name__] = module
        found |= {name_of(holder): holder for holder in _defined_in(module, module.__name__, "")}
    return {key: it for key, it in found.items() if with_filters or not _is_filter_or_part(it)}


def _is_filter_or_part(holder: Holder) -> bool:
    return isinstance(holder, type) and issubclass(holder, Resumable)


def name_of(holder: type | FunctionType) -> str:
    return f"{holder.__module__}:{holder.__qualname__}"


def _defined_in(parent: Holder, module: str, prefix: str) -> Iterator[Holder]:
    for name, value in list(vars(parent).items()):
        defined: Any = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if not _is_definition(defined, prefix + name) or defined.__module__ != module:
            continue
        if isinstance(defined, FunctionType):
            # A library's decorator, such as `contextmanager`, keeps no state of the user's.
            if not user_code.is_library_file(defined.__code__.co_filename) and any(_variables_of(defined)):
                yield defined
            continue
        # Enums, models and the like are their metaclass's business.
        if type(defined).__name__ in ("type", "ABCMeta"):
            yield defined
        yield from _defined_in(defined, module, f"{defined.__qualname__}.")


def _is_definition(value: object, name: str) -> bool:
    return isinstance(value, type | FunctionType) and value.__qualname__ == name


def _variables_of(holder: Holder) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, RandomStates):
        yield from holder.read()
        return
    if isinstance(holder, FunctionType):
        yield from ((name, value) for name in _DEFAULTS if (value := getattr(holder, name)))
        yield from user_code.enclosed_by(holder).items()
    is_class = isinstance(holder, type)
    for name, value in vars(holder).items():
        if (name.startswith("__") and name.endswith("__")) or name in _INTERNAL:
            continue
        is_method = is_class and hasattr(type(value), "__get__")
        if not (is_method or isinstance(value, ModuleType) or _is_definition(value, name)):
            yield name, value
