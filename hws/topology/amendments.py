"""How a running job's graph differs from its file: plain data, so that a checkpoint can keep it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hws.topology.blame import Faults
from hws.topology.load import extend
from hws.topology.model import Graph
from hws.topology.parse import Fragment
from hws.topology.stages import owner_of


@dataclass(frozen=True)
class Amendments:
    #: The filters of the job's own file that were removed.
    removed: frozenset[str] = frozenset()
    #: What was added. Filters that were removed later are taken out, so that a resume does not need their files.
    fragments: tuple[Fragment, ...] = ()
    #: Counts all changes, to tell them apart.
    count: int = 0
    #: The filters that were rescaled, where a flow's order therefore ends.
    rescaled: frozenset[str] = frozenset()

    def apply(self, graph: Graph) -> Graph:
        graph = without_order(without(graph, self.removed), self.rescaled)
        for fragment in self.fragments:
            # A filter may have outlived the stream to a port that it declares, so only parsing must succeed.
            faults = Faults()
            extended = extend(graph, fragment, faults)
            if len(extended.filters) < len(graph.filters) + len(fragment.document.get("filters", {})):
                faults.raise_if_any()
            graph = extended
        return graph

    def adding(self, fragment: Fragment) -> Amendments:
        return replace(self, fragments=(*self.fragments, fragment), count=self.count + 1)

    def rescaling(self, name: str) -> Amendments:
        return replace(self, rescaled=self.rescaled | {name})

    def removing(self, names: Collection[str]) -> Amendments:
        added = {name for fragment in self.fragments for name in fragment.document.get("filters", {})}
        pruned = (replace(fragment, document=_prune(fragment.document, names)) for fragment in self.fragments)
        kept = tuple(it for it in pruned if it.document["filters"] or it.document["streams"] or "types" in it.document)
        return Amendments(self.removed | (set(names) - added), kept, self.count + 1, self.rescaled)


def without(graph: Graph, names: Collection[str]) -> Graph:
    filters = {
        name: replace(spec, beside=None) if spec.beside in names else spec
        for name, spec in graph.filters.items()
        if name not in names
    }
    streams = tuple(stream for stream in graph.streams if not set(stream.filters()) & set(names))
    return replace(graph, filters=filters, streams=streams)


def without_order(graph: Graph, consumers: Collection[str]) -> Graph:
    return graph.with_streams(replace(it, keeps_order=None) for name in consumers for it in graph.into(name))


def with_dependants(graph: Graph, name: str) -> set[str]:
    """The filter, and those that would have no input left without it."""
    removed = {name}

    def has_no_input_left(other: str) -> bool:
        streams = graph.into(other)
        return bool(streams) and all(stream.source and stream.source.filter in removed for stream in streams)

    consumers = {other for other, spec in graph.filters.items() if not spec.generates}
    while dependants := set(filter(has_no_input_left, consumers - removed)):
        removed |= dependants
    return {other for other in graph.filters if other in removed or owner_of(other) in removed}


def _prune(document: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    filters = {
        name: {key: value for key, value in table.items() if not (key == "beside" and value in names)}
        for name, table in document.get("filters", {}).items()
        if name not in names
    }
    streams = [
        table
        for table in document.get("streams", [])
        if not any(table.get(end, "").partition(".")[0] in names for end in ("from", "to"))
    ]
    return {**document, "filters": filters, "streams": streams}
