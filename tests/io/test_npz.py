"""NumPy's .npz archives, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

import hws

ARRAYS = {
    "points": np.asfortranarray(np.arange(300.0).reshape(100, 3)),
    "label": np.arange(100, dtype=">i2"),
    "file": np.array([f"é{number}" for number in range(100)]),
}


def read(files, path, **options):
    return np.concatenate([item.data for item in files.items(path, 3, limits={"item_bytes": 200}, **options)])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_are_columns(files, save):
    save("a.npz", points=ARRAYS["points"], label=ARRAYS["label"])
    rows = read(files, "a.npz")
    assert rows.dtype.names == ("points", "label")
    assert all(np.array_equal(rows[name], ARRAYS[name]) for name in rows.dtype.names)
    np.testing.assert_array_equal(read(files, "a.npz", dataset="points"), ARRAYS["points"], strict=True)
    assert read(files, "a.npz", datasets=["label"], index="n").tolist() == [(n, n) for n in range(100)]


def test_columns_are_written_as_arrays(files):
    rows = [{name: array[number] for name, array in ARRAYS.items()} for number in range(100)]
    with np.load(files.write("a.npz", rows[:40], rows[40:])) as written:
        assert list(written) == list(ARRAYS) and all(np.array_equal(written[it], ARRAYS[it]) for it in ARRAYS)
    assert np.array_equal(read(files, files.write("b.npz", ARRAYS["points"])), ARRAYS["points"])
    assert files.read(files.write("c.npz")) == []


@pytest.mark.parametrize(
    ("arrays", "problem"),
    [({"a": [1], "b": [1, 2]}, "differ in length"), ({"a": [{}]}, "pickled objects"), ({}, "no arrays")],
)
def test_what_is_no_table_is_refused(files, arrays, problem):
    np.savez("a.npz", **arrays)
    with pytest.raises(hws.InputError, match=f"a.npz: .*{problem}"):
        files.read("a.npz")


def test_a_damaged_archive_is_refused(files):
    np.savez("a.npz", x=np.zeros(9000))
    whole = Path("a.npz").read_bytes()
    for damaged in (whole[:-30], whole[:30_000] + b"\1" + whole[30_001:]):
        Path("a.npz").write_bytes(damaged)
        with pytest.raises(hws.InputError, match=r"a\.npz"):
            files.read("a.npz", 2)


def test_a_column_may_have_an_empty_name(files):
    files.write("a.npz", [{"": 1, "b": 2}])
    assert [(row[""], row["b"]) for row in files.read("a.npz")] == [(1, 2)]
