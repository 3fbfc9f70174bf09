"""A job on two ranks is killed, and resumes."""

import numpy as np
import pytest
import xarray as xr
from launching import wait

JOB = """
import os, signal, time
import hws

def load(path):
    import xarray as xr

    with open("calls.txt", "a") as calls:
        calls.write(path.name + "\\n")
    if path.name == "6.nc" and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.05)
    return xr.load_dataset(path) * 2

topology = hws.Topology("double")
topology.files("in").map(load).write("out.zarr")
"""


@pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")
def test_files_and_a_store_go_on_after_a_kill(job):
    values = np.arange(16 * 200 * 100.0).reshape(16, 200, 100)
    whole = xr.Dataset({"x": (("time", "lat", "lon"), values)}, {"time": np.arange(16)})
    (job.folder / "in").mkdir()
    for number in range(8):
        whole.isel(time=slice(2 * number, 2 * number + 2)).to_netcdf(job.folder / f"in/{number}.nc")
    job.write("job.py", JOB)
    words = ("job.py", "--checkpoint", "saved", "--checkpoint-every", "0.01")
    assert wait(job.start(*words, ranks=2)).returncode
    assert not (job.folder / "out.zarr").exists()

    job.run(*words, ranks=2)
    xr.testing.assert_identical(xr.load_dataset(job.folder / "out.zarr"), whole * 2)
    assert job.lines("calls.txt").count("0.nc") == 1
    assert not list(job.folder.glob(".out*"))
