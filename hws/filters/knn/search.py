"""What the searching filters share: they gather a training set, and then search for samples in large blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from hws import Filter, InputError, Partition
from hws.filters.knn.records import Block

NO_ROWS = np.empty(0, np.int64)


class Search(Filter):
    """Takes `Block`s: first the training set, then the samples. One of them is split and the other broadcast.

    Instances that get the same samples cut them alike, so their results meet under one key.
    """

    inputs = ("train", "samples")
    outputs = ("out",)
    keeps_columns = False
    partitioned_by = dict.fromkeys(inputs, Partition((), may_broadcast=True))

    #: Samples are searched this many coordinates at a time: the more, the more work they share.
    search_values = 1 << 18
    #: The most neighbours that one record takes to Merge.
    record_neighbours = 1 << 16

    def __init__(self) -> None:
        #: The training points until they are whole, and then the samples that wait for a search.
        self.blocks: list[Block] = []
        #: The first block of training points, for its description. It has no rows if the share is empty.
        self.model: Block | None = None
        self.training: Any = None
        self.waiting_rows = 0

    def process(self, port: str, block: Block) -> None:
        if not isinstance(block, Block):
            raise InputError(f'the port "{port}" takes blocks of points; read with use = "hws.filters:Points"')
        if port == "train":
            self.blocks.append(block)
            return
        if self.model is None:
            raise InputError('samples came before the training set was whole; give their stream after = "train"')
        if self.model.shares * block.shares != self.instances:
            raise InputError('exactly one of the streams to "train" and "samples" needs route = "broadcast"')
        if len(block.rows):
            self.blocks.append(_aligned(block, self.model) if self.training else block)
            self.waiting_rows += len(block.rows)
            self._search_waiting(everything=False)

    def on_input_halt(self, port: str) -> None:
        if port == "train":
            self._train()
        else:
            self._search_waiting(everything=True)

    def _train(self) -> None:
        if not self.blocks:
            raise InputError("the training set is empty")
        blocks = [block for block in self.blocks if len(block.rows)]
        self.model, self.blocks = (blocks or self.blocks)[0], []
        self.training = self._index(blocks)
        # This tells Merge the size of the share and the types of the results, even if no sample follows.
        self._search(NO_ROWS, self.model.points[:0])

    def _search_waiting(self, everything: bool) -> None:
        if not self.waiting_rows:
            return
        assert self.model
        step = self._samples_in_a_search(self.blocks[0].points.shape[1])
        ready = self.waiting_rows if everything else self.waiting_rows // step * step
        if not ready:
            return
        rows = np.concatenate([block.rows for block in self.blocks])
        samples = np.ascontiguousarray(np.concatenate([block.points for block in self.blocks]), float)
        self.blocks = [self.blocks[0]._replace(rows=rows[ready:], points=samples[ready:])]
        self.waiting_rows -= ready
        for first in range(0, ready, step):
            self._search(rows[first : first + step], samples[first : first + step])

    def _index(self, blocks: list[Block]) -> Any:
        """What searches need of this instance's training points, or None if it has none."""
        raise NotImplementedError

    def _samples_in_a_search(self, dimensions: int) -> int:
        return max(256, self.search_values // dimensions)

    def _search(self, rows: np.ndarray, samples: np.ndarray) -> None:
        raise NotImplementedError


def checked_k(k: Any, least: int = 1) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < least:
        raise ValueError(f"k must be a whole number from {least} up, not {k!r}")
    return int(k)


def key_of(rows: np.ndarray) -> int:
    return int(rows[0]) if len(rows) else -1


def _aligned(samples: Block, train: Block) -> Block:
    """The samples, with their coordinates in the order of the training set's."""
    if samples.points.shape[1] != train.points.shape[1]:
        raise InputError(
            f"{samples.source}: the samples have {_dimensions(samples)}, "
            f"but the training points in {train.source} have {_dimensions(train)}"
        )
    if samples.axes is None or train.axes is None or samples.axes == train.axes:
        return samples
    places = {name.casefold(): place for place, name in enumerate(samples.axes)}
    if set(samples.axes) == set(train.axes):
        order = [samples.axes.index(name) for name in train.axes]
    elif len(places) == len(train.axes) and places.keys() == {name.casefold() for name in train.axes}:
        order = [places[name.casefold()] for name in train.axes]
    else:
        raise InputError(
            f"{samples.source}: the samples have the columns {_listed(samples.axes, train.axes)}, "
            f"where the training points in {train.source} have {_listed(train.axes, samples.axes)}"
        )
    return samples._replace(points=samples.points.take(order, axis=1))


def _dimensions(block: Block) -> str:
    count = block.points.shape[1]
    text = "1 dimension" if count == 1 else f"{count} dimensions"
    return f"{text} ({_listed(block.axes)})" if block.axes else text


def _listed(names: tuple[str, ...], without: tuple[str, ...] = ()) -> str:
    shown = [f'"{name}"' for name in names if name not in without]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:4], "...", *shown[-3:]])
