"""The search for any number of dimensions: groups of samples go down the tree together.

At each node, the samples that are too far from its box drop out. At a leaf, the rest meet its points in a float32
matrix product. So this is a tree search where boxes prune and a blocked product where they do not. Boxes
and product only rule points out, with a margin for their rounding. Exact distances decide.
"""

from typing import NamedTuple

import numpy as np

from hws.filters.knn.selection import NO_ID, SUM_DEPTH, distance, entry, inner, precedes, replace_worst
from hws.filters.knn.tiles import LANES, PANELS, ROWS, screen
from hws.filters.knn.tree import AXIS, CHILD, MAX_DEPTH, PANEL, START, STOP, KdTree, shrink_factor

_GROUP_SIZE = 64 * ROWS
#: More than underflow can take from a float64 distance, or from a float32 one in a leaf's frame.
_TINY_64 = 1e-300
_TINY_32 = 1e-30


class _SampleGroup(NamedTuple):
    samples: np.ndarray
    homes: np.ndarray  # The leaf that each sample falls in.
    keys: np.ndarray  # For each sample, a heap of the best distances so far.
    ids: np.ndarray  # The points at those distances.
    active: np.ndarray
    framed: np.ndarray  # The active samples in a leaf's frame.
    lengths: np.ndarray  # Their squared lengths in that frame.
    limits: np.ndarray  # For each of them, the product above which a point is too far.
    masks: np.ndarray
    left_sums: np.ndarray
    stack: np.ndarray


def search(tree: KdTree, samples: np.ndarray, k: int) -> np.ndarray:
    """The k nearest points of each sample, in no order."""
    homes = np.empty(len(samples), np.int64)
    _find_homes(tree, samples, homes)
    by_home = np.argsort(tree.nodes[homes, START])
    nearest = np.empty((len(samples), k), np.uint32)
    scratch = (
        np.empty(_GROUP_SIZE, np.int64),
        np.zeros((_GROUP_SIZE, samples.shape[1]), np.float32),
        np.empty(_GROUP_SIZE),
        np.empty(_GROUP_SIZE, np.float32),
        np.empty(ROWS, np.uint32),
        np.empty(SUM_DEPTH),
        np.empty((MAX_DEPTH, 2), np.int64),
    )
    for first in range(0, len(samples), _GROUP_SIZE):
        members = by_home[first : first + _GROUP_SIZE]
        keys, ids = np.full((len(members), k), np.inf), np.full((len(members), k), NO_ID)
        _search(tree, _SampleGroup(samples[members], homes[members], keys, ids, *scratch))
        nearest[members] = ids
    return nearest


@entry
def _find_homes(tree: KdTree, samples: np.ndarray, homes: np.ndarray) -> None:
    for sample in range(len(samples)):
        node = 0
        while tree.nodes[node, CHILD]:
            node = tree.nodes[node, CHILD] + _is_right(tree, node, samples[sample])
        homes[sample] = node


@inner
def _is_right(tree: KdTree, node: int, sample: np.ndarray) -> bool:
    left, axis = tree.nodes[node, CHILD], tree.nodes[node, AXIS]
    return sample[axis] - tree.boxes[left, 1, axis] > tree.boxes[left + 1, 0, axis] - sample[axis]


@entry
def _search(tree: KdTree, group: _SampleGroup) -> None:
    homes, active, stack = group.homes, group.active, group.stack
    # Home leaves come first, so that every sample has a tight bound when the walk begins.
    count = 0
    for sample in range(len(homes)):
        active[count] = sample
        count += 1
        if sample + 1 == len(homes) or homes[sample + 1] != homes[sample]:
            _scan(tree, homes[sample], group, active[:count])
            count = 0
    for sample in range(len(homes)):
        active[sample] = sample
    stack[0, 0], stack[0, 1] = 0, len(homes)
    depth = 1
    while depth:
        depth -= 1
        node, count = stack[depth, 0], 0
        # A node reorders only the samples that its parent kept, so its sibling finds the same ones.
        for at in range(stack[depth, 1]):
            sample = active[at]
            active[at], active[count] = active[count], sample
            gap = _box_distance(tree.boxes[node], group.samples[sample])
            count += (gap <= group.keys[sample, 0] * (1 + 1e-9) + _TINY_64) & (homes[sample] != node)
        if count == 0:
            continue
        left = tree.nodes[node, CHILD]
        if left:
            right_first = _is_right(tree, node, group.samples[active[count // 2]])
            stack[depth, 0], stack[depth, 1] = left + 1 - right_first, count
            stack[depth + 1, 0], stack[depth + 1, 1] = left + right_first, count
            depth += 2
        else:
            _scan(tree, node, group, active[:count])


@inner(fastmath={"reassoc", "contract", "nsz", "nnan"})
def _box_distance(box: np.ndarray, sample: np.ndarray) -> float:
    total = 0.0
    for axis in range(len(sample)):
        gap = sample[axis] - min(max(sample[axis], box[0, axis]), box[1, axis])
        total += gap * gap
    return total


@inner
def _scan(tree: KdTree, leaf: int, group: _SampleGroup, active: np.ndarray) -> None:
    """Compares the leaf's points with the active samples."""
    members, frame = tree.order[tree.nodes[leaf, START] : tree.nodes[leaf, STOP]], tree.frames[leaf]
    framed, lengths, limits, scale = group.framed, group.lengths, group.limits, frame[-1]
    for at in range(len(active)):
        lengths[at] = _reframe(group.samples[active[at]], frame, framed[at]) * shrink_factor(framed.shape[1])
        limits[at] = _limit(group.keys[active[at], 0], scale, lengths[at])
    for at in range(len(active), -(-len(active) // ROWS) * ROWS):
        limits[at] = -np.inf
    leaf_panels = tree.panels[tree.nodes[leaf, PANEL] :][: -(-len(members) // LANES)]
    for first_point in range(0, len(members), PANELS * LANES):
        panels = leaf_panels[first_point // LANES :]
        for first in range(0, len(active), ROWS):
            if not screen(framed[first:], limits[first:], panels, group.masks):
                continue
            for at in range(first, min(first + ROWS, len(active))):
                if group.masks[at - first]:
                    points = members[first_point : first_point + PANELS * LANES]
                    _keep_if_nearer(tree.points, points, group.masks[at - first], group, active[at])
                    limits[at] = _limit(group.keys[active[at], 0], scale, lengths[at])


@inner
def _reframe(sample: np.ndarray, frame: np.ndarray, out: np.ndarray) -> float:
    scale = frame[-1]
    for axis in range(len(sample)):
        out[axis] = (sample[axis] - frame[axis]) * scale
    return _squared_length(out)


@inner(fastmath={"reassoc", "contract"})
def _squared_length(vector: np.ndarray) -> np.float32:
    total = np.float32(0)
    for axis in range(len(vector)):
        total += vector[axis] * vector[axis]
    return total


@inner
def _limit(bound: float, scale: float, length: float) -> float:
    if length < 1e30:
        return (bound + _TINY_64) * scale * scale - length + _TINY_32
    return np.inf  # The product may overflow, so it rules nothing out.


@inner
def _keep_if_nearer(points: np.ndarray, members: np.ndarray, mask: int, group: _SampleGroup, sample: int) -> None:
    keys, ids = group.keys[sample], group.ids[sample]
    for lane in range(len(members)):
        if mask >> lane & 1:
            key = distance(points[members[lane]], group.samples[sample], group.left_sums)
            if precedes(key, members[lane], keys[0], ids[0]):
                replace_worst(keys, ids, key, members[lane])
