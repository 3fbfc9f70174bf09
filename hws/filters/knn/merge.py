"""The filter that joins the shares' neighbours and lets them vote."""

from __future__ import annotations

from collections import Counter

import numpy as np

from hws import Filter, InputError, Partition
from hws.filters.knn.records import Nearest, Winners, check_training_size


class Merge(Filter):
    """Takes what Compare sends, and sends batches with the fields `row` and `labels`, in no order.

    For each key it keeps only the best so far, and votes once every share has answered. A share that is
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
        self.best: dict[int, Nearest] = {}
        #: By key: the shares that have answered.
        self.heard: dict[int, list[int]] = {}
        #: By share: how many of its answers wait for those of other shares.
        self.ahead: Counter[int] = Counter()

    def process(self, port: str, record: tuple[int, Nearest | Winners]) -> None:
        key, found = record
        if isinstance(found, Winners):
            self._send_labels(found.samples, found.labels)
            return
        self.best[key] = _joined(self.best[key], found) if key in self.best else found
        self.heard.setdefault(key, []).append(found.share)
        self.ahead[found.share] += 1
        if len(self.heard[key]) == found.shares:
            self._vote(self.best.pop(key))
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
