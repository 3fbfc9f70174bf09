"""Builds a k-d tree that moves its points into the order of its leaves, so that each step reads memory in order."""

from typing import Any, NamedTuple

import numpy as np

from hws.filters.knn.selection import entry, extent, inner

#: The columns of `PointTree.nodes`. A node's children are CHILD and CHILD + 1; a leaf has CHILD 0.
START, STOP, CHILD, AXIS = range(4)
#: Up to this many dimensions, kernels are compiled for their number.
FEW_DIMENSIONS = 4
#: A cut that leaves less than this share on one side is made again, at a point picked by chance.
_LEAST_SHARE = 16
#: So many points stay in the cache while one axis after the other is read.
_CACHED_POINTS = 64


class PointTree(NamedTuple):
    points: np.ndarray  # A node holds points[START:STOP].
    order: np.ndarray  # Where each point came from.
    nodes: np.ndarray
    cuts: np.ndarray  # Along a node's AXIS, its first child's points lie below this, and no others.
    boxes: np.ndarray  # [node, low or high, axis]


def axes_of(points: np.ndarray) -> Any:
    """Something as long as a point. A tuple's length is part of its type, so loops over it are unrolled."""
    dimensions = points.shape[1]
    return (0,) * dimensions if dimensions <= FEW_DIMENSIONS else np.empty(dimensions)


def build(points: np.ndarray, leaf_size: int) -> PointTree:
    """Reorders `points`, of which there is at least one. Only a leaf of equal points exceeds `leaf_size`."""
    order = np.arange(len(points))
    room = 6 * len(points) // leaf_size + 1
    while True:
        boxes = np.empty((room, 2, points.shape[1]))
        tree = PointTree(points, order, np.empty((room, 4), np.int64), np.empty(room), boxes)
        if used := _split(tree, axes_of(points), leaf_size, np.empty(64, np.int64)):
            return PointTree(points, order, tree.nodes[:used], tree.cuts[:used], boxes[:used])
        room *= 2


@entry
def _split(tree: PointTree, axes: Any, leaf_size: int, stack: np.ndarray) -> int:
    """Returns the number of nodes, or 0 if there is no room for them."""
    points, nodes = tree.points, tree.nodes
    nodes[0, START], nodes[0, STOP] = 0, len(points)
    stack[0], depth, used = 0, 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        start, stop = nodes[node, START], nodes[node, STOP]
        members, order = points[start:stop], tree.order[start:stop]
        axis = _enclose(members, axes, tree.boxes[node])
        low, high = tree.boxes[node, 0, axis], tree.boxes[node, 1, axis]
        nodes[node, CHILD], nodes[node, AXIS], tree.cuts[node] = 0, axis, low
        if len(members) <= leaf_size or low == high:
            continue
        if used + 2 > len(nodes):
            return 0
        cut = _above(low / 2 + high / 2, low)
        left = _move_below(members, order, axes, axis, cut)
        if min(left, len(members) - left) * _LEAST_SHARE < len(members):
            cut = _above(members[(used * 2654435761 >> 4) % len(members), axis], low)
            left = _move_below(members, order, axes, axis, cut)
        nodes[node, CHILD], tree.cuts[node] = used, cut
        nodes[used, START], nodes[used, STOP] = start, start + left
        nodes[used + 1, START], nodes[used + 1, STOP] = start + left, stop
        # The smaller child goes first, which keeps the stack shallow.
        is_left_smaller = 2 * left < len(members)
        stack[depth], stack[depth + 1] = used + is_left_smaller, used + 1 - is_left_smaller
        depth += 2
        used += 2
    return used


@inner
def _above(cut: float, low: float) -> float:
    return cut if cut > low else np.nextafter(low, np.inf)


@inner
def _enclose(points: np.ndarray, axes: Any, box: np.ndarray) -> int:
    """Fits the box to the points, and returns its widest axis."""
    for axis in range(len(axes)):
        box[0, axis] = box[1, axis] = points[0, axis]
    for first in range(0, len(points), _CACHED_POINTS):
        for axis in range(len(axes)):
            low, high = extent(points[first : first + _CACHED_POINTS, axis])
            box[0, axis], box[1, axis] = min(box[0, axis], low), max(box[1, axis], high)
    widest = 0
    for axis in range(len(axes)):
        if box[1, axis] - box[0, axis] > box[1, widest] - box[0, widest]:
            widest = axis
    return widest


@inner
def _move_below(points: np.ndarray, order: np.ndarray, axes: Any, axis: int, cut: float) -> np.int64:
    """Moves the points below the cut to the front, and counts them."""
    front = np.uint64(0)
    for at in range(len(points)):
        is_below = points[at, np.uint64(axis)] < cut
        for each in range(len(axes)):
            points[at, each], points[front, each] = points[front, each], points[at, each]
        order[at], order[front] = order[front], order[at]
        front += np.uint64(is_below)
    return np.int64(front)
