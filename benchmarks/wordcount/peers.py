"""Word count by a peer: `peers.py NAME INPUT`, into counts.tsv.

The table engines split at single spaces, their fastest way. That is right for these texts, though not for all.
"""

import os
import sys
from collections.abc import Iterable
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


def dask_frequencies(path: str) -> None:
    import dask.bag

    words = dask.bag.read_text(path, blocksize=os.path.getsize(path) // CORES).map(str.split).flatten()
    write(words.frequencies().compute(scheduler="processes", num_workers=CORES, chunksize=1))


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
