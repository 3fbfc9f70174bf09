"""Gives each instance a stream of its own from every random generator that it did not make itself.

A generator stays one object, whoever holds it, and an instance's state is put into it before that instance runs.
Instance 0 of the first filter that uses the generator goes on with its stream as it was. Any other stream is seeded
from that one and the instance's name, so a seeded job is repeatable. Afterwards the generator is beyond what the job
drew, so that the next job draws other numbers.

Several generators in a list or a dict are meant to be shared out, so their streams stay as they are. The job is
refused if two instances draw from the same one.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from hws.errors import InputError, TopologyError
from hws.objects import copying, generators, user_code
from hws.scheduler.scopes import variables
from hws.scheduler.scopes.variables import FoundGenerator, Reach, Searched

#: The name under which a checkpoint holds an instance's states.
HOLDER = "the random generators"
#: By the generator's id. They are for the whole process, since simulated ranks share one.
_sources: dict[int, Source] = {}


class Source:
    """A generator, for as long as any rank in this process uses it."""

    def __init__(self, name: str, generator: Any) -> None:
        self.name = name
        self.generator = generator
        self.start = generators.position(generator)
        self.initial = self.final = generators.get_state(generator)
        #: The stream whose state is in the generator.
        self.current: Stream | None = None
        self.users: set[object] = set()

    def begin(self, label: object) -> None:
        """Puts the start of a stream into the generator: with no label, that of the original."""
        generators.set_state(self.generator, pickle.loads(pickle.dumps(self.initial)))  # A copy that is quick to make.
        if label is not None:
            generators.branch(self.generator, label)


@dataclass
class Stream:
    source: Source
    #: What it is seeded by, or None if it is the original.
    label: object
    #: Its first position, once it has begun.
    start: tuple[float, ...] | None = None
    #: As it was when the generator last went to another stream.
    state: Any = None


class Draw(NamedTuple):
    """An instance has drawn from a generator."""

    name: str
    #: Ranks that each ran the script may each have seeded it in their own way.
    start: tuple[float, ...]
    instance: str
    #: Where it ended, if it had the original stream.
    state: Any


class RandomStates:
    """An instance's streams. A checkpoint reads and writes their states as variables, once they are in place."""

    def __init__(self, title: str, label: object) -> None:
        self.title = title
        self.label = label
        self.streams: dict[str, Stream] = {}

    def enter(self) -> None:
        arriving = [stream for stream in self.streams.values() if stream.source.current is not stream]
        # All are read before any is written, since two generators may have their bits in common.
        for stream in arriving:
            if stream.source.current:
                stream.source.current.state = generators.get_state(stream.source.generator)
        for stream in arriving:
            stream.source.current = stream
            if stream.start:
                generators.set_state(stream.source.generator, stream.state)
            else:
                stream.source.begin(stream.label)
                stream.start = generators.position(stream.source.generator)

    def read(self) -> dict[str, Any]:
        """A call may just have loaded NumPy's global generator, which then has no stream yet."""
        held = {name: stream.source.generator for name, stream in self.streams.items()}
        loaded = generators.global_generators() if "random" in held else {}
        return {name: generators.get_state(generator) for name, generator in (loaded | held).items()}

    def write(self, name: str, state: Any) -> None:
        if name in generators.GLOBAL or name in self.streams:
            generators.set_state(generator_named(name), state)

    def branch(self, names: Iterable[str] | None = None) -> None:
        """These streams, by default all, go on with numbers that no other instance would get from the same states."""
        for name in self.streams if names is None else self.streams.keys() & names:
            generators.branch(self.streams[name].source.generator, self.label)

    def draws(self) -> Iterator[Draw]:
        for name, stream in self.streams.items():
            source = stream.source
            if generators.position(source.generator) != stream.start:
                state = generators.get_state(source.generator) if stream.label is None else None
                yield Draw(name, source.start, self.title, state)


class GeneratorUsers:
    """Decides which instances of a rank get a stream of which generator, and which has the original."""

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
                self._acquire(found.name, found.generator)
            self._first_users = dict.fromkeys(named_by(reach), name) | self._first_users
        if owns_modules:
            modules = (module for reach in reaches.values() for module in reach.modules)
            self._add_generators_of(variables.with_their_imports(modules), searched)

    def new_streams(self, reach: Reach, name: str, instance: int, *, is_added: bool) -> RandomStates:
        """An instance that a change has added may have the name of one that it replaces, so that cannot seed it."""
        own = RandomStates(f'instance {instance} of "{name}"', os.urandom(16) if is_added else (name, instance))
        self._instances[own] = name if instance == 0 and not is_added else None
        for source in self._common.values():
            self._give(own, source)
        for found in _made_by_the_user(reach):
            self._give(own, self._acquire(found.name, found.generator), is_in_table=found.is_in_table)
        return own

    def switch_to(self, own: RandomStates) -> None:
        self._notice_numpy()
        self._current = own
        own.enter()

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Around a call's import of one of the user's modules, which may seed generators alike on every rank."""
        before = _global_positions()
        yield
        self._notice_numpy()
        self._add_generators_of([module])
        if own := self._current:
            seeded = (name for name, position in _global_positions().items() if position != before.get(name))
            own.branch(name for name in seeded if name in own.streams and own.streams[name].label)
            own.enter()

    def close(self) -> None:
        for key, source in list(_sources.items()):
            source.users.discard(self)
            if not source.users:
                generators.set_state(source.generator, source.final)
                del _sources[key], copying.not_copied[key]

    def _acquire(self, name: str, generator: Any) -> Source:
        if id(generator) not in _sources:
            namesakes = sum(source.name.partition(" ")[0] == name for source in _sources.values())
            _sources[id(generator)] = Source(f"{name} ({namesakes})" if namesakes else name, generator)
            copying.not_copied[id(generator)] = generator
        _sources[id(generator)].users.add(self)
        return _sources[id(generator)]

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
        source = self._common[id(generator)] = self._acquire(name, generator)
        for own in self._instances:
            self._give(own, source)
        return source

    def _give(self, own: RandomStates, source: Source, *, is_in_table: bool = False) -> None:
        is_first = self._instances[own] == self._first_users.get(id(source.generator), self._first_filter)
        own.streams[source.name] = Stream(source, None if is_first or is_in_table else own.label)


def branch_all(reach: Reach, label: object) -> None:
    own = (found.generator for found in _made_by_the_user(reach) if not found.is_in_table)
    for generator in (*generators.global_generators().values(), *own):
        generators.branch(generator, label)


def _global_positions() -> dict[str, tuple[float, ...]]:
    return {name: generators.position(it) for name, it in generators.global_generators().items()}


def _made_by_the_user(reach: Reach) -> list[FoundGenerator]:
    found = reach.generators.values()
    return [it for it in found if generators.has_state(it.generator) and not generators.is_global(it.generator)]


def named_by(reach: Reach) -> set[int]:
    """The ids of the generators that it holds, and of the global ones whose modules it uses."""
    loaded = generators.global_generators().items()
    return {*reach.generators, *(id(generator) for module, generator in loaded if sys.modules[module] in reach.modules)}


def conclude(draws: Iterable[Draw]) -> None:
    """Gets the draws of all ranks, and decides where each generator is after the job."""
    by_source = defaultdict(list)
    for draw in draws:
        by_source[draw.name, draw.start].append(draw)
    for (name, _), drawn in by_source.items():
        if len(same := [draw.instance for draw in drawn if draw.state is not None]) > 1:
            raise TopologyError(
                f'{same[0]} and {same[1]} draw the same numbers from a generator in "{name.partition(" ")[0]}"; '
                "give each of them its own, or hold each generator in a variable of its own"
            )
    for source in _sources.values():
        drawn = by_source.get((source.name, source.start), [])
        if len(drawn) == 1 and drawn[0].state is not None:
            source.final = drawn[0].state
        elif drawn:
            source.begin("after the job")
            source.final = generators.get_state(source.generator)


def names_by_id() -> dict[int, str]:
    loaded = {id(generator): name for name, generator in generators.global_generators().items()}
    return loaded | {key: source.name for key, source in _sources.items()}


def generator_named(name: str) -> Any:
    if name in generators.GLOBAL:
        importlib.import_module(name)
        return generators.global_generators()[name]
    for source in _sources.values():
        if source.name == name:
            return source.generator
    raise InputError(f'the saved state holds the random generator "{name}", which the job no longer has')
