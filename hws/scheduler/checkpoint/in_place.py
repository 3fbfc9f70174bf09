"""Lets a built-in writer whose file only grows go on in place: a snapshot keeps how far it has come, not its rows."""

from typing import Any

from hws.io.writing.kept import KeptOutput, Mark
from hws.io.writing.writer import FileWriter
from hws.parts import Sender
from hws.scheduler.checkpoint.blocks import Extent
from hws.scheduler.checkpoint.journal import replay
from hws.scheduler.checkpoint.store import Store


class InPlace(Sender):
    def __init__(self, writer: FileWriter, store: Store) -> None:
        self.writer = writer
        self.store = store
        self.output = KeptOutput(writer.output, store)
        #: As of the last `save_state`.
        self.mark: Mark | None = None
        #: The state just before the writer finished. A resume goes back to there, and finishes again.
        self.last_state: dict[str, Any] | None = None

    def start(self) -> None:
        self.writer.begin(self.output)

    def send_records(self, records: list[Any]) -> None:
        self.writer.send_records(records)

    def send_batch(self, batch: Any) -> None:
        self.writer.send_batch(batch)

    def finish(self) -> None:
        self.last_state = self.save_state()
        self.writer.finish()

    def complete(self) -> None:
        """It has written all already."""

    def commit(self) -> None:
        self.writer.commit()

    def discard(self) -> None:
        self.output.file.abandon()
        self.writer.discard()

    def save_state(self) -> dict[str, Any]:
        if self.last_state:
            return self.last_state
        self.mark = self.output.sync()
        return {"mark": self.mark and tuple(self.mark), "progress": self.writer.progress()}

    def restore_state(self, state: dict[str, Any] | list[Extent]) -> None:
        if isinstance(state, list):  # Version 1 kept a journal for every writer.
            replay(self.store, state, self.writer)
            return
        self.writer.restore_progress(state["progress"])
        if state["mark"]:
            self.output.file.go_on(Mark(*state["mark"]))

    def extents(self) -> list[Extent]:
        """They hold no blocks, and only name the files that must stay: the mark's, and one written anew since."""
        names = {file.name for file in (self.mark, self.output.file.path) if file}
        return [Extent(name, 0, 0) for name in sorted(names)]
