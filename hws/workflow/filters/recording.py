"""The filter and the writer through which reports, and the end of the job, reach the journal."""

from __future__ import annotations

from pickle import loads

from hws.filter import Filter
from hws.parts import Sender
from hws.workflow.provenance.journal import Journal


class Recorder(Filter):
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def start(self) -> None:
        self.journal.open()

    def process(self, port: str, record: bytes) -> None:
        self.journal.take(loads(record))


class Closer(Sender):
    """Gets no records. Only a writer is told how the whole job has ended."""

    gather = True

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def commit(self) -> None:
        self.journal.committed()

    def discard(self) -> None:
        self.journal.abort()
