import csv
import logging
import math
import random
import runpy
import sqlite3
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from launching import ROOT

import hws
from hws.batches import rows
from hws.filters import Apply, Histogram, Join, ReduceByKey, SumByKey, TopK


def output_of(instance, records=(), batches=()):
    output = []
    instance.send = output.append
    instance.send_batch = lambda batch: output.extend(rows(batch))
    instance.log = logging.getLogger("test")
    for record in records:
        instance.process("in", record)
    for batch in batches:
        instance.process_batch("in", batch)
    instance.finish()
    return output


def test_importing_filters_loads_nothing_heavy():
    code = "import sys; from hws.filters import Apply, CountWords, Join, SumByKey, TopK; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    assert not {"numpy", "numba", "pyarrow"} & set(loaded.split())


def test_apply():
    assert output_of(Apply(lambda n, by: n * by if n else None, {"by": 2}), [0, 1], [np.array([2])]) == [2, 4]
    assert output_of(Apply(str.split, many=True), ["a b", ""]) == ["a", "b"]
    assert output_of(Apply("numpy:cumsum", batches=True), batches=[np.arange(4)]) == [0, 1, 3, 6]


@pytest.mark.parametrize("values", [[1, -7, None], [2**62, 5], [0.5, -2.25, None], [True, False]])
@pytest.mark.parametrize("key", ["a", ["a", "b"]])
def test_sums_of_rows_and_of_batches_are_exact(key, values):
    rng = random.Random(1)
    table = [{"a": rng.choice(["x", "y", None]), "b": rng.randrange(3), "v": rng.choice(values)} for _ in range(300)]
    names = [key] if isinstance(key, str) else key
    expected = Counter()
    for row in table:
        expected[tuple(row[name] for name in names)] += row["v"] or 0
    sums = output_of(SumByKey(key, "v"), table[:50], [pa.RecordBatch.from_pylist(table[50:])])
    assert {tuple(row[name] for name in names): row["v"] for row in sums} == expected
    assert len(sums) == len(expected)


def test_sums_of_arrays():
    assert output_of(SumByKey(), batches=[np.array([[1, 200], [2, 3], [1, 200]], np.uint8)]) == [
        (1, 400),
        (2, 3),
    ]
    vectors = np.array([("a", [1, 2]), ("a", [3, 4])], [("k", "U1"), ("v", "i1", 2)])
    assert output_of(SumByKey(), batches=[vectors])[0][1].tolist() == [4, 6]


def test_nan_is_one_key_and_text_is_no_number():
    [(key, total)] = output_of(SumByKey(), [(float("nan"), 1), (float("nan"), 2)], [np.array([[np.nan, 4]])])
    assert math.isnan(key)
    assert total == 7
    with pytest.raises(hws.InputError, match="not a number"):
        output_of(SumByKey(), [("a", "1"), ("a", "2")])


def test_reduce():
    shared = [1]
    assert output_of(ReduceByKey("operator:iadd"), [("a", shared), ("b", shared), ("a", [2])]) == [
        ("a", [1, 2]),
        ("b", [1]),
    ]
    assert output_of(ReduceByKey("math:gcd"), [("a", 12), ("a", None), ("a", 18)]) == [("a", 6)]


@pytest.mark.parametrize("smallest", [False, True])
@pytest.mark.parametrize("k", [1, 20, 5000])
def test_top_k_in_two_stages_equals_sorting(k, smallest):
    rng = random.Random(k)
    table = [{"id": n, "score": rng.choice([None, math.nan, *range(40)])} for n in range(4000)]
    scored = [row for row in table if row["score"] in range(40)]
    expected = sorted(scored, key=lambda row: row["score"], reverse=not smallest)[:k]
    rng.shuffle(table)
    first = output_of(TopK(k, "score", smallest), table[:3000])
    second = output_of(TopK(k, "score", smallest), batches=[pa.RecordBatch.from_pylist(table[3000:])])
    assert output_of(TopK(k, "score", smallest), second + first) == expected


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("seed", range(10))
def test_join_equals_sql_in_any_order(how, seed):
    rng = random.Random(seed)
    sides = {side: [(rng.choice([None, *range(9)]), n) for n in range(rng.randrange(15))] for side in Join.inputs}
    database = sqlite3.connect(":memory:")
    for side, records in sides.items():
        database.execute(f"create table {side}_side (k, n)")
        database.executemany(f"insert into {side}_side values (?, ?)", records)
    select = "select left_side.n, right_side.n from {}_side left join {}_side using (k)"
    lefts, rights = (set(database.execute(select.format(*order))) for order in (Join.inputs, Join.inputs[::-1]))
    database.close()
    expected = {"inner": lefts & rights, "left": lefts, "right": rights, "outer": lefts | rights}[how]
    join, output = Join(how=how), []
    join.send = output.append
    while sides:
        side = rng.choice(list(sides))
        if sides[side]:
            join.process(side, sides[side].pop())
        else:
            del sides[side]
            join.on_input_halt(side)
    assert Counter((left and left[1], right and right[1]) for _, left, right in output) == Counter(expected)


def test_histogram_equals_numpy_and_accounts_for_the_rest(caplog):
    values = np.append(np.random.default_rng(1).normal(size=9000), [-1, 0, 1])
    bins = output_of(Histogram(4, [-1, 1]), [*values[:5000].tolist(), None, math.nan], [values[5000:]])
    inside = np.histogram(values, 4, (-1, 1))[0]
    assert [row["count"] for row in bins] == [sum(values < -1), *inside, sum(values > 1)]
    assert [row["low"] for row in bins] == [-math.inf, -1, -0.5, 0, 0.5, 1]
    assert "2 values" in caplog.text
    with pytest.raises(hws.InputError, match="not a number"):
        output_of(Histogram([0, 1], field="v"), batches=[pa.record_batch({"v": ["1"]})])


def snippet(section, language):
    page = (ROOT / "docs/reference/library.md").read_text().partition(f"\n## {section}\n")[2]
    return page.partition(f"```{language}\n")[2].partition("```")[0]


def test_the_documented_keyed_filter(job):
    largest = runpy.run_path(str(job.write("largest.py", snippet("A keyed filter of your own", "python"))))["Largest"]
    records = [{"k": key, "v": value} for value, key in enumerate([1, math.nan, 1.0, float("nan"), "a"])]
    assert str(output_of(largest("k", "v"), records)) == "[(1, 2), (nan, 3), ('a', 4)]"


def test_the_documented_kernel(job):
    assert runpy.run_path(str(job.write("rise.py", snippet("Kernels", "python"))))["longest_rise"](np.arange(4)) == 3


@pytest.mark.parametrize("ranks", [None, 3])
def test_filters_wired_as_documented(job, ranks):
    sales = np.random.default_rng(2).integers([50, 10], size=(3000, 2)).tolist()
    job.write("shops.csv", "shop,town\n" + "".join(f"{shop},t{shop % 7}\n" for shop in range(40)))
    job.write("sales.csv", "shop,sold\n" + "".join(f"{shop},{sold}\n" for shop, sold in sales))
    job.run(job.write("wired.toml", snippet("Filters", "toml")), ranks=ranks)
    towns = Counter()
    for shop, sold in sales:
        towns[f"t{shop % 7}"] += sold * (shop < 40)
    assert [(town, int(sold)) for town, sold in csv.reader(job.lines("best.csv")[1:])] == towns.most_common(3)
