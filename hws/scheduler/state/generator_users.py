"""Decides which instances of a rank get a stream of which random generator, and which has the original."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from hws.scheduler.state import random_states, variables
from hws.scheduler.state.random_states import RandomStates, Source
from hws.scheduler.state.reach import FoundGenerator, Reach, Searched, with_their_imports
from hws.support import generators, user_code


class GeneratorUsers:
    def __init__(self, reaches: Mapping[str, Reach], searched: Searched, *, owns_modules: bool) -> None:
        """`reaches` has every filter of the job that runs the user's code, in order, so that all ranks decide alike."""
        #: By the generator's id, the filter whose instance 0 has the original stream. By default it is the first.
        self._first_users: dict[int, str] = {}
        self._first_filter = next(iter(reaches), "")
        #: By the generator's id, those of which every instance has a stream, since any may use them.
        self._common: dict[int, Source] = {}
        #: Each instance's streams, with its filter's name if it may have originals.
        self._instances: dict[RandomStates, str | None] = {}
        self._current: RandomStates | None = None
        self._lacks_numpy = owns_modules and "numpy.random" not in sys.modules
        for module, generator in generators.global_generators().items() if owns_modules else ():
            self._add_common(module, generator)
        for name, reach in reaches.items():
            for found in _made_by_the_user(reach):
                random_states.acquire(self, found.name, found.generator)
            self._first_users = dict.fromkeys(_named_by(reach), name) | self._first_users
        if owns_modules:
            modules = (module for reach in reaches.values() for module in reach.modules)
            self._add_generators_of(with_their_imports(modules), searched)

    def new_streams(self, reach: Reach, name: str, instance: int, *, is_added: bool) -> RandomStates:
        """An instance that a change has added may have the name of one that it replaces, so that cannot seed it."""
        own = RandomStates(f'instance {instance} of "{name}"', os.urandom(16) if is_added else (name, instance))
        own.named = {self._common[key].name for key in _named_by(reach) & self._common.keys()}
        self._instances[own] = name if instance == 0 and not is_added else None
        for source in self._common.values():
            self._give(own, source)
        for found in _made_by_the_user(reach):
            self._give(own, random_states.acquire(self, found.name, found.generator), is_in_table=found.is_in_table)
        return own

    def switch_to(self, own: RandomStates) -> None:
        self._notice_numpy()
        self._current = own
        own.enter()

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Around a call's import of one of the user's modules, which may seed generators alike on every rank."""
        before = {name: generators.position(it) for name, it in generators.global_generators().items()}
        yield
        self._notice_numpy()
        self._add_generators_of([module])
        if own := self._current:
            for name, generator in generators.global_generators().items():
                if (
                    name in own.streams
                    and own.streams[name].label
                    and generators.position(generator) != before.get(name)
                ):
                    own.branch([name])
            own.enter()

    def close(self) -> None:
        random_states.release(self)

    def _notice_numpy(self) -> None:
        """If a call has loaded NumPy's global generator, the instance that made the call keeps it as it is."""
        if self._lacks_numpy and self._current and hasattr(sys.modules.get("numpy.random"), "shuffle"):
            self._lacks_numpy = False
            source = self._add_common("numpy.random", generators.global_generators()["numpy.random"])
            for own in self._instances:
                own.streams[source.name].label = os.urandom(16)
            source.current = self._current.streams[source.name]
            source.current.start = source.start

    def _add_generators_of(self, modules: list[ModuleType], searched: Searched | None = None) -> None:
        """Those that no filter names. One may still get at them, as by getattr() or a later import."""
        held = variables.read(variables.holders_in(modules)).items()
        roots = [(".".join(variable), value) for variable, value in held if not user_code.is_hws_class(type(value))]
        for found in _made_by_the_user(Reach(roots, searched)):
            if not (found.is_in_table or id(found.generator) in self._first_users.keys() | self._common.keys()):
                self._add_common(found.name, found.generator)

    def _add_common(self, name: str, generator: Any) -> Source:
        source = self._common[id(generator)] = random_states.acquire(self, name, generator)
        for own in self._instances:
            self._give(own, source)
        return source

    def _give(self, own: RandomStates, source: Source, *, is_in_table: bool = False) -> None:
        is_first = self._instances[own] == self._first_users.get(id(source.generator), self._first_filter)
        own.add(source, is_original=is_first or is_in_table)


def branch_all(reach: Reach, label: object) -> None:
    own = (found.generator for found in _made_by_the_user(reach) if not found.is_in_table)
    for generator in (*generators.global_generators().values(), *own):
        generators.branch(generator, label)


def _made_by_the_user(reach: Reach) -> list[FoundGenerator]:
    found = reach.generators.values()
    return [it for it in found if generators.has_state(it.generator) and not generators.is_global(it.generator)]


def _named_by(reach: Reach) -> set[int]:
    """The ids of the generators that it holds, and of the global ones whose modules it uses."""
    loaded = generators.global_generators().items()
    return {*reach.generators, *(id(generator) for module, generator in loaded if sys.modules[module] in reach.modules)}
