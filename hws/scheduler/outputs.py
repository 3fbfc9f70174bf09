"""The last calls of a job: its writers give their files final names only if the whole job succeeds."""

from collections.abc import Iterable
from contextlib import suppress

from hws.scheduler.ends import Sink
from hws.scheduler.task import Task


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
