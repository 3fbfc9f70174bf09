"""Finds the runs of table steps that one query can compute, and gives each reader and `Select` the steps after it.

No filter or stream is added or removed, so a checkpoint fits with or without this. See `hws.filters.tables.fusing`.
"""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hws.errors import TopologyError
from hws.filter import Planning
from hws.objects import user_code
from hws.parts import BuiltInReader
from hws.scheduler.plan.joins import JoinStages
from hws.streams import routes
from hws.topology.model import FilterSpec, Graph, StreamSpec, Use
from hws.topology.stages import planning_of

#: By name, so that other jobs load no Arrow.
_FUSING = "hws.filters.tables.fusing"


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
        reads = (replace(it, read=self.readers.get(it.read.where, it.read)) for it in graph.streams if it.read)
        return replace(graph.with_streams(reads), filters=filters)


def find_fused_runs(graph: Graph, wanted: Mapping[str, set[str] | None], joins: JoinStages) -> FusedRuns:
    """`wanted` has, by filter, the columns of its output that are used."""
    found = FusedRuns()
    specs = filter(_may_be_fused, graph.filters.values())
    steps = {spec.name: planning_of(graph, spec).query_step(wanted.get(spec.name)) for spec in specs}
    if not (steps or joins.read_last):
        return found
    fusing = pkgutil.resolve_name(_FUSING)
    for name, step in steps.items():
        if graph.filters[name].use.cls is fusing.Select:
            steps[name] = step._replace(met=tuple(joins.met.get(name, ())))

    def fix_consumers(name: str) -> None:
        found.consumers[name] = {stream.name for stream in graph.out_of(name)}

    def run_from(streams: list[StreamSpec], selects: dict[str, Any], is_read_last: bool = False) -> Any:
        """None if it would be no longer than `selects`."""
        before, last, token = len(selects), None, None
        while len(streams) == 1 and (target := streams[0].target) and _carries_any_columns(streams[0]):
            use, step = graph.filters[name := target.filter].use, steps.get(name)
            if is_read_last and target in joins.narrowable and name not in found.filters:
                token = joins.token(target)
                options = {"side": target.name, "token": token, "is_copied": joins.narrowable[target]}
                found.filters[name] = replace(use, cls=fusing.PlannedJoin, options={**options, "options": use.options})
            if not step or name in selects:
                break
            if not issubclass(use.cls, fusing.Select):
                last = step
                break
            selects, streams = {**selects, name: step}, graph.out_of(name)
        if not (last or token) and len(selects) == before:
            return None
        for name in [*selects][: None if last or token else -1]:
            fix_consumers(name)
        return fusing.FusedRun(selects, last, token)

    for name in joins.met:
        fix_consumers(name)
    for name, step in steps.items():
        if (use := graph.filters[name].use).cls is fusing.Select:
            run = run_from(graph.out_of(name), {name: step})
            if run or step.met or step.wanted is not None:
                found.filters[name] = replace(use, cls=fusing.PlannedSelect, options={"step": step, "run": run})
                fix_consumers(name)
    for stream in graph.streams:
        # A user's subclass of a reader must see its rows.
        if not ((read := stream.read) and issubclass(read.cls, BuiltInReader) and user_code.is_hws_class(read.cls)):
            continue
        if read.cls.as_scan and (run := run_from([stream], {}, read.where in joins.read_last)):
            scanning = pkgutil.resolve_name(read.cls.as_scan)
            found.readers[read.where] = replace(read, cls=scanning, options={**read.options, "query": run})
    return found


def _may_be_fused(spec: FilterSpec) -> bool:
    """A subclass must see the rows, unless its own planning gives a step. So must what checks them or undoes a call."""
    planning = Planning.of(spec.use.cls)
    has_own_step = vars(spec.use.cls).get("Planning") is planning and "query_step" in vars(planning)
    return has_own_step and spec.failures.is_default and not (spec.needs or spec.carries)


def _carries_any_columns(stream: StreamSpec) -> bool:
    """Whether nothing that the user has put on it looks at the rows."""
    written = stream.as_written()
    is_standard = written.route_class.__module__ == routes.__name__ and not written.route_class.keyed
    return is_standard and written.key is None and not (written.encoders or written.decoders)
