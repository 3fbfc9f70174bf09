"""`collect`: runs the part of a job that one stream needs, and gives that stream's records."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from hws.errors import TopologyError, suggest
from hws.launching.call import run
from hws.topology.builder import Topology
from hws.topology.flows import hints, wiring
from hws.topology.flows.parts import Collector
from hws.topology.flows.results import Share, assemble
from hws.topology.flows.steps import Draft, End, Source, callers_line


def collect(draft: Draft, source: Source, options: Mapping[str, Any]) -> Any:
    needed = Topology()
    needed.document.update(wiring.document_for(draft, End(callers_line(), source, {"write": {"use": Collector}})))
    return result_of(needed, options, hints.named_columns(source))


def result_of(job: Any, options: Mapping[str, Any], columns: list[str] | None = None) -> Any:
    """Runs a topology or a workflow whose writers hand back shares of one stream."""
    signature = inspect.signature(run)
    try:
        signature.bind(job, **options)
    except TypeError:
        known = signature.parameters.keys() - {"job"}
        option = min(options.keys() - known)
        raise TopologyError(f'collect() has no option "{option}"; {suggest(option, known)}') from None
    returned = run(job, **options).returned
    return assemble((value for value in returned if isinstance(value, Share)), columns)
