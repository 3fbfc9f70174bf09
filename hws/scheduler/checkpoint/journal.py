"""Lets any writer resume, whatever its format: the checkpoint keeps all that the writer was given."""

import os
from typing import Any

from hws.channels import frames
from hws.parts import Sender
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.store import Store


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
            self._replay(self.save_state())
            self.writer.finish()

    def commit(self) -> None:
        self.writer.commit()
        self._close()

    def discard(self) -> None:
        self._close()
        self.writer.discard()

    def save_state(self) -> list[Extent]:
        if self.file:
            self.file.sync()
        return self.earlier + ([self.file.since(0)] if self.file else [])

    def restore_state(self, state: list[Extent]) -> None:
        self.earlier = state
        if self.writes_now:
            self._replay(state)

    def _take(self, is_batch: bool, rows: Any) -> None:
        self.file = self.file or BlockWriter(self.store.folder, self.store.file_name(f"output-{os.urandom(6).hex()}"))
        self.file.add(*frames.pack((is_batch, rows))[0])
        if self.writes_now:
            self._write(is_batch, rows)

    def _replay(self, extents: list[Extent]) -> None:
        for extent in extents:
            for block in read_blocks(self.store.folder, extent):
                self._write(*frames.unpack(block))

    def _write(self, is_batch: bool, rows: Any) -> None:
        (self.writer.send_batch if is_batch else self.writer.send_records)(rows)

    def _close(self) -> None:
        if self.file:
            self.file.close()
