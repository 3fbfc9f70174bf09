"""Flows from `read`, `items` and `files`, each stopped within its input. A row says if it passed before the stop."""

import os
import time
from pathlib import Path

import pyarrow as pa
from halfway import STORING

import hws

topology = hws.Topology("flows")


def mark(n, flow):
    """Slows down while storing, and leaves a file for each flow and rank that has begun."""
    if STORING:
        Path(f"begun/{flow}-{os.getpid()}").touch()
        time.sleep(0.02)
    return {"n": n, "before": STORING}


def of_row(row, flow):
    return mark(row["n"], flow)


def of_line(line, flow):
    return mark(int(line), flow)


def of_read(read, flow):
    return mark(int(read["name"]), flow)


def of_file(path):
    time.sleep(0.3 * STORING)
    return [mark(int(line), "files") for line in path.read_text().split()]


def of_item(n):
    return [] if n % 100 else [mark(n // 100, "items")]


def of_batch(batch):
    return pa.Table.from_pylist([mark(n, "batches") for n in batch["n"].to_pylist()])


def of_days(days):
    return [mark(n, "netcdf") for n in days["n"].values.tolist()]


def with_partner(row, partners):
    return {**of_row(row, "side"), "partner": partners["partner"][row["n"] % 7].as_py()}


def read(name, **options):
    return topology.read(f"in/{name}", batch_rows=10, **options)


def write(name, flow):
    flow.write(f"out/{name}.jsonl")


for extension in ("csv", "parquet", "arrow", "npz", "jsonl"):
    write(extension, read(f"rows.{extension}").map(of_row, extension))
write("json", read("rows.json", use="json").map(of_row, "json"))
for extension in ("fastq", "fasta"):
    write(extension, read(f"rows.{extension}").map(of_read, extension))
write("lines", read("rows.txt").map(of_line, "lines").filter(bool))
write("batches", read("rows.parquet").where("n >= 0").map_batches(of_batch))
write("netcdf", topology.read("in/rows.nc", steps=10).flat_map(of_days))
write("files", topology.files("in/parts").flat_map(of_file))
write("items", topology.items(list(range(60_000))).flat_map(of_item))
write("table", topology.items(pa.table({"n": range(600)})).map(of_row, "table"))

partners = topology.read("in/partners.csv")
write("side", read("rows.csv").map(with_partner, partners.sort("whole")))
write("join", read("rows.csv").map(of_row, "join").select("*", whole="n % 7").join(partners, on="whole"))
write("sort", read("rows.csv").map(of_row, "sort").sort("n", descending=True))
write("group", read("rows.csv").map(of_row, "group").group_by("before", total="sum(n)"))
read("rows.csv").map(of_row, "written").write("out/written.parquet").write("out/written.csv")
read("rows.csv").write("out/copy.parquet")
