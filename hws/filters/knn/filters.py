"""The filters that search among training points, and the one that joins their answers. Kernels load at first use."""

from __future__ import annotations

import math
from collections import Counter
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from hws import Filter, InputError, Partition
from hws.filters.knn.points import BadPoints, check_on_sphere
from hws.filters.knn.records import Block, Nearest, Pairs, Winners, is_great_circle

if TYPE_CHECKING:
    from hws.filters.knn.training import TrainingSet
    from hws.filters.knn.walking import Catalogue

_NO_ROWS = np.empty(0, np.int64)
#: How many of each make a radian. Kilometres are on a sphere of the Earth's mean radius.
_UNITS = {"degrees": 180 / math.pi, "arcsec": 648_000 / math.pi, "radians": 1.0, "km": 6371.0088}


class Search(Filter):
    """Takes `Block`s: first the training set, then the samples. One of them is split and the other broadcast.

    Instances that get the same samples cut them alike, so their results meet under one key.
    """

    inputs = ("train", "samples")
    outputs = ("out",)
    keeps_columns = False
    partitioned_by = dict.fromkeys(inputs, Partition((), may_broadcast=True))

    #: Samples are searched this many coordinates at a time: the more, the more work they share.
    search_values = 1 << 18
    #: The most neighbours that one record takes to Merge.
    record_neighbours = 1 << 16

    def __init__(self) -> None:
        #: The training points until they are whole, and then the samples that wait for a search.
        self.blocks: list[Block] = []
        #: The first block of training points, for its description. It has no rows if the share is empty.
        self.model: Block | None = None
        self.training: Any = None
        self.waiting_rows = 0

    def process(self, port: str, block: Block) -> None:
        if not isinstance(block, Block):
            raise InputError(f'the port "{port}" takes blocks of points; read with use = "hws.filters:Points"')
        if port == "train":
            self.blocks.append(block)
            return
        if self.model is None:
            raise InputError('samples came before the training set was whole; give their stream after = "train"')
        if self.model.shares * block.shares != self.instances:
            raise InputError('exactly one of the streams to "train" and "samples" needs route = "broadcast"')
        if len(block.rows):
            self.blocks.append(_aligned(block, self.model) if self.training else block)
            self.waiting_rows += len(block.rows)
            self._search_waiting(everything=False)

    def on_input_halt(self, port: str) -> None:
        if port == "train":
            self._train()
        else:
            self._search_waiting(everything=True)

    def _train(self) -> None:
        if not self.blocks:
            raise InputError("the training set is empty")
        blocks = [block for block in self.blocks if len(block.rows)]
        self.model, self.blocks = (blocks or self.blocks)[0], []
        self.training = self._index(blocks)
        # This tells Merge the size of the share and the types of the results, even if no sample follows.
        self._search(_NO_ROWS, self.model.points[:0])

    def _search_waiting(self, everything: bool) -> None:
        if not self.waiting_rows:
            return
        assert self.model
        step = self._samples_in_a_search(self.blocks[0].points.shape[1])
        ready = self.waiting_rows if everything else self.waiting_rows // step * step
        if not ready:
            return
        rows = np.concatenate([block.rows for block in self.blocks])
        samples = np.ascontiguousarray(np.concatenate([block.points for block in self.blocks]), float)
        self.blocks = [self.blocks[0]._replace(rows=rows[ready:], points=samples[ready:])]
        self.waiting_rows -= ready
        for first in range(0, ready, step):
            self._search(rows[first : first + step], samples[first : first + step])

    def _index(self, blocks: list[Block]) -> Any:
        """What searches need of this instance's training points, or None if it has none."""
        raise NotImplementedError

    def _samples_in_a_search(self, dimensions: int) -> int:
        return max(256, self.search_values // dimensions)

    def _search(self, rows: np.ndarray, samples: np.ndarray) -> None:
        raise NotImplementedError


class Compare(Search):
    """With a share of the training set it sends its k best for each sample. With all of it, it votes itself."""

    #: The most neighbours that one search finds for Merge.
    search_neighbours = 1 << 23

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = _checked_k(k)

    def process(self, port: str, block: Block) -> None:
        if port == "train" and isinstance(block, Block) and block.labels is None and len(block.rows):
            raise InputError(f"{block.source}: training points need labels; read with labeled = true")
        super().process(port, block)

    def _index(self, blocks: list[Block]) -> TrainingSet | None:
        assert self.model
        if self.model.shares == 1:
            _check_training_size(sum(len(block.rows) for block in blocks), self.k, self.model.source)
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
            self.send((_key_of(rows), Winners(rows, training.classify(samples))))
            return
        nearest = training.nearest(samples) if training else np.empty((len(rows), 0), np.uint32)
        step = max(1, self.record_neighbours // self.k)
        for first in range(0, max(1, len(rows)), step):
            part = slice(first, first + step)
            found: Any = nearest[part].astype(float), nearest[part].astype(np.int64), nearest[part], _NO_ROWS
            if training:
                found = training.describe(samples[part], nearest[part], self.record_neighbours)
            header = (self.instance, self.instances, self.k, self.model.source)
            self.send((_key_of(rows[part]), Nearest(*header, rows[part], *found)))


class Neighbours(Search):
    """Finds the `k` nearest training points, all within `radius`, or the `k` nearest within it. With neither, one.

    With `metric = "great_circle"`, points are a longitude and a latitude in degrees, and distances are in `unit`.
    """

    search_values = 1 << 21

    def __init__(self, k: int = 0, radius: float = math.inf, metric: str = "euclidean", unit: str = "degrees") -> None:
        super().__init__()
        if unit not in _UNITS:
            raise ValueError(f"`unit` must be one of {', '.join(_UNITS)}, not {unit!r}")
        if not is_great_circle(metric) and unit != "degrees":
            raise ValueError('`unit` goes with metric = "great_circle"; other distances are in the points\' own units')
        if isinstance(radius, bool) or not isinstance(radius, Real) or not float(radius) >= 0:
            raise ValueError(f"radius must be a number from 0 up, not {radius!r}")
        self.radius: float = float(radius)
        #: None if only the radius limits the neighbours.
        self.k: int | None = _checked_k(k, least=0) or (1 if self.radius == math.inf else None)
        #: The units of distance in a radian, or 0 if there is no sphere.
        self.per_radian: float = _UNITS[unit] if is_great_circle(metric) else 0.0

    def process(self, port: str, block: Block) -> None:
        if self.per_radian and isinstance(block, Block) and len(block.rows):
            try:
                check_on_sphere(block.points)
            except BadPoints as error:
                place = block.source if error.at is None else f"{block.source}, row {block.rows[error.at]}"
                raise InputError(f"{place}: {error.problem}") from None
        super().process(port, block)

    def cross_check_facts(self) -> tuple[str, bool] | None:
        return (self.model.source, self.training is not None) if self.model else None

    def cross_check(self, facts: list[Any]) -> None:
        known = [fact for fact in facts if fact]
        if known and not any(has_points for _, has_points in known):
            raise InputError(f"{known[0][0]}: the training set is empty")

    def _index(self, blocks: list[Block]) -> Catalogue | None:
        if not blocks:
            return None
        from hws.filters.knn.walking import Catalogue

        rows = np.concatenate([block.rows for block in blocks], dtype=np.int64)
        points = np.ascontiguousarray(np.concatenate([block.points for block in blocks]), float)
        # The first block stays as a description, so it need not keep its points.
        self.model = blocks[0]._replace(rows=_NO_ROWS, points=points[:0].copy(), labels=None)
        blocks.clear()
        return Catalogue(rows, points, self.k, self.radius, self.per_radian)

    def _search(self, rows: np.ndarray, samples: np.ndarray) -> None:
        from hws.filters.knn.walking import NO_PAIRS, Samples

        assert self.model
        # Only a k lets one share's neighbours displace another's.
        shares = self.model.shares if self.k else 1
        header = (self.instance, shares, self.k, not self.per_radian)
        if not len(rows):
            self.send((_key_of(rows), Pairs(*header, rows, *NO_PAIRS)))
            return
        ordered = Samples.in_order(samples, on_sphere=bool(self.per_radian))
        rows = rows[ordered.order]
        if shares == 1:
            for places, *found in self.training.search(ordered, self.record_neighbours) if self.training else ():
                if len(places):
                    named = rows[places[0] : places[-1] + 1]
                    self.send((_key_of(named), Pairs(*header, named, places - places[0], *found)))
            return
        assert self.k
        step = max(1, self.record_neighbours // self.k)
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            [pairs] = self.training.search(ordered.part(part), step * self.training.k) if self.training else [NO_PAIRS]
            self.send((_key_of(rows[part]), Pairs(*header, rows[part], *pairs)))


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
        join: Any = _joined_pairs if isinstance(found, Pairs) else _joined
        self.best[key] = join(self.best[key], found) if key in self.best else found
        self.heard.setdefault(key, []).append(found.share)
        self.ahead[found.share] += 1
        if len(self.heard[key]) == found.shares:
            (self._send_pairs if isinstance(found, Pairs) else self._vote)(self.best.pop(key))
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

        _check_training_size(best.codes.shape[1], best.k, best.source)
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


def _checked_k(k: Any, least: int = 1) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < least:
        raise ValueError(f"k must be a whole number from {least} up, not {k!r}")
    return int(k)


def _key_of(rows: np.ndarray) -> int:
    return int(rows[0]) if len(rows) else -1


def _aligned(samples: Block, train: Block) -> Block:
    """The samples, with their coordinates in the order of the training set's."""
    if samples.points.shape[1] != train.points.shape[1]:
        raise InputError(
            f"{samples.source}: the samples have {_dimensions(samples)}, "
            f"but the training points in {train.source} have {_dimensions(train)}"
        )
    if samples.axes is None or train.axes is None or samples.axes == train.axes:
        return samples
    places = {name.casefold(): place for place, name in enumerate(samples.axes)}
    if set(samples.axes) == set(train.axes):
        order = [samples.axes.index(name) for name in train.axes]
    elif len(places) == len(train.axes) and places.keys() == {name.casefold() for name in train.axes}:
        order = [places[name.casefold()] for name in train.axes]
    else:
        raise InputError(
            f"{samples.source}: the samples have the columns {_listed(samples.axes, train.axes)}, "
            f"where the training points in {train.source} have {_listed(train.axes, samples.axes)}"
        )
    return samples._replace(points=samples.points.take(order, axis=1))


def _dimensions(block: Block) -> str:
    count = block.points.shape[1]
    text = "1 dimension" if count == 1 else f"{count} dimensions"
    return f"{text} ({_listed(block.axes)})" if block.axes else text


def _listed(names: tuple[str, ...], without: tuple[str, ...] = ()) -> str:
    shown = [f'"{name}"' for name in names if name not in without]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:4], "...", *shown[-3:]])


def _check_training_size(size: int, k: int, source: str) -> None:
    if size == 0:
        raise InputError(f"{source}: the training set is empty")
    if size < k:
        raise InputError(f"{source}: k = {k} is more than the number of training points, {size}")
