"""Every writer with half of its rows: held back until the end, in order, in parts, live, rolling and a user's own."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from halfway import Numbers, Passes

import hws


class Rows(Numbers):
    def emit(self, n):
        self.send({"n": n, "half": n / 2})
        self.send(str(n), "lines")
        self.send({"place": n * 7 % 600, "n": n * 7 % 600, "half": n * 7 % 600 / 2}, "shuffled")
        if n % 20 == 19:
            numbers = np.arange(n - 19, n + 1)
            self.send_batch(pa.record_batch({"n": numbers, "half": numbers / 2}), "tables")
            self.send_batch(np.asarray(np.rec.fromarrays([numbers, numbers / 2], names="n,half")), "arrays")


class Plain(hws.Sender):
    def __init__(self, path):
        self.path = path

    def start(self):
        self.lines = []

    def send(self, record):
        self.lines.append(f"{record}\n")

    def finish(self):
        Path(self.path).write_text("".join(self.lines))


class Undoable(Plain):
    undoable = True


class KeepsState(Plain):
    resume = "attributes"


topology = hws.Topology("writers")
topology.filter("rows", Rows)
topology.filter("halves", Passes, instances=2)
topology.stream("rows", "halves", route="round-robin")


def write(source, path, **options):
    topology.write(source, {"path": f"out/{path}", **options})


for extension in ("csv", "tsv.gz", "jsonl", "parquet", "h5", "npy"):
    write("rows", f"records.{extension}")
    write("rows.tables", f"tables.{extension}")
    write("rows.arrays", f"arrays.{extension}")
    write("rows.shuffled", f"index.{extension}", index="place")
    write("rows", f"live/live.{extension}", live=True)
for extension in ("csv", "jsonl.zst", "parquet"):
    write("rows.tables", f"rolling/rolling.{extension}", roll_bytes=2000)
write("rows", "timed/timed-{part}.csv", roll_seconds=1000)
write("halves", "parts/part-{instance}.csv")
write("halves", "live-parts/part-{instance}.jsonl", live=True)
write("rows.lines", "lines.txt")
write("rows.lines", "live-utf16.txt", live=True, encoding="utf-16")
for own in (Plain, Undoable, KeepsState):
    write("rows.lines", f"{own.__name__}.txt", use=own)
