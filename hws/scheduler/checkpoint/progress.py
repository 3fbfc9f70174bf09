"""Tells whether a run has got any further than the checkpoint that it began from."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from zlib import crc32

from hws.scheduler.checkpoint.blocks import read_value
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.runtime.task import Phase, Task

#: The blocks in which a checkpoint has an instance's state. None if there is no checkpoint.
SavedState = Callable[[Task], Iterator[bytearray]] | None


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
