"""Holds the streams into a filter to its `partitioned_by`: gives a route to those with none, and checks the others.

Records of one key meet at one instance if every stream is labeled by the same parts of that key. What only the
records can tell, such as whether a position is a named column, is left to the parts in `hws.streams.keyed`.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hws.errors import InputError, TopologyError, suggest
from hws.filter import Filter, Partition
from hws.streams import encoders, keyed, routes
from hws.topology.blame import Faults, blame
from hws.topology.construct import construct
from hws.topology.model import FilterSpec, Graph, StreamSpec, Use
from hws.values import checked_fields, listed

Field = int | str

_PARTIAL = "set partial = true on the filter if each instance is meant to answer for its own records"
_LABELED = (routes.Labeled, keyed.LabeledIfSeveral, keyed.VerifiedLabeled)


class Label(NamedTuple):
    """What a route goes by. Two streams agree on the instance of every key if their labels are equal."""

    #: Positions in the filter's key.
    parts: tuple[int, ...]
    #: A list of one field is hashed otherwise than the bare field.
    is_list: bool
    #: The class and the options of a user's route.
    own_route: tuple[type, dict[str, Any]] | None = None


def add_routes(graph: Graph, before: Graph, faults: Faults) -> Graph:
    """Reads the declarations of the filters that are new since `before`, and completes the new streams."""
    filters = dict(graph.filters)
    for name in [name for name in filters if name not in before.filters]:
        with faults:
            filters[name] = replace(filters[name], partitions=_declared(graph, filters[name]))
    graph = replace(graph, filters=filters)
    running = {stream.name for stream in before.streams}
    completed: dict[str, StreamSpec] = {}
    for spec in filters.values():
        if spec.partitions:
            completed |= _Inputs(graph, spec).completed(running)
    return replace(graph, streams=tuple(completed.get(stream.name, stream) for stream in graph.streams))


def check_routes(graph: Graph, spec: FilterSpec, faults: Faults) -> None:
    if spec.partitions and spec.instances != 1 and not spec.partial:
        inputs = _Inputs(graph, spec)
        for stream in inputs.streams:
            with faults:
                inputs.check(stream)


def check_keys_can_move(graph: Graph, spec: FilterSpec) -> None:
    """In a rescale, each new instance takes over the keys that it `owns`."""
    if not spec.partitions or spec.partial:
        return
    inputs, refusal = _Inputs(graph, spec), f'"{spec.name}" cannot be rescaled'
    for stream in inputs.keyed:
        if not spec.use.overrides(Filter, "rescale"):
            raise TopologyError(f"{refusal}: its state is by key, and the class has no rescale(states)")
        partition = inputs.partition(stream)
        if spec.instances != 1 and (inputs.label != _whole(partition) or _is_loose(stream)):
            raise TopologyError(f'{refusal}: "{stream.name}" is not labeled by the whole key, {_shown(partition.key)}')


def _declared(graph: Graph, spec: FilterSpec) -> dict[str, Partition]:
    declared = inspect.getattr_static(spec.use.cls, "partitioned_by")
    if declared is vars(Filter)["partitioned_by"]:
        return {}
    with blame(spec.where):
        if hasattr(declared, "__get__"):
            context = {"name": spec.name, "log": logging.getLogger(spec.name), **graph.ports_of(spec.name)}
            declared = construct(spec.use, **context).partitioned_by
        if not isinstance(declared, Mapping):
            raise InputError('partitioned_by is a dict such as {"in": "town"}, or a property that gives one')
        partitions = {port: it if isinstance(it, Partition) else Partition(it) for port, it in declared.items()}
        ports = listed(getattr(spec.use.cls, "inputs", None) or list(partitions))
        for port, partition in partitions.items():
            if port not in ports:
                raise InputError(f'partitioned_by names the port "{port}", which is no input; {suggest(port, ports)}')
            if _fields(partition.key):
                checked_fields(f'partitioned_by["{port}"]', _fields(partition.key))
        if len({len(_fields(partition.key)) for partition in partitions.values()}) > 1:
            raise InputError("the keys in partitioned_by must have as many fields as each other")
    return partitions


class _Inputs:
    """The streams into the ports that one filter has declared."""

    def __init__(self, graph: Graph, spec: FilterSpec) -> None:
        self.graph, self.spec = graph, spec
        self.streams = [stream for stream in graph.into(spec.name) if _port(stream) in spec.partitions]
        copied = [_port(it) for it in self.streams if _is_broadcast(it) and self.partition(it).may_broadcast]
        #: The one port whose records may go to every instance.
        self.copied_port = copied[0] if copied else None
        #: Every instance has all of that port, so it does not matter where the other ports' records go.
        self.is_replicated = bool(copied) and all(
            _is_broadcast(stream) or not stream.route for stream in self.streams if _port(stream) == self.copied_port
        )
        self.keyed = [stream for stream in self.streams if self._needs_label(stream)]
        self.label = self._common_label()

    def partition(self, stream: StreamSpec) -> Partition:
        return self.spec.partitions[_port(stream)]

    def completed(self, running: Collection[str]) -> dict[str, StreamSpec]:
        return {stream.name: self._complete(stream) for stream in self.streams if stream.name not in running}

    def check(self, stream: StreamSpec) -> None:
        key = self.partition(stream).key
        needs = f"all records with the same {_shown(key)}" if _fields(key) else "all its records"
        needs = f'"{self.spec.name}" has instances = {self.spec.instances!r}, and needs {needs} at one of them'
        if _is_broadcast(stream):
            if _port(stream) != self.copied_port:
                repeats = f'"broadcast" would have every instance of "{self.spec.name}" answer for the same records'
                remedy = f"leave out the route{f' to label by {_shown(key)}' if _fields(key) else ''}"
                raise TopologyError(f"{stream.where}.route: {repeats}; {remedy}, or {_PARTIAL}")
        elif stream in self.keyed and (problem := self._problem(stream)):
            raise TopologyError(f"{stream.where}: {needs}, but {problem}, or {_PARTIAL}")

    def _problem(self, stream: StreamSpec) -> str | None:
        """With a remedy."""
        leave_out = 'leave out "route" and "key"'
        if self._wanted(stream) is None:
            return "the route sees only text, before it is read as JSON; read it in a filter before this one"
        if not stream.route:
            return 'the stream has no route; give it route = "labeled"'
        if not _has_key(stream):
            if stream.route.cls in routes.KEYLESS:
                return f"the stream's route takes no notice of that; {leave_out}"
            return f'{stream.route.cls.__name__} may not see to that; give the stream the "key" that it goes by'
        if not all(self._candidates(stream)):
            return f"the stream is labeled by {_shown(stream.key)}; {leave_out}"
        if not self._fits(stream) or (_is_loose(stream) and len(self.keyed) > 1):
            others = ", ".join(f'"{other.name}"' for other in self.keyed if other is not stream)
            return f"the label {_shown(stream.key)} differs from that of {others}; {leave_out} on all of them"
        return None

    def _needs_label(self, stream: StreamSpec) -> bool:
        partition = self.partition(stream)
        if self.is_replicated or _is_broadcast(stream):
            return False
        if partition.mergeable:
            writers = [it.write for it in self.graph.out_of(self.spec.name) if it.write]
            return any("{instance" not in str(writer.options.get("path")) for writer in writers)
        if partition.only_if_producer_broadcasts and stream.route:
            if not stream.source or self.graph.filters[stream.source.filter].instances == 1:
                return False
            feeding = self.graph.into(stream.source.filter)
            return any(_is_broadcast(it) and _port(it) == partition.only_if_producer_broadcasts for it in feeding)
        return True

    def _wanted(self, stream: StreamSpec) -> list[Field] | None:
        """The filter's key as the route sees it, which is before the decoders. None if it cannot be seen there."""
        fields = _fields(self.partition(stream).key)
        for use in reversed(stream.decoders):
            if use.cls is encoders.FromJson and fields and self.partition(stream).key is not None:
                return None
            if kept := _selected(use):
                fields = [kept[it] if isinstance(it, int) and -len(kept) <= it < len(kept) else it for it in fields]
        return fields

    def _candidates(self, stream: StreamSpec) -> list[list[int]]:
        """For each field of the stream's key, the parts of the filter's key that it may be."""
        wanted = self._wanted(stream) or []
        if _takes_filters_key(stream, wanted):
            return [[0]]
        return [
            [wanted.index(field)]
            if field in wanted
            else [part for part, other in enumerate(wanted) if _may_change_keys(stream) or _may_be_same(field, other)]
            for field in _fields(stream.key)
        ]

    def _common_label(self) -> Label | None:
        """That of the stream that leaves the least doubt. A field in doubt is taken for the part at its place."""
        labeled = [stream for stream in self.keyed if _has_key(stream) and all(self._candidates(stream))]
        if not labeled:
            return _whole(self.partition(self.keyed[0])) if self.keyed else None
        stream = min(labeled, key=lambda it: any(len(parts) > 1 for parts in self._candidates(it)))
        parts = tuple(at if at in parts else parts[0] for at, parts in enumerate(self._candidates(stream)))
        return Label(parts, _is_list(stream.key), _own_route(stream))

    def _fits(self, stream: StreamSpec) -> bool:
        assert self.label
        candidates = self._candidates(stream)
        return (
            (_is_list(stream.key), _own_route(stream)) == (self.label.is_list, self.label.own_route)
            and len(candidates) == len(self.label.parts)
            and all(part in possible for part, possible in zip(self.label.parts, candidates, strict=True))
        )

    def _complete(self, stream: StreamSpec) -> StreamSpec:
        changes: dict[str, Any] = {}
        if not stream.route and stream.key is None:
            changes = self._missing_route(stream)
        if stream in self.keyed and not self.spec.partial:
            routed = replace(stream, **changes)
            if _has_key(routed) and self._fits(routed):
                changes |= self._safeguards(routed)
        written = {name: getattr(stream, name) for name in changes}
        return replace(stream, **changes, written=written) if changes else stream

    def _missing_route(self, stream: StreamSpec) -> dict[str, Any]:
        partition, wanted = self.partition(stream), self._wanted(stream)
        if self.spec.partial and stream.read:
            return {}
        if _port(stream) == self._port_to_copy():
            return {"route": Use(routes.Broadcast, {}, stream.where)}
        if self._port_to_copy() or stream not in self.keyed:
            # Any route that makes no copies will do, and a reader shares its files out by itself.
            return (
                {} if stream.read or self.spec.instances == 1 else {"route": Use(routes.RoundRobin, {}, stream.where)}
            )
        assert self.label
        if wanted is None:
            return {}
        cls, options = self.label.own_route or (
            keyed.LabeledIfSeveral if self.spec.instances == 1 else routes.Labeled,
            {},
        )
        key = None if partition.key is None and wanted == [0] and not self.label.is_list else _key(wanted, self.label)
        return {"route": Use(cls, options, stream.where), "key": key}

    def _port_to_copy(self) -> str | None:
        """Where all records must meet all others, copying one port keeps every instance at work."""
        if self.is_replicated:
            return self.copied_port
        for port, partition in self.spec.partitions.items():
            unrouted = not any(stream.route for stream in self.streams if _port(stream) == port)
            if partition.may_broadcast and not _fields(partition.key) and unrouted:
                return port
        return None

    def _safeguards(self, stream: StreamSpec) -> dict[str, Any]:
        """What a stream whose label may be right needs, so that it either is or fails."""
        assert stream.route and self.label
        key, wanted = self.partition(stream).key, self._wanted(stream)
        if stream.route.cls not in _LABELED or not wanted:
            return {}
        if _may_change_keys(stream):
            decoded = None if key is None and not self.label.is_list else _key(_fields(key), self.label)
            return {"decoders": (*stream.decoders, Use(keyed.KeyGuard, {"key": decoded}, stream.where))}
        if set(_fields(stream.key)) <= set(wanted):
            return {}
        if _takes_filters_key(stream, wanted):
            return {"key": wanted[0]}
        allowed = [wanted if len(self.keyed) == 1 else [wanted[part]] for part in self.label.parts]
        options = {"allowed": allowed, "always": self.spec.instances != 1}
        return {"route": Use(keyed.VerifiedLabeled, options, stream.route.where)}


def _port(stream: StreamSpec) -> str:
    assert stream.target
    return stream.target.name


def _fields(key: Any) -> list[Field]:
    return [0] if key is None else list(key) if _is_list(key) else [key]


def _is_list(key: Any) -> bool:
    return isinstance(key, list | tuple)


def _whole(partition: Partition) -> Label:
    return Label(tuple(range(len(_fields(partition.key)))), _is_list(partition.key))


def _key(fields: list[Field], label: Label) -> Field | list[Field]:
    return [fields[part] for part in label.parts] if label.is_list else fields[label.parts[0]]


def _shown(key: Any) -> str:
    names = [f'"{field}"' if isinstance(field, str) else f"field {field}" for field in _fields(key)]
    return f"[{', '.join(names)}]" if _is_list(key) else names[0]


def _is_broadcast(stream: StreamSpec) -> bool:
    return stream.route is not None and issubclass(stream.route.cls, routes.Broadcast)


def _has_key(stream: StreamSpec) -> bool:
    """A user's route is taken at its word, if the stream says which key it goes by."""
    if stream.route is None or stream.route.cls in routes.KEYLESS:
        return False
    return stream.key is not None or issubclass(stream.route.cls, routes.Labeled)


def _own_route(stream: StreamSpec) -> tuple[type, dict[str, Any]] | None:
    assert stream.route
    return None if stream.route.cls in _LABELED else (stream.route.cls, stream.route.options)


def _takes_filters_key(stream: StreamSpec, wanted: list[Field]) -> bool:
    return stream.key is None and len(wanted) == 1 and not _own_route(stream) and not _may_change_keys(stream)


def _is_loose(stream: StreamSpec) -> bool:
    """It is labeled by some part of the key, and only its records tell which."""
    if not stream.route or stream.route.cls is not keyed.VerifiedLabeled:
        return False
    return any(len(fields) > 1 for fields in stream.route.options["allowed"])


def _may_be_same(one: Field, other: Field) -> bool:
    """A name and a position, or positions from either end."""
    if isinstance(one, int) and isinstance(other, int):
        return (one < 0) != (other < 0)
    return type(one) is not type(other)


def _selected(decoder: Use) -> list[Field] | None:
    fields = decoder.options.get("fields") if decoder.cls is encoders.SelectFields else None
    return list(fields) if isinstance(fields, list | tuple) else None


def _may_change_keys(stream: StreamSpec) -> bool:
    return not all(use.cls is encoders.Regex or _selected(use) for use in stream.decoders)
