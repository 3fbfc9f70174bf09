"""A rank's part of a checkpoint that is no one instance's: the variables of the user's modules, group by group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks, read_value
from hws.scheduler.runtime.task import Task
from hws.scheduler.state import pickling, random_states
from hws.scheduler.state.tracker import Tracker, module_holders
from hws.scheduler.state.variables import Variable


class ModuleVariables:
    def __init__(self) -> None:
        self.trackers: dict[int, Tracker] = {}

    def admit(self, task: Task) -> None:
        """With the task's scope in place."""
        if task.scope.modules and task.scope.group not in self.trackers:
            self.trackers[task.scope.group] = Tracker(module_holders)

    def lasting(self, task: Task) -> dict[Variable, Any]:
        return self.trackers[task.scope.group].lasting() if task.scope.modules else {}

    def try_saving(self, tasks: Iterable[Task]) -> None:
        for number, members in _groups(tasks).items():
            with members[0].guard:
                self.trackers[number].capture({})

    def save(self, tasks: Iterable[Task], file: BlockWriter) -> list[dict[str, Any]]:
        """What the manifest is to say of each group that has changed any variable."""
        groups = []
        for number, members in _groups(tasks).items():
            start = file.size
            with members[0].guard:
                members[0].scope.scopes.shared.check(number)  # A resume begins from these values.
                digests, saved = self.trackers[number].capture({})
            if saved:
                file.add_value((digests, saved))
                groups.append({"members": [task.key for task in members], "extent": file.since(start)})
        return groups

    def restore(self, tasks: Iterable[Task], saved: list[dict[str, Any]], folder: Path) -> None:
        for number, members in _groups(tasks).items():
            if number < 0:
                with members[0].guard:
                    digests, values = read_value(read_blocks(folder, Extent(*saved[~number]["extent"])))
                    self.trackers[number].restore(digests, values, {})
                    members[0].scope.scopes.shared.note(number)
                if names := [name for key, name in digests if key == random_states.HOLDER]:
                    with pickling.referring_to(self.trackers[number].values()):
                        loaded = pickling.load(None, values)
                    _share_out(members, {name: loaded[random_states.HOLDER, name] for name in names})


def number_groups(saved: list[dict[str, Any]]) -> dict[tuple[str, int], int]:
    """Instances stay in their groups on whichever ranks they now are. The numbers are negative, unlike new ones."""
    return {(name, instance): ~index for index, group in enumerate(saved) for name, instance in group["members"]}


def _share_out(members: list[Task], states: dict[str, Any]) -> None:
    """Up to 0.2.0 a group had the global generators in common. The likeliest user of each goes on with its stream."""
    for name, state in states.items():
        for number, task in enumerate(sorted(members, key=lambda task: name not in task.scope.randoms.named)):
            with task.guard:
                task.scope.randoms.write(name, state)
                task.scope.randoms.branch([name] if number else [])


def _groups(tasks: Iterable[Task]) -> dict[int, list[Task]]:
    groups = defaultdict(list)
    for task in tasks:
        if task.scope.modules:
            groups[task.scope.group].append(task)
    return groups
