"""Builds a k-d tree whose leaves are laid out for a float32 matrix product.

Each leaf has a frame of its own, centred on its points and scaled to their spread. So float32 loses little,
however large or small the data is, and however far from the origin.
"""

from typing import NamedTuple

import numpy as np

from hws.filters.knn.selection import NO_ID, count_up_to, cutoff, entry, inner, move_to_front
from hws.filters.knn.tiles import LANES

#: The columns of `KdTree.nodes`. A node's children are CHILD and CHILD + 1; a leaf has CHILD 0.
START, STOP, CHILD, AXIS, PANEL = range(5)
#: No child has less than this share of its parent's points, so no tree is deeper than MAX_DEPTH.
_LEAST_SHARE = 8
MAX_DEPTH = 256


class KdTree(NamedTuple):
    points: np.ndarray
    order: np.ndarray  # A node holds the points order[START:STOP].
    nodes: np.ndarray
    boxes: np.ndarray  # [node, low or high, axis]
    frames: np.ndarray  # [node, the centre's axes and then the scale]
    panels: np.ndarray  # [panel, the axes and then the squared length, lane]


def build(points: np.ndarray, leaf_size: int) -> KdTree:
    count, dimensions = points.shape
    # Room for the worst case. Pages that stay untouched cost nothing.
    room = 2 * (count // max(1, leaf_size // _LEAST_SHARE)) + 1
    order, nodes, boxes = np.arange(count), np.zeros((room, 5), np.int64), np.empty((room, 2, dimensions))
    nodes[0, STOP] = count
    scratch = np.empty(count), np.empty(count), np.empty(count, np.int64)
    used = _split(points, order, nodes, boxes, leaf_size, *scratch)
    nodes, boxes = nodes[:used].copy(), boxes[:used].copy()
    panels = np.where(nodes[:, CHILD] == 0, -((nodes[:, START] - nodes[:, STOP]) // LANES), 0)
    nodes[:, PANEL] = panels.cumsum() - panels
    frames = np.zeros((used, dimensions + 1))
    tree = KdTree(points, order, nodes, boxes, frames, np.zeros((panels.sum(), dimensions + 1, LANES), np.float32))
    _pack(tree)
    return tree


@inner
def shrink_factor(dimensions: int) -> float:
    """With squared lengths shrunk by this, float32's |x|² - 2xy + |y|² never exceeds the distance.

    Its roundings add up to less than (2d + 8) / 2²⁴ of |x|² + |y|². This allows twice as much.
    """
    return 1.0 - (dimensions + 8) / 2.0**22


@entry
def _split(
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    leaf_size: int,
    keys: np.ndarray,
    heap_keys: np.ndarray,
    heap_ids: np.ndarray,
) -> int:
    """Halves boxes rather than counts, which tends to keep clusters whole. Returns the number of nodes."""
    node, used = 0, 1
    while node < used:
        start, stop = nodes[node, START], nodes[node, STOP]
        members, low, high = order[start:stop], boxes[node, 0], boxes[node, 1]
        widest = _enclose(points, members, low, high)
        if len(members) > leaf_size:
            values = keys[: len(members)]
            for at in range(len(members)):
                values[at] = points[members[at], widest]
            last_key, last_id = low[widest] / 2 + high[widest] / 2, NO_ID
            left, least = count_up_to(values, last_key), max(1, len(members) // _LEAST_SHARE)
            if not least <= left <= len(members) - least:
                left = least if left < least else len(members) - least
                last_key, last_id = cutoff(values, members, left, heap_keys, heap_ids)
            middle = start + move_to_front(members, values, last_key, last_id)
            nodes[node, CHILD], nodes[node, AXIS] = used, widest
            nodes[used, START], nodes[used, STOP] = start, middle
            nodes[used + 1, START], nodes[used + 1, STOP] = middle, stop
            used += 2
        node += 1
    return used


@inner
def _enclose(points: np.ndarray, members: np.ndarray, low: np.ndarray, high: np.ndarray) -> int:
    """Fits the box to the members, and returns its widest axis."""
    for axis in range(len(low)):
        low[axis], high[axis] = np.inf, -np.inf
    for at in range(len(members)):
        point = points[members[at]]
        for axis in range(len(low)):
            low[axis], high[axis] = min(low[axis], point[axis]), max(high[axis], point[axis])
    widest = 0
    for axis in range(len(low)):
        if high[axis] - low[axis] > high[widest] - low[widest]:
            widest = axis
    return widest


@entry
def _pack(tree: KdTree) -> None:
    dimensions = tree.points.shape[1]
    for node in range(len(tree.nodes)):
        if tree.nodes[node, CHILD]:
            continue
        members, frame = tree.order[tree.nodes[node, START] : tree.nodes[node, STOP]], tree.frames[node]
        for at in range(len(members)):
            for axis in range(dimensions):
                frame[axis] += tree.points[members[at], axis] * (1 / len(members))
        spread = 0.0
        for axis in range(dimensions):
            spread = max(spread, tree.boxes[node, 1, axis] - frame[axis], frame[axis] - tree.boxes[node, 0, axis])
        scale = frame[dimensions] = 1 / spread if spread > 1e-150 else 1.0
        for at in range(len(members)):
            panel, length = tree.panels[tree.nodes[node, PANEL] + at // LANES], 0.0
            for axis in range(dimensions):
                value = (tree.points[members[at], axis] - frame[axis]) * scale
                panel[axis, at % LANES] = -2 * value
                length += value * value
            panel[dimensions, at % LANES] = length * shrink_factor(dimensions)
        for at in range(len(members), -(-len(members) // LANES) * LANES):
            panel[dimensions, at % LANES] = np.inf
