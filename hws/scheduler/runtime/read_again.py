"""Finds the file and line of a record that came from a reader by way of a route, and so from some other instance.

Nothing travels with a record to say where it was read. After an error the files are read again, for a few seconds.
"""

import logging
import time
from contextlib import closing
from typing import Any

from hws import batches
from hws.io.reading.reader import FileReader
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.topology.construct import construct

_MOST_SECONDS = 2.0


def find_place(plan: Plan, stream: StreamPlan, record: Any) -> str | None:
    """That of the first record that is equal. `stream` is the one that it came by."""
    if batches.is_array(record) or not (stream.source and plan.graph.filters[stream.source].hidden):
        return None
    (read,) = plan.into[stream.source]
    use = read.spec.read
    if not (use and issubclass(use.cls, FileReader)):
        return None
    planned = plan.scan.readers[use.where].planned
    if planned.shares is None or any(source.size is None for source in planned.sources):
        return None  # A pipe cannot be read again, and a copy would take too long.
    silent = logging.Logger(read.spec.name, logging.CRITICAL)
    reader = construct(use, **read.names, planned=planned, log=silent)
    deadline, text = time.monotonic() + _MOST_SECONDS, repr(record)
    reader.start()
    with closing(reader.generate()) as items:
        for item in items:
            # By their text, since NaN is not equal to itself.
            if text in (texts := list(map(repr, _records_of(item)))):
                return f"{reader.place_of_record(texts.index(text))} (or a later record that is equal)"
            if time.monotonic() > deadline:
                break
    return str(planned.sources[0]) if len(planned.sources) == 1 else None


def _records_of(item: Any) -> list[Any]:
    if type(item) is batches.Batch:
        return batches.rows(item.data)
    return item.items if type(item) is batches.Records else [item]
