"""The last calls of tasks that are done for good, or that the job gives up."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from hws.channels.link import Link
from hws.filter import Filter
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.writer_task import WriterTask


def cross_check(context: Context, tasks: Sequence[Task]) -> None:
    """Collective. Lets a filter compare what its instances have seen, before any output is kept."""
    names = {name for name, spec in context.plan.graph.filters.items() if spec.use.overrides(Filter, "cross_check")}
    if not names:
        return
    checking, own = [task for task in tasks if task.spec.name in names], {}
    for task in checking:
        with task.guard:
            own[task.key] = task.cross_check_facts()
    facts = {key: found for some in context.link.allgather(own) for key, found in some.items()}
    for task in (it for it in checking if it.instance == 0):
        with task.guard:
            task.filter.cross_check([facts[key] for key in sorted(facts) if key[0] == task.spec.name])


def settle_schemas(context: Context, tasks: Sequence[Task]) -> None:
    """Collective. The writers among `tasks` learn of the schemas upstream on all ranks, and then of each other's."""
    if not context.plan.scan.writers:
        return
    context.seen_schemas.replace(_pool(context.link, context.seen_schemas.pairs))
    written = []
    for task in _writers(tasks):
        with task.guard:
            written.append((task.spec.name, task.written_schema()))
    written = _pool(context.link, [(name, schema) for name, schema in written if schema is not None])
    for task in _writers(tasks):
        with task.guard:
            task.writer.settle([schema for name, schema in written if name == task.spec.name])


def commit(tasks: Sequence[Task]) -> None:
    for task in tasks:
        with task.guard:
            task.commit()


def clean_up(tasks: Sequence[Task]) -> None:
    """After the commit, once no checkpoint has the tasks."""
    for task in _writers(tasks):
        with task.guard:
            task.writer.clean_up()


def abort(tasks: Sequence[Task]) -> None:
    for task in tasks:
        with suppress(Exception):  # What led here is the thing to report.
            task.abort()


def _writers(tasks: Sequence[Task]) -> list[WriterTask]:
    return [task for task in tasks if isinstance(task, WriterTask)]


def _pool(link: Link, items: list[Any]) -> list[Any]:
    """The items of all ranks. Most are the same everywhere, so repeats are dropped before they are passed round."""
    everyone = link.gather([pickle.dumps(item) for item in items])
    return list(map(pickle.loads, link.broadcast(list(dict.fromkeys(chain.from_iterable(everyone))))))
