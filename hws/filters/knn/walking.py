"""The search that takes one sample at a time down a `PointTree`, for its k nearest points or all within a radius.

Pairs are ordered by (key, row). The key is the squared distance or, on a sphere, the distance. There the tree holds
unit vectors, which only rule points out. Samples that come in a tree's order find their nodes in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hws.filters.knn import point_tree
from hws.filters.knn.point_tree import AXIS, CHILD, FEW_DIMENSIONS, START, STOP, PointTree
from hws.filters.knn.selection import SUM_DEPTH, distance, entry, inner, precedes, replace_worst
from hws.filters.knn.training import TrainingSet, without_surplus_copies

_LEAF_SIZE = 32
#: Samples need no finer order than this to find their nodes in the cache.
_SAMPLES_IN_A_LEAF = 128
#: A leaf of more equal points than this is cut down to those that can be neighbours.
_MANY_COPIES = 256
_RADIANS = math.pi / 180
#: More than rounding can add to the distance between two unit vectors.
_CHORD_MARGIN = 1e-13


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


NO_PAIRS = Found(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Samples(NamedTuple):
    """A block of samples, ordered so that those that lie together come together."""

    #: As the tree has them: on a sphere, unit vectors.
    points: np.ndarray
    #: On a sphere, longitudes and latitudes.
    places: np.ndarray
    #: Where each came from.
    order: np.ndarray

    @classmethod
    def in_order(cls, samples: np.ndarray, on_sphere: bool) -> Samples:
        if samples.shape[1] > FEW_DIMENSIONS:
            return cls(samples, samples, np.arange(len(samples)))
        tree = point_tree.build(_unit_vectors(samples) if on_sphere else samples.copy(), _SAMPLES_IN_A_LEAF)
        return cls(tree.points, samples.take(tree.order, axis=0) if on_sphere else tree.points, tree.order)

    def part(self, part: slice) -> Samples:
        return Samples(self.points[part], self.places[part], self.order[part])


class Catalogue:
    """The training points of one `Neighbours` instance. It takes `points` over, and may reorder them."""

    def __init__(self, rows: np.ndarray, points: np.ndarray, k: int | None, radius: float, per_radian: float) -> None:
        self.k = k and min(k, len(rows))
        self.per_radian = per_radian
        self.largest_key = radius if per_radian else _largest_square(radius)
        #: For many dimensions, where a matrix product beats a walk.
        self.training: TrainingSet | None = None
        if self.k and points.shape[1] > FEW_DIMENSIONS:
            self.training = TrainingSet(rows, points, np.zeros(len(rows), np.uint8), self.k)
            return
        self.tree = point_tree.build(_unit_vectors(points) if per_radian else points, _LEAF_SIZE)
        self.rows = rows.take(self.tree.order)
        self.places = points.take(self.tree.order, axis=0) if per_radian else np.empty((0, 2))
        self.tree = self.tree._replace(order=np.empty(0, np.int64))  # The rows say the same.
        if self.k:
            self._drop_surplus_copies(self.k)

    def search(self, samples: Samples, room: int) -> Iterator[Found]:
        """The pairs, in the order of the samples: at most `room` at a time, or k if that is more."""
        room = max(room, self.k or 0)
        if self.training:
            yield from self._scan(self.training, samples.points, room // self.training.k)
            return
        scratch = np.empty(len(self.tree.nodes), np.int64), np.empty(len(self.tree.nodes)), np.empty(SUM_DEPTH)
        known = self.tree, self.rows, self.places
        walk = Walk(*known, samples.points, samples.places, self.per_radian, self.largest_key, *scratch)
        axes = point_tree.axes_of(samples.points)
        sample = resume = 0
        while sample < len(samples.points):
            found = Found(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
            sample, resume, count = _list_pairs(walk, axes, sample, resume, self.k or 0, found)
            yield Found(*(column[:count] for column in found))

    def _scan(self, training: TrainingSet, samples: np.ndarray, step: int) -> Iterator[Found]:
        for first in range(0, len(samples), step):
            nearest = training.nearest(samples[first : first + step])
            keys, rows = training.distances(samples[first : first + step], nearest), training.rows[nearest]
            order = np.lexsort((rows, keys))
            keys, rows = np.take_along_axis(keys, order, 1), np.take_along_axis(rows, order, 1)
            is_within = keys <= self.largest_key
            yield Found(first + is_within.nonzero()[0], rows[is_within], keys[is_within])

    def _drop_surplus_copies(self, k: int) -> None:
        """Every sample near them would otherwise look at all."""
        nodes = self.tree.nodes
        is_crowded = (nodes[:, CHILD] == 0) & (nodes[:, STOP] - nodes[:, START] > max(_MANY_COPIES, k))
        for leaf in is_crowded.nonzero()[0]:
            start, stop = nodes[leaf, START], nodes[leaf, STOP]
            # Places that differ in their last digits may have one unit vector.
            exact = (self.places if self.per_radian else self.tree.points)[start:stop]
            kept = without_surplus_copies(exact, np.argsort(self.rows[start:stop]), k)
            self.rows[start : start + len(kept)], exact[: len(kept)] = self.rows[start:stop][kept], exact[kept]
            nodes[leaf, STOP] = start + len(kept)


def _largest_square(radius: float) -> float:
    """The largest number whose root, once rounded, is within the radius."""
    if radius == math.inf:
        return radius
    square = radius * radius
    while math.sqrt(square) > radius:
        square = math.nextafter(square, 0)
    while math.sqrt(above := math.nextafter(square, math.inf)) <= radius:
        square = above
    return square


@entry
def _list_pairs(walk: Walk, axes: Any, first: int, resume: int, k: int, found: Found) -> tuple[int, int, int]:
    """Lists the k best of each sample, best first, or with a k of 0 all its pairs, for as long as there is room.

    It begins at the sample `first` and the tree's point `resume`. Returns those to go on from, and the number of pairs.
    """
    count, widest_bound = 0, _bound(walk, walk.largest_key)
    for sample in range(first, len(walk.samples)):
        stop = count + k if k else len(found.keys)
        if stop > len(found.keys):
            return sample, 0, count
        keys, rows = found.keys[count:stop], found.rows[count:stop]
        size, resume = _visit(walk, axes, sample, resume, k > 0, widest_bound, keys, rows)
        for end in range(size - 1, -1, -1):
            found.samples[count + end] = sample
            if k:
                key, row = keys[0], rows[0]
                replace_worst(keys[:end], rows[:end], keys[end], rows[end])
                keys[end], rows[end] = key, row
        count += size
        if resume >= 0:
            return sample, resume, count
        resume = 0
    return len(walk.samples), 0, count


@inner(forceinline=True)
def _visit(
    walk: Walk, axes: Any, sample: int, resume: int, is_heap: bool, bound: float, keys: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """Fills a heap of the best pairs, nearer nodes first, or else a list of all pairs in the order of the tree.

    Returns how many there are, and the point for which the list had no room, or -1.
    """
    tree, stack, gaps, point = walk.tree, walk.stack, walk.gaps, walk.samples[sample]
    stack[0], gaps[0], depth, size = 0, 0.0, 1, 0
    while depth:
        depth -= 1
        node = stack[depth]
        is_passed = gaps[depth] > bound or tree.nodes[node, STOP] <= resume
        if is_passed or _box_distance(tree.boxes[node], point, axes) > bound:
            continue
        while tree.nodes[node, CHILD]:
            left, gap = tree.nodes[node, CHILD], point[tree.nodes[node, AXIS]] - tree.cuts[node]
            is_across = gap * gap <= bound
            goes_right = (gap >= 0) & (is_heap | (not is_across))
            node, stack[depth], gaps[depth] = left + goes_right, left + 1 - goes_right, gap * gap
            depth += is_across
        for at in range(max(tree.nodes[node, START], resume), tree.nodes[node, STOP]):
            squared = _squared_distance(walk, axes, at, point)
            if squared > bound:
                continue
            key = _key(walk, at, sample, squared)
            if key > walk.largest_key:
                continue
            if size < len(keys):
                keys[size], rows[size] = key, walk.rows[at]
                if is_heap:
                    _sift_up(keys, rows, size)
                size += 1
            elif not is_heap:
                return size, at
            elif precedes(key, walk.rows[at], keys[0], rows[0]):
                replace_worst(keys, rows, key, walk.rows[at])
            if is_heap and size == len(keys):
                bound = _bound(walk, keys[0])
    return size, -1


@inner
def _sift_up(keys: np.ndarray, rows: np.ndarray, at: int) -> None:
    key, row = keys[at], rows[at]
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
    return _angle(walk.places[at], walk.sample_places[sample]) * walk.per_radian if walk.per_radian else squared


@inner(forceinline=True)
def _bound(walk: Walk, key: float) -> float:
    """No point with this key or less has a larger squared distance in the tree."""
    return (2 * math.sin(min(key / walk.per_radian, math.pi) / 2) + _CHORD_MARGIN) ** 2 if walk.per_radian else key


@inner(forceinline=True)
def _box_distance(box: np.ndarray, point: np.ndarray, axes: Any) -> float:
    """A little less than the squared distance, since a point's own may be summed in another order."""
    total = 0.0
    for axis in range(len(axes)):
        total += max(box[0, axis] - point[axis], point[axis] - box[1, axis], 0.0) ** 2
    return min(total, 1e308) * (1 - 1e-9)


def _unit_vectors(places: np.ndarray) -> np.ndarray:
    vectors = np.empty((len(places), 3))
    _fill_unit_vectors(places, vectors)
    return vectors


@entry
def _fill_unit_vectors(places: np.ndarray, vectors: np.ndarray) -> None:
    for at in range(len(places)):
        longitude, latitude = _wrapped(places[at, 0]) * _RADIANS, places[at, 1] * _RADIANS
        across = math.cos(latitude)
        vectors[at, 0] = across * math.cos(longitude)
        vectors[at, 1] = across * math.sin(longitude)
        vectors[at, 2] = math.sin(latitude)


@inner
def _angle(one: np.ndarray, other: np.ndarray) -> float:
    """In radians, between places given as longitude and latitude in degrees.

    Differences are taken in degrees, where they are exact or nearly so, and every sum has only positive terms. So the
    result keeps its digits at the poles, across the date line, and for places that almost meet or are almost opposite.
    """
    first, second = _wrapped(one[0]), _wrapped(other[0])
    apart = abs(first - second)
    if apart > 180:
        apart = (180 - abs(first)) + (180 - abs(second))
    cosines = _sine(90 - abs(one[1])) * _sine(90 - abs(other[1]))
    haversine = _sine((one[1] - other[1]) / 2) ** 2 + cosines * _sine(apart / 2) ** 2
    if haversine <= 0.5:
        return 2 * math.asin(math.sqrt(haversine))
    to_antipode = _sine((one[1] + other[1]) / 2) ** 2 + cosines * _sine((180 - apart) / 2) ** 2
    return math.pi - 2 * math.asin(math.sqrt(to_antipode))


@inner
def _wrapped(longitude: float) -> float:
    """From -180 to 180, with no rounding."""
    if abs(longitude) > 360:
        longitude = np.fmod(longitude, 360.0)
    return longitude - math.copysign(360.0, longitude) if abs(longitude) > 180 else longitude


@inner
def _sine(degrees: float) -> float:
    return math.sin(degrees * _RADIANS)
