"""The writers that version 1 lacked, and writers whose producers format the rows. Each has half of its input."""

import numpy as np
import pyarrow as pa
import xarray as xr
from halfway import Numbers

import hws


class Rows(Numbers):
    def emit(self, n):
        self.send({"name": str(n), "sequence": "ACGT"[n % 4] * 3, "quality": "III"}, "reads")
        if n % 20 == 19:
            numbers = np.arange(n - 19, n + 1)
            self.send_batch(pa.record_batch({"n": numbers, "half": numbers / 2, "third": numbers % 3}))
        if n % 100 == 99:
            numbers = np.arange(n - 99, n + 1)
            days = np.datetime64("2024-01-01", "ns") + numbers.astype("timedelta64[D]")
            heat = ("time", "x"), numbers[:, None] * np.arange(4.0), {"units": "K"}
            variables = {"heat": heat, "land": ("x", [0, 1, 1, 0])}
            self.send(xr.Dataset(variables, {"time": days, "x": [10, 20, 30, 40]}, {"title": "made up"}), "grids")


topology = hws.Topology("outputs")
topology.filter("rows", Rows)
rows, reads = topology.stream("rows"), topology.stream("rows.reads")
shared = rows.where("n >= 0", route="round-robin")
for extension in ("arrow", "arrows", "npz"):
    rows.write(f"out/single.{extension}")
for extension in ("csv", "csv.gz", "csv.bgz", "jsonl", "parquet", "arrow", "h5"):
    shared.write(f"out/shared.{extension}")
for use in ("parquet", "csv", "jsonl"):
    shared.write(f"out/by-third-{use}", use=use, partition_by=["third"])
reads.write("out/reads.fastq").write("out/reads.fasta.gz")
grids = topology.stream("rows.grids").map(xr.Dataset.copy, route="round-robin")
grids.write("out/heat.nc").write("out/heat.zarr")
