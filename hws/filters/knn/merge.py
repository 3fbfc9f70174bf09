"""The filter that joins the shares' neighbours, and lets them vote or lists them."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from hws import Filter, InputError, Partition
from hws.filters.knn.records import Nearest, Pairs, Winners, check_training_size


class Merge(Filter):
    """Sends batches in no order: `row` and `labels` after Compare, `row`, `neighbour` and `distance` after Neighbours.

    For each key it keeps only the best so far, and sends once every share has answered. A share that is
    far ahead is held. All send their keys in one order, so the share that is furthest behind never is.
    """

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False
    partitioned_by = {"in": Partition(0, only_if_producer_broadcasts="samples")}

    #: How many records a share may be ahead of the slowest.
    lead = 4

    def __init__(self) -> None:
        #: By key: the k best of the shares that have answered.
        self.best: dict[int, Any] = {}
        #: By key: the shares that have answered.
        self.heard: dict[int, list[int]] = {}
        #: By share: how many of its answers wait for those of other shares.
        self.ahead: Counter[int] = Counter()

    def process(self, port: str, record: tuple[int, Nearest | Winners | Pairs]) -> None:
        key, found = record
        if isinstance(found, Winners):
            self._send_labels(found.samples, found.labels)
            return
        join: Any
        join, conclude = (_joined_pairs, self._send_pairs) if isinstance(found, Pairs) else (_joined, self._vote)
        self.best[key] = join(self.best[key], found) if key in self.best else found
        self.heard.setdefault(key, []).append(found.share)
        self.ahead[found.share] += 1
        if len(self.heard[key]) == found.shares:
            conclude(self.best.pop(key))
            for share in self.heard.pop(key):
                self.ahead[share] -= 1
                if self.ahead[share] < self.lead:
                    self.release(share)
        elif self.ahead[found.share] >= self.lead:
            self.hold(found.share)

    def finish(self) -> None:
        if self.best:
            raise InputError('the results of some shares went elsewhere; the stream needs route = "labeled"')

    def _vote(self, best: Nearest) -> None:
        from hws.filters.knn import selection

        check_training_size(best.codes.shape[1], best.k, best.source)
        self._send_labels(best.samples, best.classes[selection.winners(best.codes, len(best.classes))])

    def _send_labels(self, rows: np.ndarray, labels: np.ndarray) -> None:
        batch = np.empty(len(rows), [("row", np.int64), ("labels", labels.dtype)])
        batch["row"], batch["labels"] = rows, labels
        self.send_batch(batch)

    def _send_pairs(self, best: Pairs) -> None:
        batch = np.empty(len(best.rows), [("row", np.int64), ("neighbour", np.int64), ("distance", np.float64)])
        batch["row"], batch["neighbour"] = best.samples[best.places], best.rows
        batch["distance"] = np.sqrt(best.keys) if best.are_squared else best.keys
        self.send_batch(batch)


def _joined_pairs(one: Pairs, other: Pairs) -> Pairs:
    """Each sample's k best of both."""
    from hws.filters.knn import selection

    assert one.k
    pairs = zip((one.places, one.rows, one.keys), (other.places, other.rows, other.keys), strict=True)
    places, rows, keys = map(np.concatenate, pairs)
    kept = np.empty(len(rows), np.int64)
    kept = kept[: selection.merge_best(places, keys, rows, len(one.rows), min(one.k, len(rows)), kept)]
    return one._replace(places=places[kept], rows=rows[kept], keys=keys[kept])


def _joined(one: Nearest, other: Nearest) -> Nearest:
    """The k best of both."""
    from hws.filters.knn import selection

    if not (one.codes.shape[1] and other.codes.shape[1]):
        return one if one.codes.shape[1] else other
    classes = np.union1d(one.classes, other.classes)
    distances, rows = np.hstack([one.distances, other.distances]), np.hstack([one.rows, other.rows])
    codes = np.hstack([_recoded(one, classes), _recoded(other, classes)])
    k = min(one.k, codes.shape[1])
    selection.keep_nearest(distances, rows, codes, np.empty(k), np.empty(k, np.int64))
    return one._replace(distances=distances[:, :k], rows=rows[:, :k], codes=codes[:, :k], classes=classes)


def _recoded(found: Nearest, classes: np.ndarray) -> np.ndarray:
    if len(found.classes) == len(classes):
        return found.codes
    return np.searchsorted(classes, found.classes).astype(np.uint32)[found.codes]
