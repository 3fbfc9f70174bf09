"""What every rank knows of the job: the whole graph, where it runs, and each stream's shape."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hws.filter import Planning
from hws.io.files import urls
from hws.io.writing.hints import Hints, Schema
from hws.objects.user_code import is_hws_class
from hws.parts import Route
from hws.scheduler.plan.cuts import cuts_in, refuse_large_pieces
from hws.scheduler.plan.file_ends import add_ends, search_files
from hws.scheduler.plan.file_scan import FileScan, names_of
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.row_order import Passing, StreamOrder, find_orders
from hws.scheduler.plan.schemas import Upstream
from hws.topology.model import Graph, StreamSpec, Use
from hws.topology.order import find_cycles, is_ordered, sort_filters


@dataclass(frozen=True)
class StreamPlan:
    index: int
    spec: StreamSpec
    #: What its parts are told.
    names: dict[str, Any]
    #: The rank of each instance at either end. A stream that reads has no producers.
    producers: list[int]
    consumers: list[int]
    #: The cycle that both ends are in.
    cycle: int | None
    feedback: bool
    #: Each producer has one consumer, of its own number.
    paired: bool
    on_demand: bool
    #: A consumer takes the frames in order: one producer's after another's, unless they come with places.
    ordered: bool
    #: How it keeps the order of a flow, if it does.
    order: StreamOrder | None
    #: Closed by the vote, since end markers would be a message from everyone to everyone.
    wide: bool
    #: Its small frames are routed by node.
    bundled: bool
    lane_bytes: int
    #: Each consumer instance is to get an empty batch first, since it needs the columns and the plan lacks them.
    announces_schema: bool

    @property
    def passing(self) -> Passing | None:
        return self.order.passing if self.order else None

    @property
    def has_places(self) -> bool:
        """Whether the producer's rows have places."""
        return bool(self.order and self.order.has_places)

    @property
    def source(self) -> str:
        """The producer's name, or none for a stream that reads."""
        return self.spec.source.filter if self.spec.source else ""

    @property
    def target(self) -> str:
        return self.spec.filters()[-1]


class Plan:
    def __init__(self, graph: Graph, scan: FileScan, nodes: Sequence[int], limits: Limits) -> None:
        refuse_large_pieces(graph, scan.readers, limits.memory_bytes)
        #: By the name of each stream that reads arrays: how they are cut.
        self.cuts = {stream.name: cut.text for stream, cut in cuts_in(graph, scan.readers)}
        self.graph = add_ends(scan.refined(graph), scan.singles(), nodes, scan.shared)
        self.scan = scan
        self.nodes = nodes
        self.limits = limits
        self.ranks = scan.placement.ranks
        self.order = sort_filters(self.graph)
        self.position = {name: position for position, name in enumerate(self.order)}
        self.cycles = find_cycles(self.graph, self.order)
        self.cycle_of = {name: index for index, cycle in enumerate(self.cycles) for name in cycle}
        self._orders = find_orders(self.graph, self.order, self.ranks, scan.readers)
        self.streams = [self._stream(index, spec) for index, spec in enumerate(self.graph.streams)]
        self.by_name = {stream.spec.name: stream for stream in self.streams}
        self.into: dict[str, list[StreamPlan]] = {name: [] for name in self.order}
        self.out_of: dict[str, list[StreamPlan]] = {name: [] for name in ("", *self.order)}
        for stream in self.streams:
            self.into[stream.target].append(stream)
            self.out_of[stream.source].append(stream)
        #: The filters that run only while their rank has nothing else to do.
        self.run_last = {name for name in self.order if self._reads_only(name, scan.joins.read_last)}

    def nearest(self, stream: StreamPlan, rank: int) -> list[int]:
        """The consumer instances on this rank, or else on its node, or else all."""
        placed = list(enumerate(stream.consumers))
        return (
            [index for index, other in placed if other == rank]
            or [index for index, other in placed if self.nodes[other] == self.nodes[rank]]
            or [index for index, _ in placed]
        )

    def instances_on(self, rank: int, name: str) -> list[int]:
        return [index for index, where in enumerate(self.ranks[name]) if where == rank]

    def spilling_on(self, rank: int) -> float:
        """How many shares of memory the rank's filters and parts use, by what their classes say in `spills`."""
        said = ((name, getattr(use.cls, "spills", False)) for name in self.order for use in self.uses_of(name))
        return sum(self.ranks[name].count(rank) * (it if isinstance(it, float) else 1) for name, it in said if it)

    def uses_of(self, name: str) -> list[Use]:
        """The filter, and the parts that run with its instances and may have state."""
        uses: list[Use | None] = [self.graph.filters[name].use]
        for stream in self.into[name]:
            uses += [stream.spec.read, stream.spec.write, *stream.spec.decoders]
        for stream in self.out_of[name]:
            uses += [*stream.spec.encoders, stream.spec.route]
        return [use for use in uses if use]

    def gives_batches_away(self, name: str) -> bool:
        """An Arrow batch may lie on an array that a reader or a part of the user's goes on to change."""
        uses = self.uses_of(name)
        return Planning.of(uses[0].cls).gives_batches_away and all(is_hws_class(use.cls) for use in uses)

    def told_to_filter(self, name: str) -> dict[str, Any]:
        schemas = {"input_schemas": self.scan.schemas[name]} if name in self.scan.schemas else {}
        ends = {"_hws_inputs_end": True} if name in self.scan.joins.finite else {}
        return {"name": name, "instances": len(self.ranks[name]), **schemas, **ends}

    def told_to_reader(self, stream: StreamPlan, instance: int) -> dict[str, Any]:
        """What one instance of the stream's reader learns from the plan; see `BuiltInReader`."""
        assert stream.spec.read
        scanned, after = self.scan.readers[stream.spec.read.where], [it.spec for it in self.out_of[stream.target]]
        nodes = [self.nodes[rank] for rank in stream.consumers]
        return {
            "planned": scanned.planned,
            "takes_records": scanned.takes_records,
            "is_for_order": any(it.keeps_order for it in after),
            "tabled_dicts": _tabled_dicts(after[0]) if self.graph.filters[stream.target].hidden else None,
            "on_node": (nodes[:instance].count(nodes[instance]), nodes.count(nodes[instance])),
            **({"instance": 0, "instances": 1, "on_node": (0, 1)} if stream.spec.route_class.broadcast else {}),
        }

    def hints(self, stream: StreamPlan, seen: Sequence[tuple[str, Schema]]) -> Hints:
        """For the stream's writer. `seen` has the names of streams, with the schemas of batches that they carried."""
        plans = {where: end.planned for where, end in self.scan.readers.items()}
        return Upstream(self.graph, self.scan.sent_schemas, seen, plans).hints(stream.spec)

    def locate(self, stream: StreamPlan, record: Any) -> str | None:
        """The file and the line of a record that a reader has sent on by a route."""
        read = self.into[stream.source][0] if self.graph.filters[stream.source].hidden else None
        if not (read and read.spec.read):
            return None
        return search_files(read.spec.read, read.names, self.scan.readers[read.spec.read.where].planned, record)

    def spill_folder(self, stream: StreamPlan) -> str | None:
        """Beside a local output there is room for as much as the output. None is the scratch folder."""
        files = self.scan.writers[stream.spec.write.where].files if stream.spec.write else []
        if not files or urls.is_url(files[0]):
            return None
        folder = next(it for it in Path(os.path.realpath(files[0])).parents if os.path.isdir(it))
        return str(folder) if os.access(folder, os.W_OK) else None

    def ways(self, stream: StreamPlan) -> list[str]:
        """The transports that the stream's lanes take."""
        transport = stream.spec.transport
        if isinstance(transport, Use) and stream.producers:
            return [transport.cls.__name__.lower()]
        producers, consumers = set(stream.producers), set(stream.consumers)
        if not producers or stream.paired:
            return ["queue"] if producers else []
        ways = {"queue"} if producers & consumers else set()
        near, far = ({self.nodes[rank] for rank in ranks} for ranks in (producers, consumers))
        ranks_by_node = Counter(self.nodes[rank] for rank in producers | consumers)
        if any(ranks_by_node[node] > 1 for node in near & far):
            ways.add("mpi" if transport == "mpi" else "shm")
        return sorted(ways | ({"mpi"} if len(near | far) > 1 else set()))

    def uses_shared_memory(self) -> bool:
        return any("shm" in self.ways(stream) for stream in self.streams)

    def uses_own_transports(self) -> bool:
        return any(isinstance(stream.spec.transport, Use) for stream in self.streams)

    def _reads_only(self, name: str, readers: set[str]) -> bool:
        return bool(self.into[name]) and all(it.spec.read and it.spec.read.where in readers for it in self.into[name])

    def _stream(self, index: int, spec: StreamSpec) -> StreamPlan:
        assert spec.target
        source, target = spec.source.filter if spec.source else "", spec.target.filter
        producers, consumers = self.ranks.get(source, []), self.ranks[target]
        cycle = self.cycle_of.get(source) if self.cycle_of.get(source) == self.cycle_of.get(target) else None
        order = self._orders.get(spec.name)
        passing = order and order.passing
        route = Route if passing is Passing.SPREAD else spec.route_class  # Places choose the consumer then.
        paired, on_demand = route.paired, route.scheduled
        is_sorted = len(producers) > 1 and not paired and cycle is None and is_ordered(self.graph, source)
        lanes = max(_most_on_one_rank(producers) * len(consumers), _most_on_one_rank(consumers) * len(producers), 1)
        share = self.limits.rank_bytes // len(self.graph.streams) // (1 if paired else lanes)
        wide = self.limits.wide_instances
        # A rank passes no bundle on during a call. From one rank to all, other nodes would wait out its node's work.
        is_shuffle = len(set(producers)) > wide and len(set(consumers)) == len(self.nodes)
        needs_schema = Planning.of(self.graph.filters[target].use.cls).needs_schema
        has_schema = spec.target.name in self.scan.schemas.get(target, ())
        return StreamPlan(
            index,
            spec,
            names_of(self.graph, spec),
            producers,
            consumers,
            cycle,
            feedback=cycle is not None and self.position[target] <= self.position[source],
            paired=paired,
            on_demand=on_demand,
            ordered=passing in (Passing.MERGED, Passing.SPREAD) if order else is_sorted,
            order=order,
            wide=bool(producers) and not paired and max(len(producers), len(consumers)) > wide,
            bundled=is_shuffle and len(set(self.nodes)) > 1 and not (paired or on_demand),
            lane_bytes=max(1, min(self.limits.lane_bytes, share)),
            announces_schema=needs_schema and not (has_schema or paired or on_demand),
        )


def _tabled_dicts(stream: StreamSpec) -> str | None:
    """See `WriterFormat`. None unless the stream leads straight to a writer of one plain file."""
    if not stream.write or stream.encoders or stream.decoders:
        return None
    is_plain = not stream.write.options.keys() & {"partition_by", "index", "live", "roll_bytes", "roll_seconds"}
    return getattr(stream.write.cls, "tabled_dicts", None) if is_plain else None


def _most_on_one_rank(ranks: list[int]) -> int:
    return max(Counter(ranks).values(), default=0)
