"""Keeps the variables of instances on one rank apart, as those on different ranks are.

Each instance has its own version of the attributes of its classes. Each further instance of one filter on a rank also
has its own version of the user's modules. Before an instance runs, its versions are put in place, so `self.seen`,
`type(self).seen` and `Distinct.seen` all mean the same. Where nothing is shared, nothing is ever swapped.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from hws.resumable import Resumable
from hws.scheduler.plan.plan import Plan
from hws.scheduler.state import random_states
from hws.scheduler.state.random_states import RandomStates
from hws.scheduler.state.variables import Holder, Variable, holders_in, name_of, read, write
from hws.support import user_code
from hws.support.copying import own_copy
from hws.topology.model import Use


class Scopes:
    """Makes the scopes of a rank's instances."""

    def __init__(self, rank: int, owns_modules: bool, saved_groups: Mapping[tuple[str, int], int]) -> None:
        """A job that does not have the process to itself does not own its modules, and leaves them alone."""
        self.rank = rank
        self.modules = ModuleVersions() if owns_modules else None
        self.saved_groups = saved_groups
        self.scopes: list[Scope] = []
        #: The last plan that was asked about, and whether it has several saved groups on this rank.
        self._several_groups: tuple[Plan, bool] | None = None

    def new_scope(self, plan: Plan, name: str, instance: int, *, is_resumed: bool) -> Scope:
        neighbours = plan.instances_on(self.rank, name)
        modules = self.modules if _runs_users_code(plan, name) else None
        if modules and (len(neighbours) > 1 or (not modules.is_needed and self._has_several_saved_groups(plan))):
            modules.keep_apart()
        saved_group = self.saved_groups.get((name, instance)) if is_resumed else None
        self.scopes.append(scope := Scope(modules, saved_group or neighbours.index(instance)))
        scope.add_classes(use.cls for use in plan.uses_of(name))
        return scope

    def close(self) -> None:
        if self.modules:
            self.modules.close()
        for scope in self.scopes:
            scope.close()

    def _has_several_saved_groups(self, plan: Plan) -> bool:
        if not (self._several_groups and self._several_groups[0] is plan):
            names = [name for name in plan.order if _runs_users_code(plan, name)] if self.saved_groups else []
            own = [(name, instance) for name in names for instance in plan.instances_on(self.rank, name)]
            self._several_groups = plan, len(set(map(self.saved_groups.get, own))) > 1
        return self._several_groups[1]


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


def _runs_users_code(plan: Plan, name: str) -> bool:
    return any(map(_may_run_users_code, plan.uses_of(name)))


def _may_run_users_code(use: Use) -> bool:
    """A standard filter or part does if it is given a function, which may be by "file.py:name"."""
    is_given_code = any(callable(value) or (isinstance(value, str) and ":" in value) for value in use.options.values())
    return is_given_code or not user_code.is_hws_class(use.cls)


def _has_variables(cls: type) -> bool:
    if user_code.is_hws_class(cls):
        return False
    return issubclass(cls, Resumable) or user_code.is_users_module(sys.modules.get(cls.__module__))


#: For the whole process, since simulated ranks share one. With each class's versions are the scopes that use it.
_class_versions: dict[type, tuple[Versions, set[Scope]]] = {}
