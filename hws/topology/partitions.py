"""Makes the streams into a filter obey its `partitioned_by`: gives a route to those with none, and checks the others.

Records of one key meet at one instance if every stream is labeled by the same parts of that key. What only the
records can tell, such as whether a position is a named column, is left to the parts in `hws.streams.keyed`.

A key is one field or a list of fields, and a field is a name or a position. No key at all means field 0. The route
sees records before the decoders and the filter sees them after, so the two may have different terms for one field.
"""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hws.errors import InputError, TopologyError, suggest
from hws.filter import Filter, Partition
from hws.streams import encoders, keyed, routes
from hws.topology import registry, stages
from hws.topology.blame import Faults, blame
from hws.topology.model import FilterSpec, Graph, StreamSpec, Use
from hws.topology.order import is_ordered, sort_filters, with_orders_kept
from hws.values import checked_fields, listed

Field = int | str
#: The class and the options of a route that goes by the key in some way of its own.
OwnRoute = tuple[type, dict[str, Any]]

_PARTIAL_REMEDY = "set partial = true on the filter if each instance is meant to answer for its own records"


class Label(NamedTuple):
    """What a route goes by. Two streams agree on the instance of every key if their labels are equal."""

    #: Positions in the filter's key.
    parts: tuple[int, ...]
    #: A list of one field is hashed otherwise than the bare field.
    is_list: bool
    own_route: OwnRoute | None = None

    @classmethod
    def of_whole(cls, key: Any) -> Label:
        return cls(tuple(range(len(fields_of(key)))), _is_list(key))

    def key_from(self, fields: list[Field]) -> Field | list[Field]:
        """The `key` for a stream with this label, in which the filter's key has these fields."""
        return [fields[part] for part in self.parts] if self.is_list else fields[self.parts[0]]


def _is_list(key: Any) -> bool:
    return isinstance(key, list | tuple)


def fields_of(key: Any) -> list[Field]:
    if key is None:
        return [0]
    return list(key) if _is_list(key) else [key]


def _describe_key(key: Any) -> str:
    names = [f'"{field}"' if isinstance(field, str) else f"field {field}" for field in fields_of(key)]
    return f"[{', '.join(names)}]" if _is_list(key) else names[0]


def ignores_keys(stream: StreamSpec) -> bool:
    return stream.route_class.arbitrary or stream.route_class.broadcast


def _is_labeled(stream: StreamSpec) -> bool:
    """A user's route is taken at its word, if the stream says which key it goes by."""
    return not ignores_keys(stream) and (stream.key is not None or stream.route_class.keyed)


def _own_route(stream: StreamSpec) -> OwnRoute | None:
    assert stream.route
    return None if stream.route_class.keyed else (stream.route.cls, stream.route.options)


def _has_uncertain_label(stream: StreamSpec) -> bool:
    """Whether it is labeled by some part of the key, and only its records tell which."""
    if not (stream.route and stream.route_class.verifies_key):
        return False
    return any(len(fields) > 1 for fields in stream.route.options["allowed"])


def _decoders_may_change_keys(stream: StreamSpec) -> bool:
    return not all(use.cls is encoders.Regex or _selected_fields(use) for use in stream.decoders)


def _takes_filters_key(stream: StreamSpec, wanted: list[Field]) -> bool:
    """Whether the stream names no key, and so can be given the one field that is `wanted`."""
    return stream.key is None and len(wanted) == 1 and not _own_route(stream) and not _decoders_may_change_keys(stream)


def _may_be_same(one: Field, other: Field) -> bool:
    """True for a name and a position, and for positions that count from opposite ends."""
    if isinstance(one, int) and isinstance(other, int):
        return (one < 0) != (other < 0)
    return type(one) is not type(other)


def _selected_fields(decoder: Use) -> list[Field] | None:
    fields = decoder.options.get("fields") if decoder.cls is encoders.SelectFields else None
    return list(fields) if isinstance(fields, list | tuple) else None


def add_routes(graph: Graph, before: Graph, faults: Faults) -> Graph:
    """Reads the declarations of the filters that are new since `before`, and completes the new streams."""
    graph = stages.add_stages(graph, before, faults)
    filters = dict(graph.filters)
    for name in [name for name in filters if name not in before.filters]:
        spec = filters[name]
        filters[name] = replace(spec, instances=1)  # If its key cannot be had, no missing route is a further fault.
        with faults:
            filters[name] = replace(spec, partitions=_declared_partitions(graph, spec))
    graph = replace(graph, filters=filters)
    running = {stream.name for stream in before.streams}
    partitioned = (_PartitionedInputs(graph, spec) for spec in filters.values() if spec.partitions)
    graph = graph.with_streams(it.complete(one) for it in partitioned for one in it.streams if one.name not in running)
    return with_orders_kept(_with_free_routes(graph, running), running)


def check_routes(graph: Graph, spec: FilterSpec, faults: Faults) -> None:
    """Notes each stream into the filter that could part the records of one key."""
    if spec.partitions and spec.instances != 1 and not spec.partial:
        inputs = _PartitionedInputs(graph, spec)
        for stream in inputs.streams:
            with faults:
                inputs.check(stream)


def check_keys_can_move(graph: Graph, spec: FilterSpec) -> None:
    """In a rescale, each new instance takes over the keys that it `owns`."""
    if not spec.partitions or spec.partial:
        return
    inputs, refusal = _PartitionedInputs(graph, spec), f'"{spec.name}" cannot be rescaled'
    has_key = any(fields_of(it.key) for it in spec.partitions.values())
    if inputs.is_replicated and (has_key or stages.planning_of(graph, spec).takes_tables):
        raise TopologyError(f'{refusal}: its port "{inputs.copied_port}" is broadcast, so its state is not by key')
    for stream in inputs.keyed:
        if not spec.use.overrides(Filter, "rescale"):
            raise TopologyError(f"{refusal}: its state is by key, and the class has no rescale(states)")
        key = inputs.partition(stream).key
        has_whole_key = inputs.label == Label.of_whole(key) and not _has_uncertain_label(stream)
        if spec.instances != 1 and not has_whole_key:
            raise TopologyError(f'{refusal}: "{stream.name}" is not labeled by the whole key, {_describe_key(key)}')


def _with_free_routes(graph: Graph, running: Collection[str]) -> Graph:
    """Routes the streams into filters that say `any_instance`. Producers come first, as their order counts."""
    for name in sort_filters(graph):
        if getattr(graph.filters[name].use.cls, "any_instance", False):
            unrouted = [it for it in graph.into(name) if it.source and not it.route and it.name not in running]
            graph = graph.with_streams([_changed(it, _free_route(graph, it)) for it in unrouted if it.key is None])
    return graph


def _free_route(graph: Graph, stream: StreamSpec) -> dict[str, Any]:
    """One that keeps the producer's order, if it has one, or else keeps records on their rank if all have work."""
    producer, consumer = (graph.filters[name] for name in stream.filters())
    if is_ordered(graph, producer.name) and not stages.is_stage(consumer.name):
        if producer.instances == consumer.instances and producer.cores == consumer.cores:
            return {"route": Use(routes.Paired, {}, stream.where)}
        return {"route": Use(keyed.LabeledIfSeveral, {}, stream.where), "key": []}
    is_local = producer.instances == consumer.instances == "all"
    return {"route": Use(routes.Local if is_local else routes.RoundRobin, {}, stream.where)}


def _changed(stream: StreamSpec, changes: dict[str, Any]) -> StreamSpec:
    written = {name: getattr(stream, name) for name in changes} | (stream.written or {})
    return replace(stream, **changes, written=written) if changes else stream


def _declared_partitions(graph: Graph, spec: FilterSpec) -> dict[str, Partition]:
    declared = inspect.getattr_static(spec.use.cls, "partitioned_by")
    if declared is vars(Filter)["partitioned_by"]:
        return {}
    with blame(spec.where):
        if hasattr(declared, "__get__"):
            declared = stages.planning_of(graph, spec).filter.partitioned_by
        if not isinstance(declared, Mapping):
            raise InputError('partitioned_by is a dict such as {"in": "town"}, or a property that gives one')
        partitions = {port: it if isinstance(it, Partition) else Partition(it) for port, it in declared.items()}
        ports = listed(getattr(spec.use.cls, "inputs", None) or list(partitions))
        for port, partition in partitions.items():
            if port not in ports:
                raise InputError(f'partitioned_by names the port "{port}", which is no input; {suggest(port, ports)}')
            if fields_of(partition.key):
                checked_fields(f'partitioned_by["{port}"]', fields_of(partition.key))
        if len({len(fields_of(partition.key)) for partition in partitions.values()}) > 1:
            raise InputError("the keys in partitioned_by must have as many fields as each other")
    return partitions


class _PartitionedInputs:
    """The streams into the ports that one filter has declared."""

    def __init__(self, graph: Graph, spec: FilterSpec) -> None:
        self.graph, self.spec = graph, spec
        self.streams = [stream for stream in graph.into(spec.name) if _input_port(stream) in spec.partitions]
        copied = [it for it in self.streams if it.route_class.broadcast and self.partition(it).may_broadcast]
        #: The one port whose records may go to every instance.
        self.copied_port = _input_port(copied[0]) if copied else None
        into_copied = [it for it in self.streams if _input_port(it) == self.copied_port]
        #: True if every instance has all of that port, so that the other ports' records may go anywhere.
        self.is_replicated = bool(copied) and all(it.route_class.broadcast or not it.route for it in into_copied)
        #: The streams that must be labeled, all in the same way.
        self.keyed = [stream for stream in self.streams if self._needs_label(stream)]
        self.label = self._common_label()

    def partition(self, stream: StreamSpec) -> Partition:
        return self.spec.partitions[_input_port(stream)]

    def check(self, stream: StreamSpec) -> None:
        key = self.partition(stream).key
        if stream.route_class.broadcast:
            if _input_port(stream) != self.copied_port:
                repeats = f'"broadcast" would have every instance of "{self.spec.name}" answer for the same records'
                gain = f" to label by {_describe_key(key)}" if fields_of(key) else ""
                raise TopologyError(f"{stream.where}.route: {repeats}; leave out the route{gain}, or {_PARTIAL_REMEDY}")
        elif stream in self.keyed and (problem := self._problem(stream)):
            records = f"all records with the same {_describe_key(key)}" if fields_of(key) else "all its records"
            needs = f'"{self.spec.name}" has instances = {self.spec.instances!r}, and needs {records} at one of them'
            raise TopologyError(f"{stream.where}: {needs}, but {problem}, or {_PARTIAL_REMEDY}")

    def _problem(self, stream: StreamSpec) -> str | None:
        """What is wrong with the stream's label, if anything, and the remedy."""
        leave_out = 'leave out "route" and "key"'
        if self._wanted(stream) is None:
            return "the route sees only text, before it is read as JSON; read it in a filter before this one"
        if not stream.route:
            return 'the stream has no route; give it route = "labeled"'
        if not _is_labeled(stream):
            if ignores_keys(stream):
                return f"the stream's route takes no notice of that; {leave_out}"
            return f'{stream.route.cls.__name__} may not see to that; give the stream the "key" that it goes by'
        if not all(self._candidates(stream)):
            return f"the stream is labeled by {_describe_key(stream.key)}; {leave_out}"
        if not self._fits(stream) or (_has_uncertain_label(stream) and len(self.keyed) > 1):
            others = ", ".join(f'"{other.name}"' for other in self.keyed if other is not stream)
            return f"the label {_describe_key(stream.key)} differs from that of {others}; {leave_out} on all of them"
        return None

    def _needs_label(self, stream: StreamSpec) -> bool:
        partition = self.partition(stream)
        if self.is_replicated or stream.route_class.broadcast:
            return False
        if partition.mergeable:
            return self._reaches_one_output([self.spec.name])
        if partition.only_if_producer_broadcasts and stream.route:
            if not stream.source or self.graph.filters[stream.source.filter].instances == 1:
                return False
            feeding = self.graph.into(stream.source.filter)
            return any(
                it.route_class.broadcast and _input_port(it) == partition.only_if_producer_broadcasts for it in feeding
            )
        return True

    def _reaches_one_output(self, path: list[str]) -> bool:
        """Whether what the last filter of `path` sends gets to one output, with no filter that could merge it."""
        for stream in self.graph.out_of(path[-1]):
            if stream.write and "{instance" not in str(stream.write.options.get("path")):
                return True
            if stream.target and stream.target.filter not in path:
                consumer = self.graph.filters[stream.target.filter]
                is_shared_out = not stream.route or stream.route_class.arbitrary or stream.route_class.paired
                cannot_merge = is_shared_out and consumer.instances != 1 and not consumer.partitions
                if cannot_merge and self._reaches_one_output([*path, consumer.name]):
                    return True
        return False

    def _wanted(self, stream: StreamSpec) -> list[Field] | None:
        """The filter's key as the route sees it. None if it cannot be seen there."""
        fields = fields_of(key := self.partition(stream).key)
        for use in reversed(stream.decoders):
            if use.cls is encoders.FromJson and fields and key is not None:
                return None
            if kept := _selected_fields(use):
                fields = [kept[it] if isinstance(it, int) and -len(kept) <= it < len(kept) else it for it in fields]
        return fields

    def _candidates(self, stream: StreamSpec) -> list[list[int]]:
        """For each field of the stream's key, the positions in the filter's key that it may stand for."""
        wanted, may_change = self._wanted(stream) or [], _decoders_may_change_keys(stream)
        if _takes_filters_key(stream, wanted):
            return [[0]]

        def parts_for(field: Field) -> list[int]:
            if field in wanted:
                return [wanted.index(field)]
            return [part for part, other in enumerate(wanted) if may_change or _may_be_same(field, other)]

        return [parts_for(field) for field in fields_of(stream.key)]

    def _common_label(self) -> Label | None:
        """The label for all streams: that of the one whose fields are least in doubt.

        A field that may be several parts of the filter's key is taken for the part at its own position.
        """
        labeled = [stream for stream in self.keyed if _is_labeled(stream) and all(self._candidates(stream))]
        if not labeled:
            return Label.of_whole(self.partition(self.keyed[0]).key) if self.keyed else None
        stream = min(labeled, key=lambda it: any(len(parts) > 1 for parts in self._candidates(it)))
        parts = tuple(at if at in parts else parts[0] for at, parts in enumerate(self._candidates(stream)))
        return Label(parts, _is_list(stream.key), _own_route(stream))

    def _fits(self, stream: StreamSpec) -> bool:
        """Whether the stream's label may be the common one."""
        assert self.label
        candidates = self._candidates(stream)
        return (
            (_is_list(stream.key), _own_route(stream)) == (self.label.is_list, self.label.own_route)
            and len(candidates) == len(self.label.parts)
            and all(part in possible for part, possible in zip(self.label.parts, candidates, strict=True))
        )

    def complete(self, stream: StreamSpec) -> StreamSpec:
        """With its route and safeguards filled in."""
        changes: dict[str, Any] = {}
        if not stream.route and stream.key is None:
            changes = self._missing_route(stream)
        if stream in self.keyed and not self.spec.partial:
            routed = replace(stream, **changes)
            if _is_labeled(routed) and self._fits(routed):
                changes |= self._safeguards(routed)
        return _changed(stream, changes)

    def _missing_route(self, stream: StreamSpec) -> dict[str, Any]:
        partition, wanted = self.partition(stream), self._wanted(stream)
        if self.spec.partial and stream.read:
            return {}
        if _input_port(stream) == self._port_to_copy():
            return {"route": Use(routes.Broadcast, {}, stream.where)}
        if self._port_to_copy() or stream not in self.keyed:
            # Any route that makes no copies will do, and a reader shares its files out by itself.
            if stream.read or self.spec.instances == 1:
                return {}
            return {"route": Use(routes.RoundRobin, {}, stream.where)}
        assert self.label
        if wanted is None:
            return {}
        standard = keyed.LabeledIfSeveral if self.spec.instances == 1 else routes.Labeled
        cls, options = self.label.own_route or (standard, {})
        is_default_key = partition.key is None and wanted == [0] and not self.label.is_list
        key = None if is_default_key else self.label.key_from(wanted)
        return {"route": Use(cls, options, stream.where), "key": key} | self._own_parts(stream)

    def _own_parts(self, stream: StreamSpec) -> dict[str, Any]:
        """What the filter's `input_parts` adds. Decoders must get the records that were sent, and so rule that out."""
        is_whole = self.label == Label.of_whole(self.partition(stream).key)
        if stream.decoders or not is_whole:
            return {}
        with blame(self.spec.where):
            parts = stages.planning_of(self.graph, self.spec).input_parts(_input_port(stream))
        if not isinstance(parts, dict):
            return {}
        changes: dict[str, Any] = {}
        if "encoder" in parts:
            changes["encoders"] = (*stream.encoders, registry.part("encoder", parts["encoder"], self.spec.where))
        if "route" in parts:
            changes["route"] = registry.part("route", parts["route"], stream.where)
        return changes

    def _port_to_copy(self) -> str | None:
        """The port to broadcast, if any. Where all records must meet all others, that keeps every instance at work."""
        if self.is_replicated:
            return self.copied_port
        for port, partition in self.spec.partitions.items():
            unrouted = not any(stream.route for stream in self.streams if _input_port(stream) == port)
            if partition.may_broadcast and not fields_of(partition.key) and unrouted:
                return port
        return None

    def _safeguards(self, stream: StreamSpec) -> dict[str, Any]:
        """Changes to a stream whose label may be right, so that the job fails at a record which shows otherwise."""
        assert stream.route and self.label
        key, wanted = self.partition(stream).key, self._wanted(stream)
        if not stream.route_class.keyed or not wanted:
            return {}
        if _decoders_may_change_keys(stream):
            decoded = None if key is None and not self.label.is_list else self.label.key_from(fields_of(key))
            return {"decoders": (*stream.decoders, Use(keyed.KeyGuard, {"key": decoded}, stream.where))}
        if set(fields_of(stream.key)) <= set(wanted):
            return {}
        if _takes_filters_key(stream, wanted):
            return {"key": wanted[0]}
        allowed = [wanted if len(self.keyed) == 1 else [wanted[part]] for part in self.label.parts]
        options = {"allowed": allowed, "always": self.spec.instances != 1}
        return {"route": Use(keyed.VerifiedLabeled, options, stream.route.where)}


def _input_port(stream: StreamSpec) -> str:
    assert stream.target
    return stream.target.name
