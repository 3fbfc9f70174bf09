"""The largest gap between the sorted values of each key: `groups.py FUNCTION INPUT`, into answer.txt."""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def largest_gap(values: np.ndarray) -> float:
    return float(np.diff(np.sort(values)).max(initial=0))


def with_hws(path: str) -> Iterable[tuple[str, float]]:
    import hws

    rows = hws.Topology("groups").read(path)
    gaps = rows.map_groups(lambda group: [(group["key"][0].as_py(), largest_gap(group["value"].to_numpy()))], "key")
    return gaps.collect(ranks=2, quiet=True)


def with_polars(path: str) -> Iterable[tuple[str, float]]:
    import polars as pl

    return [(key, largest_gap(group["value"].to_numpy())) for (key,), group in pl.read_parquet(path).group_by("key")]


def with_pandas(path: str) -> Iterable[tuple[str, float]]:
    import pandas as pd

    return pd.read_parquet(path).groupby("key")["value"].apply(lambda values: largest_gap(values.to_numpy())).items()


if __name__ == "__main__":
    Path("answer.txt").write_text(str(sorted(globals()[sys.argv[1]](sys.argv[2]))))
