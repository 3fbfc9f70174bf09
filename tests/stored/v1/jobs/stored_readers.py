"""Every reader of files, stopped after its first items. The rows are wide, so each file makes several items."""

import os
import signal
import time

from halfway import STORING

import hws
from hws.filters.knn import Block

#: The instances that have had their first rows. The checkpoint is made on one rank.
begun = set()


def numbers_in(record):
    if isinstance(record, Block):
        return [[int(point[0]), int(row)] for point, row in zip(record.points, record.rows, strict=True)]
    if isinstance(record, str):
        return [[int(record.split()[0])]]
    if isinstance(record, dict):
        n = int(record["line"].split()[0]) if "line" in record else record["n"]
        return [[n, *(record[name] for name in ("row", "zip", "year") if name in record)]]
    if record.dtype.names:
        return [[int(record[name]) for name in ("n", "row") if name in record.dtype.names]]
    if record.dtype == "uint8":
        return [[int(word)] for word in record.tobytes().split() if word.isdigit()]
    return [[int(record[0])]]


class Takes(hws.Filter):
    """Sends each row's number, after whether it came before the checkpoint."""

    def process_records(self, port, records):
        found = [numbers for record in records for numbers in numbers_in(record)]
        for numbers in found:
            self.send([STORING, *numbers])
        if STORING:
            time.sleep(0.01)  # Longer than a turn, so that all readers advance by one item at a time.
            if found:
                begun.add((self.name, self.instance))
            if len(begun) == len(READS) + len(SHARED):
                os.kill(os.getpid(), signal.SIGUSR1)


class TakesBatches(hws.Filter):
    """Has lines and JSON Lines come as Arrow batches."""

    def process_batch(self, port, batch):
        Takes.process_records(self, port, batch.to_pylist())


READS = {
    "lines": {"path": "in/rows.txt"},
    "lines_batches": {"path": "in/rows.txt"},
    "lines_index": {"path": "in/rows.txt", "index": "row"},
    "blocks": {"path": "in/rows.txt", "blocks": True},
    "words": {"path": "in/rows.txt", "blocks": "words"},
    "utf16": {"path": "in/utf16.txt", "encoding": "utf-16"},
    "gzip": {"path": "in/rows.txt.gz"},
    "csv": {"path": "in/rows.csv", "index": "row"},
    "tsv_zstd": {"path": "in/rows.tsv.zst"},
    "jsonl": {"path": "in/rows.jsonl"},
    "jsonl_batches": {"path": "in/rows.jsonl"},
    "parquet": {"path": "in/rows.parquet", "index": "row"},
    "partitions": {"path": "in/years"},
    "hdf5": {"path": "in/rows.h5", "index": "row"},
    "npy": {"path": "in/rows.npy"},
    "npy_gzip": {"path": "in/rows.npy.gz"},
    "points": {"use": "hws.filters:Points", "path": "in/rows.npy"},
    "folder": {"path": "in/parts"},
    "folder_shared": {"path": "in/parts"},
    "glob": {"path": "in/tables/part-*.csv"},
    "per_node": {"path": "in/parts", "per_node": True},
}
SHARED = {"lines_index", "words", "csv", "jsonl", "parquet", "hdf5", "folder_shared"}

topology = hws.Topology("readers")
for name, read in READS.items():
    topology.filter(name, TakesBatches if name.endswith("_batches") else Takes, instances=2 if name in SHARED else 1)
    topology.read(read, name)
    topology.write(name, f"out/{name}.jsonl")
