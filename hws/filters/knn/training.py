"""The training points that one instance holds, and the choice of a search for each block of samples."""

from typing import Any

import numpy as np

from hws.filters.knn import narrowing, scanning, selection

#: How many neighbours a search may hold at a time.
NEIGHBOURS = 1 << 22


class TrainingSet:
    """Points are kept in the order of their rows, so that the lower index wins a tie."""

    def __init__(self, rows: np.ndarray, points: np.ndarray, labels: np.ndarray, k: int) -> None:
        kept = without_surplus_copies(points, np.argsort(rows, kind="stable"), k)
        if not np.array_equal(kept, np.arange(len(rows))):
            rows, points, labels = rows[kept], points[kept], labels[kept]
        classes, codes = np.unique(labels, return_inverse=True)
        self.rows, self.points, self.codes = rows, points, codes.astype(np.uint32)
        # Text of a fixed width travels as a buffer.
        self.classes = np.array(classes.tolist()) if classes.dtype.hasobject else classes
        self.k = min(k, len(rows))
        self._tree: scanning.KdTree | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint need not hold the tree, which the next scan builds again."""
        return vars(self) | {"_tree": None}

    def nearest(self, samples: np.ndarray) -> np.ndarray:
        """For each sample, the indices of its k nearest points."""
        nearest = np.empty((len(samples), self.k), np.uint32)
        for left in self._narrow(samples, None, nearest):
            nearest[left] = self._scan(samples[left])
        return nearest

    def classify(self, samples: np.ndarray) -> np.ndarray:
        """For each sample, the label that its k nearest points elect."""
        winners = np.empty((len(samples), 1), np.uint32)
        for left in self._narrow(samples, self.codes, winners):
            winners[left, 0] = selection.winners(self.codes[self._scan(samples[left])], len(self.classes))
        return self.classes[winners[:, 0]]

    def distances(self, samples: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        distances = np.empty(nearest.shape)
        selection.measure(self.points, samples, nearest, np.empty(selection.SUM_DEPTH), distances)
        return distances

    def describe(self, samples: np.ndarray, nearest: np.ndarray, most_classes: int) -> tuple[np.ndarray, ...]:
        """The neighbours' distances, rows and codes, and the classes: only those in use, if there are many."""
        indices = nearest.astype(np.intp)
        codes, classes = self.codes.take(indices), self.classes
        if len(classes) > most_classes:
            used, places = np.unique(codes, return_inverse=True)
            codes, classes = places.astype(np.uint32).reshape(nearest.shape), classes[used]
        return self.distances(samples, nearest), self.rows.take(indices), codes, classes

    def _narrow(self, samples: np.ndarray, codes: np.ndarray | None, out: np.ndarray) -> list[np.ndarray]:
        """Narrows for as long as that beats scanning. Returns the samples that are left, in parts."""
        if self.points.shape[1] <= narrowing.MAX_DIMENSIONS:
            # Scanning for one sample takes about as long as narrowing does for this many points.
            left = narrowing.search(self.points, samples, self.k, codes, 30 + 7 * self.k, out)
        else:
            left = np.arange(len(samples))
        step = max(1, NEIGHBOURS // self.k)
        return [left[first : first + step] for first in range(0, len(left), step)]

    def _scan(self, samples: np.ndarray) -> np.ndarray:
        if self._tree is None:
            # A leaf's product must outweigh the test of its box, and a sample's own leaf should hold k points.
            self._tree = scanning.build(self.points, max(min(32 * self.points.shape[1], 2048), 4 * self.k))
        return scanning.search(self._tree, samples, self.k)


def without_surplus_copies(points: np.ndarray, order: np.ndarray, k: int) -> np.ndarray:
    """Only the first k copies of a point can be anyone's neighbours, and no search could rule out the rest."""
    for axis in points.T[:4]:
        values = np.sort(axis)
        if not (values[k:] == values[:-k]).any():
            return order
    whole_points = points.view(f"V{points.strides[0]}")[order, 0]
    by_value = np.argsort(whole_points, kind="stable")
    whole_points = whole_points[by_value]
    return np.delete(order, by_value[k:][whole_points[k:] == whole_points[:-k]])
