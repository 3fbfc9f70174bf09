"""The search for few dimensions, where a block's samples lie so close that they share their neighbours.

The samples are halved again and again. For each group, a training point is *sure* if it is among the k
nearest of every place in the group's box, is dropped if it is so for none, and else stays *open*. Halves
inherit these verdicts, so in the end each sample chooses among a few open points only.

Rounding is monotonic, and the bounds are summed in the order of the distances, so they need no margin.
"""

from typing import NamedTuple

import numpy as np

from hws.filters.knn.selection import NO_ID, cutoff, elect, entry, extent, inner, move_to_front, precedes

#: With more dimensions, scanning is faster. From 8 on, narrowing would also be wrong: NumPy adds in another order.
MAX_DIMENSIONS = 3
_SMALL_GROUP = 32
#: Looking at this many points takes less time than loading the other search.
_LEAST_BUDGET = 1 << 20


class _Scratch(NamedTuple):
    axes: np.ndarray  # The coordinates of some points or samples, one axis to a row.
    near: np.ndarray
    far: np.ndarray
    box: np.ndarray
    heap_keys: np.ndarray
    heap_ids: np.ndarray
    chosen: np.ndarray
    tally: np.ndarray
    stack: np.ndarray


def search(
    points: np.ndarray, samples: np.ndarray, k: int, codes: np.ndarray | None, effort: float, out: np.ndarray
) -> np.ndarray:
    """Fills the rows of `out` with each sample's k nearest points or, given `codes`, with their vote.

    Gives up once it has looked at more than about `effort` points for each sample, and returns the samples
    that are left.
    """
    dimensions = points.shape[1]
    # The budget is how many points may yet be looked at. Each answered sample refills it by `effort`, up to this.
    most_budget = _LEAST_BUDGET + effort * len(samples) / 8
    waiting = np.arange(len(samples))
    if not len(samples) or most_budget < 2 * len(points):
        return waiting
    scratch = _Scratch(
        axes=np.empty((dimensions, max(len(points), len(samples)))),
        near=np.empty(len(points)),
        far=np.empty(len(points)),
        box=np.empty((dimensions, 2)),
        heap_keys=np.empty(k),
        heap_ids=np.empty(k, np.int64),
        chosen=np.empty(k + 1, np.uint32),
        tally=np.zeros(len(points), np.int32),
        stack=np.empty((64, 4), np.int64),
    )
    candidates, voting = np.arange(len(points)), codes is not None
    # What is noted of a chosen point: its class for a vote, or else its index.
    names = np.arange(len(points), dtype=np.uint32) if codes is None else codes
    _search(points, samples, candidates, waiting, names, voting, most_budget, float(effort), scratch, out)
    return waiting[waiting >= 0]


@entry
def _search(
    points: np.ndarray,
    samples: np.ndarray,
    candidates: np.ndarray,
    waiting: np.ndarray,
    names: np.ndarray,
    voting: bool,
    most_budget: float,
    effort: float,
    scratch: _Scratch,
    out: np.ndarray,
) -> None:
    """`candidates` is kept as [sure | open | dropped]. A group reorders only what its parent left open."""
    k, stack = len(scratch.heap_keys), scratch.stack
    start, stop, sure, end = 0, len(samples), 0, len(points)
    depth, budget = 0, most_budget
    while budget >= end - sure:
        budget -= end - sure
        group = waiting[start:stop]
        axis = _enclose(samples, group, scratch)
        if sure < k:
            more_sure, kept = _narrow(points, candidates[sure:end], k - sure, scratch)
            sure, end = sure + more_sure, sure + kept
        winner = _certain_winner(names, candidates[:end], sure, k) if voting else -1
        low, high = scratch.box[axis, 0], scratch.box[axis, 1]
        is_cheap = len(group) <= _SMALL_GROUP and len(group) * (end - sure) <= 64 * (k + 8)
        if winner >= 0:
            for at in range(len(group)):
                out[group[at], 0] = winner
        elif sure == k or low == high or is_cheap:
            _answer_each(points, samples, group, candidates[:end], sure, names, voting, scratch, out)
            budget -= len(group) * (end - sure) / 8
        else:
            for at in range(len(group)):
                scratch.axes[0, at] = samples[group[at], axis]
            halfway = low / 2 + high / 2
            middle = start + move_to_front(group, scratch.axes[0], halfway if low <= halfway < high else low, NO_ID)
            # The smaller half goes first, which keeps the stack shallow.
            if middle - start < stop - middle:
                later, stop = (middle, stop), middle
            else:
                later, start = (start, middle), middle
            stack[depth, 0], stack[depth, 1] = later
            stack[depth, 2], stack[depth, 3] = sure, end
            depth += 1
            continue
        budget = min(budget + effort * len(group), most_budget)
        for at in range(len(group)):
            group[at] = -1
        if depth == 0:
            return
        depth -= 1
        start, stop, sure, end = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]


@inner
def _gather(points: np.ndarray, ids: np.ndarray, axes: np.ndarray) -> None:
    for axis in range(len(axes)):
        for at in range(len(ids)):
            axes[axis, at] = points[np.uint64(ids[at]), axis]


@inner
def _enclose(samples: np.ndarray, group: np.ndarray, scratch: _Scratch) -> int:
    """Fits the box to the group, and returns its widest axis."""
    box, widest = scratch.box, 0
    _gather(samples, group, scratch.axes)
    for axis in range(len(box)):
        box[axis, 0], box[axis, 1] = extent(scratch.axes[axis, : len(group)])
        if box[axis, 1] - box[axis, 0] > box[widest, 1] - box[widest, 0]:
            widest = axis
    return widest


@inner
def _narrow(points: np.ndarray, open_: np.ndarray, wanted: int, scratch: _Scratch) -> tuple[int, int]:
    """Reorders the open points for the box. Returns how many are now sure, and how many are not dropped."""
    near, far = scratch.near[: len(open_)], scratch.far[: len(open_)]
    _gather(points, open_, scratch.axes)
    for at in range(len(open_)):
        near[at] = far[at] = 0.0
    for axis in range(len(scratch.box)):
        low, high, values = scratch.box[axis, 0], scratch.box[axis, 1], scratch.axes[axis]
        for at in range(len(open_)):
            near[at] += max(low - values[at], values[at] - high, 0.0) ** 2
            far[at] += max(values[at] - low, high - values[at]) ** 2
    sure_key, sure_id = cutoff(near, open_, wanted, scratch.heap_keys, scratch.heap_ids)
    last_key, last_id = cutoff(far, open_, wanted, scratch.heap_keys, scratch.heap_ids)
    front = np.uint64(0)
    for at in range(len(open_)):
        far[front] = far[at]
        front += np.uint64(not precedes(last_key, last_id, near[at], open_[at]))
    kept = move_to_front(open_, near, last_key, last_id)
    return move_to_front(open_[:kept], far, sure_key, sure_id), kept


@inner
def _certain_winner(codes: np.ndarray, candidates: np.ndarray, sure: int, k: int) -> int:
    """A code that has a majority whichever of the open points are chosen, or -1."""
    favourite, against = codes[candidates[0]], 0
    for at in range(len(candidates)):
        against += codes[candidates[at]] != favourite
        if 2 * against >= k:
            return -1
    return favourite


@inner
def _answer_each(
    points: np.ndarray,
    samples: np.ndarray,
    group: np.ndarray,
    candidates: np.ndarray,
    sure: int,
    names: np.ndarray,
    voting: bool,
    scratch: _Scratch,
    out: np.ndarray,
) -> None:
    """Answers each sample of the group on its own."""
    k, chosen, open_ = len(scratch.heap_keys), scratch.chosen, candidates[sure:]
    distances = scratch.near[: len(open_)]
    _gather(points, open_, scratch.axes)
    for at in range(sure):
        chosen[at] = names[candidates[at]]
    for member in range(len(group)):
        sample = group[member]
        if sure < k:
            for at in range(len(open_)):
                distances[at] = 0.0
            for axis in range(samples.shape[1]):
                value, values = samples[sample, axis], scratch.axes[axis]
                for at in range(len(open_)):
                    distances[at] += (values[at] - value) ** 2
            last_key, last_id = cutoff(distances, open_, k - sure, scratch.heap_keys, scratch.heap_ids)
            filled = np.uint64(sure)
            for at in range(len(open_)):
                chosen[filled] = names[np.uint64(open_[at])]
                filled += np.uint64(not precedes(last_key, last_id, distances[at], open_[at]))
        if voting:
            out[sample, 0] = elect(chosen[:k], scratch.tally)
        else:
            for at in range(k):
                out[sample, at] = chosen[at]
