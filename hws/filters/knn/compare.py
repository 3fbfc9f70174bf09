"""The filter that holds labeled training points and finds each sample's nearest among them, for a vote."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hws import InputError
from hws.filters.knn.records import Block, Nearest, Winners, check_training_size
from hws.filters.knn.search import NO_ROWS, Search, checked_k, key_of

if TYPE_CHECKING:
    from hws.filters.knn.training import TrainingSet


class Compare(Search):
    """With a share of the training set it sends its k best for each sample. With all of it, it votes itself."""

    #: The most neighbours that one search finds for Merge.
    search_neighbours = 1 << 23

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = checked_k(k)

    def process(self, port: str, block: Block) -> None:
        if port == "train" and isinstance(block, Block) and block.labels is None and len(block.rows):
            raise InputError(f"{block.source}: training points need labels; read with labeled = true")
        super().process(port, block)

    def _index(self, blocks: list[Block]) -> TrainingSet | None:
        assert self.model
        if self.model.shares == 1:
            check_training_size(sum(len(block.rows) for block in blocks), self.k, self.model.source)
        if not blocks:
            return None
        from hws.filters.knn.training import TrainingSet

        parts = zip(*((block.rows, block.points, block.labels) for block in blocks), strict=True)
        rows, points, labels = map(np.concatenate, parts)
        return TrainingSet(rows, np.ascontiguousarray(points, float), labels, self.k)

    def _samples_in_a_search(self, dimensions: int) -> int:
        assert self.model
        count = super()._samples_in_a_search(dimensions)
        if self.model.shares > 1:
            # A checkpoint holds results that were cut by this count, and those of the other shares must match them.
            return max(1, min(count, self.search_neighbours // self.k))
        from hws.filters.knn.narrowing import MAX_DIMENSIONS

        # Narrowing takes a third less time for each sample when they lie this much closer.
        return 4 * count if dimensions <= MAX_DIMENSIONS else count

    def _search(self, rows: np.ndarray, samples: np.ndarray) -> None:
        assert self.model
        training = self.training
        if training and self.model.shares == 1:
            self.send((key_of(rows), Winners(rows, training.classify(samples))))
            return
        nearest = training.nearest(samples) if training else np.empty((len(rows), 0), np.uint32)
        step = max(1, self.record_neighbours // self.k)
        for first in range(0, max(1, len(rows)), step):
            part = slice(first, first + step)
            found = self._describe(samples[part], nearest[part])
            header = (self.instance, self.instances, self.k, self.model.source)
            self.send((key_of(rows[part]), Nearest(*header, rows[part], *found)))

    def _describe(
        self, samples: np.ndarray, nearest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The neighbours' distances, rows and codes, and the classes."""
        training = self.training
        if training is None:
            return nearest.astype(float), nearest.astype(np.int64), nearest, NO_ROWS
        indices = nearest.astype(np.intp)
        codes, classes = training.codes.take(indices), training.classes
        if len(classes) > self.record_neighbours:
            used, places = np.unique(codes, return_inverse=True)
            codes, classes = places.astype(np.uint32).reshape(nearest.shape), classes[used]
        return training.distances(samples, nearest), training.rows.take(indices), codes, classes
