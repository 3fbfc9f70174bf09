"""The ends of a relation, in the order of its places: one of the engine's writers, or the caller of the run."""

from __future__ import annotations

from typing import Any

from hws.errors import suggest
from hws.io.files import compression
from hws.io.formats import format_of, format_to_write
from hws.io.writing.hints import Hints
from hws.parts import Sender
from hws.support import returns, signatures
from hws.topology.flows.parts import Share
from hws.topology.registry import find_class
from hws.workflow.model.definition import Save
from hws.workflow.model.spool import Record, TableShape
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance.journal import Journal


class Saver(Sender):
    gather = True

    def __init__(self, run: WorkflowRun, journal: Journal, save: Save, path: str) -> None:
        self.run = run
        self.journal = journal
        self.save = save
        self.options = {**save.options, "path": path}
        self.format = self.options.pop("use", None) or _format(path)
        self.writer_class = find_class("writer", self.format)
        self.accepted = signatures.signature(self.writer_class).parameters
        if option := next((name for name in self.options if name not in self.accepted), None):
            raise ValueError(f'{path}: its writer takes no "{option}"; {suggest(option, self.accepted)}')
        self.writer: Sender = self.writer_class(**self.options)
        self.spool = run.spool(save.relation)

    def files(self) -> Any:
        return self.writer.files()

    def send_records(self, records: list[Record]) -> None:
        self.spool.add(records)

    def finish(self) -> None:
        shape = TableShape(self.spool, self.run.known_columns(self.save.relation))
        if shape.is_empty and shape.columns and "columns" in self.accepted:
            self.writer = self.writer_class(**{"columns": shape.columns, **self.options})
        self.writer.start()
        for rows in shape.chunks(as_table=self.format != "jsonl"):
            self.writer.send_records(rows)
        self.writer.finish()
        self.spool.clear()

    def commit(self) -> None:
        self.writer.commit()
        self.journal.committed(self.save)

    def discard(self) -> None:
        self.writer.discard()


def _format(path: str) -> str:
    extension = compression.extensions(path)[0]
    if format_of(path) == "lines" and extension not in ("", ".txt"):
        formats = '.csv, .tsv, .jsonl, .parquet, .h5, .npy or .txt, or name a format, as in use="csv"'
        raise ValueError(f"{path}: hws writes no {extension} files; save as {formats}")
    return format_to_write(path)


class RelationCollector(Sender):
    gather = True

    def __init__(self, run: WorkflowRun, journal: Journal, save: Save) -> None:
        self.run = run
        self.journal = journal
        self.relation = save.relation
        self.spool = run.spool(save.relation)

    def send_records(self, records: list[Record]) -> None:
        self.spool.add(records)

    def finish(self) -> None:
        shape = TableShape(self.spool, self.run.known_columns(self.relation))
        returns.hand_back(Share(0, list(shape.chunks(as_table=True)), Hints(columns=shape.columns)))
        self.spool.clear()

    def commit(self) -> None:
        self.journal.committed()
