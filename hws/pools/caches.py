"""`Flow.cache`: records that a pool computes once, and keeps on the ranks that made them.

In a flow, a cache is a step that passes its records on, and outside a pool that is all that it is. A pool first runs
a job that ends in that step and a `_Writer`. In later jobs it puts a `_Reader` before the step, in place of all that
led there. The step has an instance on each rank, so each reads the share that it wrote, and the order is kept.
"""

from __future__ import annotations

import io
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from hws import batches
from hws.channels import frames
from hws.errors import TopologyError
from hws.filters.functions import Pass
from hws.io.writing.hints import Hints, schema_of
from hws.objects import copying
from hws.objects.copying import Address
from hws.parts import Deliverer, Sender
from hws.shipping.packer import Definitions
from hws.shipping.parcels import Packed
from hws.support import returns
from hws.support.spill import SpillFile
from hws.topology.construct import construct
from hws.topology.documents import KEEPS_ORDER, ORIGIN
from hws.topology.flows import wiring
from hws.topology.flows.parts import Discard, Given, Items
from hws.topology.flows.steps import Draft, End, Source, callers_line, filter_in
from hws.topology.load import make_graph
from hws.topology.model import Use

Document = dict[str, Any]

_POINT = "hws.pools.caches:CachePoint"
_keys = itertools.count()


# The caller's side.


class Cache:
    """How to compute the records, with the functions and values as they were when `cache` was called."""

    def __init__(
        self, draft: Draft, source: Source, pack: Callable[[Document], Packed], on_free: Callable[[int], None]
    ) -> None:
        self.key, self.origin = next(_keys), callers_line()
        end = End(self.origin, source, {"write": {"use": _Writer, "cache": self.key}})
        whole = wiring.document_for(draft, end)
        readers = [it["read"] for it in whole["streams"] if "read" in it]
        if any(isinstance(it, dict) and it.get("per_node") for it in readers):
            raise TopologyError(f"{self.origin}: cache() cannot tell when files that are read `per_node` change")
        #: All the readers that lead to it, also by way of other caches.
        self._readers = [it for it in readers if not (isinstance(it, dict) and it.get("use") is Items)]
        self._params = dict(whole["params"])
        #: The same readers, loaded with the params that were last given.
        self._loaded: dict[str, list[Use]] = {}
        document, self.parents = reading_caches(whole)
        self.packed = pack(document)
        self._on_free = on_free
        self._hold: Callable[[], Hold | None] = lambda: None

    def __repr__(self) -> str:
        return "<cache>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It stays with the caller."""
        return type(None), ()

    def hold(self) -> Hold:
        """The records are freed once nothing refers to what this gives."""
        if (hold := self._hold()) is None:
            hold = Hold([it for parent in self.parents if (it := parent._hold())])
            self._hold = weakref.ref(hold)
            weakref.finalize(hold, self._on_free, self.key).atexit = False
        return hold

    def free(self) -> None:
        self._on_free(self.key)

    def reader(self, shares: Sequence[Summary] | None) -> dict[str, Any]:
        """Its `read` table, which takes along the caller's definitions that the records refer to, or may refer to."""
        used = {address for share in shares or () for address in share.addresses}
        definitions = {
            address: it
            for address, it in self.packed.originals.items()
            if (isinstance(it, type) if shares is None else address in used)
        }
        return {"use": _Reader, "cache": self.key, "definitions": Given(definitions)}

    def version(self, params: Mapping[str, Any], file: str) -> object:
        """Differs from an earlier one if a param or a file has changed, or if that cannot be told."""
        given = repr({name: value for name, value in params.items() if value != self._params.get(name)})
        try:
            if self._readers and given not in self._loaded:
                streams = [{"read": reader, "write": Discard} for reader in self._readers]
                graph = make_graph({"params": self._params, "streams": streams}, params, file)
                self._loaded = {given: [stream.read for stream in graph.streams if stream.read]}
            return given, [_stamps(construct(use)) for use in self._loaded.get(given, ())]
        except Exception:  # The job that computes it again says what is wrong.
            return os.urandom(16)


@dataclass(eq=False)
class Hold:
    #: Until a cache is computed, it holds those that it is computed from.
    parents: list[Hold]


def _stamps(reader: Deliverer) -> object:
    """For most formats a listing is enough, and that opens no file."""
    from hws.io.files import sources
    from hws.io.reading.array_reader import ArrayReader
    from hws.io.reading.reader import FileReader

    def of_local(path: str) -> object:
        """Unlike a checkpoint's stamp, it tells of a file that was replaced by one of its size and time."""
        return ((status := os.stat(path)).st_ino, status.st_ctime_ns) if os.path.isfile(path) else None

    if isinstance(reader, FileReader) and not isinstance(reader, ArrayReader):  # Arrays may be linked from other files.
        files = sources.listing(reader.path, reader.storage).everything
        stamps = {it.path: it.stamp() for it in files if not it.is_pipe}
    elif type(reader).files is Deliverer.files and type(reader).stamps is Deliverer.stamps:
        return None
    else:
        reader.planned = reader.plan()
        stamps = reader.stamps()
    return [(path, stamp, of_local(path)) for path, stamp in stamps.items()]


def _caches_in(document: Document) -> dict[str, Cache]:
    """By the names of their filters."""
    points = {name: table for name, table in document["filters"].items() if table.get("use") == _POINT}
    return {name: cache for name, table in points.items() if (cache := table["params"].get("cache"))}


def reading_caches(document: Document, computed: Mapping[int, Sequence[Summary]] = {}) -> tuple[Document, list[Cache]]:
    """The document with its caches read and not computed, and the caches that it then reads.

    `computed` has what is known of their records, by their keys.
    """
    if not (caches := _caches_in(document)):
        return document, []
    streams = []
    for stream in document["streams"]:
        if cache := caches.get(filter_in(stream.get("to"))):
            reader = cache.reader(computed.get(cache.key))
            stream = {"read": reader, **{key: stream[key] for key in ("to", ORIGIN, KEEPS_ORDER) if key in stream}}
        streams.append(stream)
    written = {filter_in(it["from"]) for it in streams if "from" in it and it.get("write", Discard) is not Discard}
    needed = written | (document["filters"].keys() - _leading_to(caches, document["streams"]))
    needed |= _leading_to(needed, streams)
    kept = [
        it for it in streams if filter_in(it.get("to") or it.get("from")) in needed or not it.keys() & {"to", "from"}
    ]
    # A filter that is still needed may have had a port whose only stream led to a cache.
    ports = {it["from"] for it in document["streams"] if filter_in(it.get("from")) in needed and "from" in it}
    kept += [{"from": port, "write": Discard} for port in sorted(ports - {it.get("from") for it in kept})]
    filters = {
        name: {key: value for key, value in table.items() if key != "beside" or value in needed}
        for name, table in document["filters"].items()
        if name in needed
    }
    caches = {name: cache for name, cache in caches.items() if name in needed}
    for name, cache in caches.items():
        filters[name]["params"] = {"has_one_type": any(it.has_one_type for it in computed.get(cache.key, ()))}
    return {**document, "filters": filters, "streams": kept}, list(caches.values())


def _leading_to(names: Iterable[str], streams: list[dict[str, Any]]) -> set[str]:
    """The filters from which streams lead to any of these."""
    producers: dict[str, list[str]] = {}
    for stream in streams:
        if "from" in stream and "to" in stream:
            producers.setdefault(filter_in(stream["to"]), []).append(filter_in(stream["from"]))
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        new = set(producers.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


# A rank's side.


class Summary(NamedTuple):
    """Of one rank's share."""

    records: int
    bytes_in_memory: int
    bytes_on_disk: int
    #: Of the classes and functions that its records refer to.
    addresses: set[Address]
    #: All ranks have only batches, with the same types.
    has_one_type: bool


@dataclass
class _Share:
    #: Each is a batch or a pickled list of records, in memory or at an offset in the file. True marks the first kind.
    pieces: list[tuple[bool, bytes | bytearray | int]] = field(default_factory=list)
    file: SpillFile | None = None
    #: That of all ranks' batches, if they have one and the same.
    schema: Any = None
    #: What the tables upstream said, so that rows which have become dicts still get their types back.
    hints: Hints = field(default_factory=Hints)


class CachePoint(Pass):
    """Sending copies an array, so no later step can change those that the reader gives it."""

    class Planning(Pass.Planning):
        @property
        def sends_tables(self) -> bool:
            return self.filter.has_one_type

    def __init__(self, cache: Cache | None = None, has_one_type: bool = False) -> None:
        self.has_one_type = has_one_type


class _Writer(Sender):
    """Keeps records as pickles, since the classes of the user's that they are made of go with the job."""

    undoable = spills = True

    def __init__(self, cache: int) -> None:
        self.key, self.share = cache, _Share()
        self.records = self.bytes_in_memory = 0
        self.addresses: set[Address] = set()
        #: Those of its pieces, or two if they differ. None stands for records.
        self.schemas: list[Any] = []

    def send_records(self, records: list[Any]) -> None:
        self._keep(False, self._pickled(batches.Records(records)), len(records), None)

    def send_batch(self, batch: Any) -> None:
        schema = None if batches.row_form(batch) else schema_of(batch)
        if batches.is_array(batch) and batch.ndim > 1:
            schema = batch.dtype, batch.shape[1:]
        if batches.is_array(batch) and batch.dtype.hasobject:
            self._keep(False, self._pickled(batches.Batch(batch)), len(batch), schema)
        else:
            self._keep(True, frames.join(frames.pack(batch)[0]), len(batch), schema)

    def written_schema(self) -> Any:
        return self.schemas

    def settle(self, schemas: Sequence[Any]) -> None:
        first, *others = [schema for of_rank in schemas for schema in of_rank] or [None]
        self.has_one_type = first is not None and all(_are_same(first, other) for other in others)
        self.share.schema = first if self.has_one_type and getattr(first, "names", None) else None
        hints = self.upstream() if self.upstream else Hints()
        self.share.hints = Hints(hints.by_distance, hints.columns)

    def commit(self) -> None:
        on_disk = self.share.file.size if self.share.file else 0
        returns.kept[self.key] = self.share
        del self.share  # A job's objects may wait long for the garbage collector, and a freed cache must not.
        returns.hand_back(Summary(self.records, self.bytes_in_memory, on_disk, self.addresses, self.has_one_type))

    def _keep(self, is_batch: bool, data: bytes | bytearray, count: int, schema: Any) -> None:
        self.records += count
        if not any(_are_same(schema, known) for known in self.schemas[:2]):
            self.schemas = [*self.schemas[:1], schema]
        # The other half of the budget is for the jobs that follow.
        if self.memory is None or self.bytes_in_memory + len(data) <= self.memory // 2:
            self.bytes_in_memory += len(data)
            self.share.pieces.append((is_batch, data))
        else:
            self.share.file = self.share.file or SpillFile()
            self.share.pieces.append((is_batch, self.share.file.append(data)))

    def _pickled(self, item: Any) -> bytes:
        def note(value: Any) -> Any:
            if isinstance(value, type | FunctionType):
                self.addresses.add((value.__module__, value.__qualname__))
            return NotImplemented

        copying.Pickler((file := io.BytesIO()).write, note).dump(item)
        return file.getvalue()


def _are_same(schema: Any, other: Any) -> bool:
    return type(schema) is type(other) and schema == other


class _Reader(Deliverer):
    endless = False

    def __init__(self, cache: int, definitions: Given) -> None:
        self.key = cache
        self.definitions: Definitions = definitions.data

    def plan(self) -> Hints:
        return returns.kept[self.key].hints

    def planned_schema(self) -> Any:
        return returns.kept[self.key].schema

    def generate(self) -> Iterator[Any]:
        share: _Share = returns.kept[self.key]
        for is_batch, kept in share.pieces:
            data: Any = share.file.read(kept)[0] if isinstance(kept, int) and share.file else kept
            yield batches.Batch(frames.unpack(data)) if is_batch else copying.load(io.BytesIO(data), self.definitions)
