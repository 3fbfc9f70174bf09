"""What stands before a writer in a job with checkpoints, so that it can resume.

A format's writer goes on `InPlace`: a snapshot keeps how far its file has come. Any other is `Journaled`: the
checkpoint keeps all that it was given, compressed.
"""

import os
from typing import Any

import lz4.frame

from hws.channels import frames
from hws.errors import InputError
from hws.io.writing.in_checkpoint import KeptOutput, Mark
from hws.io.writing.strategy import OutputStrategy
from hws.parts import Sender
from hws.scheduler.checkpoint.store import BlockWriter, Extent, Store, read_blocks


class Journaled(Sender):
    """A writer that can be undone writes as usual, and is given the journal again on a resume.

    Any other gets nothing until the whole job is done, or a resume would make it write things twice.
    """

    def __init__(self, writer: Sender, store: Store) -> None:
        self.writer = writer
        self.store = store
        self._earlier: list[Extent] = []
        self._file: BlockWriter | None = None

    def start(self) -> None:
        if self.writer.undoable:
            self.writer.start()

    def send_records(self, records: list[Any]) -> None:
        self._take(False, records)

    def send_batch(self, batch: Any) -> None:
        self._take(True, batch)

    def flush(self) -> None:
        if self.writer.undoable:
            self.writer.flush()

    def finish(self) -> None:
        if self.writer.undoable:
            self.writer.finish()

    def complete(self) -> None:
        if not self.writer.undoable:
            self.writer.start()
            self._replay(self.extents())
            self.writer.finish()

    def commit(self) -> None:
        self.writer.commit()
        self._close()

    def discard(self) -> None:
        self._close()
        self.writer.discard()

    def save_state(self) -> Any:
        return list(map(tuple, self.extents()))

    def extents(self) -> list[Extent]:
        if self._file:
            self._file.sync()
        return self._earlier + ([self._file.since(0)] if self._file else [])

    def restore_state(self, state: Any) -> None:
        if not isinstance(state, list):
            raise InputError("the checkpoint has a part of a file for this output, which is no longer a file")
        self._earlier = list(map(Extent._make, state))
        if self.writer.undoable:
            self._replay(self._earlier)

    def new_journal(self) -> BlockWriter:
        return BlockWriter(self.store.folder, self.store.file_name(f"output-lz4-{os.urandom(6).hex()}"))

    def _take(self, is_batch: bool, rows: Any) -> None:
        self._file = self._file or self.new_journal()
        self._file.add(lz4.frame.compress(frames.join(frames.pack((is_batch, rows))[0])))
        if self.writer.undoable:
            self._pass_on(is_batch, rows)

    def _pass_on(self, is_batch: bool, rows: Any) -> None:
        (self.writer.send_batch if is_batch else self.writer.send_records)(rows)

    def _replay(self, extents: list[Extent]) -> None:
        for extent in extents:
            for block in read_blocks(self.store.folder, extent):
                self._pass_on(*frames.unpack(lz4.frame.decompress(block, return_bytearray=True)))

    def _close(self) -> None:
        if self._file:
            self._file.close()


class InPlace(Journaled):
    """It adds to no journal, but is given one if the format had no `progress_names` when the job began."""

    writer: OutputStrategy

    def __init__(self, writer: OutputStrategy, store: Store) -> None:
        super().__init__(writer, store)
        self._output = writer.writer.output = KeptOutput(writer.writer.output, store)
        self._mark: Mark | None = None
        #: The state just before the writer finished. A resume goes back to there, and finishes again.
        self._last_state: dict[str, Any] | None = None

    def finish(self) -> None:
        self._last_state = self._sync()
        self.writer.finish()

    def save_state(self) -> dict[str, Any]:
        state = self._last_state or self._sync()
        self._output.file.forget_earlier_marks()  # If this snapshot is not committed, the job ends and writes no more.
        return state

    def restore_state(self, state: dict[str, Any] | list[Any]) -> None:
        if isinstance(state, list):
            self._replay(list(map(Extent._make, state)))
            return
        self.writer.restore_state(state["progress"])
        if state["mark"]:
            self._output.end_member()
            self._output.file.go_on(Mark(*state["mark"]))

    def extents(self) -> list[Extent]:
        """They hold no blocks, and only name the files that must stay: those of the mark, and one begun since."""
        names = {self._mark.name, self._mark.undo_log} if self._mark else set()
        if path := self._output.file.path:
            names.add(path.name)
        return [Extent(name, 0, 0) for name in sorted(names)]

    def marks_to_check(self) -> list[Mark]:
        """Before a resume claims the folder."""
        return [self._mark.tail()] if self._mark else []

    def _take(self, is_batch: bool, rows: Any) -> None:
        self._pass_on(is_batch, rows)

    def _close(self) -> None:
        self._output.file.abandon()

    def _sync(self) -> dict[str, Any]:
        progress = self.writer.save_state()
        self._output.end_member()
        self._mark = self._output.file.sync()
        return {"mark": self._mark and tuple(self._mark), "progress": progress}


def journal_for(writer: Sender, store: Store) -> Journaled:
    if isinstance(writer, OutputStrategy) and writer.can_go_on_in_place:
        return InPlace(writer, store)
    return Journaled(writer, store)
