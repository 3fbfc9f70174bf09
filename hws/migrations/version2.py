"""What hws 0.2 wrote otherwise than today, under the same format version."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any


def as_started(graph: Any, manifest: Mapping[str, Any] | None) -> Any:
    """The flows of 0.2.0 kept no order. A job that it started goes on so, since its queued rows have no places."""
    if not manifest or any(fact.endswith("(keeps_order)") for fact in manifest["topology"]):
        return graph
    return replace(graph, streams=tuple(replace(stream, keeps_order=None) for stream in graph.streams))


def with_later_keys(saved: dict[str, Any]) -> dict[str, Any]:
    """One instance's part of a checkpoint of any version, with the keys that have been added since."""
    if state := saved["state"]:
        feeds = {name: {"idle_producers": set(), "schema": None, **it} for name, it in state["feeds"].items()}
        outlets = {
            name: {"gathered": [], "numbering": {}, "satisfied": set(), "unprepared": None, **it}
            for name, it in state["outlets"].items()
        }
        state = {"facts": [], "sent_schemas": {}, **state, "feeds": feeds, "outlets": outlets}
    return {"classes": ({}, None), **saved, "state": state}


def share_out_generators(variables: Mapping[tuple[str, str], Any], holder: str, tasks: list[Any]) -> None:
    """A group of tasks had the global generators in common. The likeliest user of each goes on with its stream."""
    for name in (name for key, name in variables if key == holder):
        for number, task in enumerate(sorted(tasks, key=lambda task: name not in task.scope.randoms.named)):
            with task.guard:
                task.scope.randoms.write(name, variables[holder, name])
                task.scope.randoms.branch([name] if number else [])
