"""What all contenders share: the arithmetic of k-means, and how they leave their results."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS, COLUMNS = 40, ["x", "y", "z"]
FIRST_CENTRES = np.random.default_rng(2).uniform(-4, 4, (8, 3))


def as_points(table: Any) -> np.ndarray:
    return np.column_stack([np.asarray(table[name]) for name in COLUMNS])


def totals_of(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each centre, the sum of the points that are nearest to it, and their number."""
    nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
    return np.column_stack([np.bincount(nearest, weights, len(centres)) for weights in (*points.T, None)])


def centres_of(totals: np.ndarray) -> np.ndarray:
    return totals[:, :-1] / np.maximum(totals[:, -1:], 1)


def leave(answer: Any) -> None:
    Path("answer.json").write_text(json.dumps(np.asarray(answer).tolist()))


def time_calls(call: Callable[[], Any], times: int) -> None:
    """The first call loads libraries, and does not count."""
    leave(call())
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    Path("seconds.json").write_text(json.dumps(round(statistics.median(seconds), 4)))
