"""What holds for every reader: paths, compression, pipes and positions."""

import bz2
import copy
import gzip
import itertools
import lzma
import operator
import os
import pickle
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pytest

from hws import InputError
from hws.io import FileReader
from hws.io.files.versions import LocalVersion
from hws.io.formats import WRITERS, format_of
from hws.io.reading import shares

EXTENSIONS = ["txt", "csv", "tsv", "jsonl", "parquet", "h5", "npy"]
COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
ROWS = [{"a": n, "b": n / 2} for n in range(200)]


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{name}\n")


def pairs(rows):
    """The values of ROWS, from whatever a format makes of them."""
    return [
        row["line"].split("\t") if isinstance(row, dict) and "line" in row else (row["a"], row["b"]) for row in rows
    ]


def check(rows):
    assert [(int(a), float(b)) for a, b in pairs(rows)] == pairs(ROWS)
    assert [row["n"] for row in rows] == list(range(len(ROWS)))


def test_formats_go_by_extension_or_by_the_files_inside(files):
    make("tables/a.CSV", "tables/.hidden", "mixed/a.csv", "mixed/b.txt")
    paths = ["a.Parquet", "a.tsv.GZ", "a.gz", "a.dat", "tables", "tables/*", "none/*", "https://h.invalid/a.h5?k=v"]
    assert list(map(format_of, paths)) == ["parquet", "tsv", "lines", "lines", "csv", "csv", "lines", "hdf5"]
    with pytest.raises(InputError, match=r"a.csv and mixed/b.txt .*`use`"):
        format_of("mixed")


def test_paths_of_every_kind(files):
    make("d[1]/b.txt", "d[1]/a.txt", "d[1]/.a.txt", "d[1]/sub/c.txt", "d[1]/.git/x.txt", "d1/other.txt", "x[1].txt")
    os.symlink("..", "d[1]/sub/up")
    inside = ["d[1]/a.txt", "d[1]/b.txt", "d[1]/sub/c.txt"]
    assert files.read("d[1]", 2) == inside
    os.remove("d[1]/sub/up")
    assert files.read("d[1]/**/*.txt") == files.read("d[1]/**") == files.read("d[1]/*") == inside
    assert files.read("d[1]/*.txt") == inside[:2]
    assert files.read(["x[1].txt", "d[1]/a.txt", "./x[1].txt"]) == ["x[1].txt", "d[1]/a.txt"]
    assert files.read(f"file://{os.getcwd()}/x[1].txt") == ["x[1].txt"]
    assert files.readers("d[1]")[0].files() == inside


@pytest.mark.parametrize(("path", "message"), [("no.txt", "no such file"), ("*.txt", "no file matches")])
def test_a_path_that_names_nothing_is_refused(files, path, message):
    with pytest.raises(InputError, match=message):
        files.readers(path)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"batches": "yes"},
        {"index": 0},
        {"use": "lines", "blocks": "lines"},
        {"columns": "a"},
        {"types": {"a": "number?"}},
        {"delimiter": "\\t"},
        {"skip": -1},
    ],
)
def test_a_wrong_option_is_named(files, options):
    with pytest.raises(ValueError, match=f"`{[*options][-1]}`"):
        files.readers("a.csv", **options)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("netcdf", "zarr")])
def test_an_empty_file_is_an_empty_input(files, name):
    Path("empty").touch()
    Path("empty.gz").write_bytes(gzip.compress(b""))
    assert files.read("empty", 2, use=name) == files.read("empty.gz", 2, use=name) == []


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("packing", ["", ".gz", ".zst"])
def test_what_is_written_is_read_back(files, extension, packing):
    files.write(f"0.{extension}{packing}", ROWS[:150])
    files.write(f"1.{extension}{packing}")
    files.write(f"2.{extension}{packing}", ROWS[150:])
    check(files.read(".", 3, index="n"))
    check(files.read(".", 300, index="n", batches=extension in ("txt", "jsonl")))


@pytest.mark.parametrize("packing", COMPRESS)
def test_archives_of_several_members_are_read_whole_and_cut_ones_refused(files, packing):
    first, second = COMPRESS[packing](b"a\n" * 10 + b"b"), COMPRESS[packing](b"c\n" + os.urandom(999).hex().encode())
    path = Path(f"a.txt.{packing}")
    path.write_bytes(first + second)
    assert files.read(path, 3)[:11] == ["a"] * 10 + ["bc"]
    path.write_bytes(first + second[:12])
    with pytest.raises(InputError, match=f"{path}, line 11: the archive is truncated"):
        files.read(path)
    path.write_bytes(first + b"damage" + second[6:])
    with pytest.raises(InputError, match=f"{path}, line 11: the archive is truncated or damaged"):
        files.read(path)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_pipe_is_read_by_the_first_instance(files, extension):
    data = Path(files.write(f"a.{extension}", ROWS)).read_bytes()
    os.mkfifo(pipe := f"pipe.{extension}")
    first, second = files.readers(pipe, 2, index="n")
    threading.Thread(target=Path(pipe).write_bytes, args=[data], daemon=True).start()
    assert list(second.generate()) == []
    check(files.rows_of(first.generate()))
    with pytest.raises(InputError, match="cannot have checkpoints"):
        second.stamps()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_reading_resumes_from_any_position(files, monkeypatch, extension):
    monkeypatch.setattr(shares, "PIECE_BYTES", 400)
    files.write(f"0.{extension}", ROWS[:150])
    files.write(f"1.{extension}", ROWS[150:])
    rows = []
    for fresh in files.readers(".", 2, index="n", limits={"item_bytes": 100}):
        part = copy.copy(fresh)
        while items := list(itertools.islice(part.generate(), 1)):
            rows += files.rows_of(items)
            state, part = pickle.dumps(part.save_state()), copy.copy(fresh)
            part.restore_state(pickle.loads(state))
    check(rows)


def rewrite(path, other):
    Path(path).write_bytes(Path(other).read_bytes())


def rewrite_and_set_the_time_back(path, other):
    before = os.stat(path)
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:  # The file system's clock ticks slowly.
        rewrite(path, other)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path, other):
    os.replace(other, path)


def truncate(path, _):
    os.truncate(path, os.path.getsize(path) // 2)


def grow(path, _):
    with open(path, "ab") as file:
        file.write(b"\n")


@pytest.mark.parametrize("extension", [*EXTENSIONS, "csv.gz"])
@pytest.mark.parametrize("change", [rewrite, rewrite_and_set_the_time_back, replace, truncate, grow])
@pytest.mark.parametrize("items_before", [0, 1])
def test_a_file_that_changes_while_it_is_read_is_named(files, extension, change, items_before):
    path, other = files.write(f"a.{extension}", ROWS), files.write(f"b.{extension}", ROWS[::-1])
    os.utime(path, (0, 0))
    (part,) = files.readers(path, limits={"item_bytes": 100})
    items = part.generate()
    list(itertools.islice(items, items_before))
    change(path, other)
    with pytest.raises(InputError, match=f"^{path}: it changed while"):
        next(items)


def test_an_empty_file_that_grows_is_named(files):
    Path("a.txt").touch()
    (part,) = files.readers("a.txt")
    make("a.txt")
    with pytest.raises(InputError, match=r"a.txt: it changed"):
        list(part.generate())


def test_a_new_mode_or_link_is_no_change(files):
    make("a.txt")
    (part,) = files.readers("a.txt")
    os.chmod("a.txt", 0o400)
    os.link("a.txt", "b.txt")
    assert files.rows_of(part.generate()) == ["a.txt"]


def test_another_node_may_have_its_own_earlier_copy(files):
    make("a.txt", "b.txt")
    version = LocalVersion.of(os.stat("a.txt"))._replace(seen_on="another node", modified_ns=1)
    assert version.holds_for("b.txt")
    assert not version._replace(seen_ns=2).holds_for("b.txt")


@pytest.mark.parametrize("extension", [*EXTENSIONS, "arrow"])
def test_progress_grows_within_a_piece(files, extension):
    rows = [{"a": n, "b": n / 2} for n in range(2000)]
    path = files.write(f"a.{extension}", rows)
    if extension == "arrow":
        pyarrow.feather.write_feather(pa.Table.from_pylist(rows), path, chunksize=200)
    reader = files.readers(path, 2, limits={"item_bytes": 100})[1]
    parts = [operator.truediv(*reader.progress()) for _ in reader.generate()]
    assert parts == sorted(parts) and 0 < parts[0] < 0.3 and parts[-1] == 1


def test_the_progress_of_a_format_that_counts_bytes(files):
    class Blocks(FileReader):
        item_bytes = 100

        def read(self, piece):
            return ([start] for start in range(piece.start, piece.stop, 100))

    Path("a.bin").write_bytes(bytes(300))
    reader = Blocks("a.bin")
    assert [round(reader.progress()[0]) for _ in reader.generate()] == [100, 200, 300]
