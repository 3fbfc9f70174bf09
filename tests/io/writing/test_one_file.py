"""Jobs that write one file, whose producers format their own rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.io.parquet.writer import ParquetWriter
from hws.io.writing.format import PreparingFormat
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_topology
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph


@pytest.fixture(autouse=True)
def prepared_rows(monkeypatch):
    """How many rows have been prepared."""
    counts, prepared = [], PreparingFormat.prepared

    def counted(self, rows):
        counts.append(len((found := prepared(self, rows)) or ()))
        return found

    monkeypatch.setattr(PreparingFormat, "prepared", counted)
    monkeypatch.setattr(ParquetWriter, "least_prepared_bytes", 0)
    monkeypatch.setattr(ParquetWriter, "group_bytes", 5000)
    return counts


class Counting(hws.Filter):
    """Sends views of one array, which it changes afterwards."""

    resume = "attributes"
    step = 0

    def generate(self):
        numbers = np.zeros(100, np.int64)
        while self.step < 10:
            numbers[:] = np.arange(100) + 100 * self.step + 1000 * self.instance
            self.step += 1
            yield hws.Batch(pa.record_batch({"n": numbers}))
            yield hws.Wait(0.1)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl.gz", "partitions"])
def test_rows_that_producers_hold_outlast_a_resume(files, name):
    options = {"use": "parquet", "partition_by": ["odd"]} if name == "partitions" else {}
    job = hws.Topology("resumed")
    job.filter("source", WithParity if options else Counting, instances=3)
    job.write("source", {"path": name, **options})
    graph = make_graph(job.document, {}, "resumed.py")
    settings = Settings(Limits(), True, None, Checkpoints(Path("saved"), 100), owns_process=False)

    def run_until(moment, ranks):
        simulation = Simulation(ranks, 1, 0)
        first = simulation.run(lambda link: Job(link, settings, lambda: link.clock > moment).run(lambda _: graph))[0]
        return first.status, first.message

    assert run_until(0.55, 2)[0] == STOPPED
    assert not Path(name).exists()
    assert run_until(100, 3)[0] == DONE
    assert sorted(row["n"] for row in files.read(name)) == list(range(3000))


class WithParity(Counting):
    def generate(self):
        for item in super().generate():
            is_batch = isinstance(item, hws.Batch)
            yield hws.Batch(item.data.append_column("odd", pa.array([0, 1] * 50))) if is_batch else item


@pytest.mark.parametrize(
    ("source", "target"), [("a.parquet", "b.csv.gz"), ("a.csv", "b.parquet"), ("a.jsonl", "b.tsv")]
)
def test_all_ranks_convert_a_file_and_keep_its_order(files, prepared_rows, source, target, monkeypatch):
    monkeypatch.setattr("hws.io.csv.writer._HEADER_ROWS", 0)
    table = pa.table({"n": range(3000), "town": pa.array(["a", "=b", "c\nd"] * 1000).dictionary_encode()})
    files.write(source, table)
    Path("copy.toml").write_text(f'streams = [{{ read = "{source}", write = "{target}" }}]')
    run_topology("copy.toml", ranks=3)
    assert files.read(target) == table.to_pylist()
    assert sum(prepared_rows) == 3000
    assert len(prepared_rows) >= 3


class LateKey(hws.Filter):
    def generate(self):
        for step in range(0 if self.instance else 19):
            yield hws.Records([{"n": row} | ({"late": 1} if step == 18 else {}) for row in range(100)])
            yield hws.Wait(0.1)


def test_a_key_among_the_first_dicts_is_in_the_header_of_an_archive(files):
    job = hws.Topology("late")
    job.filter("source", LateKey, instances=2)
    job.write("source", "a.csv.gz")
    run_topology(job, ranks=2)
    assert [row["late"] for row in files.read("a.csv.gz")] == [None] * 1800 + [1] * 100


class Empty(hws.Filter):
    keeps_columns = False

    def generate(self):
        yield from [hws.Batch(pa.record_batch({"n": pa.array([], pa.int8())}))] * 2


def test_empty_batches_give_the_file_its_columns(files):
    job = hws.Topology("empty")
    job.filter("source", Empty, instances=2)
    job.write("source", "a.parquet")
    run_topology(job, ranks=2)
    assert pq.read_schema("a.parquet") == pa.schema({"n": pa.int8()})
