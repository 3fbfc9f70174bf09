"""What must not change between a checkpoint and its resume, as facts that can be named when one does."""

import base64
import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hws.scheduler.plan.file_scan import FileScan
from hws.support import digests, secrets
from hws.topology.amendments import Amendments
from hws.topology.model import Description, Graph
from hws.topology.parse import Fragment

_MOST_NAMED = 5


def of_topology(graph: Graph, *, in_depth: bool = False) -> dict[str, str]:
    """`in_depth` looks past a function's name, at what it has enclosed or is bound to."""
    values = {f'the param "{name}"': value for name, value in graph.params.items() if name != "here"}
    for name, spec in graph.filters.items():
        values |= {f"filters.{name}.use": spec.use.cls, f"filters.{name}.params": spec.use.options}
        values[f"filters.{name}.instances"] = spec.instances
        if spec.failures.isolate:  # Its checkpoint has another form.
            values[f"filters.{name}.isolate"] = True
    for index, stream in enumerate(graph.streams):
        written = vars(stream.as_written())
        keys = {key: value for key, value in written.items() if key not in ("name", "where", "transport")}
        values |= {f"streams[{index}] ({key})": value for key, value in keys.items() if not _is_unset(value)}
    return {fact: digests.of_value(value, in_depth=in_depth) for fact, value in values.items()}


def as_started(graph: Graph, manifest: Mapping[str, Any] | None) -> Graph:
    """The flows of 0.2.0 kept no order. A job that it started goes on so, since its queued rows have no places."""
    if not manifest or any(fact.endswith("(keeps_order)") for fact in manifest["topology"]):
        return graph
    return replace(graph, streams=tuple(replace(stream, keeps_order=None) for stream in graph.streams))


def of_inputs(scan: FileScan) -> dict[str, str]:
    return {f'the input "{file}"': stamp for reader in scan.readers.values() for file, stamp in reader.stamps.items()}


def of_plans(graph: Graph, scan: FileScan) -> dict[str, str]:
    """Our own readers answer for their inputs by stamps, and the input of an endless one is meant to change."""
    return {
        f'what plan() gives for "{stream.name}"': digests.of_value(reader.planned, in_depth=True)
        for stream in graph.streams
        if stream.read and not stream.read.cls.plan.__module__.startswith("hws.")  # type: ignore[attr-defined]
        if not (reader := scan.readers[stream.read.where]).endless
    }


def encode_amendments(amendments: Amendments) -> str:
    """As built-in types alone, so that it does not depend on the classes of this version."""
    fragments = [
        {**vars(it), "types": {name: vars(kind) for name, kind in it.types.items()}} for it in amendments.fragments
    ]
    return base64.b64encode(pickle.dumps({**vars(amendments), "fragments": fragments})).decode()


def decode_amendments(text: str) -> Amendments:
    plain = pickle.loads(base64.b64decode(text))
    fragments = (
        Fragment(**{**it, "types": {name: Description(**kind) for name, kind in it["types"].items()}})
        for it in plain["fragments"]
    )
    return Amendments(**{**plain, "fragments": tuple(fragments)})


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [
        secrets.hide(f"{fact} {'is new' if fact not in then else 'is gone' if fact not in now else 'has changed'}")
        for fact in {**then, **now}
        if then.get(fact) != now.get(fact)
    ]


def changes_among(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Only of the facts that both have."""
    return changes(
        {fact: then[fact] for fact in then if fact in now}, {fact: now[fact] for fact in then if fact in now}
    )


def list_some(changed: list[str]) -> str:
    rest = [f"and {len(changed) - _MOST_NAMED} more"] if len(changed) > _MOST_NAMED else []
    return "; ".join(changed[:_MOST_NAMED] + rest)


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, tuple) and not value)
