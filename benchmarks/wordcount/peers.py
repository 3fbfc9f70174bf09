"""Word count by a peer: `peers.py NAME INPUT`, into counts.tsv.

The table engines split at single spaces, their fastest way. That is right for these texts, though not for all.
"""

import os
import sys
from collections.abc import Iterable
from operator import add, itemgetter
from typing import Any

CORES = 2


def write(counts: Iterable[tuple[str, int]]) -> None:
    with open("counts.tsv", "w", encoding="utf-8") as file:
        file.writelines(f"{word}\t{count}\n" for word, count in counts)


def duckdb_sql(path: str) -> None:
    import duckdb

    connection = duckdb.connect(config={"threads": CORES, "preserve_insertion_order": False})
    dialect = "delim = '\x01', quote = '', escape = '', header = false, auto_detect = false"
    lines = f"read_csv(?, columns = {{line: 'varchar'}}, {dialect})"
    words = f"select unnest(string_split(trim(line), ' ')) as word from {lines}"
    counts = f"select word, count(*) from ({words}) where word <> '' group by word"
    connection.execute(f"copy ({counts}) to 'counts.tsv' (delimiter '\t', header false, quote '', escape '')", [path])


def polars_streaming(path: str) -> None:
    os.environ["POLARS_MAX_THREADS"] = str(CORES)
    import polars as pl

    lines = pl.scan_csv(path, has_header=False, separator="\x01", quote_char=None, schema={"word": pl.String})
    words = (
        lines.select(pl.col("word").str.strip_chars(" ").str.split(" ")).explode("word").filter(pl.col("word") != "")
    )
    words.group_by("word").len().sink_csv("counts.tsv", separator="\t", include_header=False, quote_style="never")


def spark_session() -> Any:
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {"spark.sql.shuffle.partitions": CORES, "spark.ui.enabled": False, "spark.driver.memory": "8g"}
    settings |= {"spark.sql.execution.arrow.pyspark.enabled": True, "spark.driver.maxResultSize": 0}
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()


def spark_dataframe(path: str) -> None:
    from pyspark.sql import functions

    words = spark_session().read.text(path).select(functions.explode(functions.split(functions.trim("value"), " ")))
    table = words.where("col <> ''").groupBy("col").count().toArrow()
    write(zip(table["col"].to_pylist(), table["count"].to_pylist(), strict=True))


def spark_rdd(path: str) -> None:
    lines = spark_session().sparkContext.textFile(path, CORES).coalesce(CORES)
    write(lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add, CORES).collect())


def dask_frequencies(path: str) -> None:
    write(_dask_words(path).frequencies().compute(scheduler="processes", num_workers=CORES, chunksize=1))


def dask_pairs(path: str) -> None:
    """Pairs summed by key, as by_record.toml has it."""
    pairs = _dask_words(path).map(lambda word: (word, 1))
    counts = pairs.foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, add, 0)
    write(counts.compute(scheduler="processes", num_workers=CORES, chunksize=1))


def _dask_words(path: str) -> Any:
    import dask.bag

    return dask.bag.read_text(path, blocksize=os.path.getsize(path) // CORES).map(str.split).flatten()


def bytewax_flow(path: str) -> None:
    """Two processes on loopback, each reading half of the text."""
    import multiprocessing

    workers = [multiprocessing.Process(target=_bytewax_worker, args=(path, index)) for index in range(CORES)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(max(abs(worker.exitcode or 0) for worker in workers))


def _bytewax_worker(path: str, index: int) -> None:
    from pathlib import Path

    from bytewax import operators as op
    from bytewax.connectors.files import FileSink
    from bytewax.dataflow import Dataflow
    from bytewax.inputs import DynamicSource, StatelessSourcePartition
    from bytewax.testing import cluster_main

    class Share(StatelessSourcePartition):
        def __init__(self, part: int, parts: int) -> None:
            self.file = open(path, "rb")  # noqa: SIM115
            start, self.stop = (self._line_after(os.path.getsize(path) * edge // parts) for edge in (part, part + 1))
            self.file.seek(start)

        def _line_after(self, offset: int) -> int:
            self.file.seek(offset)
            return offset and offset + len(self.file.readline())

        def next_batch(self) -> list[str]:
            if (start := self.file.tell()) >= self.stop:
                raise StopIteration
            stop = min(self.stop, self._line_after(start + (16 << 20)))
            self.file.seek(start)
            return self.file.read(stop - start).decode().split("\n")

    class Text(DynamicSource):
        def build(self, step_id: str, worker_index: int, worker_count: int) -> Share:
            return Share(worker_index, worker_count)

    flow = Dataflow("wordcount")
    counts = op.count_final(
        "count", op.flat_map("split", op.input("lines", flow, Text()), str.split), lambda word: word
    )
    Path("counts.tsv").touch()
    op.output(
        "write", op.map("format", counts, lambda item: ("all", f"{item[0]}\t{item[1]}")), FileSink(Path("counts.tsv"))
    )
    cluster_main(flow, [f"127.0.0.1:{21000 + peer}" for peer in range(CORES)], index)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
