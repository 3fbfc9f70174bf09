"""k-means as a cycle: the points stay where they were read, and only centres and sums go round.

The first centre is the lowest point, and each next one is the point farthest from those before it. That
needs no random numbers, so the clusters are the same on any number of ranks.
"""

from typing import Any, NamedTuple

import numpy as np

import hws
from hws import batches
from hws.filters import kernel


@kernel
def assign(points: np.ndarray, centres: np.ndarray, first: int, labels: np.ndarray, gaps: np.ndarray) -> None:
    """Moves each point to the nearest of `centres[first:]`, if its squared distance is below the gap."""
    for row in range(len(points)):
        label, gap = labels[row], gaps[row]
        for centre in range(first, len(centres)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[row, axis] - centres[centre, axis]) ** 2
            if distance < gap:
                label, gap = centre, distance
        labels[row], gaps[row] = label, gap


@kernel
def add_up(points: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            sums[labels[row], axis] += points[row, axis]


class Candidate(NamedTuple):
    """The smallest is the farthest point, and the lowest of those equally far."""

    closeness: float
    point: list[float]
    columns: list[str]


class Totals(NamedTuple):
    instance: int
    sums: np.ndarray
    sizes: np.ndarray
    changed: bool


class Assign(hws.Filter):
    """Holds a share of the points, and answers each set of centres."""

    inputs = ("points", "centres")

    def start(self) -> None:
        self.blocks: list[np.ndarray] = []
        self.points = np.empty((0, 0))
        self.previous = np.empty(0, np.int64)

    def process_batch(self, port: str, batch: Any) -> None:
        names = batches.column_names(batch)
        columns = {name: batches.column(batch, name) for name in names} or {"x": batch}
        self.columns = []
        for name, values in columns.items():
            if values.dtype.kind not in "iuf" or values.ndim > 2 or not np.all(np.abs(values) < np.float64(1e150)):
                raise hws.InputError(f'the points\' column "{name}" must have a finite number in every row')
            self.columns += [name] if values.ndim == 1 else [f"{name}{n}" for n in range(values.shape[1])]
        self.blocks.append(np.ascontiguousarray(np.column_stack(list(columns.values())), np.float64))

    def on_input_halt(self, port: str) -> None:
        if port == "points" and self.blocks:
            self.points, self.blocks = np.concatenate(self.blocks), []
            self.labels = np.zeros(len(self.points), np.int64)
            self.gaps = np.full(len(self.points), np.inf)

    def process(self, port: str, record: Any) -> None:
        if port == "points":
            raise hws.InputError(f"points come from a table or an array, and this is neither: {record!r:.80}")
        seeding, centres = record
        if len(self.points):
            self.send(self._candidate(centres) if seeding else self._totals(centres))

    def _candidate(self, centres: np.ndarray) -> Candidate:
        if len(centres):
            assign(self.points, centres, len(centres) - 1, self.labels, self.gaps)
        rows = np.flatnonzero(self.gaps == self.gaps.max())
        for axis in self.points.T:
            rows = rows[axis[rows] == axis[rows].min()]
        return Candidate(-self.gaps[rows[0]], self.points[rows[0]].tolist(), self.columns)

    def _totals(self, centres: np.ndarray) -> Totals:
        self.gaps.fill(np.inf)
        assign(self.points, centres, 0, self.labels, self.gaps)
        sums = np.zeros_like(centres)
        add_up(self.points, self.labels, sums)
        changed = not np.array_equal(self.labels, self.previous)
        self.previous = self.labels.copy()
        return Totals(self.instance, sums, np.bincount(self.labels, minlength=len(centres)), changed)


class Update(hws.Filter):
    """Makes the next centres each time all answers are in. The cycle ends when it sends none."""

    outputs = ("centres", "out")

    def __init__(self, k: int, rounds: int = 1000) -> None:
        if k < 1:
            raise ValueError(f"k must be 1 or more, not {k}")
        self.k = k
        self.rounds = rounds
        self.round = 0
        self.asked = False
        self.centres = np.empty((0, 0))
        self.answers: list[Any] = []

    def process(self, port: str, record: Candidate | Totals) -> None:
        self.answers.append(record)

    def on_cycle_dry(self) -> None:
        answers, self.answers = self.answers, []
        if self.asked and not answers:
            return  # There are no points.
        if len(self.centres) == self.k:
            if not self._move_centres(answers):
                return
        elif answers:
            self._add_centre(min(answers))
        self.asked = True
        self.send((len(self.centres) < self.k, self.centres), "centres")

    def finish(self) -> None:
        for cluster, centre in enumerate(self.centres.tolist()):
            self.send(
                {"cluster": cluster, "size": int(self.sizes[cluster])} | dict(zip(self.columns, centre, strict=True))
            )

    def _add_centre(self, best: Candidate) -> None:
        if best.closeness == 0:
            raise hws.InputError(f"k is {self.k}, but there are only {len(self.centres)} different points")
        self.centres = np.array([*self.centres, best.point])
        self.columns = [f"mean_{name}" for name in best.columns]

    def _move_centres(self, answers: list[Totals]) -> bool:
        answers.sort(key=lambda totals: totals.instance)  # So that every run rounds its sums alike.
        self.sizes = np.sum([totals.sizes for totals in answers], axis=0)
        if not any(totals.changed for totals in answers):
            self.log.info("converged after %d rounds", self.round)
            return False
        if self.round == self.rounds:
            raise hws.InputError(f"no convergence within {self.rounds} rounds; set rounds higher")
        self.round += 1
        filled = self.sizes > 0  # A centre with no points stays where it is.
        sums = np.sum([totals.sums for totals in answers], axis=0)
        self.centres[filled] = sums[filled] / self.sizes[filled, None]
        return True
