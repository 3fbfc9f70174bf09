"""Jobs to kill, each with its inputs and a check against an answer that hws had no part in."""

import gzip
import json
import random
from collections import Counter

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

#: Before each job. `slowly` makes it last for a few kills, and the writers' sizes shrink so that they reach the disk.
PRELUDE = """
import time
import hws
from hws.io.writing import array_writer, grouping, ordering, table_writer

array_writer.ArrayWriter.held_bytes = table_writer.TableWriter.group_bytes = 100_000
grouping.RowGroups.held_bytes = ordering.RowOrder.held_bytes = 200_000
topology = hws.Topology("killed")

def slowly(record):
    time.sleep(0.03)
    return record
"""


class Tables:
    words = ("--memory=64MB",)
    source = """
sales = topology.read("in/sales", batch_rows=2000).map_batches(slowly)
sales.write("out/copy.h5").write("out/copy.arrow").write("out/days", use="parquet", partition_by="day")
sales.select("id", "sold").write("out/ordered.npz", index="id")
joined = sales.where("sold > 0").join(topology.read("in/shops.csv.gz"), on="shop")
joined.group_by("town", total="sum(sold)", middle="median(sold)", n="count(distinct shop)").write("out/towns.parquet")
joined.select("id", "town").sort(["town", "id"]).map_batches(slowly).write("out/sorted.csv.gz")
sales.select("shop", "day").distinct().write("out/open.jsonl")
"""

    def __init__(self, folder):
        self.sql = duckdb.connect().sql
        self.sql("""
            create table sales as select range as id, (hash(range) % 3000)::bigint as shop, range % 7 as day,
                (hash(-range) % 50)::bigint as sold, 'note ' || range as note from range(160000);
            create table shops as select range as shop, 'town ' || range % 211 as town from range(2900);
            create view joined as from sales join shops using (shop) where sold > 0""")
        self.sql(f"copy shops to '{folder}/shops.csv.gz'")
        (folder / "sales").mkdir()
        self.sales = self.sql("from sales order by id").to_arrow_table()
        for number in range(4):
            pq.write_table(self.sales.slice(40000 * number, 40000), folder / f"sales/{number}.parquet", 2000)

    def check(self, out):
        for query, found in {
            "from sales": f"select id, shop, day, sold, note from '{out}/days/*/*.parquet'",
            "select town, sum(sold), median(sold), count(distinct shop) from joined group by 1": (
                f"from '{out}/towns.parquet'"
            ),
            "select distinct shop, day from sales": f"from '{out}/open.jsonl'",
        }.items():
            assert self.rows(f"from ({found}) order by all") == self.rows(f"from ({query}) order by all")
        assert self.rows(f"from '{out}/sorted.csv.gz'") == self.rows("select id, town from joined order by town, id")
        assert pa.ipc.open_file(out / "copy.arrow").read_all().sort_by("id") == self.sales
        with h5py.File(out / "copy.h5") as file:
            columns = {name: file[name].asstr()[:] if name == "note" else file[name][:] for name in file}
        assert pa.table(columns).sort_by("id") == self.sales
        with np.load(out / "ordered.npz") as arrays:
            assert arrays["data"].tolist() == self.sales["sold"].to_pylist()

    def rows(self, query):
        return self.sql(query).fetchall()


class Sequences:
    words = ()
    source = """
@hws.compiled
class Pairs(hws.Filter):
    def start(self):
        self.bases = 0

    def process(self, port, read):
        self.bases += len(read["sequence"])
        for at in range(len(read["sequence"]) - 5):
            self.send({"word": read["sequence"][at : at + 6]})

    def finish(self):
        self.send({"bases": self.bases}, "bases")

reads = topology.read("in/*.fastq*", batch_rows=100).map_batches(slowly).write("out/copy.fastq.gz")
pairs = reads.through(Pairs)
pairs.group_by("word", n="count(*)").write("out/words.csv")
pairs.port("bases").group_by(bases="sum(bases)").write("out/bases.csv")
"""

    def __init__(self, folder):
        rng = random.Random(0)
        reads = ["".join(rng.choices("ACGT", k=rng.randrange(20, 60))) for _ in range(12000)]
        self.entries = [f"@r{number}\n{read}\n+\n{'@' * len(read)}\n" for number, read in enumerate(reads)]
        (folder / "a.fastq").write_text("".join(self.entries[:9000]))
        (folder / "b.fastq.gz").write_bytes(gzip.compress("".join(self.entries[9000:]).encode()))
        self.words_found = Counter(read[at : at + 6] for read in reads for at in range(len(read) - 5))
        self.bases = sum(map(len, reads))

    def check(self, out):
        assert sorted(duckdb.sql(f"from '{out}/words.csv'").fetchall()) == sorted(self.words_found.items())
        assert (out / "bases.csv").read_text().split() == ["bases", str(self.bases)]
        lines = gzip.decompress((out / "copy.fastq.gz").read_bytes()).decode().splitlines(keepends=True)
        assert sorted("".join(lines[at : at + 4]) for at in range(0, len(lines), 4)) == sorted(self.entries)


class Campaign:
    words = ()
    source = """
import ctypes

def load(path):
    if (text := path.read_text()) == "corrupt":
        ctypes.string_at(0)
    return slowly({"name": path.stem, "inverse": 1 / int(text)})

loaded = topology.files("in/*.txt").map(load, on_failure="collect", isolate=True, retries=1)
loaded.write("out/inverses.parquet")
loaded.failures.write("out/bad.jsonl")
"""

    def __init__(self, folder):
        self.texts = {f"f{number}": "corrupt" if number % 40 == 7 else str(number % 25) for number in range(90)}
        for name, text in self.texts.items():
            (folder / f"{name}.txt").write_text(text)

    def check(self, out):
        bad = sorted(name for name, text in self.texts.items() if text in ("corrupt", "0"))
        good = sorted((name, 1 / int(text)) for name, text in self.texts.items() if name not in bad)
        assert sorted(duckdb.sql(f"from '{out}/inverses.parquet'").fetchall()) == good
        failed = [json.loads(line)["record"] for line in (out / "bad.jsonl").read_text().splitlines()]
        assert sorted(path.rpartition("/")[2].removesuffix(".txt") for path in failed) == bad


class Grids:
    words = ()
    source = """
topology.read("in/*.nc").map(slowly).map(slowly).map(lambda days: days * 2).write("out/a.zarr").write("out/a.nc")
"""

    def __init__(self, folder):
        self.xr = pytest.importorskip("xarray")
        values = np.random.default_rng(0).random((180, 20, 30), np.float32)
        self.whole = self.xr.Dataset({"sst": (("time", "y", "x"), values)}, {"time": np.arange(180)})
        for first in range(0, 180, 3):
            self.whole.isel(time=slice(first, first + 3)).to_netcdf(folder / f"{first}.nc")

    def check(self, out):
        for name in ("a.zarr", "a.nc"):
            with self.xr.open_dataset(out / name, engine="zarr" if name == "a.zarr" else None) as found:
                assert found.equals(self.whole * 2)
