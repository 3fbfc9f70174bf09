"""The order of a graph's filters, and its cycles."""

from collections.abc import Iterable, Mapping

from hws.topology.model import Graph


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
