"""Lets a `GroupBy` by one column share out its keys as a join on that column does, so that no row moves between them.

A flow gives a `GroupBy` the key `["k"]` and a join the key `"k"`, which hash differently. Checkpoints of 0.2.0 hold
groups by the hash of the list, so only a job with a join's exchange, which those never have, is changed.
"""

from collections.abc import Collection
from dataclasses import replace

from hws.topology.model import Graph, StreamSpec


def find_bare_keys(graph: Graph) -> set[str]:
    """The names of the filters whose key is a list of one part, and whose routes hws has chosen."""
    found = set()
    for name, spec in graph.filters.items():
        key = spec.use.options.get("key")
        is_ours = spec.use.cls.__module__ == "hws.filters.tables.grouping"
        is_free = all(it.has_implied_route and it.key == key and not it.decoders for it in graph.into(name))
        if is_ours and is_free and isinstance(key, list) and len(key) == 1:
            found.add(name)
    return found


def with_bare_keys(graph: Graph, names: Collection[str]) -> Graph:
    def bare(stream: StreamSpec) -> StreamSpec:
        is_meant = stream.target and stream.target.filter in names and isinstance(stream.key, list)
        return replace(stream, key=stream.key[0]) if is_meant else stream

    filters = dict(graph.filters)
    for spec in (filters[name] for name in names if name in filters):
        options = {**spec.use.options, "key": spec.use.options["key"][0]}
        filters[spec.name] = replace(spec, use=replace(spec.use, options=options))
    return replace(graph, filters=filters, streams=tuple(map(bare, graph.streams)))
