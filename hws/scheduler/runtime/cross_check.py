"""Lets a filter compare what its instances have seen, once all are done and before any output is kept."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from hws.channels.link import Link
from hws.filter import Filter
from hws.scheduler.runtime.task import Task


def cross_check(link: Link, tasks: Iterable[Task]) -> None:
    """Collective."""
    checking = [task for task in tasks if task.spec.use.overrides(Filter, "cross_check")]
    own = []
    for task in checking:
        with task.guard:
            own.append((task.spec.name, task.instance, task.filter.cross_check_facts()))
    facts: dict[str, dict[int, Any]] = defaultdict(dict)
    for some in link.allgather(own):
        for name, instance, found in some:
            facts[name][instance] = found
    for task in checking:
        if task.instance == 0:
            with task.guard:
                task.filter.cross_check([found for _, found in sorted(facts[task.spec.name].items())])
