"""Random tables, stored as pyarrow, pandas, Polars and DuckDB store them, or given to `items`."""

import itertools
import json
import warnings
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from random_flows.columns import COMMON_KINDS, ordinary, random_column, random_kind
from random_flows.steps import Rows, as_from_python, database, fits_python

#: Some differ only in case, and one needs quotes.
NAMES = ["a", "b", "t", "T", "unit price"]


def random_source(rng, job, stem, family):
    """Its column "k" is of the family, so that it can be joined with the job's other sources.

    With no family it has only the most common types, mostly in Parquet.
    """
    store = rng.choice(STORES if family or rng.random() < 0.3 else [parquet_file])
    count = rng.choice([0, 1, 7, 7, 40, 40, 40, 40, 120, 120, 120, 120])
    kinds = {"k": random_kind(rng, family), **{name: random_kind(rng) for name in rng.sample(NAMES, 2)}}
    kinds["n"] = rng.choice([pa.int8(), pa.int32(), pa.uint16(), pa.float32(), pa.decimal64(12, 2)])
    if not family:
        kinds = {name: rng.choice(COMMON_KINDS) for name in kinds}
    table = pa.table({name: random_column(rng, kind, count) for name, kind in kinds.items()})
    table = table.append_column("id", pa.array(rng.sample(range(count), count), pa.int64()))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return store(rng, job, stem, table)
    except (pa.ArrowException, duckdb.Error, NotImplementedError):  # That tool lacks one of the types.
        return arrow_file(rng, job, f"{stem}-again", table)


def _read(rng, job, path, table, tool):
    """`table` is what pyarrow finds in the file."""
    options = {}
    if rng.random() < 0.45:
        options["columns"] = [name for name in table.schema.names if name in ("k", "id") or rng.random() < 0.5]
    unread = set(table.schema.names) - set(options.get("columns", table.schema.names))
    table = ordinary(table.drop_columns(list(unread)))
    return Rows(
        job.read(path, **options),
        table,
        f"read({path!r}, **{options})  # by {tool}: {table.schema.types}",
        unread=unread,
    )


def arrow_file(rng, job, stem, table):
    with pa.ipc.new_file(path := f"{stem}.arrow", table.schema) as file:
        file.write_table(table, rng.choice([3, 25, 1000]))
    return _read(rng, job, path, table, "pyarrow")


def parquet_file(rng, job, stem, table):
    pq.write_table(table, path := f"{stem}.parquet", row_group_size=rng.choice([3, 5, 25, 1000]))
    return _read(rng, job, path, pq.read_table(path), "pyarrow")


def parquet_folder(rng, job, stem, table):
    """Its first file may lack a column."""
    Path(stem).mkdir()
    cuts, table = sorted(rng.choices(range(len(table) + 1), k=2)), ordinary(table)
    parts = [table[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(table)])]
    if all(map(len, parts)) and rng.random() < 0.5:
        parts[0] = parts[0].drop_columns("n")
    for number, part in enumerate(parts):
        pq.write_table(part, f"{stem}/{number}.parquet", row_group_size=10)
    found = [pq.read_table(f"{stem}/{number}.parquet") for number in range(len(parts))]
    return _read(rng, job, stem, pa.concat_tables(found, promote_options="default"), "pyarrow")


def function_of_files(rng, job, stem, table):
    """The files go to whichever instance is free."""
    Path(stem).mkdir()
    for number, start in enumerate(range(0, len(table), 15)):
        pq.write_table(ordinary(table[start : start + 15]), f"{stem}/{number}.parquet")
    if not (found := [pq.read_table(path) for path in sorted(Path(stem).iterdir())]):
        raise NotImplementedError
    flow = job.files(f"{stem}/*.parquet").flat_map(lambda path: pq.read_table(path))
    return Rows(
        flow, ordinary(pa.concat_tables(found)), f"files({stem!r}).flat_map(read_table)  # {table.schema.types}"
    )


def by_pandas(rng, job, stem, table):
    import pandas as pd

    frame = ordinary(table).to_pandas(types_mapper=rng.choice([None, pd.ArrowDtype]))
    frame.to_parquet(path := f"{stem}.parquet", row_group_size=20)
    return _read(rng, job, path, pq.read_table(path), "pandas")


def by_polars(rng, job, stem, table):
    import polars as pl

    lacked = (pa.types.is_decimal256, pa.types.is_interval, lambda kind: kind == pa.uuid())
    if any(test(kind) for test in lacked for kind in table.schema.types):
        raise NotImplementedError
    frame = pl.from_arrow(ordinary(table))
    if rng.random() < 0.5:
        frame = frame.with_columns(pl.col(pl.String).cast(pl.Categorical))
    if rng.random() < 0.5:
        frame.write_parquet(path := f"{stem}.parquet", row_group_size=20)
        return _read(rng, job, path, pq.read_table(path), "Polars")
    frame.write_ipc(path := f"{stem}.arrow")
    return _read(rng, job, path, pa.ipc.open_file(path).read_all(), "Polars")


def by_duckdb(rng, job, stem, table):
    database().from_arrow(ordinary(table)).write_parquet(path := f"{stem}.parquet")
    return _read(rng, job, path, pq.read_table(path), "DuckDB")


def csv_file(rng, job, stem, table):
    """A column of text shows its type only by its values, so the first row has one in each."""
    import pandas as pd

    count = len(table) + 1
    columns = {"k": [0.5, *(rng.randrange(12) / 2 for _ in range(count - 1))], "id": rng.sample(range(count), count)}
    columns |= {"t": random_column(rng, pa.date32(), count).fill_null(pa.scalar(1, pa.date32()))}
    table = pa.table({**columns, "T": [rng.randrange(300) for _ in range(count)]})
    table.to_pandas(types_mapper=pd.ArrowDtype).to_csv(path := f"{stem}.csv", index=False)
    return _read(rng, job, path, table, "pandas")


def json_lines(rng, job, stem, table):
    count = len(table) + 1
    rows = [{"k": rng.randrange(12), "id": at, "n": rng.choice([1, 2, 3, 4, 5, 2.5])} for at in range(count)]
    Path(path := f"{stem}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return Rows(job.read(path), pa.Table.from_pylist(rows), f"read({path!r})", is_typed=False)


def table_items(rng, job, stem, table):
    return Rows(job.items(table), ordinary(table), f"items(table)  # {table.schema.types}")


def dict_items(rng, job, stem, table):
    table = ordinary(table)
    table = table.select([field.name for field in table.schema if fits_python(field.type)])
    rows = [{name: it for name, it in row.items() if it is not None} for row in table.to_pylist()]
    return as_from_python(job.items(rows), rows, f"items(dicts)  # {table.schema.types}", [])


STORES = [
    *(arrow_file, arrow_file, parquet_file, parquet_file, parquet_folder, by_pandas, by_polars, by_duckdb),
    *(csv_file, json_lines, table_items, dict_items, function_of_files),
]
