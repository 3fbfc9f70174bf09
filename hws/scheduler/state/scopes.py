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
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import chain
from time import perf_counter
from types import ModuleType
from typing import Any

from hws.channels.link import Link
from hws.parts import Deliverer, Sender
from hws.resumable import Resumable
from hws.scheduler.plan.plan import Plan
from hws.scheduler.state import random_states
from hws.scheduler.state.generator_users import GeneratorUsers, branch_all
from hws.scheduler.state.random_states import RandomStates
from hws.scheduler.state.reach import Reach, Searched
from hws.scheduler.state.shared_variables import SharedVariables
from hws.scheduler.state.variables import Holder, Variable, holders_in, name_of, read, replace
from hws.support import references, user_code
from hws.support.copying import own_copy
from hws.topology.model import Use
from hws.topology.stages import owner_of

#: Shared variables are looked at this often, or less if that would take more than this part of the time.
_CHECK_SECONDS, _CHECK_SHARE = 1.0, 0.01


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
        #: What each filter of the job's first plan can get at, if it runs the user's code.
        self._reaches: dict[str, Reach] = {}
        self._first_plan: Plan | None = None
        self.shared = SharedVariables({})
        self._check_at = -math.inf
        self.generators = GeneratorUsers({}, {}, owns_modules=False)
        self._finder = _ImportWatcher(self._importing)

    def new_scope(self, plan: Plan, name: str, instance: int, *, is_resumed: bool) -> Scope:
        self._survey(plan)
        neighbours = plan.instances_on(self.rank, name)
        runs_users_code = _runs_users_code(plan, name)
        modules = self.modules if runs_users_code else None
        if modules and (len(neighbours) > 1 or (not modules.is_needed and self._has_several_saved_groups(plan))):
            modules.is_needed = True
        saved_group = self.saved_groups.get((name, instance)) if is_resumed else None
        self.scopes.append(scope := Scope(self, modules, saved_group or neighbours.index(instance)))
        scope.add_classes(use.cls for use in plan.uses_of(name))
        if runs_users_code and not plan.graph.workflow:
            is_added = plan is not self._first_plan
            reach = Reach(_code_of(plan, name)) if is_added else self._reaches[name]
            scope.randoms = self.generators.new_streams(reach, name, instance, is_added=is_added)
        return scope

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
        if self._reaches:
            random_states.conclude(link.broadcast(list(chain.from_iterable(link.gather(draws)))))

    def close(self) -> None:
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
        for scope in self.scopes:
            scope.close()
        if self.modules:
            self.modules.close()
        self.shared.close()
        self.generators.close()

    def _survey(self, plan: Plan) -> None:
        """Every rank looks at all of the job's code, so that all agree on who uses what."""
        if self._first_plan:
            return
        self._first_plan = plan
        if plan.graph.workflow:  # Its functions run inside our own filters, so here it is the ranks that differ.
            if self.rank:
                params = (item for spec in plan.graph.filters.values() for item in spec.use.options.items())
                branch_all(Reach(params), self.rank)
            return
        searched: Searched = {}
        names = [name for name in plan.order if _runs_users_code(plan, name)]
        self._reaches = {name: Reach(_code_of(plan, name), searched) for name in names}
        self.generators = GeneratorUsers(self._reaches, searched, owns_modules=bool(self.modules))
        if self.modules:
            self.shared = SharedVariables({owner_of(name): reach for name, reach in self._reaches.items()})
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self._finder)

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        with self.generators.importing(module):
            yield
        if self.modules and self.modules.is_needed:
            self.modules.add([module])

    def _check_variables(self) -> None:
        if self.shared.steps:
            for group, scope in {scope.group: scope for scope in self.scopes if scope.modules}.items():
                scope.enter()
                self.shared.check(group)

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
        self.waiting[self.current] = replace(self.holders, arriving)
        self.current = user


class Scope:
    """The versions that are one instance's."""

    def __init__(self, scopes: Scopes, modules: ModuleVersions | None, group: int) -> None:
        self.scopes = scopes
        self.randoms = RandomStates("", None)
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
        """With its random states, which are as much its own."""
        classes = {key: holder for versions in self.classes for key, holder in versions.holders.items()}
        return classes | {random_states.HOLDER: self.randoms}

    def enter(self) -> None:
        for versions in self.classes:
            versions.switch_to(self)
        if self.modules:
            self.modules.switch_to(self.group)
            self.scopes.shared.admit(self.group)
        if self.randoms.streams:
            self.scopes.generators.switch_to(self.randoms)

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
        self.known: set[ModuleType] = set()
        self.module_count = 0
        self.versions: list[Versions] = []
        self.group = 0

    def switch_to(self, group: int) -> None:
        if not self.is_needed:
            return
        if len(sys.modules) != self.module_count:
            self.module_count = len(sys.modules)
            self.add(user_code.loaded_modules())
        self.group = group
        for versions in self.versions:
            versions.switch_to(group)

    def close(self) -> None:
        """A process that goes on after its job has the original objects in its modules again."""
        for versions in self.versions:
            versions.switch_to(versions.first)

    def add(self, modules: list[ModuleType]) -> None:
        if modules := [module for module in modules if module not in self.known]:
            self.known.update(modules)
            self.versions.append(Versions(holders_in(modules), self.group))


class _ImportWatcher:
    """Shows a module that a call imports before the call can change it."""

    def __init__(self, importing: Callable[[ModuleType], AbstractContextManager[None]]) -> None:
        self.importing = importing

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec, importing = PathFinder.find_spec(name, path, target), self.importing

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                with importing(module):
                    super().exec_module(module)

        if spec and type(spec.loader) is SourceFileLoader and not user_code.is_library_file(spec.loader.path):
            spec.loader = Loader(name, spec.loader.path)
        return spec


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
        is_standard = user_code.is_hws_class(use.cls) and not issubclass(use.cls, Deliverer | Sender)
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


#: For the whole process, since simulated ranks share one. With each class's versions are the scopes that use it.
_class_versions: dict[type, tuple[Versions, set[Scope]]] = {}
