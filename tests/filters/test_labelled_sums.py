"""Sums of masked and labelled arrays, of booleans and of narrow integers, against the libraries' own in a wide type."""

import functools
import operator
import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xarray as xr

import hws
from hws import reducers
from hws.testing import run_filter, run_topology

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 1))
DTYPES = ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4"]
FORMS = {
    "array": lambda a: a,
    "scalar": lambda a: a[0],
    "masked": lambda a: np.ma.array(a, mask=[0, 1, 0]),
    "DataArray": lambda a: xr.DataArray(a, {"x": [10, 20, 30]}),
    "Dataset": lambda a: xr.Dataset({"v": ("x", a)}, {"x": [10, 20, 30]}),
    "Series": lambda a: pd.Series(a, list("abc")),
    "nullable": lambda a: pd.Series(a.astype("f4") if a.dtype == "f2" else pd.array(a)),
    "frame": lambda a: pd.DataFrame({"v": a, "other": 0.5}),
    "polars": lambda a: pl.Series("v", a.astype("f4") if a.dtype == "f2" else a),
    "polars frame": lambda a: pl.DataFrame({"v": a.astype("f4") if a.dtype == "f2" else a}),
}


def random_rows(rng, dtype, count):
    """Near the largest value that the type has."""
    dtype = np.dtype(dtype)
    if dtype.kind in "bf":
        return rng.integers(0, 2 if dtype.kind == "b" else 2000, (count, 3)).astype(dtype)
    return np.iinfo(dtype).max - rng.integers(0, 9, (count, 3)).astype(dtype)


def as_list(total):
    total = total["v"] if isinstance(total, xr.Dataset | pd.DataFrame | pl.DataFrame) else total
    if isinstance(total, pl.Series):
        return total.to_list()
    return np.asanyarray(total).tolist()


def expected_sum(form, rows):
    exact = [sum(column) for column in rows.T.tolist()]
    return {"scalar": exact[0], "masked": [exact[0], None, exact[2]]}.get(form, exact)


@pytest.mark.parametrize("form", FORMS)
def test_sums_are_exact_and_of_the_same_kind(form):
    rng = np.random.default_rng(list(FORMS).index(form))
    for dtype in DTYPES * SEEDS:
        rows = random_rows(rng, dtype, 5)
        values = list(map(FORMS[form], rows))
        total = functools.reduce(reducers.add, values)
        assert as_list(total) == expected_sum(form, rows), dtype
        assert form == "scalar" or type(total) is type(values[0])
        assert as_list(values[0]) == as_list(FORMS[form](rows[0]))


@pytest.mark.parametrize("form", FORMS)
def test_every_summing_filter_agrees_on_any_ranks(form):
    rows = random_rows(np.random.default_rng(0), "u1", 6)
    records = [(0, FORMS[form](row)) for row in rows]
    job = hws.Topology()
    job.filter("pass", "hws.filters.functions:Pass", instances="all")
    job.filter("sum", "hws.filters:SumByKey", instances="all")
    job.stream("pass", "sum", encoders=["combine"])
    [(_, total)] = run_topology(job, inputs={"pass": records}, outputs=["sum"], ranks=3).outputs["sum"]
    assert as_list(total) == expected_sum(form, rows)


@pytest.mark.parametrize("form", FORMS)
def test_a_window_has_the_same_sum(form):
    rows = random_rows(np.random.default_rng(0), "u1", 4)
    [window] = run_filter(
        "hws.filters:CountWindow", [(0, FORMS[form](row)) for row in rows], {"size": 4, "aggregate": "sum"}
    )
    assert as_list(window["value"]) == expected_sum(form, rows)


def test_labels_are_matched_as_the_library_matches_them():
    first, second = pd.Series([200, 1], list("ab"), "u1"), pd.Series([2, 100], list("ba"), "u1")
    assert reducers.add(first, second).to_dict() == {"a": 300, "b": 3}
    assert reducers.larger(first, second).to_dict() == {"a": 200, "b": 2}
    arrays = [xr.DataArray(series, dims="x") for series in (first, second)]
    assert reducers.add(*arrays).to_series().to_dict() == {"a": 300, "b": 3}
    datasets = [array.to_dataset(name="v") for array in arrays]
    assert reducers.smaller(*datasets)["v"].to_series().to_dict() == {"a": 100, "b": 1}


def test_sparse_matrices_do_not_wrap_round():
    matrix = scipy.sparse.csr_array(np.array([[200, 0]], "u1"))
    assert reducers.add(matrix, matrix).toarray().tolist() == [[400, 0]]


def test_masks_combine_as_in_numpy():
    rng = np.random.default_rng(0)
    for dtype in ("i2", "i8", "f4"):
        arrays = [np.ma.array(rng.integers(9, size=20), dtype, mask=rng.random(20) < 0.2) for _ in range(3)]
        arrays.insert(0, np.ones(20, dtype))
        for ours, theirs in ((reducers.add, operator.add), (reducers.smaller, np.ma.minimum)):
            assert functools.reduce(ours, arrays).tolist() == functools.reduce(theirs, arrays).tolist()


@pytest.mark.parametrize(("function", "expected"), [("sum", 5), ("min", 2), ("max", 3)])
def test_a_single_masked_value_is_no_value(function, expected):
    records = [("a", np.ma.masked), ("a", 2), ("a", np.ma.array(9, mask=True)), ("a", 3), ("b", np.ma.masked)]
    assert run_filter("hws.filters:ReduceByKey", records, {"function": function}) == [("a", expected), ("b", None)]


@pytest.mark.parametrize(
    "value", [pd.Series(["a"]), pd.DataFrame({"n": [1], "s": ["a"]}), xr.DataArray(["a"]), pl.Series(["a"])]
)
def test_labelled_text_is_not_joined(value):
    with pytest.raises(hws.InputError, match="not a number"):
        reducers.add(value, value)


def test_a_histogram_counts_the_values_of_labelled_arrays():
    bins = run_filter("hws.filters:Histogram", [xr.DataArray([[1, 3]]), pd.Series([1]), 3], {"bins": [0, 2, 4]})
    assert [row["count"] for row in bins] == [2, 2]
