"""jobs.py FUNCTION PATH"""

import operator
import sys

from common import COLUMNS, FIRST_CENTRES, ROUNDS, as_points, centres_of, leave, time_calls, totals_of

import hws


def sums(path: str) -> list[float]:
    table = hws.Topology().read(path).group_by("key", total="sum(x)").collect(ranks=2, quiet=True)
    return table.sort_by("key")["total"].to_pylist()


def first_rows(path: str) -> list[float]:
    return hws.Topology().read(path).head(5, ranks=2, quiet=True)["x"].to_pylist()


def group_by_in_pool(path: str) -> None:
    with hws.pool(ranks=2):
        time_calls(lambda: sums(path), 50)


def group_by_launched(path: str) -> None:
    time_calls(lambda: sums(path), 5)


def head_in_pool(path: str) -> None:
    with hws.pool(ranks=2):
        time_calls(lambda: first_rows(path), 9)


def head_launched(path: str) -> None:
    time_calls(lambda: first_rows(path), 3)


def k_means(path: str) -> None:
    with hws.pool(ranks=2, quiet=True):
        points = hws.Topology().read(path, columns=COLUMNS).map_batches(as_points).cache()
        centres = FIRST_CENTRES
        for _ in range(ROUNDS):
            [totals] = points.map_batches(lambda batch: [totals_of(batch, centres)]).reduce(operator.add).collect()  # noqa: B023
            centres = centres_of(totals)
    leave(centres)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
