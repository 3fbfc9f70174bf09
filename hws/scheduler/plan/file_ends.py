"""Gives a stream's file end a hidden filter, so that the rest of the engine sees ordinary streams."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from hws import batches
from hws.batches import Batch, Records
from hws.errors import TopologyError
from hws.filter import Filter
from hws.parts import Sender
from hws.scheduler.plan.agreed_types import typing_stage_name
from hws.scheduler.plan.placement import count_instances
from hws.streams import routes
from hws.topology.construct import construct
from hws.topology.model import FilterSpec, Graph, Port, StreamSpec, Use

#: A labeled stream has no more readers than ranks, unless it has no more than this.
_FEW_READERS = 8
_SEARCH_SECONDS = 2.0


class Relay(Filter):
    """Passes on what is read, to a stream that has a route or parts at the producer's end."""

    def process(self, port: str, record: Any) -> None:
        self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        self.send_batch(batch)


class OrderedRelay(Relay):
    """Copies files into one file on all ranks. Shares are contiguous, so the rows keep their order."""

    ordered = True


class Sink(Filter):
    """Hands a stream's records to its writer."""

    def connect(self, sender: Sender) -> None:
        """That is the writer, or what stands before it in a job with checkpoints. Its life and state are the sink's."""
        self.sender = sender
        for hook in ("start", "finish", "save_state", "restore_state"):
            setattr(self, hook, getattr(sender, hook))

    def process_records(self, port: str, records: list[Any]) -> None:
        self.sender.send_records(records)

    def process_batch(self, port: str, batch: Any) -> None:
        self.sender.send_batch(batch)


def can_share_copy(stream: StreamSpec) -> bool:
    """Whether the stream leads straight from files to an output, and all ranks can take part with the same result."""
    if not (stream.read and stream.write) or stream.encoders or stream.decoders or stream.route:
        return False
    from hws.io.reading.reader import FileReader
    from hws.io.writing.writer import FileWriter

    if not issubclass(stream.read.cls, FileReader) or stream.read.options.get("per_node"):
        return False
    if getattr(stream.write.cls, "takes_any_order", False):
        return True
    with suppress(TopologyError):  # The scan of the writer reports it.
        return issubclass(stream.write.cls, FileWriter) and construct(stream.write).gains_from_instances
    return False


def count_readers(graph: Graph, nodes: Sequence[int], stored: Mapping[str, int] | None) -> dict[str, int]:
    """By place, how many instances each reader of a labeled stream has. `stored` are a checkpoint's, by filter.

    Every reader sends to every consumer, so as many readers as consumers would make frames by the square of that count.
    """
    counts = {}
    for stream in graph.streams:
        if stream.read and stream.target and stream.route_class.keyed:
            count = count_instances(graph.filters[stream.target.filter], nodes)
            if stored is None:
                counts[stream.read.where] = min(count, max(len(nodes), _FEW_READERS))
            else:
                readers = (f"reader of {stream.name}", typing_stage_name(graph, stream, "convert"))
                counts[stream.read.where] = next((stored[name] for name in readers if name in stored), count)
    return counts


def add_ends(
    graph: Graph,
    singles: Collection[str],
    nodes: Sequence[int] = (),
    shared: Collection[str] = (),
    counts: Mapping[str, int] = {},
) -> Graph:
    """`singles` are the places of the readers and writers that are one for all instances.

    `shared` are those of the readers that have no filter, and run on all ranks. `counts` are of `count_readers`.
    """
    filters = dict(graph.filters)
    streams = []
    for stream in graph.streams:
        if nodes and stream.read and stream.read.where not in singles and stream.has_implied_route:
            # One instance has all keys, and can read for itself.
            alone = count_instances(filters[stream.filters()[0]], nodes) == 1
            stream = stream.as_written() if alone else stream
        paired = Use(routes.Paired, {}, stream.where)
        rerouted = stream.route is not None and not (stream.route_class.broadcast or stream.route_class.local)
        stacked = stream.encoders or stream.codecs or isinstance(stream.transport, Use)
        if stream.read and (stream.write or rerouted or stacked or stream.read.where in singles):
            single = stream.read.where in singles
            consumer = filters[stream.target.filter] if stream.target and not single else None
            relay = _hidden(f"reader of {stream.name}", Relay, stream.read, consumer)
            if stream.read.where in shared:
                relay = replace(_hidden(relay.name, OrderedRelay, stream.read, None), instances="all")
            elif rerouted and not single and stream.read.where in counts:
                relay = replace(relay, instances=counts[stream.read.where])
            filters[relay.name] = replace(relay, place="first") if single else relay
            read_route, route = (None, stream.route) if rerouted or single else (stream.route, paired)
            if single and route is None and getattr(stream.read.cls, "on_demand", False):
                route = Use(routes.Demand, {}, stream.where)
            name, target = f"{stream.name} (file)", Port(relay.name, "in")
            streams.append(StreamSpec(name, stream.where, None, target, stream.read, route=read_route))
            stream = replace(stream, source=Port(relay.name, "out"), read=None, route=route)
        if stream.write and stream.source:
            sink = _hidden(f"writer of {stream.name}", Sink, stream.write, filters[stream.source.filter])
            filters[sink.name] = replace(sink, instances=1) if stream.write.where in singles else sink
            route = None if stream.write.where in singles else paired
            stream = replace(stream, target=Port(sink.name, "in"), route=route)
        streams.append(stream)
    return replace(graph, filters=filters, streams=tuple(streams))


def _hidden(name: str, cls: type, file: Use, neighbour: FilterSpec | None) -> FilterSpec:
    spec = FilterSpec(name, Use(cls, {}, file.where), file.where, hidden=True)
    if neighbour is None:
        return spec
    return replace(spec, instances=neighbour.instances, cores=neighbour.cores, beside=neighbour.name)


def search_files(use: Use, names: Mapping[str, Any], planned: Any, record: Any) -> str | None:
    """Nothing travels with a record to say where it was read, so the reader's files are searched for it."""
    from hws.io.reading.reader import FileReader

    if batches.is_array(record) or not issubclass(use.cls, FileReader):
        return None
    if planned.shares is None or any(source.size is None for source in planned.sources):
        return None  # A pipe cannot be read again, and a copy would take too long.
    reader = construct(use, **names, planned=planned, log=logging.Logger(names["stream"], logging.CRITICAL))
    deadline, text = time.monotonic() + _SEARCH_SECONDS, repr(record)
    reader.start()
    with closing(reader.generate()) as items:
        for item in items:
            found = batches.rows(item.data) if type(item) is Batch else item.items if type(item) is Records else [item]
            if text in (texts := list(map(repr, found))):  # By their text, since NaN is not equal to itself.
                return f"{reader.place_of_record(texts.index(text))} (or a later record that is equal)"
            if time.monotonic() > deadline:
                break
    return str(planned.sources[0]) if len(planned.sources) == 1 else None
