"""Orders in a graph: that of its filters, with their cycles, and that of the rows which a filter sends."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from hws.filter import Planning
from hws.topology.model import Graph, StreamSpec


def sort_filters(graph: Graph) -> list[str]:
    """Producers before their consumers. A stream that points backwards in this order is a feedback stream.

    A cycle is entered where its data enters, so its feedback stream is the one that returns there.
    """
    consumers = _neighbours(graph, forward=True)
    producers = _neighbours(graph, forward=False)
    reading = {stream.target.filter for stream in graph.streams if stream.read and stream.target}
    seen: set[str] = set()
    finished: list[str] = []
    for root in sorted(graph.filters, key=lambda name: (bool(producers[name]), name not in reading)):
        finished += _depth_first(root, consumers, seen)
    return finished[::-1]


def find_cycles(graph: Graph, order: Iterable[str]) -> list[frozenset[str]]:
    """The largest groups of filters that can all reach each other (Kosaraju's second pass)."""
    producers = _neighbours(graph, forward=False)
    seen: set[str] = set()
    groups = ((root, _depth_first(root, producers, seen)) for root in order)
    return [frozenset(group) for root, group in groups if set(group) & set(producers[root])]


def reach(graph: Graph, names: Iterable[str]) -> set[str]:
    """These filters and all that are downstream of them."""
    consumers = _neighbours(graph, forward=True)
    seen: set[str] = set()
    for name in names:
        _depth_first(name, consumers, seen)
    return seen


def _neighbours(graph: Graph, *, forward: bool) -> dict[str, list[str]]:
    neighbours: dict[str, list[str]] = {name: [] for name in graph.filters}
    for stream in graph.streams:
        if stream.source and stream.target:
            start, end = (stream.source, stream.target) if forward else (stream.target, stream.source)
            neighbours[start.filter].append(end.filter)
    return neighbours


def _depth_first(root: str, neighbours: Mapping[str, list[str]], seen: set[str]) -> list[str]:
    """What is newly reached from the root, each after all that it leads to."""
    if root in seen:
        return []
    seen.add(root)
    finished = []
    path = [(root, iter(neighbours[root]))]
    while path:
        step = next((name for name in path[-1][1] if name not in seen), None)
        if step is None:
            finished.append(path.pop()[0])
        else:
            seen.add(step)
            path.append((step, iter(neighbours[step])))
    return finished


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
    return graph.with_streams(replace(stream, keeps_order=True) for stream in graph.streams if stream.name in kept)


def _can_keep_order(stream: StreamSpec) -> bool:
    """An order chooses each record's consumer, so the route must leave that free, or take all to one."""
    route = stream.route_class
    return route.arbitrary or route.paired or route.scheduled or (route.keyed and stream.key == [])


def is_ordered(graph: Graph, name: str) -> bool:
    """Whether its rows have one order: all of instance 0's, then instance 1's. Its class or its one input gives it."""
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
