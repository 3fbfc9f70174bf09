"""Runs of table steps as one query, and Parquet that DuckDB scans."""

import itertools
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_jobs import Collect, as_table, assert_same, in_duckdb, run

import hws
from hws.filters.tables import sql
from hws.io.parquet import scanning
from hws.io.parquet.reader import ParquetReader
from hws.migrations.reading import CountedItems
from hws.scheduler.plan.file_scan import scan_files
from hws.testing import run_topology
from hws.topology.load import make_graph

ROWS = pa.table(
    {
        "n": range(600),
        "k": pa.array([f"k{n % 7}" for n in range(600)], pa.large_string()),
        "x": [float("nan") if n == 77 else n % 10 / 2 for n in range(600)],
        "at": pa.array(range(600), pa.timestamp("ms", "Asia/Tokyo")),
    }
)


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    """The queries in which DuckDB has read a file."""
    found, run_on_file = [], sql.run_on_file
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(scanning, "_LEAST_ROWS", 0)
    monkeypatch.setattr(sql, "run_on_file", lambda query, *more: found.append(query) or run_on_file(query, *more))
    pq.write_table(ROWS, "it's.parquet", row_group_size=50)
    return found


def collected(job, flow, **options):
    job.filter("collect", Collect)
    job.stream(flow, "collect")
    return as_table(run(job, **options))


JOBS = [
    (lambda rows: rows.where("x > 100").select("n", "at"), 'select n, "at" from t where x > 100'),
    (
        lambda rows: rows.select("*", y="n // 100").where("y < 4").group_by("k", "y", s="sum(n)", v="stddev(n)"),
        "select k, n // 100 as y, sum(n) as s, stddev(n) as v from t where y < 4 group by all",
    ),
    (lambda rows: rows.group_by(most="max(x)", n="count(*)"), "select max(x) as most, count(*) as n from t"),
    (lambda rows: rows.sort("x", descending=True, limit=4), "from t order by x desc, n limit 4"),
]


@pytest.mark.parametrize(("make", "query"), JOBS)
def test_one_query_reads_and_computes_and_resumes(make, query, scans, monkeypatch):
    monkeypatch.setattr(scanning, "_DELIVERED_BYTES", 1)
    monkeypatch.setattr(scanning, "_SUMMED_BYTES", 3000)
    job = hws.Topology()
    got = collected(job, make(job.read("it's.parquet")), ranks=2, checkpoints=Path("saved"))
    assert_same(got, in_duckdb(query, t=ROWS))
    assert scans
    assert all(got.schema.field(name).type == ROWS[name].type for name in {"k", "at"} & set(got.schema.names))


def test_a_plain_reader_and_a_scan_go_on_from_each_others_positions(monkeypatch):
    """As after an upgrade, or under another budget."""
    monkeypatch.setattr(scanning.ScanningReader, "item_bytes", 200)
    monkeypatch.setattr(scanning, "_DELIVERED_BYTES", 1)
    leaves, turns = scanning.ScanningReader._leaves_to_scan, itertools.cycle([False, True])
    monkeypatch.setattr(scanning.ScanningReader, "_leaves_to_scan", lambda *given: leaves(*given) * next(turns))
    job = hws.Topology()
    got = collected(job, job.read("it's.parquet").where("n % 3 > 0").select("n"), checkpoints=Path("saved"))
    assert got["n"].to_pylist() == [n for n in range(600) if n % 3]


def test_a_scan_goes_on_after_the_batches_that_hws_0_2_had_delivered(scans, monkeypatch):
    monkeypatch.setattr(scanning.ScanningReader, "item_bytes", 32)
    (plain := ParquetReader("it's.parquet")).item_bytes = 32
    done = sum(len(item.data) for item in itertools.islice(plain.generate(), 3))
    position = CountedItems.__new__(CountedItems, 0, 3, 0)
    position.in_text_order = position.by_version_1 = False
    monkeypatch.setattr(scanning.ScanningReader, "position", position)
    job = hws.Topology()
    got = collected(job, job.read("it's.parquet").where("n % 3 > 0"))
    assert scans and got["n"].to_pylist() == [n for n in range(done, 600) if n % 3]


def test_the_rows_that_were_scanned_are_counted_and_every_step_is_reported():
    job = hws.Topology()
    job.read("it's.parquet").where("x < 1", name="few").group_by(n="count(*)").write("out.csv")
    counters = run_topology(job, ranks=2).counters
    assert counters["streams"]["read -> few.in"]["records"] == 600
    assert {"few", "group_by"} <= set(counters["filters"])


def test_an_error_names_the_step_that_has_it(scans):
    job = hws.Topology()
    rows = job.read("it's.parquet").where("n > 0", name="first").where("k::int > 0", name="wrong")
    rows.group_by(n="count(*)").write("out.csv")
    with pytest.raises(hws.JobError, match=r'filter "wrong" \(.*test_fused.py:\d+\).*Could not convert'):
        run_topology(job)
    assert len(scans) == 1


@pytest.mark.parametrize(("key", "total"), [("k::int", "count(*)"), ("k", "sum(k::int)")])
def test_an_error_in_partial_totals_names_the_group_by(key, total):
    job = hws.Topology()
    job.read("it's.parquet").where("n > 0").group_by(key, total=total).write("out.csv")
    with pytest.raises(hws.JobError, match=r'(?s)^filter "group_by" \(.*Could not convert'):
        run_topology(job, ranks=2)


def test_a_condition_guards_the_steps_after_it():
    job = hws.Topology()
    rows = job.read("it's.parquet").where("n % 1000 < 100 + 0 * x", name="small").where("n::tinyint > 97")
    assert collected(job, rows.select("n"))["n"].to_pylist() == [98, 99]


def test_an_expression_is_not_taken_for_the_column_that_it_once_named():
    job = hws.Topology()
    rows = job.items([{"a": 1, "b": 2, "(a + b)": 0}]).select(c="a + b")
    assert collected(job, rows).to_pylist() == [{"c": 3}]


def test_checksums_are_still_verified(scans):
    pq.write_table(ROWS, "sums.parquet", write_page_checksum=True, compression="none", use_dictionary=False)
    data = Path("sums.parquet").read_bytes()
    Path("sums.parquet").write_bytes(data.replace((300).to_bytes(8, "little"), bytes(8), 1))
    job = hws.Topology()
    job.read("sums.parquet").group_by(total="sum(n)").write("out.csv")
    with pytest.raises(hws.JobError, match="CRC"):
        run_topology(job)
    assert not scans


def test_a_step_inside_a_run_takes_no_new_consumer():
    job = hws.Topology()
    job.read("it's.parquet").where("x < 1", name="few").group_by(n="count(*)").write("out.csv")
    running = scan_files(make_graph(job.document, {}, "job.py"), [0])
    job.write("few", "more.csv")
    with pytest.raises(hws.TopologyError, match='"few" computes only what the steps after it need'):
        scan_files(make_graph(job.document, {}, "job.py"), [0], earlier=running)


def test_a_join_that_a_later_condition_has_narrowed_takes_no_new_consumer():
    job = hws.Topology()
    job.read("it's.parquet").join(job.read("it's.parquet"), "n", name="pairs").where("x < 1").write("out.csv")
    running = scan_files(make_graph(job.document, {}, "job.py"), [0])
    job.write("pairs", "more.csv")
    with pytest.raises(hws.TopologyError, match='"pairs" computes only what the steps after it need'):
        scan_files(make_graph(job.document, {}, "job.py"), [0], earlier=running)


@pytest.mark.parametrize("how", ["inner", "semi", "left", "right"])
def test_a_scan_leaves_out_the_rows_that_a_join_has_no_partner_for(how, scans, monkeypatch):
    monkeypatch.setattr("hws.scheduler.plan.joins._SMALL_BYTES", 0)
    monkeypatch.setattr(scanning, "_DELIVERED_BYTES", 2000)
    few = pa.table({"m": pa.array([3, 3, None, 590, 700], pa.int16())})
    pq.write_table(many := pa.table({"n": [n % 600 for n in range(30_000)]}), "many.parquet", row_group_size=200)
    pq.write_table(few, "few.parquet")
    job = hws.Topology()
    rows = job.read("many.parquet").join(job.read("few.parquet").where("m is distinct from 0"), "n", how, right_on="m")
    got = collected(job, rows.group_by(count="count(*)"), ranks=3)
    assert_same(got, in_duckdb(f"select count(*) as count from many {how} join few on n = m", many=many, few=few))
    assert any("semi join" in query for query in scans) == (how in ("inner", "semi"))


def test_a_kept_footer_does_not_outlive_its_file(monkeypatch):
    monkeypatch.setattr(scanning, "_LARGE_BYTES", 0)
    monkeypatch.setattr(scanning, "_SETTLED_NS", -1)
    for count in 10, 500:
        pq.write_table(ROWS[:count], "it's.parquet")
        os.utime("it's.parquet", (0, 0))
        job = hws.Topology()
        assert collected(job, job.read("it's.parquet").group_by(n="max(n)"))["n"].to_pylist() == [count - 1]
