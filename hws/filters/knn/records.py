"""What travels on kNN's streams: `Block` to Compare, then `(key, Nearest)` or `(key, Winners)` to Merge."""

from typing import NamedTuple

import numpy as np

from hws.errors import InputError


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


def check_training_size(size: int, k: int, source: str) -> None:
    if size == 0:
        raise InputError(f"{source}: the training set is empty")
    if size < k:
        raise InputError(f"{source}: k = {k} is more than the number of training points, {size}")
