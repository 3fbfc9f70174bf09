"""The training points that one `Neighbours` instance holds, and the choice of a search among them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hws.filters.knn import point_tree, sphere, walking
from hws.filters.knn.point_tree import CHILD, FEW_DIMENSIONS, START, STOP
from hws.filters.knn.selection import SUM_DEPTH
from hws.filters.knn.training import TrainingSet, without_surplus_copies
from hws.filters.knn.walking import Found

NO_PAIRS = Found(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

_LEAF_SIZE = 32
#: Samples need no finer order than this to find their nodes in the cache.
_SAMPLES_IN_A_LEAF = 128
#: A leaf of more equal points than this is cut down to those that can be neighbours.
_MANY_COPIES = 256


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
        tree = point_tree.build(sphere.unit_vectors(samples) if on_sphere else samples.copy(), _SAMPLES_IN_A_LEAF)
        return cls(tree.points, samples.take(tree.order, axis=0) if on_sphere else tree.points, tree.order)

    def part(self, part: slice) -> Samples:
        return Samples(self.points[part], self.places[part], self.order[part])


class Catalogue:
    """It takes `points` over, and may reorder them. `per_radian` is as `Walk`'s."""

    def __init__(self, rows: np.ndarray, points: np.ndarray, k: int | None, radius: float, per_radian: float) -> None:
        self.k = k and min(k, len(rows))
        self.per_radian = per_radian
        self.largest_key = radius if per_radian else _largest_square(radius)
        #: For many dimensions, where a matrix product beats a walk.
        self.training: TrainingSet | None = None
        if self.k and points.shape[1] > FEW_DIMENSIONS:
            self.training = TrainingSet(rows, points, np.zeros(len(rows), np.uint8), self.k)
            return
        self.tree = point_tree.build(sphere.unit_vectors(points) if per_radian else points, _LEAF_SIZE)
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
        walk = walking.Walk(*known, samples.points, samples.places, self.per_radian, self.largest_key, *scratch)
        axes = point_tree.axes_of(samples.points)
        sample = resume = 0
        while sample < len(samples.points):
            found = Found(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
            if self.k:
                sample, count = walking.nearest(walk, axes, sample, self.k, found)
            else:
                sample, resume, count = walking.within(walk, axes, sample, resume, found)
            yield Found(*(column[:count] for column in found))

    def search_at_once(self, samples: Samples) -> Found:
        assert self.k
        [found] = self.search(samples, len(samples.points) * self.k)
        return found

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
