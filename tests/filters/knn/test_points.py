"""Files as people save them give the same points, or an error that says where."""

import itertools
import os
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hws import InputError
from hws.filters.knn import Compare, Points
from hws.io.reading.reader import FileReader

POINTS = [[1.5, 2.0], [3.0, -4.0], [5.0, 6.25]]
X, Y = np.array(POINTS).T
LABELS = [7, -1, 7]
ROWS = "1.5,2,7\n3,-4,-1\n5,6.25,7\n"


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_bytes(content.encode())
        elif path.suffix == ".npy":
            np.save(path, content)
        elif path.suffix == ".parquet":
            pq.write_table(pa.table(content), path)
        else:
            with h5py.File(path, "w") as file:
                file.update(content)
        return str(path)

    return save


def read(path, **options):
    return [block for block in Points(path, **options).generate() if len(block.rows)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.h5", {"points": POINTS, "labels": LABELS, "centres": [1]}),
        ("a.h5", {"Points": np.array(POINTS, ">f4"), "Label": np.array(LABELS, "i1")[:, None]}),
        ("a.h5", {"x": X, "y": Y, "labels": LABELS}),
        ("a.h5", {"table": np.rec.fromarrays([X, Y, LABELS], names="x,y,label")}),
        ("a.csv", "x,y,label\n" + ROWS),
        ("a.csv", ROWS),
        ("a.txt", "x,y,target\n" + ROWS),
        ("a.csv", "\ufeffLABELS;X;Y\r\n7;1,5;2\r\n\r\n-1;3;-4\r\n7;5;6,25\r\n"),
        ("a.csv", ",x,y,Class\n0,1.5,2,7\n1,3,-4,-1\n2,5,6.25,7\n"),
        ("a.csv", "ID, x, y, label, sampleId\n9, 1.5, 2, 7, a\n8, 3, -4, -1, b\n7, 5, 6.25, 7, c\n"),
        ("a.csv", "row,col,label\n" + ROWS),
        ("a.parquet", {"row": [0, 1, 2], "x": X, "y": Y, "label": LABELS, "__index_level_0__": [4, 5, 6]}),
        ("a.parquet", {"points": POINTS, "labels": LABELS, "weight": X}),
        ("a.parquet", {"embedding": pa.array(POINTS, pa.list_(pa.float32(), 2)), "label": LABELS}),
        ("a.npy", np.column_stack([POINTS, LABELS])),
        ("a.npy", np.asfortranarray(np.column_stack([POINTS, LABELS]))),
        ("a.npy", np.array(list(zip(POINTS, LABELS, strict=True)), [("points", "f8", 2), ("labels", "i4")])),
        ("a.npy", np.rec.fromarrays([LABELS, X, Y], names="label,x,y")),
    ],
)
def test_training_files(save, name, content):
    (block,) = read(save(name, content), labeled=True)
    assert (block.rows.tolist(), block.points.tolist(), block.labels.tolist()) == ([0, 1, 2], POINTS, LABELS)
    assert block.labels.dtype.kind == "i"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.h5", {"points": POINTS, "labels": [1]}, POINTS),
        ("a.h5", {"data": POINTS}, POINTS),
        ("a.h5", {"points": [1, 2]}, [[1], [2]]),
        ("a.csv", "x,y,label\n1.5,2,\n3,-4,\n5,6.25,\n", POINTS),
        ("a.csv", "1.5,2\n3,-4\n5,6.25\n", POINTS),
        ("a.csv", "x\n1\n2\n", [[1], [2]]),
        ("a.npy", POINTS, POINTS),
        ("a.npy", np.array([1, 2], "u1"), [[1], [2]]),
    ],
)
def test_sample_files(save, name, content, expected):
    (block,) = read(save(name, content))
    assert block.points.tolist() == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.h5", {"points": POINTS, "labels": ["é", "007", "b"]}),
        ("a.h5", {"points": POINTS, "labels": np.array(["é".encode(), b"007", b"b"])}),
        ("a.csv", "x,y,label\n1,2,é\n1,2,007\n1,2,b\n"),
        ("a.parquet", {"x": X, "label": pa.array(["é", "007", "b"]).dictionary_encode()}),
        ("a.npy", np.rec.fromarrays([X, ["é", "007", "b"]], names="x,label")),
    ],
)
def test_text_labels(save, name, content):
    assert read(save(name, content), labeled=True)[0].labels.tolist() == ["é", "007", "b"]


def test_options_name_the_label_and_the_coordinates(save):
    path = save("a.csv", "a|b|note|kind\n1|2|hello|cat\n")
    (block,) = read(path, labeled=True, label="Kind", columns=["b", "A"], delimiter="|")
    assert (block.points.tolist(), block.labels.tolist(), block.axes) == ([[2, 1]], ["cat"], ("b", "a"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.h5", {"points": [[1, 2], [3, np.nan]], "labels": [0, 1]}, "row 1 .*NaN"),
        ("a.h5", {"points": [[1, 2], [-np.inf, 3]], "labels": [0, 1]}, "row 1 .*infinite"),
        ("a.h5", {"points": POINTS, "labels": [0, 1, np.nan]}, "row 2 .*label is missing"),
        ("a.h5", {"points": POINTS, "labels": [0, 1]}, "differ in their number of rows"),
        ("a.h5", {"points": POINTS}, 'no "labels"'),
        ("a.h5", {"points": POINTS, "labels": POINTS}, "one number or text for each point"),
        ("a.h5", {"points": np.zeros((3, 2, 2)), "labels": LABELS}, "one vector"),
        ("a.h5", {"points": np.zeros((3, 2), complex), "labels": LABELS}, "complex"),
        ("a.csv", "x,y,label\n1,2,a\n3,,b\n", 'row 1 .*"y" is missing'),
        ("a.csv", "x,y,label\n1,2,a\n3,4,\n", "row 1 .*label is missing"),
        ("a.csv", "x,y,label\n1,2,a\n3,4o,b\n", 'row 1 .*"4o", which is not a number'),
        ("a.csv", "x,y,kind\n1,2,3\n", 'no "labels" among x, y, kind'),
        ("a.csv", "id,label\n1,2\n", "is a coordinate"),
        ("a.parquet", {"points": [[1, 2], [3], [4, 5]], "label": LABELS}, "row 1 .*has 1 values"),
        ("a.parquet", {"points": [[1, 2], [3, 4], [5, None]], "label": LABELS}, "row 2 .*missing"),
        ("a.parquet", {"x": X, "label": [1, None, 2]}, "row 1 .*label is missing"),
        ("a.npy", POINTS, "row 2 .*6.25 is no whole number"),
        ("a.npy", X, "a label in the last column"),
    ],
)
def test_bad_training_files(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(save(name, content), labeled=True)


def test_an_error_names_one_of_many_files_and_its_own_row(save, tmp_path):
    for name, content in ("a.npy", POINTS), ("b.npy", [[0, 0], [0, np.nan]]), ("c.npy", POINTS):
        save(name, content)
    with pytest.raises(InputError, match=r"b\.npy: row 1 "):
        read(str(tmp_path / "*.npy"))


def test_a_reader_resumes_from_its_attributes(save, monkeypatch):
    monkeypatch.setattr(FileReader, "item_bytes", 16)
    first = Points(save("a.npy", POINTS))
    list(itertools.islice(first.generate(), 2))
    resumed = pickle.loads(pickle.dumps(first))
    assert [row for block in resumed.generate() for row in block.rows] == [1, 2]


def classify(train, samples):
    sent, compare = [], Compare(1)
    compare.send = sent.append
    for port, blocks in ("train", read(train, labeled=True)), ("samples", read(samples)):
        for block in blocks:
            compare.process(port, block)
        compare.on_input_halt(port)
    return sent[-1][1].labels.tolist()


def test_sample_columns_are_matched_by_name(save):
    train = save("train.csv", "x,y,label\n0,9,up\n9,0,right\n")
    assert classify(train, save("a.csv", "Y,id,X\n9,1,0\n")) == ["up"]
    assert classify(train, save("a.npy", [[9, 0]])) == ["right"]
    with pytest.raises(InputError, match=r'a\.csv: .*"z", where .*train\.csv have "y"'):
        classify(train, save("a.csv", "x,z\n9,0\n"))
    with pytest.raises(InputError, match=r"a\.npy: the samples have 3 dimensions, but .* have 2"):
        classify(train, save("a.npy", [[9, 0, 1]]))


def test_a_pipe_is_refused_where_it_would_be_read_twice(tmp_path):
    os.mkfifo(path := tmp_path / "train.csv")
    points = Points(str(path))
    with pytest.raises(InputError, match="cannot have checkpoints"):
        points.stamps()
    points.is_one_of_several = True
    with pytest.raises(InputError, match="can be read only once"):
        points.plan()
