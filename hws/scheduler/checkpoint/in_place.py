"""Lets a format's writer go on in place: a snapshot keeps how far its file has come, and not its rows."""

from typing import Any

from hws.io.writing.kept.appended import Mark
from hws.io.writing.kept.output import KeptOutput, Marks
from hws.io.writing.writer import FileWriter
from hws.parts import Sender
from hws.scheduler.checkpoint.blocks import Extent
from hws.scheduler.checkpoint.journal import replay
from hws.scheduler.checkpoint.store import Store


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
