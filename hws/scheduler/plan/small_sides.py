"""Has every instance read all of a small file, where a filter's port allows that in place of a split by key.

The other port's rows then stay where they are. That spares their shuffle, and no hot key can crowd one instance.
"""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from hws.scheduler.plan.placement import count_instances
from hws.streams import routes
from hws.topology.model import Graph, StreamSpec, Use
from hws.topology.order import reach

_SMALL_BYTES = 8 << 20
#: The other side must be this many times as large.
_LEAST_RATIO = 4


def find_small_sides(graph: Graph, files: Mapping[str, Sequence[str]], nodes: Sequence[int]) -> set[str]:
    """The names of those streams. `files` is by the place of each reader that can be copied."""

    def size_of(stream: StreamSpec) -> float:
        paths = files.get(stream.read.where) if stream.read else None
        return sum(map(os.path.getsize, paths)) if paths and all(map(os.path.isfile, paths)) else math.inf

    found = set()
    for name, spec in graph.filters.items():
        streams = graph.into(name)
        is_free = all(it.has_implied_route and it.route_class.keyed and it.key != [] for it in streams)
        if not (len(spec.partitions) == len(streams) == len({it.target for it in streams}) == 2 and is_free):
            continue
        small, large = sorted(streams, key=size_of)
        assert small.target
        is_small = size_of(small) <= min(_SMALL_BYTES, size_of(large) / _LEAST_RATIO)
        # A filter with `partial` may count on each key's rows being together.
        is_relied_on = any(graph.filters[other].partial for other in reach(graph, [name]))
        may_copy = spec.partitions[small.target.name].may_broadcast and not is_relied_on
        if is_small and may_copy and count_instances(spec, nodes) > 1:
            found.add(small.name)
    return found


def with_copied_sides(graph: Graph, small: Collection[str]) -> Graph:
    consumers = {stream.filters()[-1] for stream in graph.streams if stream.name in small}

    def rerouted(stream: StreamSpec) -> StreamSpec:
        if not stream.target or stream.target.filter not in consumers:
            return stream
        if stream.name in small:
            return replace(stream.as_written(), route=Use(routes.Broadcast, {}, stream.where))
        if stream.read:
            return stream.as_written()
        is_local = all(graph.filters[name].instances == "all" for name in stream.filters())
        return replace(
            stream.as_written(), route=Use(routes.Local if is_local else routes.RoundRobin, {}, stream.where)
        )

    return replace(graph, streams=tuple(map(rerouted, graph.streams)))
