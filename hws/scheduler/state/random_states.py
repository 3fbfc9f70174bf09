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
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hws.errors import InputError, TopologyError
from hws.support import copying, generators

#: The name under which a checkpoint holds an instance's states.
HOLDER = "the random generators"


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

    def leave(self) -> None:
        self.state = generators.get_state(self.source.generator)

    def arrive(self) -> None:
        generator, self.source.current = self.source.generator, self
        if self.start:
            generators.set_state(generator, self.state)
        else:
            self.source.begin(self.label)
            self.start = generators.position(generator)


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
        #: The global generators whose modules its code uses.
        self.named: set[str] = set()

    def add(self, source: Source, *, is_original: bool = False) -> None:
        self.streams[source.name] = Stream(source, None if is_original else self.label)

    def enter(self) -> None:
        arriving = [stream for stream in self.streams.values() if stream.source.current is not stream]
        # All are read before any is written, since two generators may have their bits in common.
        for stream in arriving:
            if stream.source.current:
                stream.source.current.leave()
        for stream in arriving:
            stream.arrive()

    def read(self) -> Iterator[tuple[str, Any]]:
        """A call may just have loaded NumPy's global generator, which then has no stream yet."""
        held = {name: stream.source.generator for name, stream in self.streams.items()}
        loaded = generators.global_generators() if "random" in held else {}
        return ((name, generators.get_state(generator)) for name, generator in (loaded | held).items())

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


def acquire(user: object, name: str, generator: Any) -> Source:
    if id(generator) not in _sources:
        namesakes = sum(source.name.partition(" ")[0] == name for source in _sources.values())
        _sources[id(generator)] = Source(f"{name} ({namesakes})" if namesakes else name, generator)
    _sources[id(generator)].users.add(user)
    copying.not_copied[id(generator)] = generator
    return _sources[id(generator)]


def release(user: object) -> None:
    for key, source in list(_sources.items()):
        source.users.discard(user)
        if not source.users:
            generators.set_state(source.generator, source.final)
            del _sources[key], copying.not_copied[key]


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


#: By the generator's id. They are for the whole process, since simulated ranks share one.
_sources: dict[int, Source] = {}
