"""Hands a relation to the caller of the run, in the order of its places."""

from __future__ import annotations

from hws.io.writing.hints import Hints
from hws.parts import Sender
from hws.support import returns
from hws.topology.flows.results import Share
from hws.workflow.model.definition import Save
from hws.workflow.model.shape import TableShape
from hws.workflow.model.spool import Record
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance.journal import Journal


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
