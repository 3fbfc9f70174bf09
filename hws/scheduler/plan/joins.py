"""What the planner does for joins, which are the filters with two ports that are split by one key.

- Every instance reads all of a small file, so the other side's rows stay where they are.
- The largest files are read last, so that their rows need not be held until the other sides are complete.
- A condition that a later step has on one side's columns is also tested before the join, in a stage of its own.
- Other joins of tables get the stages of `hws.filters.tables.join_exchange`, which go by the sides' real sizes.

A job that goes on from a checkpoint has the stages that it began with.
"""

import math
import os
import pkgutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hws.objects import user_code
from hws.scheduler.plan.placement import count_instances
from hws.scheduler.plan.schemas import Schemas
from hws.streams import routes
from hws.topology.model import FilterSpec, Graph, Port, StreamSpec, Use
from hws.topology.order import find_cycles, reach, sort_filters
from hws.topology.partitions import fields_of
from hws.topology.stages import planning_of

_EXCHANGE = "hws.filters.tables.join_exchange"
_SMALL_BYTES = 8 << 20
#: The other side must be this many times as large.
_LEAST_RATIO = 4


@dataclass
class JoinStages:
    """Plain data, for broadcasting."""

    #: The names of the streams that every instance reads in full, as their files are small.
    small_sides: set[str] = field(default_factory=set)
    #: The places of the readers that go on only while their rank has nothing else to do.
    read_last: set[str] = field(default_factory=set)
    #: By join, those of its stages.
    instances: dict[str, int | str] = field(default_factory=dict)
    #: By the name of a stream into a join.
    conditions: dict[str, str] = field(default_factory=dict)
    #: By filter that may leave rows out early: the conditions that all its consumers test on its output.
    met: dict[str, list[str]] = field(default_factory=dict)
    #: By join: how many instances its exchange has, and the columns that it uses of each port, where that is known.
    exchanges: dict[str, tuple[int, dict[str, list[str]]]] = field(default_factory=dict)
    #: Tells this job's joins from those of others in a process.
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    #: The ports of joins whose rows count only if they have a partner, and whether the other port is broadcast.
    narrowable: dict[Port, bool] = field(default_factory=dict)
    #: The filters with two ports whose sources are all finite.
    finite: set[str] = field(default_factory=set)

    def token(self, port: Port) -> str:
        """See `hws.filters.tables.fusing.PartnerKeys`."""
        return f"{self.job} {port}"

    def rerouted(self, graph: Graph) -> Graph:
        """Without the routes by key that small sides and exchanges make needless."""
        copying = {stream.filters()[-1] for stream in graph.streams if stream.name in self.small_sides}

        def rerouted(stream: StreamSpec) -> StreamSpec:
            if not (stream.target and (stream.target.filter in copying or stream.target.filter in self.exchanges)):
                return stream
            if stream.name in self.small_sides:
                return replace(stream.as_written(), route=Use(routes.Broadcast, {}, stream.where))
            return replace(stream.as_written(), route=_any_route(graph.filters, stream, stream.target.filter))

        return replace(graph, streams=tuple(map(rerouted, graph.streams)))

    def with_conditions(self, graph: Graph) -> Graph:
        filters, streams = dict(graph.filters), []
        for stream in graph.streams:
            streams += self._tested(stream, filters) if stream.name in self.conditions else [stream]
        return replace(graph, filters=filters, streams=tuple(streams))

    def note_used_columns(self, graph: Graph, schemas: Schemas, wanted: Mapping[str, set[str] | None]) -> None:
        """`wanted` has the columns that are used of each filter's output. No others need travel."""
        for name, (_, used) in self.exchanges.items():
            used |= planning_of(graph, graph.filters[name]).columns_used(schemas[name], wanted.get(name)) or {}

    def with_exchanges(self, graph: Graph) -> Graph:
        for name in (name for name in self.exchanges if name in graph.filters):
            graph = self._with_exchange(graph, graph.filters[name])
        return graph

    def _add_stage(self, filters: dict[str, FilterSpec], join: FilterSpec, title: str, use: str, **options: Any) -> str:
        name, stage = f"{join.name}+{title}", Use(pkgutil.resolve_name(use), options, join.use.where)
        instances = self.instances[join.name]
        filters[name] = FilterSpec(
            name, stage, join.where, instances, beside=join.name, cores=join.cores, origin=join.origin
        )
        return name

    def _tested(self, stream: StreamSpec, filters: dict[str, FilterSpec]) -> list[StreamSpec]:
        """The stream keeps its name and its parts, and leaves the stage."""
        assert stream.target
        join, where = filters[stream.target.filter], self.conditions[stream.name]
        stage = self._add_stage(filters, join, f"where-{stream.target.name}", "hws.filters:Select", where=where)
        target, route = Port(stage, "in"), stream.route
        inward = _any_route(filters, stream, stage)
        if stream.read and not stream.route_class.keyed:  # The reader gives each instance its share, or all.
            inward, route = stream.route, Use(routes.Paired, {}, stream.where)
        name = f"{stream.source or stream.name} -> {target}"
        return [
            StreamSpec(name, stream.where, stream.source, target, stream.read, route=inward),
            replace(stream, source=Port(stage, "out"), read=None, route=route),
        ]

    def _with_exchange(self, graph: Graph, join: FilterSpec) -> Graph:
        filters, (count, used) = dict(graph.filters), self.exchanges[join.name]
        streams = [it for it in graph.streams if not (it.target and it.target.filter == join.name)]
        copyable = [side for side, partition in join.partitions.items() if partition.may_broadcast]
        has_key = any(fields_of(partition.key) for partition in join.partitions.values())
        options = {"count": count, "copyable": copyable, "has_key": has_key}
        choose = self._add_stage(filters, join, "choose", f"{_EXCHANGE}:Choose", **options)
        filters[choose] = replace(filters[choose], instances=1)
        for (side, partition), other in zip(join.partitions.items(), reversed(join.partitions), strict=True):
            # A flow gives a `GroupBy` a list, which hashes otherwise than its one part. So no row moves between them.
            key = fields_of(partition.key) if join.origin else partition.key
            options = {"side": side, "key": key}
            own = {"columns": used.get(side), "may_sieve": has_key and copyable == [other]}
            token = self.token(Port(join.name, side))
            measure = self._add_stage(filters, join, f"measure-{side}", f"{_EXCHANGE}:Measure", **options, **own)
            spread = self._add_stage(filters, join, f"spread-{side}", f"{_EXCHANGE}:Spread", **options, token=token)
            given = (it for it in graph.into(join.name) if it.target == (join.name, side))
            streams += [replace(it, target=Port(measure, "in")) for it in given]
            stays = routes.Local if has_key and self.instances[join.name] == "all" else routes.RoundRobin
            links: list[tuple[Port, Port, type]] = [
                (Port(measure, "out"), Port(spread, "in"), routes.Paired),
                (Port(measure, "size"), Port(choose, "in"), routes.RoundRobin),
                (Port(choose, side), Port(spread, "choice"), routes.Broadcast),
                (Port(spread, "stays"), Port(join.name, side), stays),
                *[(Port(spread, "copied"), Port(join.name, side), routes.Broadcast)] * (side in copyable),
                *[(Port(spread, "out"), Port(join.name, side), routes.Labeled)] * has_key,
            ]
            for source, target, route in links:
                use, by = Use(route, {}, join.where), key if route is routes.Labeled else None
                streams.append(StreamSpec(f"{source} -> {target}", join.where, source, target, route=use, key=by))
        return replace(graph, filters=filters, streams=tuple(streams))


def _any_route(filters: Mapping[str, FilterSpec], stream: StreamSpec, consumer: str) -> Use | None:
    """One that leaves the rows on their ranks, if all have work then. A reader shares its files out by itself."""
    if not stream.source:
        return None
    is_local = filters[stream.source.filter].instances == filters[consumer].instances == "all"
    return Use(routes.Local if is_local else routes.RoundRobin, {}, stream.where)


def find_join_stages(
    graph: Graph,
    schemas: Schemas,
    sources: Mapping[str, bool | None],
    files: Mapping[str, Sequence[str]],
    nodes: Sequence[int],
    stored_counts: Mapping[str, int] | None,
) -> JoinStages:
    """`sources` has the `endless` of each source, and `files` is by the place of each reader that can be copied."""
    found, order = JoinStages(_find_small_sides(graph, files, nodes)), sort_filters(graph)
    cyclic = {name for cycle in find_cycles(graph, order) for name in cycle}
    may_go_on = reach(graph, [name for name, endless in sources.items() if endless is not False])
    joins = [name for name in order if name not in cyclic and _is_plain_join(graph, graph.filters[name])]
    found.finite = {name for name in order if len(graph.filters[name].partitions) == 2} - may_go_on
    found.read_last = _find_largest_inputs(graph, files, joins)
    needed = _find_conditions(graph, schemas, [name for name in order if name not in cyclic], found.met)
    for spec in map(graph.filters.__getitem__, joins):
        streams = graph.into(spec.name)
        titles = {it.name: f"where-{it.target.name}" for it in streams if it.target and needed.get(it.name)}
        is_free = not any(it.as_written().route or it.name in found.small_sides for it in streams)
        may_copy = any(partition.may_broadcast for partition in spec.partitions.values())
        count = count_instances(spec, nodes)
        has_exchange = (
            is_free and may_copy and count > 1 and not (spec.name in may_go_on or _is_relied_on(graph, spec.name))
        )
        found.instances[spec.name] = spec.instances
        if stored_counts is not None:
            titles = {name: title for name, title in titles.items() if f"{spec.name}+{title}" in stored_counts}
            has_exchange = f"{spec.name}+choose" in stored_counts
            own = [f"{spec.name}+{title}" for title in ("spread-left", *titles.values())]
            began_with = next((stored_counts[name] for name in own if name in stored_counts), count)
            if began_with != count:  # The join has been rescaled.
                found.instances[spec.name] = count = began_with
        for side in ("left", "right") if spec.use.cls is pkgutil.resolve_name("hws.filters:Join") else ():
            if side not in planning_of(graph, spec).filter.kept_unmatched:
                others = (it for it in streams if it.target != (spec.name, side))
                is_copied = all(it.name in found.small_sides or it.route_class.broadcast for it in others)
                found.narrowable[Port(spec.name, side)] = is_copied
        found.conditions |= {name: " and ".join(needed[name]) for name in titles}
        if has_exchange:
            found.exchanges[spec.name] = count, {}
    return found


def _find_conditions(
    graph: Graph, schemas: Schemas, order: list[str], met: dict[str, list[str]]
) -> dict[str, list[str]]:
    """By the name of a stream: what its rows must meet to count. It fills `met` as `JoinStages` has that."""
    needed: dict[str, list[str]] = {}
    for name in reversed(order):
        spec, outputs = graph.filters[name], [stream.name for stream in graph.out_of(name)]
        if not (schemas.get(name) and outputs and spec.failures.is_default):
            continue
        # A subscriber may come later, and want all rows.
        asked = [] if spec.carries else needed.get(outputs[0], [])
        asked = [it for it in asked if all(it in needed.get(output, ()) for output in outputs)]
        for port, conditions in planning_of(graph, spec).conditions_needed(schemas[name], asked).items():
            stream, *others = (it for it in graph.into(name) if it.target == (name, port))
            met |= {name: asked} if asked and conditions else {}
            if not others and _is_plain(stream):
                needed[stream.name] = list(dict.fromkeys(conditions))
                for output in outputs if asked and _is_plain_join(graph, spec) else ():
                    # These need not be tested again before the next join.
                    needed[output] = [it for it in needed[output] if it not in asked or it not in conditions]
    return needed


def _is_plain_join(graph: Graph, spec: FilterSpec) -> bool:
    streams = graph.into(spec.name)
    if len(spec.partitions) != 2 or {it.target.name for it in streams if it.target} != {"left", "right"}:
        return False
    is_plain = all(map(_is_plain, streams)) and spec.failures.is_default and not spec.partial
    return is_plain and planning_of(graph, spec).takes_tables


def _is_plain(stream: StreamSpec) -> bool:
    written = stream.as_written()
    is_standard = written.route is None or user_code.is_hws_class(written.route.cls)
    has_parts = written.encoders or written.decoders or written.codecs or written.transport != "auto"
    return is_standard and not (has_parts or written.after or written.subscribe)


def _is_relied_on(graph: Graph, name: str) -> bool:
    """A filter with `partial` may count on each key's rows being together."""
    return any(graph.filters[other].partial for other in reach(graph, [name]))


def _size_of(stream: StreamSpec, files: Mapping[str, Sequence[str]]) -> float:
    paths = files.get(stream.read.where) if stream.read else None
    return sum(map(os.path.getsize, paths)) if paths and all(map(os.path.isfile, paths)) else math.inf


def _find_largest_inputs(graph: Graph, files: Mapping[str, Sequence[str]], joins: Sequence[str]) -> set[str]:
    reads = [it for it in graph.streams if joins and it.read and reach(graph, it.filters()) & set(joins)]
    sizes = {it.read.where: size for it in reads if it.read and (size := _size_of(it, files)) < math.inf}
    largest = {where for where, size in sizes.items() if size > max(_SMALL_BYTES, max(sizes.values()) / 2)}
    return largest if len(largest) < len(reads) else set()


def _find_small_sides(graph: Graph, files: Mapping[str, Sequence[str]], nodes: Sequence[int]) -> set[str]:
    size_of = partial(_size_of, files=files)
    found = set()
    for name, spec in graph.filters.items():
        streams = graph.into(name)
        is_free = all(it.has_implied_route and it.route_class.keyed and it.key != [] for it in streams)
        if not (len(spec.partitions) == len(streams) == len({it.target for it in streams}) == 2 and is_free):
            continue
        small, large = sorted(streams, key=size_of)
        assert small.target
        is_small = size_of(small) <= min(_SMALL_BYTES, size_of(large) / _LEAST_RATIO)
        may_copy = spec.partitions[small.target.name].may_broadcast and not _is_relied_on(graph, name)
        if is_small and may_copy and count_instances(spec, nodes) > 1:
            found.add(small.name)
    return found
