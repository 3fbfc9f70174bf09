"""Which files of a folder are read, in what order, and what becomes of a checkpoint that had them otherwise."""

import itertools
import os
import pickle
import random
from pathlib import Path

import pytest

from hws import InputError
from hws.io.files import folders, sources
from hws.migrations.reading import CountedItems


def make(*names, text=None):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text or f"{name}\n")


@pytest.mark.parametrize("path", ["t", "t/*", "t/**", "t/**/*"])
def test_bookkeeping_is_left_out_and_other_underscores_are_not(files, path):
    data = ["t/_a.txt", "t/_committed_notes.txt", "t/_year=2024/b.txt", "t/part-0.txt"]
    make(*data, "t/_temporary/0/part-0.txt", "t/_delta_log/0.json", "t/_committed_12", "t/_started_12", "t/_SUCCESS")
    make("t/.part-0.txt.crc", "t/part-0.txt.crc", "t/_year=2024/_temporary/c.txt")
    assert files.read(path, 2) == data


def test_bookkeeping_is_read_where_it_is_named(files):
    make("t/_temporary/a.txt", "t/a.crc")
    assert files.read("t/_temporary") == files.read("*/_temporary/*") == ["t/_temporary/a.txt"]
    assert files.read("t/*.crc") == ["t/a.crc"]
    with pytest.raises(InputError, match="no file matches, but for bookkeeping"):
        files.read("t/**/*.txt")


@pytest.mark.parametrize(
    ("log", "text"),
    [
        (f"t/_delta_log/{1:020}.json", '{"add": {"path": "new.txt"}}\n{"remove": {"path": "o%20ld.txt"}}\n'),
        ("t/_committed_7", '{"added": ["new.txt"], "removed": ["o ld.txt"]}'),
    ],
)
def test_a_file_that_the_tables_log_has_withdrawn_is_refused(files, log, text):
    make("t/new.txt", "t/o ld.txt")
    make(log, text=text)
    with pytest.raises(InputError, match=r"t/o ld.txt: .* takes its rows out"):
        files.read("t", use="lines")
    os.remove("t/o ld.txt")
    assert files.read("t") == ["t/new.txt"]


@pytest.mark.parametrize("path", ["d", "d/**/*.txt", "d/**", ["d", "d/a.txt"]])
def test_a_file_is_read_once_whatever_links_to_it(files, path):
    make("d/run1/x.txt", "d/run2/y.txt")
    for link, target in {"a.txt": "run2/y.txt", "latest": "run2", "run1/up": "..", "run2/up": ".."}.items():
        os.symlink(target, f"d/{link}")
    os.link("d/run1/x.txt", "d/z.txt")
    assert files.read(path, 2) == ["d/run1/x.txt", "d/run2/y.txt"]


def test_a_file_in_two_partitions_has_rows_in_both(files):
    files.write("t/year=2023/a.parquet", [{"v": 1}])
    os.mkdir("t/year=2024")
    os.link("t/year=2023/a.parquet", "t/year=2024/a.parquet")
    os.symlink("year=2024", "t/latest")
    assert files.read("t") == [{"v": 1, "year": 2023}, {"v": 1, "year": 2024}]


def test_numbers_in_names_go_by_value(files):
    names = [f"d/{day}/part.{part}.txt" for day in (9, 10) for part in (1, 2, 10)]
    make(*names)
    assert files.read("d", 3) == files.read("d/*/part.*") == names
    assert files.read(names[::-1]) == names[::-1]


@pytest.mark.parametrize(
    "order",
    [
        "t0.05 t0.1 t0.2_b t0.25 t0.5 t0.75 t1.0 t1.125 t2.0 t10.0",
        "t0 t0.25 t0.5 t1 t1.5 t10",
        "t0.05 t0.10 t0.25 t0.50",
        "v1.1 v1.2 v1.9 v1.10 v1.11 v2.0",
        "2024.1.9 2024.1.11 2024.2.1 2024.11.1",
        "a0.10 b0.25 b0.5",
    ],
)
def test_digits_after_a_point_are_a_fraction_unless_they_count(files, order):
    names = [f"d/{name}.txt" for name in order.split()]
    make(*names)
    assert files.read("d", 3) == names


def test_a_checkpoint_of_0_2_goes_on_in_its_own_order(files):
    make("d/t0.25.txt", "d/t0.5.txt", "d/t0.75.txt")
    (reader,) = files.readers("d")
    reader.restore_state((files.position_of_0_2(piece=1, rows=1), False))
    assert files.rows_of(reader.generate()) == ["d/t0.25.txt", "d/t0.75.txt"]


def test_natural_order_is_that_of_the_numbers_and_otherwise_that_of_text():
    chance = random.Random(1)
    numbers = sorted([chance.randrange(10 ** chance.randrange(30)) for _ in "ab"] for _ in range(300))
    names = [f"a{first}-{second}.csv" for first, second in numbers]
    assert sorted(chance.sample(names, 300), key=folders.natural_key) == names
    padded = ["".join(chance.choices(["a", "Z", ".", "/", "_", "-07-", "-10-"], k=4)) for _ in range(300)]
    assert sorted(padded, key=folders.natural_key) == sorted(padded)


def resumed(files, path, pieces_done, **options):
    """The rows that are still to come, for each instance's number of files that version 1 had read."""
    rows = []
    for reader, count in zip(files.readers(path, len(pieces_done), **options), pieces_done, strict=True):
        reader.restore_state((CountedItems.__new__(CountedItems, count, 0, count), False))
        rows += files.rows_of(itertools.islice(reader.generate(), 1))
        again = files.readers(path, len(pieces_done), **options)[reader.instance]
        again.restore_state(pickle.loads(pickle.dumps(reader.save_state())))
        rows += files.rows_of(again.generate())
    return rows


@pytest.mark.parametrize("pieces_done", [(0, 0), (3, 0), (4, 2), (6, 5)])
def test_a_version_1_checkpoint_goes_on_in_text_order(files, pieces_done):
    for number in range(12):
        make(f"d/{number}.txt", text=f"{number:02}\n")
    order = [name.zfill(2) for name in sorted(map(str, range(12)))]
    assert resumed(files, "d", pieces_done) == order[pieces_done[0] : 6] + order[6 + pieces_done[1] :]


def test_a_version_1_checkpoint_gives_no_row_twice(files):
    make("d/A.txt", "d/_temporary/b.txt", "d/b.txt", "d/c.txt")
    os.symlink("c.txt", "d/B.txt")
    listed = ["d/A.txt", "d/B.txt", "d/_temporary/b.txt", "d/b.txt", "d/c.txt"]
    stamps = {name: f"{os.path.getsize(name)} bytes at {os.stat(name).st_mtime_ns}" for name in listed}
    assert files.readers("d")[0].stamps() == stamps
    assert [source.path for source in sources.find("d")] == ["d/A.txt", "d/b.txt", "d/c.txt"]
    assert resumed(files, "d", [1]) == ["d/c.txt", "d/b.txt"]
    assert resumed(files, "d", [2]) == ["d/b.txt"]
    for pieces_done, options in [([3], {}), ([1], {"index": "n"})]:
        with pytest.raises(InputError, match=r"_temporary/b.txt: the checkpoint counts"):
            resumed(files, "d", pieces_done, **options)
