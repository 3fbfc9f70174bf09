"""A flow's `collect`: runs the part of its topology that it needs, and gives its records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hws.launching.call import run
from hws.topology.builder import Topology
from hws.topology.flows import hints, wiring
from hws.topology.flows.parts import Collector
from hws.topology.flows.results import Share, assemble
from hws.topology.flows.steps import Draft, End, Source, callers_line


def collect(draft: Draft, source: Source, options: Mapping[str, Any]) -> Any:
    needed = Topology()
    needed.document.update(wiring.document_for(draft, End(callers_line(), source, {"write": {"use": Collector}})))
    returned = run(needed, **options).returned
    return assemble((value for value in returned if isinstance(value, Share)), hints.is_table(source))
