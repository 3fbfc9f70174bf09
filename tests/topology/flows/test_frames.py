"""Data frames and Series that a function returns, or that `items` gets."""

from pathlib import Path

import astropy.table
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import hws
from hws import batches
from hws.testing import run_topology

pytestmark = pytest.mark.usefixtures("simulated")

COLUMNS = {"star": [3, 1, 2], "band": ["g", "r", "g"], "flux": [0.5, 1.5, 2.5]}
FRAME = pd.DataFrame(COLUMNS)
INDEXED = {
    "row numbers": (FRAME.iloc[[2, 0, 1]], FRAME.iloc[[2, 0, 1]].to_dict("list")),
    "named": (FRAME.set_index("star"), COLUMNS),
    "named range": (FRAME.rename_axis("row"), {"row": [0, 1, 2], **COLUMNS}),
    "several levels": (FRAME.set_index(["star", "band"]), COLUMNS),
    "also a column": (FRAME.set_index("star", drop=False), COLUMNS),
    "labels with no name": (FRAME.set_axis(list("abc")), {"index": list("abc"), **COLUMNS}),
    "series": (FRAME.groupby("band")["flux"].sum(), {"band": ["g", "r"], "flux": [3.0, 1.5]}),
    "series with no name": (FRAME.groupby("band").size(), {"band": ["g", "r"], "value": [2, 1]}),
    "levels of columns": (
        FRAME.groupby("band").agg({"star": ["max"]}),
        {"band": ["g", "r"], "('star', 'max')": [3, 1]},
    ),
    "astropy": (astropy.table.Table({"n": np.ma.array([1, 2], mask=[0, 1])}), {"n": [1, None]}),
    "polars": (pl.DataFrame(COLUMNS), COLUMNS),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_that_is_more_than_row_numbers_is_a_column(name):
    frame, expected = INDEXED[name]
    before = repr(frame)
    start = hws.Topology().items
    for flow in (start(frame), start([0]).flat_map(lambda _: frame), start([0]).map_batches(lambda _: frame)):
        assert list(flow.collect(ranks=2).to_pydict().items()) == list(expected.items())
    assert repr(frame) == before


def test_a_series_with_no_labels_is_its_values():
    assert hws.Topology().items([0]).flat_map(lambda _: FRAME["star"]).collect() == [3, 1, 2]


def test_cells_keep_their_arrays():
    frame = pd.DataFrame({"z": [np.ma.array([[1, 2]], mask=[[0, 1]]), None], "c": [1j, 2]})
    first, second = batches.rows(batches.as_batch(frame))
    assert first["z"].tolist() == [[1, None]] and second == {"z": None, "c": {"real": 2, "imag": 0}}


def test_paths_in_cells_are_text():
    assert batches.rows(batches.as_batch(pd.DataFrame({"p": [Path("a/b"), None]}))) == [{"p": "a/b"}, {"p": None}]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (FRAME.rename_axis("star"), 'its index and a column are both called "star"'),
        (pd.DataFrame({"mixed": [1, "a"]}), "the data frame is no table.*mixed"),
        (xr.Dataset({"a": ("x", [1])}), "not a list of results"),
    ],
)
def test_what_has_no_rows_is_refused(result, message):
    with pytest.raises(hws.JobError, match=message):
        hws.Topology().items([0]).flat_map(lambda _: result).collect(ranks=1)


WHOLE = [
    FRAME,
    astropy.table.Table(COLUMNS),
    pl.DataFrame(COLUMNS),
    pa.table(COLUMNS),
    pa.record_batch(COLUMNS),
    FRAME.iloc[0],
]


@pytest.mark.parametrize("record", WHOLE, ids=lambda record: type(record).__name__)
def test_a_whole_frame_is_not_taken_for_one_row(record):
    for path in ("a.csv", "a.parquet", "a.jsonl", "a.txt", "a.h5", "a.npy", None):
        job = hws.Topology()
        flow = job.items([0]).map(lambda _: record)
        (flow if path else flow.where("true")).write(path or "a.csv")
        with pytest.raises(hws.JobError, match=f"a record is a whole {type(record).__name__}.*flat_map"):
            run_topology(job)


def test_a_frame_may_be_a_record_between_functions():
    frames = hws.Topology().items([0, 1]).map(lambda _: FRAME)
    assert frames.map(len).collect() == [3, 3]
    assert frames.flat_map(lambda frame: frame).collect()["star"].to_pylist() == [3, 1, 2] * 2
