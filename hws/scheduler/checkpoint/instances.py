"""One instance to blocks and back: its state first, then each frame that was queued for it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from hws.scheduler.checkpoint.blocks import BlockWriter, read_value
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.task import Task
from hws.scheduler.state import pickling
from hws.scheduler.state.tracker import Tracker
from hws.scheduler.state.variables import Variable


def save(task: Task, file: BlockWriter, classes: Tracker, of_modules: dict[Variable, Any]) -> None:
    inlets = _inlets(task)
    lanes = {name: inlet.save_lanes() for name, inlet in inlets.items()}
    of_classes = classes.capture(of_modules)
    with pickling.referring_to(of_modules | classes.lasting()):
        file.add_value({"lanes": lanes, "state": task.save(), "classes": of_classes})
    for inlet in inlets.values():
        for frame in inlet.queued():
            file.add(frame)


def begin_restoring(
    task: Task, blocks: Iterator[bytearray], migrate: Callable[[dict[str, Any]], dict[str, Any]] | None
) -> dict[str, Any]:
    """Fills its queues and starts it. That may set variables of its module, which are therefore restored next."""
    saved = read_value(blocks)
    saved = migrate(saved) if migrate else saved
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
