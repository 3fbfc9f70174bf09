"""A checked topology. Every piece keeps `where`, the file and key that it came from, for messages."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hws.filter import Filter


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

    def overrides(self, base: type, method: str) -> bool:
        return getattr(self.cls, method) is not getattr(base, method)


@dataclass(frozen=True)
class FilterSpec:
    name: str
    use: Use
    where: str
    instances: int | str = 1
    place: str = "pack"
    beside: str | None = None
    cores: int = 1
    #: Stands for the file at one end of a stream, rather than for a filter of the user's.
    hidden: bool = False

    @property
    def takes_records(self) -> bool:
        return self.use.overrides(Filter, "process") or self.use.overrides(Filter, "process_records")


@dataclass(frozen=True)
class StreamSpec:
    """Has a `source` or a `read`, and a `target` or a `write`."""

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


@dataclass(frozen=True)
class Graph:
    name: str
    file: str
    params: dict[str, Any] = field(default_factory=dict)
    filters: dict[str, FilterSpec] = field(default_factory=dict)
    streams: tuple[StreamSpec, ...] = ()

    def into(self, name: str) -> list[StreamSpec]:
        return [stream for stream in self.streams if stream.target and stream.target.filter == name]

    def out_of(self, name: str) -> list[StreamSpec]:
        return [stream for stream in self.streams if stream.source and stream.source.filter == name]
