"""Lets any writer resume, whatever its format: the checkpoint keeps all that the writer was given, compressed."""

import os
from typing import Any

import lz4.frame

from hws.channels import frames
from hws.errors import InputError
from hws.parts import Sender
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.store import Store

#: In the names of journals. Those of version 1 are named otherwise, and are not compressed.
_COMPRESSED = "-lz4-"


def replay(store: Store, extents: list[Extent], writer: Sender) -> None:
    for extent in extents:
        for block in read_blocks(store.folder, extent):
            if _COMPRESSED in extent.file:
                block = lz4.frame.decompress(block, return_bytearray=True)
            is_batch, rows = frames.unpack(block)
            (writer.send_batch if is_batch else writer.send_records)(rows)


class Journaled(Sender):
    """A writer that can be undone writes as usual, and is given the journal again on a resume.

    Any other gets nothing until the whole job is done, or a resume would make it write things twice.
    """

    def __init__(self, writer: Sender, store: Store) -> None:
        self.writer = writer
        self.store = store
        self.writes_now = writer.undoable
        self.earlier: list[Extent] = []
        self.file: BlockWriter | None = None

    def start(self) -> None:
        if self.writes_now:
            self.writer.start()

    def send_records(self, records: list[Any]) -> None:
        self._take(False, records)

    def send_batch(self, batch: Any) -> None:
        self._take(True, batch)

    def flush(self) -> None:
        if self.writes_now:
            self.writer.flush()

    def finish(self) -> None:
        if self.writes_now:
            self.writer.finish()

    def complete(self) -> None:
        if not self.writes_now:
            self.writer.start()
            replay(self.store, self.extents(), self.writer)
            self.writer.finish()

    def commit(self) -> None:
        self.writer.commit()
        self._close()

    def discard(self) -> None:
        self._close()
        self.writer.discard()

    def save_state(self) -> list[Extent]:
        return self.extents()

    def extents(self) -> list[Extent]:
        if self.file:
            self.file.sync()
        return self.earlier + ([self.file.since(0)] if self.file else [])

    def restore_state(self, state: list[Extent]) -> None:
        if not isinstance(state, list):
            raise InputError("the checkpoint has a part of a file for this output, which is no longer a file")
        self.earlier = state
        if self.writes_now:
            replay(self.store, state, self.writer)

    def _take(self, is_batch: bool, rows: Any) -> None:
        if not self.file:
            name = self.store.file_name(f"output{_COMPRESSED}{os.urandom(6).hex()}")
            self.file = BlockWriter(self.store.folder, name)
        self.file.add(lz4.frame.compress(frames.join(frames.pack((is_batch, rows))[0])))
        if self.writes_now:
            (self.writer.send_batch if is_batch else self.writer.send_records)(rows)

    def _close(self) -> None:
        if self.file:
            self.file.close()
