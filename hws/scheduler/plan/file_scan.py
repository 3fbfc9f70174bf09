"""One look at a job's files, on one rank and before any work, and the placement that follows from it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any

from hws.errors import TopologyError, suggest
from hws.filter import Filter
from hws.parts import BuiltInReader
from hws.scheduler.plan.agreed_types import TypedStreams, find_typed_streams, with_typing_stages
from hws.scheduler.plan.cuts import with_shuffles
from hws.scheduler.plan.file_ends import add_ends, can_share_copy, count_readers
from hws.scheduler.plan.fused_runs import FusedRuns, find_fused_runs
from hws.scheduler.plan.joins import JoinStages, find_join_stages
from hws.scheduler.plan.placement import Placement, count_instances, place
from hws.scheduler.plan.schemas import Schemas, SentSchemas, find_sound_tests, find_used_columns, follow_schemas
from hws.topology.blame import Faults, blame
from hws.topology.construct import construct
from hws.topology.model import Graph, StreamSpec
from hws.topology.order import reach, sort_filters


@dataclass(frozen=True)
class FileEnd:
    """What a reader or a writer said of itself."""

    files: list[str]
    #: It is one for all instances.
    single: bool
    endless: bool | None
    planned: Any = None
    stamps: dict[str, str] = field(default_factory=dict)
    patterns: tuple[str, ...] = ()
    schema: Any = None
    takes_records: bool = True
    #: See `Sender.claimed_paths`.
    claims: tuple[str, ...] = ()


@dataclass
class FileScan:
    """Plain data, for broadcasting. Readers and writers are known by their place in the topology."""

    readers: dict[str, FileEnd] = field(default_factory=dict)
    writers: dict[str, FileEnd] = field(default_factory=dict)
    placement: Placement = field(default_factory=Placement)
    #: The readers that lead straight to a writer, and run on all ranks.
    shared: set[str] = field(default_factory=set)
    schemas: Schemas = field(default_factory=dict)
    sent_schemas: SentSchemas = field(default_factory=dict)
    #: By the place of a reader, those that the plan sets: the columns that it must read, and the rows that it may skip.
    reader_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    joins: JoinStages = field(default_factory=JoinStages)
    typed_streams: TypedStreams = field(default_factory=dict)
    #: The instances of the readers of labeled streams.
    reader_counts: dict[str, int] = field(default_factory=dict)
    fused_runs: FusedRuns = field(default_factory=FusedRuns)

    def refined(self, graph: Graph) -> Graph:
        """The graph without the work that the files show to be needless, and with the planner's own stages."""
        graph = with_typing_stages(self.with_less_work(graph), self.typed_streams, self.reader_counts)
        return with_shuffles(self.joins.with_exchanges(graph), self.readers, self.shared)

    def with_less_work(self, graph: Graph) -> Graph:
        def narrowed(stream: StreamSpec) -> StreamSpec:
            if not (stream.read and (options := self.reader_options.get(stream.read.where))):
                return stream
            return replace(stream, read=replace(stream.read, options={**stream.read.options, **options}))

        graph = self.joins.rerouted(replace(graph, streams=tuple(map(narrowed, graph.streams))))
        return self.fused_runs.applied(self.joins.with_conditions(graph))

    def singles(self) -> set[str]:
        return {where for where, end in (self.readers | self.writers).items() if end.single}


def scan_files(
    graph: Graph,
    nodes: Sequence[int],
    *,
    stamped: bool = False,
    earlier: FileScan | None = None,
    faults: Faults | None = None,
    stored_counts: Mapping[str, int] | None = None,
    began_earlier: bool = False,
) -> FileScan:
    """What `earlier` knows of the graph stays as it is. Raises all the faults that it finds, and those given.

    `stored_counts` are the instances of each filter in the checkpoint that the job goes on from, and
    `began_earlier` says that hws 0.1 or 0.2 began that job.
    """
    known, faults = earlier or FileScan(), faults or Faults()
    found = replace(known, readers={}, writers={}, shared=set())
    found.reader_counts = count_readers(graph, nodes, stored_counts) | known.reader_counts
    for stream in graph.streams:
        if stream.read:
            where = stream.read.where
            found.readers[where] = FileEnd([], False, None)
            # A checkpoint could not keep the count of instances for a filter that the topology does not have.
            if where in known.shared or (where not in known.readers and not stamped and can_share_copy(stream)):
                found.shared.add(where)
            with faults:
                found.readers[where] = known.readers.get(where) or _reader(graph, stream, nodes, stamped, found)
    sources = dict(_sources(graph, found))
    endless = reach(graph, [name for name, endless in sources.items() if endless])
    for stream in graph.streams:
        if stream.write:
            where = stream.write.where
            live = found.readers[stream.read.where].endless if stream.read else stream.filters()[0] in endless
            with faults:
                found.writers[where] = known.writers.get(where) or _writer(graph, stream, nodes, bool(live))
    with faults:
        _check_files(graph, found)
    faults.raise_if_any()
    found.schemas, found.sent_schemas = follow_schemas(graph, _schemas_read(found), faults)
    faults.raise_if_any()
    if earlier is None and not any(sources.values()):  # An endless job may get new consumers, and its files may grow.
        _check_subscriptions(graph)
        _refine(graph, found, nodes, stamped, stored_counts, began_earlier)
    if earlier is None:
        found.typed_streams = find_typed_streams(graph, found.schemas, sources, stored_counts)
    complete = add_ends(found.refined(graph), found.singles(), nodes, found.shared, found.reader_counts)
    found.placement = place(complete, sort_filters(complete), nodes, known.placement)
    return found


def _refine(
    graph: Graph,
    found: FileScan,
    nodes: Sequence[int],
    stamped: bool,
    stored_counts: Mapping[str, int] | None,
    began_earlier: bool,
) -> None:
    """The readers that this changes plan again."""
    schemas = found.schemas
    found.reader_options = {where: {"used_columns": it} for where, it in find_used_columns(graph, schemas).items()}
    files = {where: end.files for where, end in found.readers.items() if not end.single}
    found.joins = find_join_stages(graph, schemas, dict(_sources(graph, found)), files, nodes, stored_counts)
    for where, tests in find_sound_tests(graph, found.sent_schemas, schemas, found.joins.met, began_earlier).items():
        found.reader_options.setdefault(where, {})["skip_unless"] = tests
    before = {stream.read.where: (stream.read.options, stream.route) for stream in graph.streams if stream.read}
    refined = replace(found, readers={}).refined(graph)  # Without the shuffles of arrays, which change no plan.
    for stream in refined.streams:
        if stream.read and (stream.read.options, stream.route) != before[stream.read.where]:
            found.readers[stream.read.where] = _reader(refined, stream, nodes, stamped, found)
    refined = found.with_less_work(graph)
    schemas, found.sent_schemas = follow_schemas(refined, _schemas_read(found), Faults())
    found.schemas = {name: schemas[name] for name in graph.filters if name in schemas}
    wanted: dict[str, set[str] | None] = {}
    find_used_columns(refined, schemas, wanted)
    found.fused_runs = find_fused_runs(refined, wanted, found.joins)
    found.joins.note_used_columns(refined, schemas, wanted)


def _schemas_read(scan: FileScan) -> SentSchemas:
    return {where: end.schema for where, end in scan.readers.items()}


def names_of(graph: Graph, stream: StreamSpec) -> dict[str, Any]:
    """The names that every part of the stream is told."""
    ends = {"producer": stream.source, "consumer": stream.target}
    shown = {end: port.filter for end, port in ends.items() if port and not graph.filters[port.filter].hidden}
    return {"stream": stream.name, **dict.fromkeys(ends), **shown}


def takes_records(graph: Graph, stream: StreamSpec) -> bool:
    if stream.target is None or stream.decoders:
        return True
    consumer = graph.filters[stream.target.filter]
    prefers_batches = getattr(consumer.use.cls, "prefers_batches", False) and not stream.as_written().encoders
    return consumer.takes_records and not prefers_batches


def _reader(graph: Graph, stream: StreamSpec, nodes: Sequence[int], stamped: bool, found: FileScan) -> FileEnd:
    assert stream.read
    where, whole = stream.read.where, stream.route_class.broadcast
    counts = found.reader_counts if stream.route_class.keyed else {}
    instances = len(nodes) if where in found.shared else counts.get(where, _instances(graph, stream, nodes))
    reader = construct(stream.read, **names_of(graph, stream), takes_records=takes_records(graph, stream))
    reader.instances = 1 if whole or reader.scatter else instances
    reader.is_one_of_several = whole and instances > 1 and not reader.scatter
    with blame(stream.read.where):
        reader.planned = planned = reader.plan()
        stamps = reader.stamps() if stamped else {}
        files, patterns = list(reader.files()), tuple(reader.patterns() if isinstance(reader, BuiltInReader) else ())
        schema = reader.planned_schema()
        return FileEnd(files, reader.scatter, reader.endless, planned, stamps, patterns, schema, reader.takes_records)


def _writer(graph: Graph, stream: StreamSpec, nodes: Sequence[int], endless: bool) -> FileEnd:
    assert stream.write
    instances = _instances(graph, stream, nodes)
    writer = construct(stream.write, **names_of(graph, stream), instances=instances, endless=endless)
    with blame(stream.write.where):
        files = [it for it in writer.files() if os.path.isfile(it) or os.path.isdir(it) or not os.path.exists(it)]
        return FileEnd(files, writer.gather, endless, claims=tuple(writer.claimed_paths()))


def _sources(graph: Graph, found: FileScan) -> Iterator[tuple[str, bool | None]]:
    """Each filter that reads or generates, with its `endless`. The last word on a filter is the strongest."""
    sources = [
        (name, spec.use.cls.endless)  # type: ignore[attr-defined]
        for name, spec in graph.filters.items()
        if spec.use.overrides(Filter, "generate") or spec.use.overrides(Filter, "on_timer")
    ]
    sources += [(s.target.filter, found.readers[s.read.where].endless) for s in graph.streams if s.read and s.target]
    return iter(sorted(sources, key=lambda source: [False, None, True].index(source[1])))


def _check_files(graph: Graph, found: FileScan) -> None:
    def key(where: str) -> str:
        return where.removeprefix(f"{graph.file}: ")

    owners = dict.fromkeys(_identities([graph.file]), "the topology itself")
    for where, reader in found.readers.items() if found.writers else ():
        owners |= dict.fromkeys(_identities(reader.files), f"an input ({key(where)})")
    for where, writer in found.writers.items():
        for file in writer.files:
            # A store that is there already is a part of any store around it that is read.
            around = map(str, PurePath(os.path.realpath(file)).parents) if os.path.isdir(file) else ()
            if owner := next(filter(None, map(owners.get, _identities([file, *around]))), None):
                raise TopologyError(f'{where}: the output "{file}" is also {owner}')
            for watching, reader in found.readers.items():
                if any(fnmatch(os.path.abspath(file), pattern) for pattern in reader.patterns):
                    raise TopologyError(f'{where}: the output "{file}" would be read back by {key(watching)}')
        owners |= dict.fromkeys(_identities(writer.files), f"written by {key(where)}")
    outputs = [(f"written by {key(where)}", where, end.files) for where, end in found.writers.items()]
    inputs = [(f"an input ({key(where)})", where, end.files) for where, end in found.readers.items()]
    for where, writer in found.writers.items():
        # Only a folder that is there can hold an input, and there may be very many inputs.
        kept = [("the topology itself", "", [graph.file]), *inputs] if any(map(os.path.isdir, writer.files)) else []
        own = {os.path.realpath(file): file for file in writer.files}
        for owner, place_of_owner, files in [*kept, *outputs]:
            for file in files if place_of_owner != where else ():
                if clash := _clash(file, own, writer.claims):
                    raise TopologyError(f'{where}: {clash} "{file}", which is {owner}; write to another place')


def _clash(file: str, own: dict[str, str], claims: Sequence[str]) -> str | None:
    """How a writer endangers a file that it does not name. `own` has those that it names, by their real paths."""
    real = os.path.realpath(file)
    for folder in map(str, (*PurePath(real).parents, *PurePath(os.path.abspath(file)).parents)):
        if folder in own:
            return f'the output "{own[folder]}" would replace the folder that holds'
    return "this output would remove, or be read with," if any(re.fullmatch(it, real) for it in claims) else None


def _check_subscriptions(graph: Graph) -> None:
    """Only a job with an endless source can wait for a port that matches to be added."""
    offered = [offer.type for spec in graph.filters.values() for offer in spec.carries.values() if offer.type]
    for stream in graph.streams:
        if stream.subscribe and not any(other.source and other.target == stream.target for other in graph.streams):
            hint = (
                f"; {suggest(stream.subscribe.type, offered)}" if stream.subscribe.type not in (None, *offered) else ""
            )
            raise TopologyError(f"{stream.where}.subscribe: no port carries {stream.subscribe}{hint}")


def _instances(graph: Graph, stream: StreamSpec, nodes: Sequence[int]) -> int:
    return next((count_instances(graph.filters[name], nodes) for name in stream.filters()), 1)


def _identities(files: Sequence[str]) -> Iterator[object]:
    """What is the same for every name of one file."""
    for file in files:
        try:
            status = os.stat(file)
            yield status.st_dev, status.st_ino
        except OSError:
            yield os.path.realpath(file)
