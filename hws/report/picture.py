"""What a drawing of a topology or a workflow shows, apart from where things go and from any notation.

topology.json names a class as "module:Class". Our modules move between versions and our classes keep their names, so
a built-in part is known by the name of its class.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from hws.messages import secrets
from hws.report.wording import amount, duration, plural, size
from hws.scheduler.observe import run_dir
from hws.scheduler.plan.file_ends import add_ends
from hws.scheduler.plan.file_scan import FileScan
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.placement import place
from hws.scheduler.plan.plan import Plan
from hws.topology import registry
from hws.topology.model import Description, Graph
from hws.topology.order import sort_filters

#: The name of the route that joins each instance to its own reader or writer. No topology asks for it.
PAIRED = "paired"
#: The routes that hws adds to a stream by itself, by class name.
_ADDED_ROUTES = {"Paired": PAIRED, "LabeledIfSeveral": "labeled", "VerifiedLabeled": "labeled"}


@dataclass
class Node:
    #: "filter", "file" or "activity".
    kind: str
    title: str
    notes: list[str]
    #: True for the bottleneck, and for an activity with failures.
    marked: bool = False


@dataclass
class Edge:
    source: str
    target: str
    notes: list[str] = field(default_factory=list)
    feedback: bool = False
    #: The stream's bytes as a share of the largest stream's; 0 before a run.
    weight: float = 0.0


@dataclass
class Group:
    title: str
    notes: list[str]
    members: list[str]


@dataclass
class Picture:
    """Producers come before their consumers in `nodes`."""

    name: str
    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)


def of_topology(
    topology: Mapping[str, Any], instances: Mapping[str, int | str], volumes: Mapping[str, Any] | None = None
) -> Picture:
    """`topology` is as in topology.json, and `volumes` as the counters' "streams"."""
    picture, volumes = Picture(topology["name"]), volumes or {}
    hidden = {name for name, spec in topology["filters"].items() if spec["hidden"]}
    files: dict[str, Node] = {}  # A hidden filter is drawn as the file that it reads or writes.
    subscriptions: dict[str, list[str]] = {}
    most_bytes = max((volume["bytes"] for volume in volumes.values()), default=0)
    for stream in topology["streams"]:
        target = stream["target"][0]
        if "subscribe" in stream:  # Each port that matches has a stream of its own.
            subscriptions.setdefault(target, []).append(f"subscribes to {Description(**stream['subscribe'])}")
            continue
        source = stream["source"][0] if "source" in stream else f"file of {stream['name']}"
        if "write" in stream:
            files[target] = _file_node("writer", stream["write"])
        if "read" in stream and target in hidden:
            files[target] = _file_node("reader", stream["read"])
            continue
        if "read" in stream:
            picture.nodes[source] = _file_node("reader", stream["read"])
        edge = Edge(source, target, _stream_notes(stream), stream["feedback"])
        if volume := volumes.get(stream["name"]):
            edge.notes.append(_volume_note(volume))
            edge.weight = volume["bytes"] / most_bytes if most_bytes else 0.0
        picture.edges.append(edge)
    for name, spec in topology["filters"].items():
        notes = [spec["use"].rpartition(":")[2], _instances_note(instances[name]), *subscriptions.get(name, ())]
        picture.nodes[name] = files.get(name) or Node("filter", name, notes)
    return picture


def of_workflow(name: str, workflow: Mapping[str, Any], done: Mapping[str, Any] | None = None) -> Picture:
    """`workflow` is as in topology.json, and `done` as workflow.json's "activities"."""
    picture, done = Picture(name), done or {}
    for relation in workflow["relations"]:
        source = ", ".join(map(_file_name, relation["source"].split(", ")))
        picture.nodes[relation["name"]] = Node("file", relation["name"], [source])
    for activity in workflow["activities"]:
        program = " ".join(activity["program"].split())
        node = picture.nodes[activity["name"]] = Node("activity", activity["name"], [activity["operator"], program])
        if counts := done.get(activity["name"]):
            node.notes.append(f"{plural(counts['activations'], 'activation')}, {duration(counts['seconds'])}")
            if counts["failed"]:
                node.notes.append(f"{counts['failed']:,} failed")
                node.marked = True
        for source in activity["inputs"]:
            notes = [plural(done[source]["tuples_out"], "tuple")] if source in done else []
            picture.edges.append(Edge(source, activity["name"], notes))
    for fragment in workflow["fragments"]:
        notes = [f"{fragment['strategy']}, {fragment['dispatch']}", f"output: {fragment['stored']}"]
        picture.groups.append(Group(f"fragment {fragment['name']}", notes, fragment["activities"]))
    return picture


def _instances_note(instances: int | str) -> str:
    if isinstance(instances, int):
        return plural(instances, "instance")
    return {"all": "one on every rank", "nodes": "one on every node"}.get(instances, f"on {instances} of the ranks")


def _file_node(kind: str, part: Mapping[str, Any]) -> Node:
    verb, path = "read" if kind == "reader" else "write", part["options"].get("path")
    if not path:
        return Node("file", part_name(kind, part), [verb])
    title = ", ".join(map(_file_name, path)) if isinstance(path, list) else _file_name(path)
    return Node("file", title, [f"{verb} {part_name(kind, part)}"])


def _file_name(path: object) -> str:
    text = secrets.public_url(str(path))
    return PurePosixPath(text).name or text


def _stream_notes(stream: Mapping[str, Any]) -> list[str]:
    """The stream's ports and parts, in the order that a record meets them."""
    source, target = stream.get("source", ("", "out"))[1], stream["target"][1]
    route = part_name("route", stream["route"]) if "route" in stream else ""
    if "key" in stream:
        route += f" by {json.dumps(stream['key'], ensure_ascii=False)}"
    transport = stream["transport"]
    if isinstance(transport, dict):
        transport = part_name("transport", transport)
    stacks = {
        kind: ", ".join(part_name(kind, part) for part in stream.get(f"{kind}s", ()))
        for kind in ("encoder", "codec", "decoder")
    }
    notes = {
        "from port ": "" if source == "out" else source,
        "encode: ": stacks["encoder"],
        "route: ": "" if route == PAIRED else route,
        "codec: ": stacks["codec"],
        "over ": "" if transport == "auto" else transport,
        "decode: ": stacks["decoder"],
        "to port ": "" if target == "in" else target,
        "after ": ", ".join(stream.get("after", ())),
    }
    return [label + text for label, text in notes.items() if text]


def _volume_note(volume: Mapping[str, Any]) -> str:
    records = "1 record" if volume["records"] == 1 else f"{amount(volume['records'])} records"
    return f"{records}, {size(volume['bytes'])}" if volume["bytes"] else records


def part_name(kind: str, part: Mapping[str, Any]) -> str:
    """The name that a topology gives a built-in part, or the class name of any other."""
    module, _, class_name = part["use"].rpartition(":")
    if module.partition(".")[0] != "hws":
        return class_name
    if kind == "route" and class_name in _ADDED_ROUTES:
        return _ADDED_ROUTES[class_name]
    _, built_in = registry.KINDS[kind]
    for name, reference in built_in.items():
        if class_name == (reference.rpartition(":")[2] if isinstance(reference, str) else reference.__qualname__):
            return name
    return class_name


def picture_of(graph: Graph) -> Picture:
    """A topology is planned for one rank and without a look at the data, which need not exist yet."""
    if graph.workflow:
        return of_workflow(secrets.hide(graph.name), graph.workflow)
    complete = add_ends(graph, set())
    plan = Plan(graph, FileScan(placement=place(complete, sort_filters(complete), [0])), [0], Limits())
    instances = {name: spec.instances for name, spec in complete.filters.items()}
    return of_topology(run_dir.describe(plan), instances)
