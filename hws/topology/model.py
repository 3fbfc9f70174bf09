"""A checked topology. Every piece keeps `where`, the file and key that it came from, for messages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hws.filter import Filter, Partition
from hws.parts import Route
from hws.streams.routes import RoundRobin

#: The port of a filter that has `on_failure = "collect"`.
FAILURES = "failures"


class Port(NamedTuple):
    filter: str
    name: str

    def __str__(self) -> str:
        return f"{self.filter}.{self.name}"


@dataclass(frozen=True)
class Use:
    """A class with the keyword arguments of its constructor."""

    cls: type
    options: dict[str, Any]
    where: str
    #: Where the files that its options name are looked for.
    folder: Path | None = None

    def overrides(self, base: type, method: str) -> bool:
        return getattr(self.cls, method) is not getattr(base, method)

    def _digested_as(self) -> tuple[type, dict[str, Any]]:
        """For `digests.of_value`: where a class is named does not change what it does."""
        return self.cls, self.options


@dataclass(frozen=True)
class Description:
    """What a port carries, or what a subscriber wants."""

    type: str | None = None
    fields: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    def satisfies(self, wanted: Description | None) -> bool:
        if wanted is None or wanted.type not in (None, self.type):
            return False
        return set(wanted.fields) <= set(self.fields) and set(wanted.tags) <= set(self.tags)

    def __str__(self) -> str:
        clauses = [f'type "{self.type}"'] if self.type else []
        if self.fields:
            clauses.append(f"fields {', '.join(self.fields)}")
        if self.tags:
            clauses.append(f"tags {', '.join(self.tags)}")
        return "; ".join(clauses)


@dataclass(frozen=True)
class FailurePolicy:
    """What happens when a filter's call fails. The fields are keys of the filter's table."""

    on_failure: str = "fail"
    retries: int = 0
    #: A count of records if it is an int, and otherwise a share of them.
    max_failures: int | float | None = None
    isolate: bool = False
    timeout: float | None = None

    @property
    def collects(self) -> bool:
        return self.on_failure == "collect"

    @property
    def is_default(self) -> bool:
        return self == FailurePolicy()


@dataclass(frozen=True)
class FilterSpec:
    name: str
    use: Use
    where: str
    instances: int | str = 1
    place: str = "pack"
    beside: str | None = None
    cores: int = 1
    #: True if it stands for the file at one end of a stream, and is no filter of the user's.
    hidden: bool = False
    #: By output port: what it offers to subscribers.
    carries: dict[str, Description] = field(default_factory=dict)
    #: By input port: the fields that its records must have.
    needs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: By input port: what the class's `partitioned_by` declares.
    partitions: dict[str, Partition] = field(default_factory=dict)
    #: True if each instance is meant to answer for its own records, so any route will do.
    partial: bool = False
    failures: FailurePolicy = FailurePolicy()
    #: The user's file and line, if a flow made it.
    origin: str | None = None

    @property
    def generates(self) -> bool:
        return self.use.overrides(Filter, "generate")

    @property
    def takes_records(self) -> bool:
        return self.use.overrides(Filter, "process") or self.use.overrides(Filter, "process_records")


@dataclass(frozen=True)
class StreamSpec:
    """Has a `source` or a `read`, and a `target` or a `write`.

    A subscription has `subscribe` instead of a source. It is copied for each port that matches.
    """

    name: str
    where: str
    source: Port | None = None
    target: Port | None = None
    read: Use | None = None
    write: Use | None = None
    route: Use | None = None
    key: Any = None
    encoders: tuple[Use, ...] = ()
    codecs: tuple[Use, ...] = ()
    decoders: tuple[Use, ...] = ()
    transport: str | Use = "auto"
    after: tuple[str, ...] = ()
    subscribe: Description | None = None
    #: What the topology had for each key that the consumer's `partitioned_by` has since filled in.
    written: dict[str, Any] | None = None
    #: Of a stream that a flow made: whether its records are to keep the order that they have.
    keeps_order: bool | None = None

    @property
    def has_implied_route(self) -> bool:
        return self.route is not None and self.as_written().route is None

    @property
    def route_class(self) -> type[Route]:
        """For what the route declares. A stream that names none deals its records out."""
        return self.route.cls if self.route else RoundRobin

    def as_written(self) -> StreamSpec:
        return replace(self, **self.written, written=None) if self.written else self

    def filters(self) -> list[str]:
        return [port.filter for port in (self.source, self.target) if port]


@dataclass(frozen=True)
class Graph:
    name: str
    file: str
    params: dict[str, Any] = field(default_factory=dict)
    filters: dict[str, FilterSpec] = field(default_factory=dict)
    streams: tuple[StreamSpec, ...] = ()
    #: The description, as plain data, of the workflow that was compiled to this graph, if one was.
    #: A workflow resumes from its own store of results, and not from the engine's checkpoints.
    workflow: dict[str, Any] | None = None
    types: dict[str, Description] = field(default_factory=dict)

    def ports_of(self, name: str) -> dict[str, tuple[str, ...]]:
        """The `inputs` and `outputs` that have streams."""
        inputs = (stream.target.name for stream in self.into(name) if stream.target)
        outputs = (stream.source.name for stream in self.out_of(name) if stream.source)
        return {"inputs": tuple(dict.fromkeys(inputs)), "outputs": tuple(dict.fromkeys(outputs))}

    def with_streams(self, changed: Iterable[StreamSpec]) -> Graph:
        """These take the places of the streams of their names."""
        by_name = {stream.name: stream for stream in changed}
        return replace(self, streams=tuple(by_name.get(it.name, it) for it in self.streams)) if by_name else self

    def into(self, name: str) -> list[StreamSpec]:
        return list(self._streams_at.get(("target", name), ()))

    def out_of(self, name: str) -> list[StreamSpec]:
        return list(self._streams_at.get(("source", name), ()))

    @cached_property
    def _streams_at(self) -> dict[tuple[str, str], list[StreamSpec]]:
        """By the kind of end and the filter there."""
        found: dict[tuple[str, str], list[StreamSpec]] = {}
        for stream in self.streams:
            for end, port in (("source", stream.source), ("target", stream.target)):
                if port:
                    found.setdefault((end, port.filter), []).append(stream)
        return found
