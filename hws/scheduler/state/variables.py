"""The variables that live outside an instance: class attributes, globals, closures and default arguments.

Instances on different ranks cannot share them, so those on one rank must not either. Each instance has its own
version of the attributes of its classes. Each further instance of one filter on a rank also has its own version of
the user's modules. Before an instance runs, its versions are put in place, so `self.seen`, `type(self).seen` and
`Distinct.seen` all mean the same. Where nothing is shared, nothing is ever swapped.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

from hws.resumable import Resumable
from hws.scheduler.state import random_states
from hws.scheduler.state.random_states import RandomStates
from hws.support import user_code
from hws.support.copying import own_copy
from hws.topology.model import Use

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
    elif isinstance(holder, FunctionType) and name in holder.__code__.co_freevars:
        assert holder.__closure__
        holder.__closure__[holder.__code__.co_freevars.index(name)].cell_contents = value
    else:
        setattr(holder, name, value)


def holders_in(modules: Iterable[ModuleType]) -> dict[str, Holder]:
    """The modules, with their classes and functions. Of a filter's or a part's class, only the methods."""
    found: dict[str, Holder] = {}
    for module in modules:
        found[module.__name__] = module
        found |= {name_of(holder): holder for holder in _defined_in(module, module.__name__, "")}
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
            if not user_code.is_library_file(defined.__code__.co_filename) and any(_variables_of(defined)):
                yield defined
            continue
        # Enums, models and the like are their metaclass's business.
        if type(defined).__name__ in ("type", "ABCMeta") and not issubclass(defined, Resumable):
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
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                yield name, cell.cell_contents
    is_class = isinstance(holder, type)
    for name, value in vars(holder).items():
        if (name.startswith("__") and name.endswith("__")) or name in _INTERNAL:
            continue
        is_method = is_class and hasattr(type(value), "__get__")
        if not (is_method or isinstance(value, ModuleType) or _is_definition(value, name)):
            yield name, value


class Versions:
    """The variables of some holders, in one version for each user. The first user has the original objects."""

    def __init__(self, holders: dict[str, Holder], first: Hashable) -> None:
        self.holders = holders
        self.first = self.current = first
        self.initial = own_copy(read(holders), is_only_user=True)
        #: All but the current version, which is in the holders.
        self.waiting: dict[Hashable, dict[Variable, Any]] = {}

    def switch_to(self, user: Hashable) -> None:
        if user == self.current:
            return
        arriving = self.waiting.pop(user) if user in self.waiting else own_copy(self.initial)
        leaving = self.waiting[self.current] = read(self.holders)
        self.current = user
        for key, name in leaving.keys() - arriving.keys():
            with suppress(AttributeError):  # It is a cell.
                delattr(self.holders[key], name)
        for (key, name), value in arriving.items():
            # Setting a class's attribute makes Python forget what it has learnt about the class.
            if leaving.get((key, name), leaving) is not value:
                write(self.holders[key], name, value)


class Scope:
    """The versions that are one instance's."""

    def __init__(self, modules: ModuleVersions | None, group: int) -> None:
        #: How many instances of its filter come before it on the rank. Those of one group share their modules.
        self.group = group
        self.modules = modules
        self.classes: list[Versions] = []

    def add_classes(self, classes: Iterable[type]) -> None:
        for cls in dict.fromkeys(base for used in classes for base in used.__mro__ if _has_variables(base)):
            if cls not in _class_versions:
                _class_versions[cls] = Versions({name_of(cls): cls}, self), set()
            versions, users = _class_versions[cls]
            if self not in users:
                users.add(self)
                self.classes.append(versions)

    def class_holders(self) -> dict[str, Holder]:
        return {key: holder for versions in self.classes for key, holder in versions.holders.items()}

    def enter(self) -> None:
        for versions in self.classes:
            versions.switch_to(self)
        if self.modules:
            self.modules.switch_to(self.group)

    def close(self) -> None:
        """The last user of a class leaves the original objects in it."""
        for cls, (versions, users) in list(_class_versions.items()):
            users.discard(self)
            if not users:
                versions.switch_to(versions.first)
                del _class_versions[cls]


class ModuleVersions:
    """The user's modules, in one version for each group. Until a second group comes, they are left alone."""

    def __init__(self) -> None:
        self.is_needed = False
        self.finder = _ImportWatcher(self._add)
        self.known: set[ModuleType] = set()
        self.module_count = 0
        self.versions: list[Versions] = []
        self.generators: Versions | None = None
        self.is_seeded_on_import = False
        self.group = 0

    def keep_apart(self) -> None:
        """Called before any instance of a filter that has several on this rank is built."""
        if not self.is_needed:
            self.is_needed = True
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self.finder)

    def close(self) -> None:
        if self.is_needed:
            sys.meta_path.remove(self.finder)

    def switch_to(self, group: int) -> None:
        if not self.is_needed:
            return
        if len(sys.modules) != self.module_count:
            self.module_count = len(sys.modules)
            self._add(user_code.loaded_modules())
        self.group = group
        for versions in self.versions:
            versions.switch_to(group)
        if self.generators:
            is_new = group != self.generators.current and group not in self.generators.waiting
            self.generators.switch_to(group)
            if is_new and not self.is_seeded_on_import:  # Or every group would draw the same numbers.
                RandomStates().reseed()

    def _add(self, modules: list[ModuleType]) -> None:
        modules = [module for module in modules if module not in self.known]
        if not modules:
            return
        self.known.update(modules)
        self.versions.append(Versions(holders_in(modules), self.group))
        if not self.generators and random_states.are_seeded(modules):
            self.generators = Versions({random_states.HOLDER: RandomStates()}, self.group)
            self.is_seeded_on_import = random_states.are_seeded(modules, on_import=True)


class _ImportWatcher:
    """Shows a module that a call imports before the call can change it."""

    def __init__(self, on_import: Callable[[list[ModuleType]], None]) -> None:
        self.on_import = on_import

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec, on_import = PathFinder.find_spec(name, path, target), self.on_import

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                on_import([module])

        if spec and type(spec.loader) is SourceFileLoader and not user_code.is_library_file(spec.loader.path):
            spec.loader = Loader(name, spec.loader.path)
        return spec


def may_run_users_code(use: Use) -> bool:
    """A standard filter or part does if it is given a function, which may be by "file.py:name"."""
    is_given_code = any(callable(value) or (isinstance(value, str) and ":" in value) for value in use.options.values())
    return is_given_code or not user_code.is_hws_class(use.cls)


def _has_variables(cls: type) -> bool:
    if user_code.is_hws_class(cls):
        return False
    return issubclass(cls, Resumable) or user_code.is_users_module(sys.modules.get(cls.__module__))


#: For the whole process, since simulated ranks share one. With each class's versions are the scopes that use it.
_class_versions: dict[type, tuple[Versions, set[Scope]]] = {}
