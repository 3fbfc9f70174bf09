"""Whole jobs on random grids give what netCDF4 and xarray find in their input, on any number of ranks."""

import os

import numpy as np
import pytest
import xarray as xr
from random_grids import CutJob, GridJob, Seen, assert_same, seen_by_netcdf4, seen_by_xarray

import hws
from hws.testing import run_topology

SEEDS = range(int(os.environ.get("HWS_TEST_SEEDS", 12)))

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*[Cc]onsolidated metadata",
    "ignore:Duplicate dimension names",
    "ignore:Unable to decode time axis",
    "ignore:The data type .* does not have a Zarr V3 specification",
)


def with_its_limits(job, monkeypatch):
    print(job)
    for address, value in job.limits.items():
        monkeypatch.setattr(address, value)
    return job


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_keeps_the_meaning_of_its_input(files, monkeypatch, seed):
    job = with_its_limits(GridJob(seed), monkeypatch)
    expected, path, has_dates = job.expected(), job.output["path"], job.time != "months"
    if job.step == "measured" and job.options["steps"]:
        run_topology(job.topology(), ranks=1)
        expected["record"] = seen_by_xarray(path, has_dates)["record"]
        assert expected["record"].values.max() <= job.options["steps"]
    run_topology(job.topology(), ranks=job.ranks)
    if path.endswith(".nc"):
        assert_same(seen_by_netcdf4(path), expected)
    assert_same(seen_by_xarray(path, has_dates), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_have_the_same_numbers_or_are_refused_for_their_epochs(files, seed):
    job = GridJob(seed, kind="NETCDF4")
    print(job)
    whole = job.joined_input()
    series = [name for name, it in job.variables.items() if it.dims[:1] == ("time",) and "history" not in it.dims]
    names = ["step", *series, *([] if job.time == "bare" else ["time"])]
    has_dates = "time" in whole and whole["time"].values.dtype == object
    if has_dates and job.has_own_epochs and np.count_nonzero(job.lengths) > 1:
        with pytest.raises(hws.InputError, match=r'"time" has the units ".* since '):
            files.items("in*.nc", job.ranks, use="hdf5", datasets=names)
        return
    rows = np.concatenate([item.data for item in files.items("in*.nc", job.ranks, use="hdf5", datasets=names)])
    expected = {name: whole[name] for name in ["step", *series]}
    assert_same({name: Seen(it.dims, rows[name].astype(float)) for name, it in expected.items()}, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_cut_gives_what_xarray_gives_for_the_whole(files, monkeypatch, seed):
    job = with_its_limits(CutJob(seed), monkeypatch)
    run_topology(job.topology(), ranks=job.ranks, seed=seed)
    xr.testing.assert_allclose(xr.load_dataset(job.output["path"]), job.expected())
