"""Runs the real engine on simulated ranks, with lists in place of files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hws.errors import JobError, TopologyError
from hws.filter import Filter
from hws.io.writing.writer import FileWriter
from hws.objects import references
from hws.parts import Codec, Decoder, Deliverer, Encoder, Route, Sender
from hws.scheduler.job import REFUSED, Job
from hws.scheduler.plan.file_ends import Relay
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Settings
from hws.testing.simulation import Simulation
from hws.topology.builder import Topology
from hws.topology.launch import Launch, Steps
from hws.topology.load import load_document, make_graph
from hws.topology.model import Use


@dataclass
class Result:
    #: What left each port that was asked for. A batch is there as its rows.
    outputs: dict[str, list[Any]]
    counters: dict[str, Any]


def run_topology(
    topology: Topology | str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    *,
    inputs: Mapping[str, Iterable[Any]] | None = None,
    outputs: Sequence[str] = (),
    ranks: int = 1,
    nodes: int = 1,
    seed: int = 0,
    limits: Mapping[str, Any] | None = None,
) -> Result:
    """`inputs` and `outputs` name ports, and take the place of the files that are read or written there.

    Raises `hws.TopologyError` or `hws.JobError` with the message that the command line would print.
    """
    if isinstance(topology, Topology):
        references.look_in(Path.cwd())
        file, document = topology.document["name"], topology.document
    else:
        file = os.fspath(topology)
        document = load_document(Launch(file, params or {}, ranks), Steps())
    collected: dict[str, list[Any]] = {port: [] for port in outputs}
    streams = list(document.get("streams", []))
    for port, records in (inputs or {}).items():
        _replace_file(streams, port, "read", _reader_of(records))
    for port, records in collected.items():
        _replace_file(streams, port, "write", {"use": _ListWriter, "box": _Box(records)})
    graph = make_graph({**document, "streams": streams}, params or {}, file)
    settings = Settings(Limits(**(limits or {})), quiet=True, owns_process=False)
    paced = any(isinstance(stream.transport, Use) for stream in graph.streams)
    outcomes = Simulation(ranks, nodes, seed, paced=paced).run(lambda link: Job(link, settings).run(lambda _: graph))
    for outcome in outcomes:
        if outcome.message:
            record = getattr(outcome.error, "record", None)
            error = TopologyError(outcome.message) if outcome.status == REFUSED else JobError(outcome.message, record)
            raise error from outcome.error and outcome.error.__cause__
    assert outcomes[0].counters
    return Result(collected, outcomes[0].counters)


def run_filter(
    use: type[Filter] | str,
    inputs: Iterable[Any] | Mapping[str, Iterable[Any]] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    outputs: str | Sequence[str] = "out",
) -> Any:
    """One instance. `inputs` is a list for the port "in", or a list for each port, fed one after the other.

    Returns what left the port `outputs`, or a dict if it names several.
    """
    if inputs is None:
        inputs = {}
    feeds = inputs if isinstance(inputs, Mapping) else {"in": inputs}
    ports = [outputs] if isinstance(outputs, str) else outputs
    topology = Topology("test")
    topology.filter("tested", use, params=dict(params or {}))
    for position, (port, records) in enumerate(feeds.items()):
        topology.read(_reader_of(records), f"tested.{port}", after=list(feeds)[:position])
    result = run_topology(topology, outputs=[f"tested.{port}" for port in ports])
    sent = {port: result.outputs[f"tested.{port}"] for port in ports}
    return sent[outputs] if isinstance(outputs, str) else sent


def run_part(part: type, records: Iterable[Any] = (), *, consumers: int = 2, **options: Any) -> list[Any]:
    """Passes records through one part, and returns those that come out.

    A route gives a list for each of the `consumers`. A reader takes no records, and a writer gives none.
    """
    use = {"use": part, **options}
    if issubclass(part, Route):
        return _run_route(use, records, consumers)
    topology = Topology("test")
    topology.filter("consumer", Relay)
    stacks = {Encoder: "encoders", Decoder: "decoders", Codec: "codecs"}
    stack = {key: [use] for base, key in stacks.items() if issubclass(part, base)}
    reader = use if issubclass(part, Deliverer) else _reader_of(records)
    topology.read(reader, "consumer", **stack)
    if is_writer := issubclass(part, Sender | FileWriter):
        topology.write("consumer", use)
    return run_topology(topology, outputs=[] if is_writer else ["consumer"]).outputs.get("consumer", [])


def _run_route(route: dict[str, Any], records: Iterable[Any], consumers: int) -> list[list[Any]]:
    topology = Topology("test")
    topology.filter("producer", Relay)
    topology.filter("consumer", _AddInstanceNumber, instances=consumers)
    topology.stream("producer", "consumer", route=route)
    tagged = run_topology(topology, inputs={"producer": records}, outputs=["consumer"]).outputs["consumer"]
    return [[record for instance, record in tagged if instance == consumer] for consumer in range(consumers)]


def _reader_of(records: Iterable[Any]) -> dict[str, Any]:
    return {"use": _ListReader, "box": _Box(list(records))}


def _replace_file(streams: list[Any], port: str, key: str, table: dict[str, Any]) -> None:
    """Gives the port one stream whose "read" or "write" is `table`, in place of those that it has with that key.

    The new stream keeps the route and parts of the first old one.
    """
    end, default = ("to", "in") if key == "read" else ("from", "out")
    name = port.removesuffix(f".{default}")
    replaced = [stream for stream in streams if key in stream and stream.get(end) in (name, f"{name}.{default}")]
    streams[:] = [stream for stream in streams if not any(stream is other for other in replaced)]
    streams.append({**(replaced[0] if replaced else {}), end: port, key: table})


@dataclass
class _Box:
    """Keeps a list from being copied or filled in, as options are."""

    items: list[Any]


class _ListReader(Deliverer):
    endless = False

    def __init__(self, box: _Box) -> None:
        self.box = box

    def generate(self) -> Iterator[Any]:
        count = len(self.box.items)
        start, stop = count * self.instance // self.instances, count * (self.instance + 1) // self.instances
        yield from self.box.items[start:stop]


class _ListWriter(Sender):
    gather = True

    def __init__(self, box: _Box) -> None:
        self.box = box

    def send(self, record: Any) -> None:
        self.box.items.append(record)


class _AddInstanceNumber(Filter):
    def process(self, port: str, record: Any) -> None:
        self.send((self.instance, record))
