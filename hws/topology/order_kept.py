"""Which filters send their rows in one order, all of instance 0's and then instance 1's, and which need that."""

from collections.abc import Collection
from dataclasses import replace

from hws.filter import Planning
from hws.topology.model import Graph, StreamSpec


def with_orders_kept(graph: Graph, running: Collection[str]) -> Graph:
    """Has the new streams that lead to a filter which `sees_order` keep their order, back to where it begins."""
    waiting = [name for name, spec in graph.filters.items() if Planning.of(spec.use.cls).sees_order]
    kept: set[str] = set()
    while waiting:
        for stream in graph.into(waiting.pop()):
            if stream.name not in kept and stream.name not in running and _can_keep_order(stream):
                kept.add(stream.name)
                producer = stream.source and graph.filters[stream.source.filter]
                if producer and not (producer.partitions or getattr(producer.use.cls, "ordered", False)):
                    waiting.append(producer.name)
    streams = (replace(stream, keeps_order=True) if stream.name in kept else stream for stream in graph.streams)
    return replace(graph, streams=tuple(streams))


def _can_keep_order(stream: StreamSpec) -> bool:
    """An order chooses each record's consumer, so the route must leave that free, or take all to one."""
    route = stream.route_class
    return route.arbitrary or route.paired or route.scheduled or (route.keyed and stream.key == [])


def is_ordered(graph: Graph, name: str) -> bool:
    """True if the class says `ordered`, or if the filter's one input brings it such an order intact."""
    passed = set()
    while not getattr(graph.filters[name].use.cls, "ordered", False):
        passed.add(name)
        awaited = {port for stream in graph.into(name) for port in stream.after}
        # What every instance has in full before the rows come, such as a table to look them up in, does not count.
        streams = [
            it for it in graph.into(name) if not (it.route_class.broadcast and it.target and it.target.name in awaited)
        ]
        if len(streams) != 1 or not streams[0].source or streams[0].source.filter in passed:
            return False
        (stream,) = streams
        goes_to_one = graph.filters[name].instances == 1 or (stream.route_class.keyed and stream.key == [])
        if not (goes_to_one or stream.route_class.paired):
            return False
        name = stream.filters()[0]
    return True
