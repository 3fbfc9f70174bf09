"""Finds the runs of table steps that one query can compute, and gives each reader and `Select` the steps after it.

No filter or stream is added or removed, so a checkpoint fits with or without this. See `hws.filters.tables.fusing`.
"""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hws.errors import TopologyError
from hws.filter import Planning
from hws.streams import routes
from hws.topology.model import FilterSpec, Graph, StreamSpec, Use
from hws.topology.stages import planning_of

_TABLES, _PARQUET = "hws.filters.tables", "hws.io.parquet"


@dataclass
class FusedRuns:
    #: What takes the place of filters, by their names, and of readers, by their places.
    filters: dict[str, Use] = field(default_factory=dict)
    readers: dict[str, Use] = field(default_factory=dict)
    #: For each filter that sends only what its present consumers need: the names of the streams to those.
    consumers: dict[str, set[str]] = field(default_factory=dict)

    def applied(self, graph: Graph) -> Graph:
        for name, known in self.consumers.items():
            if new := next((it for it in graph.out_of(name) if it.name not in known), None):
                problem = f'"{name}" computes only what the steps after it need, so it takes no new consumer as it runs'
                raise TopologyError(f"{new.where}: {problem}; give it `carries` before the job starts")
        filters = {name: replace(spec, use=self.filters.get(name, spec.use)) for name, spec in graph.filters.items()}
        streams = (
            replace(it, read=self.readers.get(it.read.where, it.read)) if it.read else it for it in graph.streams
        )
        return replace(graph, filters=filters, streams=tuple(streams))


def find_fused_runs(graph: Graph, wanted: Mapping[str, set[str] | None]) -> FusedRuns:
    """`wanted` has, by filter, the columns of its output that are used."""
    found = FusedRuns()
    specs = [it for it in graph.filters.values() if _is_plain(it) and hasattr(Planning.of(it.use.cls), "query_step")]
    if not specs:
        return found  # Such a job loads no Arrow.
    select, planned = (pkgutil.resolve_name(f"{_TABLES}.select:{name}") for name in ("Select", "PlannedSelect"))
    plannings: dict[str, Any] = {spec.name: planning_of(graph, spec) for spec in specs}
    steps = {name: planning.query_step(wanted.get(name)) for name, planning in plannings.items()}

    def run_from(stream: StreamSpec | None, selects: dict[str, Any]) -> Any:
        """None if it would be no longer than `selects`."""
        before, last = len(selects), None
        while stream and stream.target and steps.get(name := stream.target.filter) and name not in selects:
            if not _carries_any_columns(stream):
                break
            if not issubclass(graph.filters[name].use.cls, select):
                last = steps[name]
                break
            selects, stream = {**selects, name: steps[name]}, _only_stream(graph, name)
        if not last and len(selects) == before:
            return None
        found.consumers |= {name: _streams_from(graph, name) for name in [*selects][: None if last else -1]}
        return pkgutil.resolve_name(f"{_TABLES}.fusing:FusedRun")(selects, last)

    for name, step in steps.items():
        if (use := graph.filters[name].use).cls is select and step:
            run = run_from(_only_stream(graph, name), {name: step})
            if run or wanted.get(name) is not None:
                found.filters[name] = replace(use, cls=planned, options={"step": step, "run": run})
                found.consumers[name] = _streams_from(graph, name)
    for stream in graph.streams:
        if stream.read and stream.read.cls.__module__ == f"{_PARQUET}.reader" and (run := run_from(stream, {})):
            scanning = pkgutil.resolve_name(f"{_PARQUET}.scanning:ScanningReader")
            found.readers[stream.read.where] = replace(
                stream.read, cls=scanning, options={**stream.read.options, "query": run}
            )
    return found


def _is_plain(spec: FilterSpec) -> bool:
    """A user's subclass must see the rows, and so must whatever checks them, or undoes a call."""
    is_ours = spec.use.cls.__module__.startswith(f"{_TABLES}.")
    return is_ours and spec.failures.is_default and not (spec.needs or spec.carries)


def _only_stream(graph: Graph, name: str) -> StreamSpec | None:
    streams = graph.out_of(name)
    return streams[0] if len(streams) == 1 else None


def _streams_from(graph: Graph, name: str) -> set[str]:
    return {stream.name for stream in graph.out_of(name)}


def _carries_any_columns(stream: StreamSpec) -> bool:
    """Whether nothing that the user has put on it looks at the rows."""
    written = stream.as_written()
    is_standard = written.route_class.__module__ == routes.__name__ and not written.route_class.keyed
    return is_standard and written.key is None and not (written.encoders or written.decoders)
