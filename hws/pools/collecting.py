"""For `collect` and its like: runs or plans the part of a job that one stream needs."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from hws.errors import TopologyError, suggest
from hws.launching.ending import Run
from hws.pools.call import run
from hws.scheduler.plan.file_scan import scan_files
from hws.topology.builder import Topology
from hws.topology.flows.parts import Share, assemble
from hws.topology.launch import Launch, file_of_caller
from hws.topology.load import load_graph


def run_part(document: Mapping[str, Any], options: Mapping[str, Any], verb: str) -> Run:
    """`verb` is the flow's method that was called."""
    part = Topology()
    part.document.update(document)
    return _run(part, options, verb)


def result_of(job: Any, options: Mapping[str, Any], columns: list[str] | None = None) -> Any:
    """Runs a topology or a workflow whose writers hand back shares of one stream."""
    return assemble((it for it in _run(job, options, "collect").returned if isinstance(it, Share)), columns)


def planned_schema(document: dict[str, Any], name: str) -> Any:
    """That of the filter's input, if a look at the files tells it. Nothing runs."""
    graph = load_graph(Launch(file_of_caller(document["name"])), defined=document)
    return scan_files(graph, [0]).schemas.get(name, {}).get("in")


def _run(job: Any, options: Mapping[str, Any], verb: str) -> Run:
    signature = inspect.signature(run)
    try:
        signature.bind(job, **options)
    except TypeError:
        known = signature.parameters.keys() - {"job"}
        option = min(options.keys() - known)
        raise TopologyError(f'{verb}() has no option "{option}"; {suggest(option, known)}') from None
    return run(job, **options)
