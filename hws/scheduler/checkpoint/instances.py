"""A rank's part of a checkpoint, to blocks and back.

Each instance has its state first, and then each frame that was queued for it. The variables of the user's modules are
no one instance's, and are saved group by group. `positions` tells whether a run has got further than its checkpoint.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zlib import crc32

from hws.migrations import version2
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks, read_value
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.runtime.task import Phase, Task
from hws.scheduler.state import pickling, random_states
from hws.scheduler.state.tracker import Tracker, module_holders
from hws.scheduler.state.variables import Variable

#: The blocks in which a checkpoint has an instance's state. None if there is no checkpoint.
SavedState = Callable[[Task], Iterator[bytearray]] | None


def save(task: Task, file: BlockWriter, classes: Tracker, of_modules: dict[Variable, Any]) -> None:
    inlets = _inlets(task)
    lanes = {name: inlet.save_lanes() for name, inlet in inlets.items()}
    of_classes = classes.capture(of_modules)
    with pickling.referring_to(of_modules | classes.lasting()):
        file.add_value({"lanes": lanes, "state": task.save(), "classes": of_classes})
    for inlet in inlets.values():
        for frame in inlet.queued():
            file.add(frame)


def begin_restoring(task: Task, blocks: Iterator[bytearray]) -> dict[str, Any]:
    """Fills its queues and starts it. That may set variables of its module, which are therefore restored next."""
    saved = version2.with_later_keys(read_value(blocks))
    for name, (lanes, count) in saved["lanes"].items():
        _inlets(task)[name].restore_lanes(lanes, islice(blocks, count))
    if saved["state"]:
        task.replay(saved["state"])
    return saved


def finish_restoring(task: Task, saved: dict[str, Any], classes: Tracker, of_modules: dict[Variable, Any]) -> None:
    digests, of_classes = saved["classes"]
    if of_classes:
        classes.restore(digests, of_classes, of_modules)
    if saved["state"]:
        with pickling.referring_to(of_modules | classes.lasting()):
            task.restore(saved["state"])


def _inlets(task: Task) -> dict[str, Inlet]:
    return {feed.stream.spec.name: feed for feed in task.feeds if isinstance(feed, Inlet)}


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


def positions(tasks: Iterable[Task], saved: SavedState) -> list[object]:
    """The list differs from an earlier one of the same run if any of the instances has made progress."""
    return [_position(task, saved) for task in tasks]


def waits_for_input(task: Task) -> bool:
    """Whether it has a source with no end, whose job does all that it can even if nothing comes."""
    return bool(task.filter.endless) or any(feed.reader.endless for feed in task.feeds if isinstance(feed, ReadFeed))


def _position(task: Task, saved: SavedState) -> object:
    shares = [feed.progress() for feed in task.feeds if isinstance(feed, ReadFeed)]
    # A source may compute for long and send nothing, as a simulation does.
    is_computing = not task.feeds and task.filter.resume == "attributes"
    state = read_value(saved(task))["state"] if saved and is_computing else None
    return (
        sum(feed.count_handed_over() for feed in task.feeds),
        sum(outlet.counts["records"] + outlet.count_unsent() for outlet in task.outlets),
        sum(share[0] for share in shares if share),
        task.status().phase is Phase.HALTED,
        state and crc32(pickle.dumps(state["filter"], 5)),
    )
