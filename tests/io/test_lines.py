import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws import InputError


def synthetic_lines(chance):
    letters = "ab é😀\t\x0c\x85\u2028"
    return ["".join(chance.choices(letters, k=chance.choice([0, 1, 5, 60]))) for _ in range(chance.randrange(40))]


@pytest.mark.parametrize("seed", range(60))
def test_no_line_is_cut_lost_or_read_twice(files, seed):
    chance = random.Random(seed)
    encoding = chance.choice(["utf-8", "utf-8", "utf-16", "gb18030"])
    expected = []
    for number in range(3):
        lines = synthetic_lines(chance)
        text = "".join(line + chance.choice(["\n", "\r\n"]) for line in lines)
        if chance.random() < 0.5:
            text, lines = text + "last", [*lines, "last"]
        bom = chance.choice(["", "\ufeff"]) if encoding == "utf-8" else ""
        Path(f"{number}.txt").write_bytes((bom + text).encode(encoding))
        expected += lines
    options = {"instances": chance.choice([1, 2, 7, 200]), "encoding": encoding}
    options["limits"] = {"item_bytes": chance.choice([1, 7, 100])}
    assert files.read(".", **options) == expected
    assert files.read(".", index="n", **options) == [{"line": line, "n": n} for n, line in enumerate(expected)]
    blocks = [bytes(block).decode() for block in files.items(".", blocks=True, **options)]
    assert [line.removesuffix("\r") for b in blocks for line in b.removesuffix("\n").split("\n")] == expected
    blocks = [bytes(block).decode() for block in files.items(".", blocks="words", **options)]
    assert [word for block in blocks for word in block.split()] == " ".join(expected).split()


def test_one_long_line_is_shared_in_small_blocks_of_words(files):
    Path("a.txt").write_text("word " * 10_000)
    for reader in files.readers("a.txt", 4, blocks="words", limits={"item_bytes": 1000}):
        blocks = list(reader.generate())
        assert sum(map(len, blocks)) == 12_500 and max(map(len, blocks)) <= 1005
        assert all(block.dtype == np.uint8 and block.flags.writeable for block in blocks)


def test_a_lone_cr_ends_lines_only_where_there_is_no_lf(files):
    Path("mac.txt").write_bytes(b"a\rb\r")
    Path("unix.txt").write_bytes(b"a\rb\nc\rd")
    assert files.read("mac.txt", 2) == ["a", "b"]
    assert files.read("unix.txt", 2) == files.read("unix.txt", limits={"item_bytes": 4}) == ["a\rb", "c\rd"]


@pytest.mark.parametrize("blocks", [False, True, "words"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_undecodable_text_is_located(files, blocks, encoding):
    Path("a.txt").write_bytes(b"fine\n" * 100 + b"caf\x81\n" + b"fine\n" * 10)
    with pytest.raises(InputError, match=r"a.txt, line 101: .* offset 503 .*`encoding`"):
        files.items("a.txt", 3, blocks=blocks, encoding=encoding, limits={"item_bytes": 64})


def test_a_filter_that_takes_only_batches_gets_them(files):
    Path("a.txt").write_text("a\nb\n")
    (item,) = files.items("a.txt", limits={"takes_records": False})
    assert isinstance(item, hws.Batch) and item.data.to_pydict() == {"line": ["a", "b"]}


def test_plain_text_loads_no_heavy_library(files):
    Path("a.txt").write_text("a\n")
    script = """
import sys
from hws.io import formats, lines
assert [item.items for item in lines.LineReader("a.txt").generate()] == [["a"]]
print(*{"numpy", "pyarrow", "fsspec", "duckdb", "h5py"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "\n"


@pytest.mark.parametrize(
    ("chunk", "text"),
    [
        (["a", "", "b\nc"], "a\n\nb\nc\n"),
        ([("é%s", 1), ("b", 2.5)], "é%s\t1\nb\t2.5\n"),
        ([("a",), [1, 2], {"k": "v", "n": 3}, 4, b"raw"], "a\n1\t2\nv\t3\n4\nraw\n"),
        ([(("a", "b"), np.int64(1))], "a\tb\t1\n"),
        (np.array([[0.1, 2]], "f4"), "0.1\t2.0\n"),
        (np.array([(1, [2, 3])], [("a", "i4"), ("b", "i4", 2)]), "1\t2\t3\n"),
        (pa.record_batch({"w": ["x"], "n": [1]}), "x\t1\n"),
        (np.empty((0, 2)), ""),
    ],
)
def test_what_the_writer_makes_of_rows(files, chunk, text):
    assert Path(files.write("out.txt", chunk)).read_bytes() == text.encode()


def test_the_writer_takes_an_encoding(files):
    assert Path(files.write("a.txt", ["é"], ["b"], encoding="utf-16")).read_text("utf-16") == "é\nb\n"
    with pytest.raises(InputError, match=r"b.txt: .*`encoding`"):
        files.write("b.txt", ["é"], encoding="ascii")
