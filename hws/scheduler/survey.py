"""One look at a job's files, on one rank and before any work, and the placement that follows from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hws.errors import TopologyError
from hws.scheduler.ends import add_ends, reads_everything
from hws.scheduler.placement import Placement, count_instances, place
from hws.topology.blame import blame
from hws.topology.construct import construct
from hws.topology.model import Graph, StreamSpec
from hws.topology.order import sort_filters


@dataclass
class Survey:
    """Plain data, for broadcasting. Readers and writers are known by their place in the topology."""

    planned: dict[str, Any] = field(default_factory=dict)
    gathering: dict[str, bool] = field(default_factory=dict)
    #: The stamp of each input, if they were asked for.
    inputs: dict[str, str] = field(default_factory=dict)
    placement: Placement = field(default_factory=Placement)


def survey(graph: Graph, nodes: Sequence[int], *, stamped: bool = False) -> Survey:
    found = Survey()
    owners = {_identity(graph.file): "the topology itself"}
    for stream in graph.streams:
        if stream.read:
            instances = 1 if reads_everything(stream) else _instances(graph, stream, nodes)
            takes = takes_records(graph, stream)
            reader = construct(stream.read, **names_of(graph, stream), instances=instances, takes_records=takes)
            with blame(stream.read.where):
                found.planned[stream.read.where] = reader.planned = reader.plan()
                files = list(reader.files())
                found.inputs |= reader.stamps() if stamped else {}
            owners |= {_identity(file): f"an input ({_key(graph, stream.read.where)})" for file in files}
    for stream in graph.streams:
        if stream.write:
            writer = construct(stream.write, **names_of(graph, stream), instances=_instances(graph, stream, nodes))
            found.gathering[stream.write.where] = bool(writer.gather)
            with blame(stream.write.where):
                files = [file for file in writer.files() if os.path.isfile(file) or not os.path.exists(file)]
            for file in files:
                if owner := owners.get(_identity(file)):
                    raise TopologyError(f'{stream.write.where}: the output "{file}" is also {owner}')
            owners |= {_identity(file): f"written by {_key(graph, stream.write.where)}" for file in files}
    whole = add_ends(graph, found.gathering)
    found.placement = place(whole, sort_filters(whole), nodes)
    return found


def names_of(graph: Graph, stream: StreamSpec) -> dict[str, Any]:
    """The names that every part of the stream is told."""
    ends = {"producer": stream.source, "consumer": stream.target}
    shown = {end: port.filter for end, port in ends.items() if port and not graph.filters[port.filter].hidden}
    return {"stream": stream.name, **dict.fromkeys(ends), **shown}


def takes_records(graph: Graph, stream: StreamSpec) -> bool:
    return stream.target is None or bool(stream.decoders) or graph.filters[stream.target.filter].takes_records


def _instances(graph: Graph, stream: StreamSpec, nodes: Sequence[int]) -> int:
    port = stream.source or stream.target
    return count_instances(graph.filters[port.filter], nodes) if port else 1


def _key(graph: Graph, where: str) -> str:
    return where.removeprefix(f"{graph.file}: ")


def _identity(file: str) -> object:
    """The same for every name of one file."""
    try:
        status = os.stat(file)
    except OSError:
        return os.path.realpath(file)
    return (status.st_dev, status.st_ino)
