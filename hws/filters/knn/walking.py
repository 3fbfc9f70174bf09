"""The search that takes one sample at a time down a `PointTree`, for its k nearest points or all within a radius.

Pairs are ordered by (key, row). The key is the squared distance or, on a sphere, the distance. There the tree holds
unit vectors, which only rule points out. Samples that come in a tree's order find their nodes in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from hws.filters.knn import sphere
from hws.filters.knn.point_tree import AXIS, CHILD, FEW_DIMENSIONS, START, STOP, PointTree
from hws.filters.knn.selection import distance, entry, inner, precedes, replace_worst


class Walk(NamedTuple):
    tree: PointTree
    #: For each of the tree's points: its row, and on a sphere its longitude and latitude.
    rows: np.ndarray
    places: np.ndarray
    samples: np.ndarray
    sample_places: np.ndarray
    #: The units of distance in a radian, or 0 if there is no sphere.
    per_radian: float
    largest_key: float
    #: Scratch: the nodes yet to visit and how near they may be, and what `distance` needs.
    stack: np.ndarray
    gaps: np.ndarray
    left_sums: np.ndarray


class Found(NamedTuple):
    """Room for pairs."""

    samples: np.ndarray
    rows: np.ndarray
    keys: np.ndarray


@entry
def nearest(walk: Walk, axes: Any, first: int, k: int, found: Found) -> tuple[int, int]:
    """Lists the k best of each sample, best first, while there is room. Returns the next sample and the pairs."""
    count, widest_bound = 0, _bound(walk, walk.largest_key)
    for sample in range(first, len(walk.samples)):
        if count + k > len(found.keys):
            return sample, count
        keys, rows = found.keys[count : count + k], found.rows[count : count + k]
        size = _fill_heap(walk, axes, sample, widest_bound, keys, rows)
        for end in range(size - 1, -1, -1):
            key, row = keys[0], rows[0]
            replace_worst(keys[:end], rows[:end], keys[end], rows[end])
            keys[end], rows[end], found.samples[count + end] = key, row, sample
        count += size
    return len(walk.samples), count


@entry
def within(walk: Walk, axes: Any, first: int, resume: int, found: Found) -> tuple[int, int, int]:
    """Lists all pairs while there is room, from the sample `first` and the tree's point `resume` on.

    Returns the sample and the point to go on from, and the number of pairs.
    """
    tree, stack, count, bound = walk.tree, walk.stack, 0, _bound(walk, walk.largest_key)
    for sample in range(first, len(walk.samples)):
        point = walk.samples[sample]
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if tree.nodes[node, STOP] <= resume or _box_distance(tree.boxes[node], point, axes) > bound:
                continue
            while tree.nodes[node, CHILD]:
                left, gap = tree.nodes[node, CHILD], point[tree.nodes[node, AXIS]] - tree.cuts[node]
                is_across = gap * gap <= bound
                stack[depth] = left + 1
                depth += is_across
                node = left + ((gap > 0) & (not is_across))
            for at in range(max(tree.nodes[node, START], resume), tree.nodes[node, STOP]):
                squared = _squared_distance(walk, axes, at, point)
                if squared > bound:
                    continue
                key = _key(walk, at, sample, squared)
                if key <= walk.largest_key:
                    if count == len(found.keys):
                        return sample, at, count
                    found.samples[count], found.rows[count], found.keys[count] = sample, walk.rows[at], key
                    count += 1
        resume = 0
    return len(walk.samples), 0, count


@inner(forceinline=True)
def _fill_heap(walk: Walk, axes: Any, sample: int, bound: float, keys: np.ndarray, rows: np.ndarray) -> int:
    """Returns how many pairs the heap holds. Its worst comes first."""
    tree, stack, gaps, point = walk.tree, walk.stack, walk.gaps, walk.samples[sample]
    stack[0], gaps[0], depth, size = 0, 0.0, 1, 0
    while depth:
        depth -= 1
        node = stack[depth]
        if gaps[depth] > bound or _box_distance(tree.boxes[node], point, axes) > bound:
            continue
        while tree.nodes[node, CHILD]:
            left, gap = tree.nodes[node, CHILD], point[tree.nodes[node, AXIS]] - tree.cuts[node]
            node, stack[depth], gaps[depth] = left + (gap >= 0), left + (gap < 0), gap * gap
            depth += gap * gap <= bound
        for at in range(tree.nodes[node, START], tree.nodes[node, STOP]):
            squared = _squared_distance(walk, axes, at, point)
            if squared > bound:
                continue
            key, row = _key(walk, at, sample, squared), walk.rows[at]
            if size < len(keys) and key <= walk.largest_key:
                _push(keys, rows, size, key, row)
                size += 1
            elif size == len(keys) and precedes(key, row, keys[0], rows[0]):
                replace_worst(keys, rows, key, row)
            if size == len(keys):
                bound = _bound(walk, keys[0])
    return size


@inner
def _push(keys: np.ndarray, rows: np.ndarray, size: int, key: float, row: int) -> None:
    at = size
    while at and precedes(keys[(at - 1) // 2], rows[(at - 1) // 2], key, row):
        keys[at], rows[at] = keys[(at - 1) // 2], rows[(at - 1) // 2]
        at = (at - 1) // 2
    keys[at], rows[at] = key, row


@inner(forceinline=True)
def _squared_distance(walk: Walk, axes: Any, at: int, point: np.ndarray) -> float:
    if len(axes) > FEW_DIMENSIONS:
        return distance(walk.tree.points[at], point, walk.left_sums)
    total = 0.0
    for axis in range(len(axes)):
        total += (walk.tree.points[np.uint64(at), axis] - point[axis]) ** 2
    return total


@inner(forceinline=True)
def _key(walk: Walk, at: int, sample: int, squared: float) -> float:
    return sphere.angle(walk.places[at], walk.sample_places[sample]) * walk.per_radian if walk.per_radian else squared


@inner(forceinline=True)
def _bound(walk: Walk, key: float) -> float:
    """No point with this key or less has a larger squared distance in the tree."""
    return sphere.squared_chord_above(key / walk.per_radian) if walk.per_radian else key


@inner(forceinline=True)
def _box_distance(box: np.ndarray, point: np.ndarray, axes: Any) -> float:
    """A little less than the squared distance, since a point's own may be summed in another order."""
    total = 0.0
    for axis in range(len(axes)):
        total += max(box[0, axis] - point[axis], point[axis] - box[1, axis], 0.0) ** 2
    return min(total, 1e308) * (1 - 1e-9)
