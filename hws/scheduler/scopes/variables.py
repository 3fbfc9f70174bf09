"""The variables that live outside an instance: class attributes, globals, closures and default arguments.

A `Reach` finds those that some code can get at by following objects: from data to the functions and classes in it, and
from a function to the globals that its instructions load. A variable that is looked up by a computed name is not found.
"""

from __future__ import annotations

import dis
import functools
import gc
import logging
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from hws.objects import generators, user_code
from hws.resumable import Resumable

#: A module, a class or a function; or else an object with `read` and `write`, as `RandomStates` is.
Holder = Any
#: A holder's name, and the variable's.
Variable = tuple[str, str]
Values = dict[Variable, Any]
#: By a value's id: the value, and the code and the generators in it. Reaches that share one search a large table once.
Searched = dict[int, tuple[Any, list[Any]]]

_CODE = (FunctionType, type, ModuleType)
#: These lead to most of the process.
_NOT_ENTERED = (FrameType, logging.Logger, logging.Handler)
#: What `abc` and `typing` keep in a class.
_INTERNAL = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")


def held_by(holder: Holder) -> dict[str, Any]:
    """Its variables, by name."""
    if not isinstance(holder, _CODE):
        return holder.read()
    found = {}
    if isinstance(holder, FunctionType):
        found = {name: value for name in ("__defaults__", "__kwdefaults__") if (value := getattr(holder, name))}
        found |= user_code.enclosed_by(holder)
    for name, value in vars(holder).items():
        is_internal = (name.startswith("__") and name.endswith("__")) or name in _INTERNAL
        is_method = isinstance(holder, type) and hasattr(type(value), "__get__")
        if not (is_internal or is_method or isinstance(value, ModuleType) or _is_definition(value, name)):
            found[name] = value
    return found


def read(holders: dict[str, Holder]) -> Values:
    return {(key, name): value for key, holder in holders.items() for name, value in held_by(holder).items()}


def write(holder: Holder, name: str, value: Any) -> None:
    if not isinstance(holder, _CODE):
        holder.write(name, value)
    elif (cell := Place(holder, name).cell) is not None:
        cell.cell_contents = value
    else:
        setattr(holder, name, value)


def replace(holders: dict[str, Holder], values: Values) -> Values:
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
        for holder in _defined_in(module, module.__name__, ""):
            if with_filters or not (isinstance(holder, type) and issubclass(holder, Resumable)):
                found[name_of(holder)] = holder
    return found


def name_of(holder: type | FunctionType) -> str:
    return f"{holder.__module__}:{holder.__qualname__}"


def _defined_in(parent: Holder, module: str, prefix: str) -> Iterator[Holder]:
    for name, value in list(vars(parent).items()):
        defined: Any = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if not _is_definition(defined, prefix + name) or defined.__module__ != module:
            continue
        if isinstance(defined, FunctionType):
            # A library's decorator, such as `contextmanager`, keeps no state of the user's.
            if not user_code.is_library_file(defined.__code__.co_filename) and held_by(defined):
                yield defined
            continue
        # Enums, models and the like are their metaclass's business.
        if type(defined).__name__ in ("type", "ABCMeta"):
            yield defined
        yield from _defined_in(defined, module, f"{defined.__qualname__}.")


def _is_definition(value: object, name: str) -> bool:
    return isinstance(value, type | FunctionType) and value.__qualname__ == name


class Place(NamedTuple):
    """A variable of a module, a class or a function."""

    holder: Holder
    name: str

    @property
    def cell(self) -> CellType | None:
        holder, name = self
        if isinstance(holder, FunctionType) and holder.__closure__ and name in holder.__code__.co_freevars:
            return holder.__closure__[holder.__code__.co_freevars.index(name)]
        return None

    @property
    def value(self) -> Any:
        """None if it is not set. A function stands for its globals too, if those are no module's."""
        if isinstance(self.holder, FunctionType):
            return held_by(self.holder).get(self.name, self.holder.__globals__.get(self.name))
        return vars(self.holder).get(self.name)

    @property
    def identity(self) -> Hashable:
        """Closures that have a variable in common are different holders of one cell."""
        return self if self.cell is None else id(self.cell)


class FoundGenerator(NamedTuple):
    generator: Any
    #: Of the variable or the param that holds it.
    name: str
    #: It is one of several in a list or a dict.
    is_in_table: bool


class Reach:
    def __init__(self, roots: Iterable[tuple[str, Any]], searched: Searched | None = None) -> None:
        """`roots` are values with their names."""
        #: Only the user's own, with their values.
        self.places: dict[Place, Any] = {}
        #: The identities of the places that the code may give another value.
        self.assigned: set[Hashable] = set()
        #: Those that it holds, and those that its functions and classes are from. Libraries count too.
        self.modules: dict[ModuleType, None] = {}
        self.generators: dict[int, FoundGenerator] = {}
        self._searched = {} if searched is None else searched
        self._followed: set[int] = set()
        self._held_modules: list[ModuleType] = []
        self._attributes: set[str] = set()
        self._waiting = deque(roots)
        while self._waiting:
            while self._waiting:
                self._search(*self._waiting.popleft())
            for module in self._held_modules:  # Any of the code may be handed one.
                for name in sorted(self._attributes & vars(module).keys()):
                    value = vars(module)[name]
                    if _is_users(module):
                        self._add(module, name, value)
                    elif isinstance(value, ModuleType) and value not in self._held_modules:
                        self._waiting.append((name, value))

    def _add(self, holder: Holder, name: str, value: Any) -> None:
        if Place(holder, name) not in self.places:
            self.places[Place(holder, name)] = value
            if callable(value) or not user_code.is_hws_class(type(value)):  # A topology holds the code of all steps.
                self._waiting.append((name, value))

    def _search(self, name: str, value: Any) -> None:
        if id(value) not in self._searched:
            self._searched[id(value)] = value, _code_and_generators_in(value)
        found = self._searched[id(value)][1]
        held = [it for it in found if not issubclass(type(it), _CODE)]
        is_in_table = len(held) > 1 and isinstance(value, list | tuple | dict) and not name.startswith("__")
        for generator in held:
            self.generators.setdefault(id(generator), FoundGenerator(generator, name, is_in_table))
        for item in found:
            if issubclass(type(item), _CODE) and id(item) not in self._followed:
                self._followed.add(id(item))
                self._follow(item)

    def _follow(self, item: Any) -> None:
        home = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
        if isinstance(home, ModuleType):
            self.modules[home] = None
        if isinstance(item, ModuleType):
            self._held_modules.append(item)
        elif isinstance(item, FunctionType):
            self._follow_function(item)
        elif isinstance(item, type) and not user_code.is_library_module(item.__module__):
            held = held_by(item)
            for name, value in list(vars(item).items()):
                if name in held:
                    self._add(item, name, value)
                elif hasattr(type(value), "__get__"):
                    self._waiting.append((name, value))
            self._waiting += [(base.__name__, base) for base in item.__bases__]

    def _follow_function(self, function: FunctionType) -> None:
        held = held_by(function).items()
        if user_code.is_library_file(function.__code__.co_filename):  # It may be a decorator's, around the user's.
            self._waiting += [(name, value) for name, value in held if callable(value)]
            return
        for name, value in held:
            self._add(function, name, value)
        namespace, home = function.__globals__, user_code.module_of(function.__globals__)
        for operation, name in _named_operations(function.__code__):
            if operation.endswith("_GLOBAL") and name in namespace:
                self._add(home or function, name, namespace[name])
            elif operation == "IMPORT_NAME":
                self._waiting += [(name, module) for module in _imported_by(name, namespace)]
            elif operation in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "IMPORT_FROM"):
                self._attributes.add(name)
            if operation in ("STORE_GLOBAL", "STORE_DEREF"):
                self.assigned.add(Place(home if operation == "STORE_GLOBAL" else function, name).identity)


def with_their_imports(modules: Iterable[ModuleType]) -> list[ModuleType]:
    """Those that are the user's, but not a running script, nor the parts of a package that only it may need."""
    loaded = set(user_code.loaded_modules())
    found = [module for module in dict.fromkeys(modules) if module in loaded]
    for module in found:
        for name, value in vars(module).items():
            imported: Any = sys.modules.get(value.__module__) if isinstance(value, type | FunctionType) else value
            is_new = isinstance(imported, ModuleType) and imported in loaded and imported not in found
            if is_new and not is_submodule(module, name):
                found.append(imported)
    return found


def is_submodule(holder: Holder, name: str) -> bool:
    return isinstance(value := vars(holder)[name], ModuleType) and value.__name__ == f"{holder.__name__}.{name}"


def _is_users(module: ModuleType) -> bool:
    """A notebook's `__main__` has no file."""
    return user_code.is_users_module(module) or module is sys.modules["__main__"]


def _imported_by(name: str, namespace: dict[str, Any]) -> list[ModuleType]:
    """What a function's import may mean, of the user's loaded modules and Python's own."""
    names = (name, name.partition(".")[0], f"{namespace.get('__package__')}.{name}".rstrip("."))
    loaded = (sys.modules[name] for name in names if sys.modules.get(name))
    return [module for module in loaded if _is_users(module) or name in sys.stdlib_module_names]


@functools.lru_cache(maxsize=4096)
def _named_operations(code: CodeType) -> list[tuple[str, str]]:
    steps = (step for inner in user_code.with_inner_code(code) for step in dis.get_instructions(inner))
    return list(dict.fromkeys((step.opname, step.argval) for step in steps if isinstance(step.argval, str)))


def _code_and_generators_in(value: Any) -> list[Any]:
    """The garbage collector knows what any object holds, and passes over numbers and text at the speed of C."""
    wanted, found, seen, level = (*_CODE, *generators.kinds()), [], set(), [value]
    while level:
        entered = []
        for item in level:
            if id(item) not in seen and not issubclass(kind := type(item), _NOT_ENTERED):
                seen.add(id(item))
                if issubclass(kind, wanted):
                    found.append(item)
                elif not (kind is dict and "__name__" in item and user_code.module_of(item)):
                    entered.append(item)  # But not a module's globals, which Cython's functions hold.
        level = list(filter(gc.is_tracked, gc.get_referents(*entered)))
    return found
