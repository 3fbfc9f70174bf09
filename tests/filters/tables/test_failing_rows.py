"""Whether a bad value fails a job depends on the job's steps alone, and not on the way that its rows take."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.testing import run_topology

ROWS = 3000
#: As for a small job and for a large one: the ranks, the rows in a row group, and the thresholds.
WAYS = [
    (1, ROWS, {}),
    (
        2,
        100,
        {
            "hws.io.parquet.scanning._LEAST_ROWS": 0,
            "hws.io.parquet.scanning._DELIVERED_BYTES": 2000,
            "hws.scheduler.plan.joins._SMALL_BYTES": 0,
            "hws.filters.tables.join_exchange._FRAME_BYTES": 0,
        },
    ),
]
BAD, UNEQUAL = "Could not convert string 'x'", "the keys can never be equal"


def converted(rows):
    return rows.select("k", v="s::int")


#: The count of rows, or the error. One row of `many` has an "x" in `s`, and its key is not among the `few`.
JOBS = {
    "no partner": (lambda many, few: converted(many).join(few, "k").where("v > 0"), BAD),
    "no partner, in a condition": (lambda many, few: many.where("s::int > 0").join(few, "k"), BAD),
    "no partner, by comparison": (lambda many, few: many.where("s = 1").join(few, "k"), BAD),
    "unused": (lambda many, few: converted(many), BAD),
    "unused later": (lambda many, few: converted(many).select("k", w="v").group_by("k", n="count(*)"), BAD),
    "beyond a limit": (lambda many, few: converted(many).sort("k", limit=2).where("v > 0"), BAD),
    "in a later part of a sort's key": (lambda many, few: many.sort("k", "s::int", limit=2), BAD),
    "before a later condition that can fail": (lambda many, few: converted(many).where("k + k < 9 and v > 0"), BAD),
    "first of two": (lambda many, few: many.where("s::int > 0 and k + k < 9"), BAD),
    "second of two": (lambda many, few: many.where("k + k < 9 and s::int > 0"), 5),
    "beside a safe condition": (lambda many, few: many.where("s::int > 0 and k < 5"), 5),
    "before a safe condition": (lambda many, few: converted(many).where("k < 5").where("v > 0"), 5),
    "before a join and that": (lambda many, few: converted(many).join(few, "k").where("k < 3 and v > 0"), 2),
    "in a join's condition": (lambda many, few: many.join(few, "k", where="s::int > 0"), 3),
    "in a left join's": (lambda many, few: few.join(many, "k", "left", where="s::int > 0"), 3),
    "in a semi join's": (lambda many, few: many.join(few, "k", "semi", where="s::int > 0"), 3),
    "before a sort": (lambda many, few: converted(many).sort("k").where("k < 5"), 5),
    "in a sort's key": (lambda many, few: many.sort("s::int").where("k < 5"), BAD),
    "before unknown columns": (lambda many, few: converted(many).join(few.map(dict), "k").where("k < 5"), BAD),
    "after those": (lambda many, few: converted(many.join(few.map(dict), "k", "left")).where("k < 5"), BAD),
    "for one of several partners": (
        lambda many, few: few.join(many.where("k > 2993").select("s", k="1"), "k", "semi", where="(s || k)::int > 0"),
        "Could not convert string 'x1'",
    ),
    "part of a key": (lambda many, few: many.join(few.select(k="-k", s="k"), ["k", "s"]), UNEQUAL),
    "part of a sieved key": (lambda many, few: few.select(k="-k", t="k").join(many, ["k", "t"], "left"), UNEQUAL),
    "nested keys": (lambda many, few: many.select(k="[s]").join(few.select(k="{a: k}"), "k"), UNEQUAL),
}


@pytest.mark.parametrize(("ranks", "group_rows", "thresholds"), WAYS, ids=["small", "large"])
@pytest.mark.parametrize(("make", "expected"), JOBS.values(), ids=JOBS)
def test_one_outcome(make, expected, ranks, group_rows, thresholds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in thresholds.items():
        monkeypatch.setattr(name, value)
    keys = np.arange(ROWS)
    many = {"k": keys, "s": np.where(keys == ROWS - 5, "x", "1"), "t": pa.array(keys.astype(str), mask=keys % 10 < 5)}
    pq.write_table(pa.table(many), "many.parquet", row_group_size=group_rows)
    pq.write_table(pa.table({"k": [1, 2, 3]}), "few.parquet")
    job = hws.Topology()
    make(job.read("many.parquet"), job.read("few.parquet")).group_by(n="count(*)").write("out.parquet")
    if isinstance(expected, str):
        with pytest.raises((hws.JobError, hws.TopologyError), match=expected):
            run_topology(job, ranks=ranks)
    else:
        run_topology(job, ranks=ranks)
        assert pq.read_table("out.parquet")["n"].to_pylist() == [expected]


def test_a_late_key_of_another_kind_finds_its_partner(monkeypatch):
    monkeypatch.setattr("hws.filters.record_join.CHECK_EVERY", 3)
    topology = hws.Topology()
    topology.filter("join", "hws.filters:Join")
    inputs = {"join.left": [*((number,) for number in range(9)), ("a",)], "join.right": [*[("b",)] * 9, ("a",)]}
    assert run_topology(topology, inputs=inputs, outputs=["join"]).outputs["join"] == [("a", ("a",), ("a",))]
