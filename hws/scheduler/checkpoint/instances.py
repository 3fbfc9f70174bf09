"""One instance to blocks and back: its state first, then each frame that was queued for it.

Lanes start afresh on a resume. Their numbers and credits are not kept, so restored frames owe nothing.
"""

from collections.abc import Iterator

from hws.channels.frames import HEADER
from hws.scheduler import state
from hws.scheduler.checkpoint.blocks import BlockWriter, read_value
from hws.scheduler.ends import Sink
from hws.scheduler.inlet import Inlet
from hws.scheduler.task import Task

_FLAGS = ("halting", "halted", "unsettled", "cycle_ran_dry", "held", "open_ports", "seconds")


def save(task: Task, file: BlockWriter) -> None:
    saved = {"started": task.started}
    file.add_value(saved | _state(task) if task.started else saved | {"lanes": _lanes(task)})
    for feed in task.feeds:
        for frame in feed.queued() if isinstance(feed, Inlet) else ():
            file.add(frame)


def restore(task: Task, blocks: Iterator[bytearray]) -> None:
    saved = read_value(blocks)
    inlets = {feed.stream.index: feed for feed in task.feeds if isinstance(feed, Inlet)}
    if saved["started"]:
        task.muted = True
        # A writer's file is made anew, even if it was finished.
        task.start(with_filter=saved["filter"] is not None)
        task.generator.restore(saved["generator"])
        for feed, kept in zip(task.feeds, saved["feeds"], strict=True):
            feed.restore(kept)
        if saved["filter"] is not None:
            state.restore(task.filter, saved["filter"])
        for outlet, kept in zip(task.outlets, saved["outlets"], strict=True):
            outlet.restore(kept)
        vars(task).update(saved["flags"], muted=False)
        if task.halted and isinstance(task.filter, Sink):
            task.filter.finish()
    for index, kept in saved["lanes"].items():
        inlets[index].restore_lanes(*kept)
    for block in blocks:
        inlets[HEADER.unpack_from(block)[1]].inbox.put(memoryview(block), True, may_spill=True)


def _state(task: Task) -> dict[str, object]:
    return {
        "flags": {name: getattr(task, name) for name in _FLAGS},
        "filter": state.capture(task.filter) if not task.halted or isinstance(task.filter, Sink) else None,
        "generator": task.generator.save(),
        "feeds": [feed.save() for feed in task.feeds],
        "outlets": [outlet.save() for outlet in task.outlets],
        "lanes": _lanes(task),
    }


def _lanes(task: Task) -> dict[int, tuple[int, bool, int]]:
    inlets = (feed for feed in task.feeds if isinstance(feed, Inlet))
    return {inlet.stream.index: (inlet.open_producers, inlet.closed, inlet.received) for inlet in inlets}
