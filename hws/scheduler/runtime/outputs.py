"""The last calls of a job: its writers give their files final names only if the whole job succeeds."""

import pickle
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

from hws.channels.link import Link
from hws.scheduler.plan.file_ends import Sink
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.upstream import seen_on


def settle(rank: Rank, tasks: Iterable[Task]) -> None:
    """Collective. The writers among `tasks` learn of the schemas upstream on all ranks, and then of each other's."""
    if not rank.plan.survey.writers:
        return
    sinks = [(task, task.filter) for task in tasks if isinstance(task.filter, Sink)]
    seen, written = _pooled(rank.link, seen_on(rank)), []
    for task, sink in sinks:
        sink.upstream.pooled = seen
        with task.guard:
            written.append((sink.name, sink.writer.written_schema()))
    written = _pooled(rank.link, [(name, schema) for name, schema in written if schema is not None])
    for task, sink in sinks:
        with task.guard:
            sink.writer.settle([schema for name, schema in written if name == sink.name])


def _pooled(link: Link, items: list[Any]) -> list[Any]:
    """The items of all ranks. Most are the same everywhere, so repeats are dropped before they are passed round."""
    everyone = link.gather([pickle.dumps(item) for item in items])
    return list(map(pickle.loads, link.broadcast(list(dict.fromkeys(chain.from_iterable(everyone))))))


def commit(tasks: Iterable[Task]) -> None:
    for task in tasks:
        if isinstance(task.filter, Sink):
            with task.guard:
                task.filter.sender.commit()
            task.filter.committed = True


def abort(tasks: Iterable[Task]) -> None:
    for task in tasks:
        with suppress(Exception):  # What led here is the thing to report.
            if isinstance(task.filter, Sink):
                if not task.filter.committed:
                    task.filter.sender.discard()
            elif task.started and not task.halted:
                task.muted = True
                task.filter.on_abort()
