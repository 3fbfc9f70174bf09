"""Every example and every format, stopped again and again, gives what an unbroken run gives."""

import io
import itertools
import os
import pickle
import pkgutil
import random

import h5py
import numpy as np
import pytest
from launching import EXAMPLES

import hws
from hws.io.reading.reader import FileReader
from hws.objects import stored_names
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.file_ends import Relay
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_topology
from hws.testing.simulation import Simulation
from hws.topology.launch import Launch
from hws.topology.load import load_graph, make_graph


@pytest.fixture(autouse=True)
def small_items(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(FileReader, "item_bytes", 2000)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def only_lasting_names(monkeypatch):
    """Whatever of ours a checkpoint holds must still be found after it has moved."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("hws.") or f"{module}:{name}" in stored_names.by_address()
            return super().find_class(module, name)

    monkeypatch.setattr(stored_names, "Unpickler", Unpickler)
    monkeypatch.setattr(
        stored_names, "loads", lambda data, buffers=(): Unpickler(io.BytesIO(data), buffers=buffers).load()
    )


def test_every_lasting_name_leads_somewhere():
    for address in stored_names.ADDRESSES.values():
        found = pkgutil.resolve_name(address)
        assert f"{found.__module__}:{found.__qualname__}" == address


def run_in_bits(graph, folder):
    """The first run has three ranks. Returns how often it was stopped."""
    rng = random.Random(0)
    settings = Settings(Limits(frame_bytes=500), True, checkpoints=Checkpoints(folder / "saved"), owns_process=False)

    def main(link, turns):
        counter = itertools.count()
        return Job(link, settings, lambda: next(counter) > turns).run(lambda _: graph)

    for stops in range(500):
        turns = 1 + stops**2
        outcome = Simulation(rng.randint(1, 4) if stops else 3, seed=stops).run(lambda link: main(link, turns))  # noqa: B023
        assert outcome[0].status in (DONE, STOPPED), [it.message for it in outcome]
        if outcome[0].status == DONE:
            return stops
    raise AssertionError("it never gets done")


def contents(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            found = {}
            file.visititems(
                lambda name, it: found.update(
                    {name: np.round(it[()], 10).tolist()} if isinstance(it, h5py.Dataset) else {}
                )
            )
            return found
    rows = sorted(line.split(",") for line in path.read_text().splitlines())
    return [[round(float(cell), 10) if "." in cell and path.suffix == ".csv" else cell for cell in row] for row in rows]


@pytest.mark.parametrize(
    ("example", "suffix"),
    [
        ("wordcount/topology.toml", "tsv"),
        ("wordcount/by_record.toml", "tsv"),
        ("encrypted/topology.toml", "tsv"),
        ("knn/topology.toml", "h5"),
        ("knn/replicated.toml", "h5"),
        ("pagerank/topology.toml", "csv"),
        ("kmeans/topology.toml", "csv"),
        ("seismic/topology.toml", "h5"),
    ],
)
def test_examples(example, suffix, tmp_path):
    run_topology(EXAMPLES / example, {"output": f"whole.{suffix}"}, ranks=3)
    assert run_in_bits(load_graph(Launch(str(EXAMPLES / example), {"output": f"bits.{suffix}"})), tmp_path) >= 2
    whole, bits = contents(tmp_path / f"whole.{suffix}"), contents(tmp_path / f"bits.{suffix}")
    assert whole and bits == whole


@pytest.mark.parametrize("extension", ["txt", "txt.gz", "csv", "tsv.zst", "jsonl", "parquet", "h5", "npy"])
def test_formats(extension, tmp_path):
    def copy(source, target, **keys):
        topology = hws.Topology("copy")
        topology.filter("copy", Relay, **keys)
        topology.read(source, "copy")
        topology.write("copy", target)
        return topology

    table = np.rec.fromarrays([np.arange(3000), np.arange(3000) / 8], names="row,value")
    run_topology(copy("list", f"in.{extension}"), inputs={"copy": [hws.Batch(np.asarray(table))]})
    graph = make_graph(copy(f"in.{extension}", f"out.{extension}", instances="all").document, {}, "copy.py")
    assert run_in_bits(graph, tmp_path) >= 1
    before, after = (
        sorted(map(str, run_topology(copy(f"{name}.{extension}", "list"), outputs=["copy"]).outputs["copy"]))
        for name in ("in", "out")
    )
    assert len(before) == 3000 and after == before
