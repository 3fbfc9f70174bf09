"""The quick ways to read give what the slow ones give: skipped row groups, Arrow's JSON, cuts, and shared archives."""

import csv
import datetime
import decimal
import gzip
import json
import os
import random
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
import hws.testing
from hws.io import FileReader
from hws.io.csv.reader import CsvReader
from hws.io.jsonl import json_blocks
from hws.migrations.reading import CountedItems

SEEDS = range(int(os.environ.get("HWS_TEST_SEEDS", 3)))
NAN = float("nan")
VALUES = {
    "i": [-3, 0, 1, 2, 2**40],
    "f": [-1.5, -0.0, 0.1, 2.0, NAN],
    "s": ["", "Z", "a", "é", "😀"],
    "d": [datetime.date(2024, 1, day) for day in range(1, 6)],
    "m": [decimal.Decimal(text) for text in ("-1.50", "0.00", "0.10", "2.00", "9.99")],
}


@pytest.mark.parametrize("seed", SEEDS)
def test_no_row_that_passes_is_skipped(files, seed):
    rng, rows = random.Random(seed), []
    for part in range(3):
        groups = [{name: rng.choices([*values, None], k=2) for name, values in VALUES.items()} for _ in range(4)]
        own = [{name: rng.choice(few) for name, few in group.items()} for group in groups for _ in range(3)]
        Path(f"t/p={part}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(own), f"t/p={part}/a.parquet", row_group_size=3)
        rows += [{**row, "p": part, "at": at} for at, row in enumerate(own, len(rows))]
    everything, database, fewest = pa.Table.from_pylist(rows), duckdb.connect(), len(rows)
    database.from_arrow(everything).create("t")
    for _ in range(12):
        name, operator = rng.choice([*VALUES, "p"]), rng.choice(["=", "!=", "<", "<=", ">", ">=", "in"])
        values = rng.choices(VALUES.get(name, [0, 1.5, 2]), k=2 if operator == "in" else 1)
        passing = database.execute(
            f'select "at" from t where {name} {operator} ({", ".join("?" * len(values))})', values
        )
        test = [name, operator, values if operator == "in" else values[0]]
        found = files.read("t", rng.randint(1, 4), skip_unless=[test], index="at", batch_rows=rng.choice([None, 2]))
        assert {row["at"] for row in found} >= {at for (at,) in passing.fetchall()}
        assert repr(found) == repr([rows[row["at"]] for row in found])
        fewest = min(fewest, len(found))
    assert fewest < len(rows)


def test_instances_share_the_row_groups_that_are_left(files):
    pq.write_table(pa.table({"n": range(1000), "m": range(1000)}), "a.parquet", row_group_size=50)
    readers = files.readers("a.parquet", 2, skip_unless=[["N", ">=", 800]], columns=["m"])
    shares = [[row["m"] for row in files.rows_of(reader.generate())] for reader in readers]
    assert shares == [list(range(800, 900)), list(range(900, 1000))]
    assert files.read("a.parquet", 2, skip_unless=[["n", "<", 0]]) == []


def test_a_version_1_position_counts_small_parquet_items(files):
    pq.write_table(pa.table({"n": pa.array([7] * 100), "m": range(100)}), "a.parquet", use_dictionary=False)
    (reader,) = files.readers("a.parquet", limits={"item_bytes": 200})
    reader.restore_state((CountedItems.__new__(CountedItems, 0, 2, 0), False))
    step = 200 // reader.planned.layout.files["a.parquet"].row_bytes
    assert [row["m"] for row in files.rows_of(reader.generate())] == list(range(2 * step, 100))


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl", "a.arrow", "a.npy", "a.h5"])
def test_batch_rows_and_the_place_of_a_record(files, name):
    files.write(name, pa.record_batch({"n": range(250), "x": np.arange(250) + 0.5}))
    readers = files.readers(name, 2, batch_rows=40, batches=True, limits={"item_bytes": 300})
    for reader in readers:
        sizes = []
        for item in reader.generate():
            sizes.append(len(item.data))
            n = files.rows_of([item])[-1]["n"]
            lines = {"a.csv": f"a.csv, line {n + 2}", "a.jsonl": f"a.jsonl, line {n + 1}"}
            assert reader.place_of_record(sizes[-1] - 1) == lines.get(name, f"{name}: row {n} (counting from 0)")
        assert set(sizes[:-1]) == {40}
    assert n == 249


JSON_VALUES = {
    "i": ["1", "-0", "null", "9007199254740993", "1.0", "1e2", "9223372036854775808", '"1"', "true"],
    "f": ["0.1", "3", "-0", "-0.0", "1e308", "1e999", "NaN", "-Infinity", "Inf", "-NaN", "9007199254740993", "5e-324"],
    "s": ['"a"', '"2024-01-01"', '"\\u00e9\\n"', '"\\ud83d\\ude00"', '"\\udc00"', '"\\u0000"', '"\t"', "1", "null"],
    "l": ["[1]", "[]", "[null]", "null", "[1.5]", "[[1]]", "1"],
    "o": ['{"a": [0.5], "b": "x"}', "{}", "null", '{"b": null, "a": [null, 2]}', '{"c": 1}', "[]"],
    "n": ["null", "null", "1", "[]"],
}


@pytest.mark.parametrize("seed", SEEDS)
def test_arrow_parses_json_as_python_does(files, monkeypatch, seed):
    def outcome(**options):
        try:
            return repr(
                [(it.data.schema, it.data.to_pylist()) for it in files.items("a.jsonl", batches=True, **options)]
            )
        except hws.InputError as error:
            return str(error)

    def line(**odd):
        return "{" + ", ".join(f'"{key}": {odd.get(key, values[0])}' for key, values in JSON_VALUES.items()) + "}"

    rng = random.Random(seed)
    odd_lines = [line(**{key: value}) for key, values in JSON_VALUES.items() for value in values]
    odd_lines += [
        "",
        " ",
        "{}",
        "{} {}",
        '{"i":\n1}',
        '{"i": 1, "i": 2}',
        '{"new": 1}',
        "null",
        line() + "\r",
        '{"i": 1,}',
    ]
    for odd in rng.sample(odd_lines, 20):
        Path("a.jsonl").write_text("\n".join([line()] * 8 + [odd, line()]), "utf-8")
        options = rng.choice([{}, {"columns": ["s", "F", "l"]}, {"types": {"i": "int32", "f": "float", "s": "string"}}])
        options |= {"limits": {"item_bytes": 300, "sample_bytes": rng.choice([300, 3000])}}
        quick = outcome(**options)
        with monkeypatch.context() as patch:
            patch.setattr(json_blocks, "can_parse", lambda *_: False)
            assert quick == outcome(**options)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("output", "keys"), [("b.parquet", "ifslon"), ("b.csv", "ifsn"), ("b.csv", "islo")])
def test_json_lines_are_copied_as_if_record_by_record(files, monkeypatch, output, keys, seed):
    def outcome(ranks, **options):
        job = hws.Topology("copy")
        job.read("a.jsonl", **options).write(output)
        try:
            hws.testing.run_topology(job, ranks=ranks)
        except hws.JobError:
            return "refused"
        return Path(output).read_text() if output == "b.csv" else repr([*pq.read_table(output).to_pylist()])

    def line(**odd):
        pairs = {key: JSON_VALUES[key][0] for key in keys} | odd
        return "{" + ", ".join(f'"{key}": {value}' for key, value in pairs.items()) + "}\n"

    rng, tables, parse = random.Random(seed), [], json_blocks.parse
    monkeypatch.setattr(FileReader, "item_bytes", 300)
    monkeypatch.setattr(json_blocks, "parse", lambda *given: tables.append(parse(*given)) or tables[-1])
    for key in rng.sample(keys, 2):
        odd = [line(**{key: rng.choice(JSON_VALUES[key])}), rng.choice(["{}\n", line(new="1"), '{"f": 3, "i": 2}\n'])]
        Path("a.jsonl").write_text("".join(rng.sample([line()] * 40 + odd, 42)), "utf-8")
        assert outcome(rng.randint(1, 3)) == outcome(1, batches=False)
    assert any(tables)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.csv.gz"])
def test_a_wide_table_has_larger_items_than_a_position_of_0_2_counts(files, name):
    rows = [{f"c{at}": 1000 + n for at in range(100)} for n in range(30)]
    first, second = files.readers(files.write(name, rows), 2, batches=True, limits={"item_bytes": 1600})
    larger = len(next(first.generate()).data)
    first.position = files.position_of_0_2(item=1)
    rest = files.rows_of([*first.generate(), *second.generate()])
    assert 1 <= len(rows) - len(rest) <= larger / 2 and rest == rows[-len(rest) :]


@pytest.mark.parametrize("seed", SEEDS)
def test_lines_that_are_alike_are_parsed_as_python_does(seed):
    rng, parsed = random.Random(seed), 0
    schema = pa.schema({"i": pa.int64(), "f": pa.float64(), "s": pa.string(), "b": pa.bool_()})
    lines = ['{"i": 10, "f": -0.5, "s": "a,b", "b": true}', '{"i": null, "f": 1e3, "s": "", "b": null}']
    for _ in range(600):
        letters = list("".join(f"{line}\n" for line in rng.choices(lines, k=3)))
        for at in rng.choices(range(len(letters)), k=rng.randrange(3)):
            letters[at] = rng.choice(["", letters[at]]) + rng.choice(["", *'"0.e+-x,: \n\t}é'])
        text = "".join(letters)
        if table := json_blocks.parse_alike(bytearray(text.encode()), schema, True):
            rows = [json.loads(line) for line in text.split("\n")[:-1]]
            assert table.to_pylist() == [{key: row.get(key) for key in schema.names} for row in rows]
            parsed += 1
    assert parsed > 150


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pieces", [["a", "b "], ["a", ",", '"', "\n", "x,1\n", " "]])
def test_csv_is_cut_between_rows_wherever_it_is_looked_at(files, monkeypatch, pieces, seed):
    rng = random.Random(seed)
    rows = [{"text": "t" + "".join(rng.choices(pieces, k=rng.randrange(5))) + "t", "n": n} for n in range(1500)]
    with open("a.csv", "w", newline="") as file:
        csv.writer(file, lineterminator=rng.choice(["\n", "\r\n"])).writerows([("text", "n"), *map(dict.values, rows)])
    monkeypatch.delattr(CsvReader, "_cuts_by_walking")
    assert files.read("a.csv", 7, quote='"' if '"' in pieces else None, limits={"item_bytes": 1000}) == rows


def test_a_cut_inside_a_value_that_looks_like_rows_is_noticed(files):
    value = "start\n" + "x,1\n" * 3000 + "end"
    Path("a.csv").write_text(f'text,n\na,1\n"{value}",2\n')
    with pytest.raises(hws.InputError, match=r"line 3: .* set quote"):
        files.read("a.csv", 2, limits={"item_bytes": 1000})
    assert files.read("a.csv", 2, quote='"', limits={"item_bytes": 1000})[1] == {"text": value, "n": 2}


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.zst", "a.csv.bz2"])
def test_instances_share_one_archive(files, name):
    rows = [{"n": n, "text": f"a\n{n * 7919 % 1000}"} for n in range(3000)]
    files.write(name, rows)
    readers = files.readers(name, 3, index="at", batches=True, limits={"item_bytes": 2000})
    shares = [files.rows_of(reader.generate()) for reader in readers]
    assert [row for share in shares for row in share] == [{**row, "at": row["n"]} for row in rows]
    assert min(map(len, shares)) > 700


def test_a_shared_archive_names_the_line_of_a_fault(files):
    Path("a.jsonl.gz").write_bytes(gzip.compress(b"".join(b'{"n": %d}\n' % n for n in range(2000)) + b"{\n"))
    with pytest.raises(hws.InputError, match="line 2001:"):
        files.read("a.jsonl.gz", 3, limits={"item_bytes": 1000})


def test_types_take_decimals(files):
    Path("a.csv").write_text("price;n\n0,10;1\n12345678901234567,89;2\n;3\n")
    Path("a.jsonl").write_text('{"price": 0.1}\n{"price": "12345678901234567.89"}\n{}\n')
    expected = [decimal.Decimal("0.10"), decimal.Decimal("12345678901234567.89"), None]
    for name in ("a.csv", "a.jsonl"):
        (item,) = files.items(name, types={"price": "decimal(20, 2)"}, batches=True)
        assert item.data["price"].equals(pa.array(expected, pa.decimal128(20, 2)))
        with pytest.raises(hws.InputError, match=r"line [23]"):
            files.read(name, types={"price": "decimal(20, 1)"})
    Path("b.jsonl").write_text('{"price": 12345678901234567.89}\n')
    assert files.read("b.jsonl", types={"price": "decimal(20, 2)"}) == [{"price": expected[1]}]
