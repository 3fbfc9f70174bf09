"""Converts 5 million rows to one file of another format, beside DuckDB."""

import sys
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.harness import CORES, DATA, HERE, Contender, Options, hws, race

_ROWS = 5_000_000
_SALES = """
    select i as id, 'shop' || hash(i) % 1000000 as shop, (hash(i, 1) % 100)::bigint as sold,
        hash(i, 2) % 1000000 / 100 as price, date '2020-01-01' + (hash(i, 3) % 2000)::int as day
    from range({rows}) numbers(i)
"""
_DUCKDB = f"import duckdb, sys; duckdb.connect(config={{'threads': {CORES}}}).execute(sys.argv[1])"


def measure(options: Options) -> None:
    to_parquet(options)
    to_csv(options)
    to_jsonl(options)


def to_parquet(options: Options) -> None:
    _convert("CSV to Parquet", "csv", "parquet", options)
    _convert("JSON Lines to Parquet", "jsonl", "parquet", options)


def to_csv(options: Options) -> None:
    _convert("Parquet to CSV", "parquet", "csv", options)
    _convert("JSON Lines to CSV", "jsonl", "csv", options)


def to_jsonl(options: Options) -> None:
    _convert("Parquet to JSON Lines", "parquet", "jsonl", options)
    _convert("CSV to JSON Lines", "csv", "jsonl", options)


def _convert(job: str, source_format: str, target_format: str, options: Options) -> None:
    source, target = _input(source_format, int(_ROWS * options.scale)), f"sales.{target_format}"

    def digest(folder: Path) -> Any:
        """Of the rows and their order. A date in JSON is text to hws and a date to DuckDB."""
        rows = f"select row_number() over () as place, * from '{folder / target}'"
        return duckdb.execute(
            f"select count(*), sum(hash(place, id, shop, sold, price, day::date)) from ({rows})"
        ).fetchall()

    own = Contender("hws", hws(HERE / "files/convert.toml", input=source, output=target), digest, warm_up=True)
    peer = Contender("DuckDB", [sys.executable, "-c", _DUCKDB, f"copy (from '{source}') to '{target}'"], digest)
    race(job, [own, peer], options)


def _input(extension: str, rows: int) -> Path:
    path = DATA / f"sales-{rows}.{extension}"
    if not path.exists():
        kind = "json" if extension == "jsonl" else extension
        duckdb.sql(f"copy ({_SALES.format(rows=rows)}) to '{path}.tmp' (format {kind})")
        Path(f"{path}.tmp").rename(path)
    return path
