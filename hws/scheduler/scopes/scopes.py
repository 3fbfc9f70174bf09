"""Keeps the variables of instances on one rank apart, as those on different ranks are.

Each instance has its own version of the attributes of its classes. Each further instance of one filter on a rank also
has its own version of the user's modules. Before an instance runs, its versions are put in place, so `self.seen`,
`type(self).seen` and `Distinct.seen` all mean the same. Where nothing is shared, nothing is ever swapped.
Random generators are swapped in the same way, as `random_states` describes.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import chain
from time import perf_counter
from types import ModuleType
from typing import Any

from hws.channels.link import Link
from hws.io.writing.writer import FileWriter
from hws.objects import references, user_code
from hws.objects.copying import own_copy
from hws.parts import Deliverer, Sender
from hws.resumable import Resumable
from hws.scheduler.plan.plan import Plan
from hws.scheduler.scopes import random_states
from hws.scheduler.scopes.random_states import GeneratorUsers, RandomStates
from hws.scheduler.scopes.shared_variables import SharedVariables
from hws.scheduler.scopes.variables import Holder, Reach, Searched, Variable, holders_in, name_of, read, replace
from hws.topology.model import Use
from hws.topology.stages import owner_of

#: Shared variables are looked at this often, or less if that would take more than this part of the time.
_CHECK_SECONDS, _CHECK_SHARE = 1.0, 0.01
#: For the whole process, since simulated ranks share one.
_class_versions: dict[type, Versions] = {}


class Scopes:
    """Makes the scopes of a rank's instances."""

    def __init__(self, rank: int, owns_modules: bool, saved_groups: Mapping[tuple[str, int], int]) -> None:
        """A job that does not have the process to itself does not own its modules, and leaves them alone."""
        self.rank = rank
        self.owns_modules = owns_modules
        self.saved_groups = saved_groups
        self.scopes: list[Scope] = []
        self.shared = SharedVariables({})
        self.generators = GeneratorUsers({}, {}, owns_modules=False)
        self._first_plan: Plan | None = None
        #: What each filter of that plan can get at, if it runs the user's code.
        self.reaches: dict[str, Reach] = {}
        self._check_at = -math.inf
        #: Until there is a second group, the modules are left alone.
        self._has_groups = False
        self._modules: dict[ModuleType, Versions] = {}
        self._modules_loaded = self._group = 0

    def new_scope(self, plan: Plan, name: str, instance: int, *, is_resumed: bool) -> Scope:
        self._survey(plan)
        neighbours = plan.instances_on(self.rank, name)
        group = (self.saved_groups.get((name, instance)) if is_resumed else None) or neighbours.index(instance)
        runs_users_code = _runs_users_code(plan, name)
        scope = Scope(self, self.owns_modules and runs_users_code, group)
        is_added = plan is not self._first_plan
        joins_resumed = is_added and any(other.group < 0 for other in self.scopes)
        self._has_groups |= scope.modules and (len(neighbours) > 1 or joins_resumed)
        self.scopes.append(scope)
        scope.add_classes(use.cls for use in plan.uses_of(name))
        if runs_users_code and not plan.graph.workflow:
            reach = Reach(_code_of(plan, name)) if is_added else self.reaches[name]
            scope.randoms = self.generators.new_streams(reach, name, instance, is_added=is_added)
        return scope

    def switch_modules(self, group: int) -> None:
        if self._has_groups:
            if len(sys.modules) != self._modules_loaded:
                self._modules_loaded = len(sys.modules)
                self._add_modules(user_code.loaded_modules())
            self._group = group
            for versions in self._modules.values():
                versions.switch_to(group)
        if group not in self.shared.initial:
            self.shared.note(group)

    def check_now_and_then(self, now: float) -> None:
        """So that a long job is not refused only at its end."""
        if now >= self._check_at:
            began = perf_counter()
            self._check_variables()
            self._check_at = now + max(_CHECK_SECONDS, (perf_counter() - began) / _CHECK_SHARE)

    def conclude(self, plan: Plan, link: Link) -> None:
        """Collective, once the instances are done and before any output is kept. It may refuse the job."""
        self._survey(plan)
        self._check_variables()
        draws: list[random_states.Draw] = []
        for scope in self.scopes:
            scope.enter()
            draws += scope.randoms.draws()
        if self.reaches:
            random_states.conclude(link.broadcast(list(chain.from_iterable(link.gather(draws)))))

    def close(self) -> None:
        """A process that goes on after its job has the original objects in its classes and modules again."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for cls, versions in list(_class_versions.items()):
            versions.scopes.difference_update(self.scopes)
            if not versions.scopes:
                _class_versions.pop(cls).switch_to(versions.first)
        for versions in self._modules.values():
            versions.switch_to(versions.first)
        self.shared.close()
        self.generators.close()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """For `sys.meta_path`: shows a module that a call imports, before the call can change it."""
        spec, scopes = PathFinder.find_spec(name, path, target), self

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                with scopes.generators.importing(module):
                    super().exec_module(module)
                scopes._add_modules([module])

        if spec and type(spec.loader) is SourceFileLoader and not user_code.is_library_file(spec.loader.path):
            spec.loader = Loader(name, spec.loader.path)
        return spec

    def _survey(self, plan: Plan) -> None:
        """Every rank looks at all of the job's code, so that all agree on who uses what."""
        if self._first_plan:
            return
        self._first_plan = plan
        if plan.graph.workflow:  # Its functions run inside our own filters, so here it is the ranks that differ.
            if self.rank:
                params = (item for spec in plan.graph.filters.values() for item in spec.use.options.items())
                random_states.branch_all(Reach(params), self.rank)
            return
        searched: Searched = {}
        names = [name for name in plan.order if _runs_users_code(plan, name)]
        self.reaches = {name: Reach(_code_of(plan, name), searched) for name in names}
        self.generators = GeneratorUsers(self.reaches, searched, owns_modules=self.owns_modules)
        if self.owns_modules:
            own = ((name, instance) for name in names for instance in plan.instances_on(self.rank, name))
            self._has_groups = len(set(map(self.saved_groups.get, own))) > 1
            self.shared = SharedVariables({owner_of(name): reach for name, reach in self.reaches.items()})
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def _add_modules(self, modules: list[ModuleType]) -> None:
        if self._has_groups and (new := [module for module in modules if module not in self._modules]):
            # They are copied together, so that an object which two of them hold stays one.
            self._modules |= dict.fromkeys(new, Versions(holders_in(new), self._group))

    def _check_variables(self) -> None:
        if self.shared.steps:
            for group, scope in {scope.group: scope for scope in self.scopes if scope.modules}.items():
                scope.enter()
                self.shared.check(group)


class Versions:
    """The variables of some holders, in one version for each user. The first user has the original objects."""

    def __init__(self, holders: dict[str, Holder], first: Hashable) -> None:
        self.holders = holders
        self.first = self.current = first
        self.initial = own_copy(read(holders), is_only_user=True)
        #: All but the current version, which is in the holders.
        self.waiting: dict[Hashable, dict[Variable, Any]] = {}
        #: For a class, the scopes that use it.
        self.scopes: set[Scope] = set()

    def switch_to(self, user: Hashable) -> None:
        if user == self.current:
            return
        arriving = self.waiting.pop(user) if user in self.waiting else own_copy(self.initial)
        self.waiting[self.current] = replace(self.holders, arriving)
        self.current = user


class Scope:
    """The versions that are one instance's."""

    def __init__(self, scopes: Scopes, modules: bool, group: int) -> None:
        self.scopes = scopes
        self.randoms = RandomStates("", None)
        #: How many instances of its filter come before it on the rank. Those of one group share their modules.
        self.group = group
        #: Whether it has a version of the modules at all.
        self.modules = modules
        self.classes: list[Versions] = []

    def add_classes(self, classes: Iterable[type]) -> None:
        for cls in dict.fromkeys(base for used in classes for base in used.__mro__ if _has_variables(base)):
            if cls not in _class_versions:
                _class_versions[cls] = Versions({name_of(cls): cls}, self)
            if self not in (versions := _class_versions[cls]).scopes:
                versions.scopes.add(self)
                self.classes.append(versions)

    def class_holders(self) -> dict[str, Holder]:
        """With its random states, which are as much its own."""
        classes = {key: holder for versions in self.classes for key, holder in versions.holders.items()}
        return classes | {random_states.HOLDER: self.randoms}

    def enter(self) -> None:
        for versions in self.classes:
            versions.switch_to(self)
        if self.modules:
            self.scopes.switch_modules(self.group)
        if self.randoms.streams:
            self.scopes.generators.switch_to(self.randoms)


def _runs_users_code(plan: Plan, name: str) -> bool:
    return any(map(_may_run_users_code, plan.uses_of(name)))


def _may_run_users_code(use: Use) -> bool:
    """A standard filter or part does if it is given a function, which may be by "file.py:name"."""
    is_given_code = any(callable(value) or (isinstance(value, str) and ":" in value) for value in use.options.values())
    return is_given_code or not user_code.is_hws_class(use.cls)


def _code_of(plan: Plan, name: str) -> Iterator[tuple[str, Any]]:
    """The classes and the params of a filter and its parts, by name."""
    for use in filter(_may_run_users_code, plan.uses_of(name)):
        yield use.cls.__name__, use.cls
        is_standard = user_code.is_hws_class(use.cls) and not issubclass(use.cls, Deliverer | Sender | FileWriter)
        for option, value in use.options.items():
            if is_standard and option == "arguments" and isinstance(value, dict | list | tuple):  # They are no table.
                yield from ((option, it) for it in (value.values() if isinstance(value, dict) else value))
            elif is_standard and isinstance(value, str) and re.fullmatch(r"[^\s:]+:[\w.]+", value):
                with suppress(Exception), references.inside(use.folder):  # The class reports what is wrong with it.
                    value = references.load_reference(value)
                yield option, value
            else:
                yield option, value


def _has_variables(cls: type) -> bool:
    if user_code.is_hws_class(cls):
        return False
    return issubclass(cls, Resumable) or user_code.is_users_module(sys.modules.get(cls.__module__))
