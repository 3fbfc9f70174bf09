"""Says in words which instance waits for which."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hws.scheduler.runtime.rank import Rank
    from hws.scheduler.runtime.task import Task

_MOST_LINES = 20


def describe(rank: Rank) -> list[str]:
    return [f"{task.title} {_awaited(rank, task)}" for task in reversed(rank.tasks) if not task.halted]


def report(heading: str, lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return "\n  ".join([heading, *lines[:_MOST_LINES], *rest])


def _awaited(rank: Rank, task: Task) -> str:
    if task in rank.blocked:
        stream, consumer = rank.blocked[task]
        assert stream.spec.target
        who = "any instance" if consumer is None else f"instance {consumer} (rank {stream.consumers[consumer]})"
        return f'waits for {who} of "{stream.spec.target.filter}" to take from "{stream.spec.name}"'
    if task.running:
        return "is inside a call"
    reasons = [
        f'"{feed.stream.spec.name}"' + (f" (held until {', '.join(feed.stream.spec.after)} halts)" * feed.held)
        for feed in task.feeds
        if not feed.finished
    ]
    return f"waits for input on {', '.join(reasons)}" if reasons else "waits for its turn"
