"""Puts the stages of `hws.filters.tables.typing_stages` on each stream that may bring records to a table filter.

They hold the records back until the last has come, so a stream that may have no end gets none. Nor does one that had
none when its checkpoint was taken. The stages also put a flow's rows in order for a consumer that `needs_order`.
"""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hws.scheduler.plan.schemas import Schemas
from hws.streams import routes
from hws.topology.model import FilterSpec, Graph, Port, StreamSpec, Use
from hws.topology.order import find_cycles, is_ordered, reach, sort_filters
from hws.topology.stages import owner_of, planning_of

#: By the name of a stream: the `instances` of its stages.
TypedStreams = dict[str, int | str]


def find_typed_streams(
    graph: Graph, schemas: Schemas, sources: Mapping[str, bool | None], counts: Mapping[str, int] | None
) -> TypedStreams:
    """`sources` has the `endless` of each. `counts` are a checkpoint's, by filter."""
    if counts is not None:
        return {
            it.name: counts[name] for it in graph.streams if (name := typing_stage_name(graph, it, "convert")) in counts
        }
    cyclic = {name for cycle in find_cycles(graph, sort_filters(graph)) for name in cycle}
    may_go_on = reach(graph, [name for name, endless in sources.items() if endless is not False])
    goes_on = reach(graph, [name for name, endless in sources.items() if endless])
    found = {}
    for stream in graph.streams:
        if not stream.target or stream.subscribe:
            continue
        first, consumer = (graph.filters[name] for name in (stream.filters()[0], stream.target.filter))
        if not planning_of(graph, consumer).takes_tables:
            continue
        has_types = stream.target.name in schemas.get(consumer.name, ()) or (
            stream.source and planning_of(graph, first).sends_tables
        )
        if has_types and not (stream.source and first.origin and planning_of(graph, consumer).needs_order):
            continue
        # A consumer that answers only at the end loses nothing by waiting.
        may_wait = first.name not in (goes_on if planning_of(graph, consumer).answers_at_end else may_go_on)
        if may_wait and consumer.name not in cyclic and consumer.failures.is_default and _is_plain(stream):
            found[stream.name] = first.instances
    return found


def with_typing_stages(graph: Graph, typed: TypedStreams, reader_counts: Mapping[str, int] = {}) -> Graph:
    filters, streams = dict(graph.filters), []
    for stream in graph.streams:
        if stream.name in typed:
            readers = reader_counts.get(stream.read.where) if stream.read and stream.route_class.keyed else None
            streams += _staged(graph, stream, readers or typed[stream.name], filters)
        else:
            streams.append(stream)
    return replace(graph, filters=filters, streams=tuple(streams))


def _staged(graph: Graph, stream: StreamSpec, instances: int | str, filters: dict[str, FilterSpec]) -> list[StreamSpec]:
    """Adds the two filters beside the producer. The stream keeps its name, route and parts, and leaves the second."""
    first, consumer = (graph.filters[name] for name in (stream.filters()[0], stream.filters()[-1]))
    passes_order_on = bool(stream.keeps_order or (stream.source and is_ordered(graph, first.name)))
    # A union's columns are in the order of its ports.
    in_order = passes_order_on or planning_of(graph, consumer).needs_order or planning_of(graph, first).chains_ports
    convert, conform = (typing_stage_name(graph, stream, stage) for stage in ("convert", "conform"))
    for name, cls in (convert, "Convert"), (conform, "ConformInOrder" if passes_order_on else "Conform"):
        stage = pkgutil.resolve_name(f"hws.filters.tables.typing_stages:{cls}")
        use = Use(stage, stage.options_for(planning_of(graph, consumer)), consumer.use.where)
        filters[name] = FilterSpec(
            name, use, consumer.where, instances, beside=first.name, cores=first.cores, origin=consumer.origin
        )

    def between(source: Port | None, target: Port, route: type | None, **keys: Any) -> StreamSpec:
        use = Use(route, {}, stream.where) if route else None
        return StreamSpec(f"{source or stream.name} -> {target}", stream.where, source, target, route=use, **keys)

    inward: type | None
    if not stream.read:
        # A producer whose streams are not paired can be rescaled.
        inward, route = routes.Paired if in_order or stream.route_class.paired else routes.Local, stream.route
    elif stream.route and not stream.route_class.broadcast:
        inward, route = None, stream.route
    else:  # The reader gives each instance its share, or all.
        inward, route = routes.Broadcast if stream.route else None, Use(routes.Paired, {}, stream.where)
    return [
        between(stream.source, Port(convert, "in"), inward, read=stream.read, keeps_order=in_order),
        between(Port(convert, "out"), Port(conform, "in"), routes.Paired),
        between(Port(convert, "schema"), Port(conform, "schema"), routes.Broadcast),
        replace(stream, source=Port(conform, "out"), read=None, route=route),
    ]


def typing_stage_name(graph: Graph, stream: StreamSpec, stage: str) -> str:
    """Such as "join+convert-left-parse". It has the producer's name, or the reader's number among the port's."""
    if not stream.target:
        return ""
    readers = [it.name for it in graph.into(stream.target.filter) if it.read and it.target == stream.target]
    origin = readers.index(stream.name) if stream.read else str(stream.source).removesuffix(".out").replace(".", "-")
    return f"{owner_of(stream.target.filter)}+{stage}-{stream.target.name}-{origin}"


def _is_plain(stream: StreamSpec) -> bool:
    """Parts of the user's must get the records themselves, and may change them."""
    written = stream.as_written()
    is_standard = written.route is None or written.route.cls.__module__ == routes.__name__
    return is_standard and not (written.encoders or written.decoders)
