"""Batches that a filter keeps for later: in memory up to a limit, and on disk beyond it."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from hws import batches
from hws.support.spill import SpillFile

#: Small batches of one partition go to disk together, in blocks of about this size.
_BLOCK_BYTES = 2 << 20


class Archive(Protocol):
    """A checkpoint, as a store sees it. A block is written there once, and later snapshots only refer to it."""

    #: The most that a restored store may keep in memory.
    memory: int | None

    def write(self, data: Any) -> Any: ...

    def keep(self, place: Any) -> None: ...

    def read(self, place: Any) -> Any: ...


_archive: ContextVar[Archive | None] = ContextVar("archive", default=None)


@contextmanager
def archived_in(archive: Archive) -> Iterator[None]:
    """Inside, a store is pickled as the places of its blocks."""
    token = _archive.set(archive)
    try:
        yield
    finally:
        _archive.reset(token)


@dataclass
class _Block:
    rows: int = 0
    nbytes: int = 0
    #: Its batches are here, or else at an offset in the spill file.
    in_memory: list[Any] = field(default_factory=list)
    offset: int | None = None
    #: Where a checkpoint has it. From then on it takes no more batches.
    place: Any = None


class BatchStore:
    """Arrow or NumPy batches by partition. As an attribute of a filter, it is part of a checkpoint.

    Past `memory` bytes, all that it holds goes to a nameless file in the scratch folder. With None it never spills.
    """

    def __init__(self, memory: int | None = None) -> None:
        self.memory = memory
        #: The bytes that it has written to disk so far.
        self.spilled_bytes = 0
        self._blocks: dict[Hashable, list[_Block]] = {}
        self._bytes_in_memory = 0
        self._file: SpillFile | None = None

    def add(self, batch: Any, partition: Hashable = 0) -> None:
        """An array is copied, since its owner may change it. A batch with no rows is kept too, for its schema."""
        blocks = self._blocks.setdefault(partition, [])
        for piece in batches.pieces(batch):
            if not (blocks and blocks[-1].in_memory and blocks[-1].place is None and blocks[-1].nbytes < _BLOCK_BYTES):
                blocks.append(_Block())
            block, size = blocks[-1], piece.nbytes
            block.in_memory.append(piece.copy() if batches.is_array(piece) else piece)
            block.rows += len(piece)
            block.nbytes += size
            self._bytes_in_memory += size
            if self.memory is not None and self._bytes_in_memory > self.memory:
                self.spill()

    def read(self, partition: Hashable = 0) -> Iterator[Any]:
        """The partition's rows in the order that they came. Small batches may have been joined."""
        for block in list(self._blocks.get(partition, ())):
            if block.offset is None:
                yield from list(block.in_memory)
            else:
                yield from _decode(self._encoded(block))

    def partitions(self) -> list[Any]:
        """In the order in which they were first added to."""
        return list(self._blocks)

    def rows(self, partition: Hashable = None) -> int:
        """Of one partition, or of all."""
        return sum(block.rows for block in self._blocks_of(partition))

    def nbytes(self, partition: Hashable = None) -> int:
        """What one partition, or all, would take in memory."""
        return sum(block.nbytes for block in self._blocks_of(partition))

    def drop(self, partition: Hashable = 0) -> None:
        dropped = self._blocks.pop(partition, [])
        self._bytes_in_memory -= sum(block.nbytes for block in dropped if block.offset is None)
        if self._file and not self._blocks:
            self._file.close()
            self._file = None

    def spill(self) -> None:
        """Moves all to disk. Slices of one batch in several partitions free its memory only when all have gone."""
        for block in self._blocks_of(None):
            if block.offset is None:
                self._put_on_disk(block, self._encoded(block))
        self._bytes_in_memory = 0

    def _blocks_of(self, partition: Hashable) -> list[_Block]:
        if partition is None:
            return [block for blocks in self._blocks.values() for block in blocks]
        return self._blocks.get(partition, [])

    def _put_on_disk(self, block: _Block, data: Any) -> None:
        self._file = self._file or SpillFile()
        block.offset, block.in_memory = self._file.append(data), []
        self.spilled_bytes += len(data)

    def _encoded(self, block: _Block) -> Any:
        if block.offset is None:
            return _encode(block.in_memory)
        assert self._file
        return self._file.read(block.offset)[0]

    def __getstate__(self) -> dict[str, Any]:
        """Outside a checkpoint, as for a rescale, the batches themselves are in the pickle."""
        archive = _archive.get()

        def stored(block: _Block) -> Any:
            if archive is None:
                return bytes(self._encoded(block))
            if block.place is None:
                block.place = archive.write(self._encoded(block))
            archive.keep(block.place)
            return block.place

        blocks = {key: [(it.rows, it.nbytes, stored(it)) for it in own] for key, own in self._blocks.items()}
        return {"memory": self.memory, "blocks": blocks, "is_archived": archive is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        archive = _archive.get() if state["is_archived"] else None
        limits = [limit for limit in (state["memory"], archive.memory if archive else None) if limit is not None]
        BatchStore.__init__(self, min(limits, default=None))
        for partition, stored in state["blocks"].items():
            self._blocks[partition] = [self._load(archive, *block) for block in stored]

    def _load(self, archive: Archive | None, rows: int, nbytes: int, stored: Any) -> _Block:
        block = _Block(rows, nbytes, place=stored if archive else None)
        data = archive.read(stored) if archive else stored
        if self.memory is not None and self._bytes_in_memory + nbytes > self.memory:
            self._put_on_disk(block, data)
        else:
            block.in_memory = _decode(data)
            self._bytes_in_memory += nbytes
        return block


_ARROW, _PICKLE = b"A", b"P"


def _encode(pieces: list[Any]) -> Any:
    """The last byte tells the form, so that the columns before it stay aligned."""
    joined = batches.join(pieces)
    if len(joined) > 1 or batches.is_array(joined[0]):
        return pickle.dumps([it if batches.is_array(it) else bytes(_encode([it])) for it in joined], 5) + _PICKLE
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, joined[0].schema) as writer:
        writer.write_batch(joined[0])
    sink.write(_ARROW)
    return memoryview(sink.getvalue()).cast("B")


def _decode(data: Any) -> list[Any]:
    if data[-1:] == _PICKLE:
        return [_decode(it)[0] if isinstance(it, bytes) else it for it in pickle.loads(data)]
    import pyarrow as pa

    from hws.batches.arrow_layouts import measurable

    return [measurable(pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch())]
