"""One instance to blocks and back: its state first, then each frame that was queued for it.

Lanes start afresh on a resume. Their numbers and credits are not kept, so restored frames owe nothing.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hws.scheduler.checkpoint.blocks import BlockWriter, read_value
from hws.scheduler.checkpoint.variables import Tracker
from hws.scheduler.plan.file_ends import Sink
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.runtime.task import Task
from hws.scheduler.state import pickling as state
from hws.scheduler.state.variables import Variable

_FLAGS = ("halting", "halted", "unsettled", "cycle_ran_dry", "held")


def save(task: Task, file: BlockWriter, classes: Tracker, of_modules: dict[Variable, Any]) -> None:
    inlets = _inlets(task)
    lanes = {name: (inlet.save_lanes(), inlet.count_queued()) for name, inlet in inlets.items()}
    of_classes = classes.capture(of_modules)
    with state.referring_to(of_modules | classes.lasting()):
        file.add_value({"lanes": lanes, "state": _state(task) if task.started else None, "classes": of_classes})
    for inlet in inlets.values():
        for frame in inlet.queued():
            file.add(frame)


class Restoring:
    """In two steps, since `start()` may set variables of its module, which must be restored between them."""

    def __init__(self, task: Task, blocks: Iterator[bytearray]) -> None:
        self.task = task
        self.ends = task.feeds, task.outlets
        self.saved = read_value(blocks)
        for name, (lanes, queued) in self.saved["lanes"].items():
            inlet = _inlets(task)[name]
            inlet.restore_lanes(*lanes)
            for block in islice(blocks, queued):
                inlet.inbox.put(memoryview(block), True, may_spill=True)
        if self.saved["state"]:
            _start_again(task, self.saved["state"])

    def complete(self, classes: Tracker, of_modules: dict[Variable, Any]) -> None:
        digests, of_classes = self.saved.get("classes", ({}, None))
        if of_classes:
            classes.restore(digests, of_classes, of_modules)
        if self.saved["state"]:
            with state.referring_to(of_modules | classes.lasting()):
                _restore_state(self.task, self.saved["state"], *self.ends)


def _inlets(task: Task) -> dict[str, Inlet]:
    return {feed.stream.spec.name: feed for feed in task.feeds if isinstance(feed, Inlet)}


def _state(task: Task) -> dict[str, Any]:
    """A writer's state counts even when it is finished, since its file is made anew."""
    return {
        "flags": {name: getattr(task, name) for name in _FLAGS},
        "ports": list(task.ports.outlets),
        "schemas": task.ports.schemas,
        "filter": state.capture(task.filter) if not task.halted or isinstance(task.filter, Sink) else None,
        "source": task.source.save(),
        "timers": task.timers.save(),
        "watermark": (task.watermark.time, task.watermark.in_use, task.watermark.idle),
        "feeds": {feed.stream.spec.name: feed.save() for feed in task.feeds if feed.started},
        "outlets": {outlet.stream.spec.name: outlet.save() for outlet in task.outlets if outlet.started},
    }


def _start_again(task: Task, saved: dict[str, Any]) -> None:
    feeds, outlets = task.feeds, task.outlets
    task.ports.declare([*saved["ports"], *(outlet.port for outlet in outlets)])
    # The ends that a change had just added start afterwards, when what they send counts.
    known_feeds = [feed for feed in feeds if feed.stream.spec.name in saved["feeds"]]
    known_outlets = [outlet for outlet in outlets if outlet.stream.spec.name in saved["outlets"]]
    task.attach(known_feeds, known_outlets)
    task.muted = True
    task.start(with_filter=saved["filter"] is not None)
    task.source.restore(saved["source"])
    for feed in known_feeds:
        if isinstance(feed, ReadFeed):
            feed.generator.restore(saved["feeds"][feed.stream.spec.name].pop("generator"))


def _restore_state(task: Task, saved: dict[str, Any], feeds: list[Feed], outlets: list[Outlet]) -> None:
    for feed in task.feeds:
        feed.restore(saved["feeds"][feed.stream.spec.name])
    if saved["filter"] is not None:
        state.restore(task.filter, saved["filter"])
    for outlet in task.outlets:
        outlet.restore(saved["outlets"][outlet.stream.spec.name])
    task.timers.restore(saved["timers"])
    task.watermark.time, task.watermark.in_use, task.watermark.idle = saved["watermark"]
    task.ports.schemas = saved.get("schemas", {})
    task.muted = False
    for name, value in saved["flags"].items():
        setattr(task, name, value)
    task.attach(feeds, outlets)
    if task.halted and isinstance(task.filter, Sink):
        task.filter.finish()
