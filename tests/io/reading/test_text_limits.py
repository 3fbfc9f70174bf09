"""What the text readers refuse, and what the text writers must not lose."""

import datetime
import decimal
import gzip
import json
import pickle
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hws import InputError
from hws.io.endless.follow import FollowReader


def fed(name, **options):
    """The records of a stream of the file's lines, and its faults."""
    parser, records, faults = FollowReader(name, **options).new_parser(name), [], []
    for line in Path(name).read_bytes().splitlines(keepends=True):
        records += parser.feed(line, faults.append)
        parser = pickle.loads(pickle.dumps(parser))
    return records, faults


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.txt", {}), ("a.txt.gz", {}), ("a.txt", {"blocks": True}), ("a.csv", {}), ("a.csv.gz", {}), ("a.jsonl", {})],
)
def test_a_line_past_the_limit_is_refused(files, name, options):
    def read(length):
        data = b'"a"\n"b"\n"' + b"x" * (length - 2) + b'"\n"c"\n'
        Path(name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
        return files.read(name, 2, longest_line=1000, **options)

    assert read(1000)
    with pytest.raises(InputError, match=f"{name}, line 3: .*longer than 1000 bytes.*`longest_line`"):
        read(1001)


def test_blocks_of_words_limit_only_a_word(files):
    Path("a.txt").write_text("word " * 1000)
    assert sum(map(len, files.read("a.txt", 2, blocks="words", longest_line=50))) == 5000


@pytest.mark.parametrize(("batches", "deepest"), [(False, 256), (True, 60)])
def test_json_nested_too_deep_is_refused(files, batches, deepest):
    Path("a.jsonl").write_text('{"a":' * deepest + '"[[["' + "}" * deepest + "\n")
    items = files.items("a.jsonl", batches=batches)
    assert files.rows_of(pickle.loads(pickle.dumps(items))) == fed("a.jsonl", batches=batches)[0]
    if batches:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), items[0].data.schema) as stream:
            stream.write(items[0].data)
        assert len(pa.ipc.open_stream(sink.getvalue()).read_all()) == 1
    for depth in (deepest + 1, 100_000):
        Path("a.jsonl").write_text("\n" + "[" * depth + "]" * depth + "\n")
        with pytest.raises(InputError, match=f"a.jsonl, line 2: .*too deep, over {deepest}"):
            files.read("a.jsonl", batches=batches)
        assert "line 2: the JSON is nested too deep" in fed("a.jsonl", batches=batches)[1][0]


@pytest.mark.parametrize("at", [0, 2])
def test_a_stray_word_in_json_is_named(files, at):
    values = [9.5, 10.5]
    values.insert(at, "n.d.")
    Path("a.jsonl").write_text("".join(json.dumps({"v": value}) + "\n" for value in values))
    with pytest.raises(InputError, match=f"line {at + 1}: 'n.d.'.*`missing`.*`types`"):
        files.read("a.jsonl", batches=True)
    assert f"line {at + 1}: 'n.d.'" in fed("a.jsonl", batches=True)[1][0]
    rows = [{"v": None if value == "n.d." else value} for value in values]
    assert files.read("a.jsonl", batches=True, missing=["n.d."]) == rows
    assert fed("a.jsonl", batches=True, missing=["n.d."]) == (rows, [])


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.csv.gz"])
def test_a_binary_file_is_refused_as_such(files, name):
    data = b"PK\x03\x04" + bytes(range(256)) * 50
    Path(name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(InputError, match=f"{name}: .*not text.*zip"):
        files.read(name, 3)
    if not name.endswith("gz"):
        with pytest.raises(InputError, match=f"{name}: .*not text.*zip"):
            fed(name)


THIRD = np.longdouble(1) / 3


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (THIRD, str(THIRD)),
        (np.array([THIRD]), str(THIRD)),
        (decimal.Decimal("0.1234567890123456789012"), "0.1234567890123456789012"),
        (np.datetime64(1700000000123456789, "ns"), "20.123456789"),
        (np.timedelta64(1234567890123456789, "ns"), "1234567890123456789 nanoseconds"),
        (np.complex64(1 + 2j), "1+2j"),
        (b"caf\xc3\xa9", "café"),
        (b"\xff", "xff"),
        (uuid.UUID(int=1), "-000000000001"),
        ({datetime.date(2024, 1, 31): [datetime.timedelta(seconds=90)]}, "2024-01-31"),
        (np.array([(1, np.datetime64(123456789, "ns"))], "i4,M8[ns]"), "00.123456789"),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_any_value_that_a_reader_gives_is_written(files, name, value, text):
    written = Path(files.write(name, [(1, value)])).read_text("utf-8")
    assert text in written and (name != "a.jsonl" or len(json.loads(written)) == 2)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.duration("ns"), pa.time64("ns")])
def test_nanoseconds_are_written(files, name, kind):
    batch = pa.record_batch({"t": pa.array([1500], kind), "nested": pa.array([[1501]], pa.list_(kind))})
    written = Path(files.write(name, batch)).read_text()
    assert "00.000001500" in written and "00.000001501" in written


def test_lines_never_lose_keys_silently(files, capsys):
    assert Path(files.write("a.txt", [("s", {"A": 1})])).read_text() == 's\t{"A": 1}\n'
    assert Path(files.write("a.txt", [{"A": 1, "C": 2}], [{"C": 4, "A": 3}])).read_text() == "1\t2\n3\t4\n"
    assert capsys.readouterr().err.count("['A', 'C']") == 1
    with pytest.raises(InputError, match=r"a.txt: a dict has the keys \['G'\].*jsonl"):
        files.write("a.txt", [{"A": 1}], [{"G": 1}])


@pytest.mark.parametrize(("name", "encoding"), [("a.csv", "utf-8"), ("a.csv", "cp1252"), ("a.csv.gz", "utf-8")])
def test_lines_that_end_at_cr_are_counted(files, name, encoding):
    data = b"a,b\r" + b"1,2\r" * 50 + b"3\r"
    Path(name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(InputError, match=f"{name}, line 52: the row has 1 values"):
        files.read(name, encoding=encoding, limits={"item_bytes": 30, "sample_bytes": 30})
