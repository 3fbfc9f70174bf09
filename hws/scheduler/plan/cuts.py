"""What follows for a job from how its readers cut arrays: a shuffle where one is needed, and a check of the budget."""

import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from hws.io.grids.pieces import Cut
from hws.streams import routes
from hws.topology.blame import blame
from hws.topology.model import FilterSpec, Graph, Port, StreamSpec, Use
from hws.topology.stages import owner_of


def cuts_in(graph: Graph, readers: Mapping[str, Any]) -> list[tuple[StreamSpec, Cut]]:
    """Each stream that reads arrays. `readers` are those of a `FileScan`."""
    ends = ((stream, readers.get(stream.read.where)) for stream in graph.streams if stream.read)
    layouts = ((stream, getattr(end and end.planned, "layout", None)) for stream, end in ends)
    return [(stream, layout) for stream, layout in layouts if isinstance(layout, Cut)]


def refuse_large_pieces(graph: Graph, readers: Mapping[str, Any], budget: int) -> None:
    for stream, cut in cuts_in(graph, readers):
        assert stream.read
        with blame(stream.read.where):
            cut.check_fits(budget)


def with_shuffles(graph: Graph, readers: Mapping[str, Any], shared: Collection[str]) -> Graph:
    """The reader sends fragments to a stage that makes pieces. The stream, with its parts, leaves that stage."""
    filters, streams = dict(graph.filters), {stream.name: stream for stream in graph.streams}
    for number, (stream, cut) in enumerate(cuts_in(graph, readers)):
        if not (cut.needs_shuffle and stream.read):
            continue
        shuffle, where = pkgutil.resolve_name("hws.io.grids.shuffle"), stream.where
        name = f"{owner_of(stream.target.filter) if stream.target else 'write'}+pieces-{number}"
        stage = FilterSpec(name, Use(shuffle.Assemble, {}, where), where, "all" if stream.read.where in shared else 1)
        if stream.target:
            consumer = filters[stream.target.filter]
            stage = replace(stage, instances=consumer.instances, beside=consumer.name, cores=consumer.cores)
        filters[name] = stage
        read = replace(stream.read, options={**stream.read.options, "sends_fragments": True})
        inward = StreamSpec(
            f"read -> {name}", where, None, Port(name, "in"), read, route=Use(shuffle.ToOwner, {}, where)
        )
        streams[inward.name] = inward
        route = stream.route or (Use(routes.Paired, {}, where) if stream.target else None)
        streams[stream.name] = replace(stream, source=Port(name, "out"), read=None, route=route)
    return replace(graph, filters=filters, streams=tuple(streams.values()))
