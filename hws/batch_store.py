"""Rows that are kept for later: in memory up to a limit, and on disk beyond it.

A partition is a list of blocks. Its last block may be open, which means in memory and taking more. A block that is on
disk or in a checkpoint never changes again, so copies of a store and later snapshots can share it.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from hws import batches
from hws.objects import stored_names
from hws.support import heap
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
def archived_in(archive: Archive | None) -> Iterator[None]:
    """Inside, a store is pickled as the places of its blocks."""
    token = _archive.set(archive)
    try:
        yield
    finally:
        _archive.reset(token)


def archive_in_use() -> Archive | None:
    return _archive.get()


@dataclass(eq=False, slots=True)
class _Block:
    #: Its batches or its values' pickles. None once they are at `offset` in the store's file.
    pieces: list[Any] | None
    rows: int = 0
    nbytes: int = 0
    offset: int = 0
    #: Where a checkpoint has it.
    place: Any = None

    def takes(self, piece: Any) -> bool:
        if not self.pieces or self.place is not None or self.nbytes >= _BLOCK_BYTES:
            return False
        return isinstance(piece, memoryview) == isinstance(self.pieces[0], memoryview)


class BatchStore:
    """Arrow or NumPy batches, or any values, by partition. As an attribute of a filter, it is part of a checkpoint.

    Past `memory` bytes, all that it holds goes to a nameless file in `folder`, by default the scratch folder. With None
    it never spills.
    """

    def __init__(self, memory: int | None = None, folder: str | None = None) -> None:
        self.memory = memory
        self.folder = folder
        #: The bytes that it has written to disk so far.
        self.spilled_bytes = 0
        self._blocks: dict[Hashable, list[_Block]] = {}
        #: The blocks that are in memory, in the order that they came, and what they take.
        self._unspilled: dict[_Block, None] = {}
        self._bytes_in_memory = 0
        self._file: SpillFile | None = None

    def add(self, batch: Any, partition: Hashable = 0) -> None:
        """An array is copied, since its owner may change it. A batch with no rows is kept too, for its schema."""
        self._blocks.setdefault(partition, [])
        for piece in batches.pieces(batch):
            self._add(piece.copy() if batches.is_array(piece) else piece, len(piece), piece.nbytes, partition)

    def add_value(self, value: Any, partition: Hashable = 0, rows: int = 1) -> None:
        """Keeps its pickle, which counts as so many `rows`."""
        data = memoryview(pickle.dumps(value, 5))
        self._add(data, rows, len(data), partition)

    def read(self, partition: Hashable = 0) -> Iterator[Any]:
        """The partition's batches and values in the order that they came. Small batches may have been joined."""
        for block in list(self._blocks.get(partition, ())):
            yield from map(_unpickled, self._pieces(block))

    def take(self, partition: Hashable = 0) -> Iterator[Any]:
        """As `read`, but it lets each block go at once, and in the end the partition."""
        for items, _ in self.take_blocks(partition):
            yield from items

    def take_blocks(self, partition: Hashable = 0) -> Iterator[tuple[Iterator[Any], int]]:
        """As `take`, but block by block, each with its size."""
        blocks = self._blocks.get(partition, [])
        while blocks:
            pieces = self._pieces(block := blocks.pop(0))
            self._forget(block)
            yield map(_unpickled, pieces), block.nbytes
        self.drop(partition)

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
        for block in self._blocks.pop(partition, ()):
            self._forget(block)
        if not self._blocks:
            self._file = None  # That closes it, unless a copy has it too.
        heap.trim_if_over_limit()

    def spill(self) -> None:
        """Moves all to disk. Slices of one batch in several partitions free its memory only when all have gone."""
        for block in list(self._unspilled):
            self._put_on_disk(block, _encode(block.pieces or []))
            self._forget(block)
        heap.trim_if_over_limit()

    def copy(self) -> BatchStore:
        """A store of what this one holds now. The two have it in one file."""
        self.spill()
        other = BatchStore(self.memory, self.folder)
        other._blocks, other._file = {key: own.copy() for key, own in self._blocks.items()}, self._file
        return other

    def _add(self, piece: Any, rows: int, nbytes: int, partition: Hashable) -> None:
        blocks = self._blocks.setdefault(partition, [])
        if not (blocks and blocks[-1].takes(piece)):
            blocks.append(_Block([]))
        block = blocks[-1]
        assert block.pieces is not None
        block.pieces.append(piece)
        block.rows += rows
        block.nbytes += nbytes
        self._unspilled[block] = None
        self._bytes_in_memory += nbytes
        if self.memory is not None and self._bytes_in_memory > self.memory:
            self.spill()

    def _forget(self, block: _Block) -> None:
        """It no longer counts as in memory."""
        if block in self._unspilled:
            del self._unspilled[block]
            self._bytes_in_memory -= block.nbytes

    def _blocks_of(self, partition: Hashable) -> list[_Block]:
        if partition is None:
            return [block for blocks in self._blocks.values() for block in blocks]
        return self._blocks.get(partition, [])

    def _put_on_disk(self, block: _Block, parts: list[Any]) -> None:
        self._file = self._file or SpillFile(self.folder)
        block.offset, block.pieces = self._file.append(*parts), None
        self.spilled_bytes += sum(map(len, parts))

    def _pieces(self, block: _Block) -> list[Any]:
        return _decode(self._encoded(block)) if block.pieces is None else block.pieces.copy()

    def _encoded(self, block: _Block) -> Any:
        if block.pieces is not None:
            return b"".join(_encode(block.pieces))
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
        return {"memory": self.memory, "folder": self.folder, "blocks": blocks, "is_archived": archive is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        archive = _archive.get() if state["is_archived"] else None
        limits = [limit for limit in (state["memory"], archive.memory if archive else None) if limit is not None]
        folder = state.get("folder")  # A job may resume where that is gone.
        BatchStore.__init__(self, min(limits, default=None), folder if folder and os.path.isdir(folder) else None)
        for partition, stored in state["blocks"].items():
            self._blocks[partition] = [self._load(archive, *block) for block in stored]

    def _load(self, archive: Archive | None, rows: int, nbytes: int, stored: Any) -> _Block:
        block = _Block(None, rows, nbytes, place=stored if archive else None)
        data = archive.read(stored) if archive else stored
        if self.memory is not None and self._bytes_in_memory + nbytes > self.memory:
            self._put_on_disk(block, [data])
        else:
            block.pieces, self._unspilled[block] = _decode(data), None
            self._bytes_in_memory += nbytes
        return block


def _unpickled(piece: Any) -> Any:
    return stored_names.loads(piece) if isinstance(piece, memoryview) else piece


#: The last byte of an encoded block tells its form, so that the columns before it stay aligned.
_ARROW, _BATCHES, _VALUES = b"A", b"P", b"V"


def _encode(pieces: list[Any]) -> list[Any]:
    """The parts of a block's bytes. Joining them would take as much memory again."""
    if isinstance(pieces[0], memoryview):
        return [*(part for piece in pieces for part in (len(piece).to_bytes(8, "little"), piece)), _VALUES]
    joined = batches.join(pieces)
    if len(joined) > 1 or batches.is_array(joined[0]):
        return [pickle.dumps([it if batches.is_array(it) else b"".join(_encode([it])) for it in joined], 5), _BATCHES]
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, joined[0].schema) as writer:
        writer.write_batch(joined[0])
    return [memoryview(sink.getvalue()).cast("B"), _ARROW]


def _decode(data: Any) -> list[Any]:
    if data[-1:] == _VALUES:
        pickles, rest = [], memoryview(data)[:-1]
        while rest:
            stop = 8 + int.from_bytes(rest[:8], "little")
            pickles.append(rest[8:stop])
            rest = rest[stop:]
        return pickles
    if data[-1:] == _BATCHES:
        return [_decode(it)[0] if isinstance(it, bytes) else it for it in pickle.loads(data)]
    import pyarrow as pa

    from hws.batches.arrow_layouts import measurable

    return [measurable(pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch())]
