"""What stands before a writer in a job with checkpoints, so that it can resume.

A format's writer goes on `InPlace`: a snapshot keeps how far its file has come. Any other is `Journaled`: the
checkpoint keeps all that it was given, compressed.
"""

import os
from typing import Any

import lz4.frame

from hws.channels import frames
from hws.errors import InputError
from hws.io.writing.in_checkpoint import KeptOutput, Mark, Marks
from hws.io.writing.writer import FileWriter
from hws.parts import Sender
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.store import Store

#: In the names of journals. Those of version 1 are named otherwise, and are not compressed.
_COMPRESSED = "-lz4-"


class InPlace(Sender):
    def __init__(self, writer: FileWriter, store: Store) -> None:
        self.writer = writer
        self.store = store
        self.output = writer.output = KeptOutput(writer.output, store)
        self._marks = Marks(None, None)
        #: The state just before the writer finished. A resume goes back to there, and finishes again.
        self._last_state: dict[str, Any] | None = None

    def start(self) -> None:
        self.writer.start()

    def send_records(self, records: list[Any]) -> None:
        self.writer.send_records(records)

    def send_batch(self, batch: Any) -> None:
        self.writer.send_batch(batch)

    def finish(self) -> None:
        self._last_state = self._sync()
        self.writer.finish()

    def complete(self) -> None:
        """It has written all already."""

    def commit(self) -> None:
        self.writer.commit()

    def discard(self) -> None:
        self.output.abandon()
        self.writer.discard()

    def save_state(self) -> dict[str, Any]:
        state = self._last_state or self._sync()
        self.output.forget_earlier_marks()  # If this snapshot is not committed, the job ends and writes no more.
        return state

    def restore_state(self, state: dict[str, Any] | list[Extent]) -> None:
        if isinstance(state, list):  # A journal: of version 1, or from before the format had `progress_names`.
            replay(self.store, state, self.writer)
            return
        self.writer.restore_state(state["progress"])
        self.output.go_on(*state["marks"])

    def extents(self) -> list[Extent]:
        """They hold no blocks, and only name the files that must stay: those of the marks, and any begun since."""
        names = {name for mark in self._marks if mark for name in mark.files()}.union(self.output.files_in_use())
        return [Extent(name, 0, 0) for name in sorted(names)]

    def marks_to_check(self) -> list[Mark]:
        """Before a resume claims the folder. A file with an undo log can be checked only after that."""
        return [mark for mark in self._marks if isinstance(mark, Mark)]

    def _sync(self) -> dict[str, Any]:
        progress = self.writer.save_state()
        self._marks = self.output.sync()
        return {"marks": [mark and tuple(mark) for mark in self._marks], "progress": progress}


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
