"""What travels on kNN's streams: `Block` to a search, then a key with `Nearest`, `Winners` or `Pairs` to Merge."""

from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """Some training points or samples."""

    #: Their file, for messages.
    source: str
    #: Among how many instances the file is split: 1 if each reads all of it.
    shares: int
    #: int64[n]: their places in the file.
    rows: np.ndarray
    #: Finite float64[n, dimensions].
    points: np.ndarray
    labels: np.ndarray | None = None
    #: The names of the dimensions, if the file has any.
    axes: tuple[str, ...] | None = None


class Nearest(NamedTuple):
    """For some samples, the k nearest training points in one share, or all that it has, in no order."""

    share: int
    shares: int
    k: int
    source: str
    samples: np.ndarray
    #: These three are [sample, neighbour]. A neighbour's label is `classes[code]`, and classes are sorted.
    distances: np.ndarray
    rows: np.ndarray
    codes: np.ndarray
    classes: np.ndarray


class Winners(NamedTuple):
    """The answers for some samples, from an instance that holds the whole training set."""

    samples: np.ndarray
    labels: np.ndarray


class Pairs(NamedTuple):
    """For some samples, their neighbours in one share. If `shares` is 1, no other share can displace them."""

    share: int
    shares: int
    k: int | None
    #: Whether `keys` are the squares of the distances, or the distances.
    are_squared: bool
    #: The rows of the samples.
    samples: np.ndarray
    #: One item for each pair. With `k`, they are sorted by the place in `samples`, the key and the neighbour's row.
    places: np.ndarray
    rows: np.ndarray
    keys: np.ndarray


def is_great_circle(metric: str) -> bool:
    if metric not in ("euclidean", "great_circle"):
        raise ValueError(f'`metric` must be "euclidean" or "great_circle", not {metric!r}')
    return metric == "great_circle"
