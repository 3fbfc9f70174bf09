from types import SimpleNamespace

import pytest

from hws.pools import collecting
from hws.support import returns
from hws.testing import run_topology


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def simulated(monkeypatch):
    """Has `collect` run on simulated ranks: three, unless it is given `ranks`."""

    def run(topology, ranks=3, params=None, seed=0, limits=None, quiet=True):
        returns.take()
        run_topology(topology, params, ranks=ranks, seed=seed, limits=limits)
        return SimpleNamespace(returned=returns.take())

    monkeypatch.setattr(collecting, "run", run)
