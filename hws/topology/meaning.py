"""Streams by meaning: ports say what they carry, and a consumer subscribes to a description."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hws.errors import TopologyError, suggest
from hws.topology.documents import expect, known_keys, listed, parse_toml, read_text, strings
from hws.topology.model import Description, Graph, Port, StreamSpec


def read_shared_types(document: Mapping[str, Any], file: str) -> dict[str, Description]:
    types: dict[str, Description] = {}
    for name in listed(document.get("types_from", [])):
        path = str(Path(file).parent / expect(name, str, f"{file}: types_from"))
        shared = parse_toml(path, read_text(path))
        known_keys(shared, ["types"], f"{path}: ")
        types = parse_types(shared, path, types)
    return types


def parse_types(document: Mapping[str, Any], file: str, known: Mapping[str, Description]) -> dict[str, Description]:
    types = dict(known)
    for name, table in expect(document.get("types", {}), dict, f"{file}: types").items():
        where = f"{file}: types.{name}"
        known_keys(expect(table, dict, where), ("fields", "tags"), f"{where}.")
        described = parse_description({**table, "type": name}, where, {})
        if types.setdefault(name, described) != described:
            raise TopologyError(f"{where}: is already defined otherwise, as {types[name]}")
    return types


def parse_description(value: Any, where: str, types: Mapping[str, Description]) -> Description:
    """A type that is defined brings its fields and tags."""
    table = {"type": value} if isinstance(value, str) else expect(value, dict, where)
    known_keys(table, ("type", "fields", "tags"), f"{where}.")
    name = expect(table["type"], str, f"{where}.type") if "type" in table else None
    base = types.get(name or "", Description())
    fields, tags = (strings(table.get(key, []), f"{where}.{key}") for key in ("fields", "tags"))
    if not (name or fields or tags):
        raise TopologyError(f"{where}: needs a type, fields or tags")
    return Description(name, tuple(dict.fromkeys(base.fields + fields)), tuple(dict.fromkeys(base.tags + tags)))


def join_subscribers(graph: Graph) -> Graph:
    """Adds a stream from each matching port that the subscriber is not joined to yet, but not from itself."""
    streams = list(graph.streams)
    joined = {(stream.source, stream.target) for stream in streams}
    offers = {Port(name, port): offer for name, spec in graph.filters.items() for port, offer in spec.carries.items()}
    for subscription in (stream for stream in graph.streams if stream.subscribe):
        target = subscription.target
        for port, offer in offers.items():
            is_new = (port, target) not in joined and port.filter not in subscription.filters()
            if is_new and offer.satisfies(subscription.subscribe):
                joined.add((port, target))
                streams.append(replace(subscription, name=f"{port} -> {target}", source=port, subscribe=None))
    return replace(graph, streams=tuple(streams))


def check_fields(graph: Graph, stream: StreamSpec) -> None:
    """Encoders and decoders may add fields, so a stream that has any is taken on trust."""
    if not (stream.source and stream.target) or stream.encoders or stream.decoders:
        return
    offered = graph.filters[stream.source.filter].carries.get(stream.source.name, Description()).fields
    for field in graph.filters[stream.target.filter].needs.get(stream.target.name, ()):
        if offered and field not in offered:
            problem = f'{stream.target} needs the field "{field}", which {stream.source} does not carry'
            raise TopologyError(f"{stream.where}: {problem}; {suggest(field, offered)}")
