"""A job that is stopped in the middle of a shuffle, with fragments on disk, goes on where it was."""

import numpy as np
import pytest
import xarray as xr

import hws
from hws.io.grids import cutting, shuffle
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")

SERIES = {"whole": "time", "tiles": {"y": 1}}
FLOWS = {
    "shuffled": lambda job: job.read("a.nc", **SERIES),
    "in a flow": lambda job: job.read("a.nc", steps=2).rechunk(**SERIES),
    "with overlap": lambda job: job.read("a.nc", tiles={"time": 1}, overlap={"time": 1}),
}


def doubled(piece):
    return piece * 2


@pytest.mark.parametrize(
    ("flow", "owner", "step"),
    [
        ("shuffled", shuffle, "messages"),
        ("shuffled", cutting.Grid, "piece"),
        ("in a flow", shuffle, "messages"),
        ("with overlap", cutting.Grid, "piece"),
    ],
)
def test_no_work_is_lost_or_done_twice(files, tmp_path, monkeypatch, flow, owner, step):
    whole = xr.Dataset({"v": (("time", "y", "x"), np.random.default_rng(0).random((24, 24, 40)))})
    whole.to_netcdf("a.nc", encoding={"v": {"chunksizes": (1, 24, 40)}})
    monkeypatch.setattr(cutting, "PORTION_BYTES", 8000)
    monkeypatch.setattr(shuffle, "HELD_BYTES", 5000)
    topology = hws.Topology("resumed")
    FLOWS[flow](topology).map(doubled).write("o.zarr", chunks={"x": 20})
    graph, calls, original = make_graph(topology.document, {}, "job.py"), [], getattr(owner, step)

    def run(stops):
        simulation = Simulation(2)

        def counted(*arguments):
            calls.append(step)
            for link in simulation.links:  # Time passes, so that the ranks hear of the stop.
                link.clock += 0.1
            return original(*arguments)

        monkeypatch.setattr(owner, step, counted)
        settings = Settings(Limits(), True, None, Checkpoints(tmp_path / "saved", 1000), owns_process=False)
        return simulation.run(lambda link: Job(link, settings, lambda: stops and len(calls) > 2).run(lambda _: graph))[
            0
        ]

    assert run(stops=True).status == STOPPED and len(calls) < 24
    assert run(stops=False).status == DONE and len(calls) == 24
    xr.testing.assert_identical(xr.load_dataset("o.zarr"), whole * 2)
