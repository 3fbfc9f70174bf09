"""Columns in Arrow's views and run ends give what the same values give in the ordinary layouts."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import hws
from hws import batches
from hws.batches import arrow_layouts
from hws.channels import frames
from hws.testing import run_topology

pytestmark = pytest.mark.usefixtures("simulated")

ROWS = 150
TEXTS = [None if n % 5 == 0 else f"text {n // 2} " * (n % 3) for n in range(ROWS)]
LISTS = [None if n % 7 == 0 else TEXTS[n : n + n % 3] for n in range(ROWS)]
VIEW = pa.array(TEXTS, pa.string_view())
COLUMNS = {
    "text": VIEW,
    "bytes": VIEW.cast(pa.binary_view()),
    "runs": pc.run_end_encode(pa.array(TEXTS)),
    "times": pc.run_end_encode(pa.array(np.arange(ROWS) // 9, pa.timestamp("ns"))),
    "category": pa.DictionaryArray.from_arrays(pa.array(np.arange(ROWS) % 4 + 1, pa.uint32()), VIEW),
    "list": pa.array(LISTS, pa.large_list(pa.string_view())),
    "list_view": pa.array(LISTS, pa.list_view(pa.string_view())).take(np.arange(ROWS)[::-1]),
    "struct": pa.StructArray.from_arrays([VIEW], ["x"], mask=pa.array(np.arange(ROWS) % 4 == 0)),
    "map": pa.array([[("a", text)] for text in TEXTS], pa.map_(pa.string_view(), pa.string_view())),
    "pairs": pa.FixedSizeListArray.from_arrays(pa.concat_arrays([VIEW, VIEW]), 2, mask=VIEW.is_null()),
}
TABLE = pa.table({"k": range(ROWS), **COLUMNS})
PLAIN = pa.table({name: arrow_layouts.decoded(TABLE[name]) for name in TABLE.schema.names})


@pytest.mark.parametrize("name", COLUMNS)
def test_a_slice_has_the_same_values_in_the_plain_layout(name):
    column = COLUMNS[name][3:40]
    plain = arrow_layouts.plain(column)
    plain.validate(full=True)
    assert plain.type == arrow_layouts.plain_type(column.type) and plain.to_pylist() == column.to_pylist()
    assert len(arrow_layouts.plain(column[:0])) == 0


def test_taken_rows_keep_their_views():
    taken = batches.take(TABLE.to_batches()[0], np.array([4, 1]))
    assert batches.rows(taken) == batches.rows(PLAIN.take([4, 1])) and taken["text"].type == pa.string_view()


def test_a_slice_of_views_travels_without_the_rest_of_its_text():
    batch = pa.record_batch({"text": pa.array(["x" * 1000] * 100, pa.string_view())})[:1]
    pieces, size = frames.pack(batch)
    assert size < 2000 and frames.unpack(frames.join(pieces)) == batch


STEPS = {
    "filter": lambda flow: flow.filter(lambda row: row["k"] % 3),
    "key": lambda flow: flow.map_batches(lambda batch: batch, key="k"),
    "where": lambda flow: flow.where("k % 3 = 0"),
    "sort": lambda flow: flow.sort("k", descending=True),
    "join": lambda flow: flow.join(flow, "k"),
    "distinct": lambda flow: flow.distinct(),
    "dicts": lambda flow: flow.map(dict),
}


@pytest.mark.parametrize("step", STEPS)
def test_steps_give_the_same_rows(step):
    got, expected = (batches.rows(STEPS[step](hws.Topology().items(table)).collect()) for table in (TABLE, PLAIN))
    assert got and sorted(got, key=lambda row: row["k"]) == sorted(expected, key=lambda row: row["k"])


@pytest.mark.parametrize("step", [lambda flow: flow, STEPS["filter"], STEPS["dicts"]])
@pytest.mark.parametrize("count", [0, 10, ROWS])
def test_writers_give_the_same_files(step, count):
    for name, table in (("views", TABLE), ("plain", PLAIN)):
        job = hws.Topology()
        flow = step(job.items(table[:count]))
        for end in ("csv", "jsonl", "parquet", "arrow"):
            flow.write(f"{name}.{end}")
        if step is not STEPS["filter"]:
            flow.write(f"{name}-ordered.parquet", index="k")
        flow.write(f"{name}-parts", use="jsonl", partition_by="category")
        run_topology(job)
    for end in ("csv", "jsonl"):
        assert Path(f"views.{end}").read_bytes() == Path(f"plain.{end}").read_bytes()
    for path in Path().glob("views*.parquet"):
        assert batches.rows(pq.read_table(path)) == batches.rows(pq.read_table(path.name.replace("views", "plain")))
    got, expected = (batches.rows(pa.ipc.open_file(f"{name}.arrow").read_all()) for name in ("views", "plain"))
    assert got == expected
    got, expected = (
        [it.read_text() for it in sorted(Path(f"{name}-parts").glob("*/*"))] for name in ("views", "plain")
    )
    assert got == expected
