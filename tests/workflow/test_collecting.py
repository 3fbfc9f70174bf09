import datetime
import typing

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.workflow import Workflow


@pytest.fixture
def numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workflow("numbers").sweep("numbers", n=range(4))


def test_a_relation_is_collected_in_order_and_nothing_else_runs(numbers, tmp_path):
    numbers.map(lambda row: {"never": 1 / 0}).save("never.csv")
    squares = numbers.map(lambda row: {"square": row["n"] ** 2}).save("squares.csv")
    assert squares.collect(ranks=1, quiet=True)["square"].to_pylist() == [0, 1, 4, 9]
    assert not list(tmp_path.glob("*.csv"))


def test_an_empty_relation_has_its_columns(numbers):
    empty = numbers.filter(lambda row: row["n"] < 0).collect(ranks=1, quiet=True)
    assert isinstance(empty, pa.Table) and (empty.column_names, len(empty)) == (["n"], 0)


def test_a_file_without_rows_has_its_columns(numbers, tmp_path):
    (tmp_path / "none.csv").write_text("a,b\n")
    none = numbers.workflow.relation("none", "none.csv").save("saved.csv")
    numbers.workflow.query("select * from t", t=none).save("asked.csv")
    hws.run(numbers.workflow, ranks=1, quiet=True)
    assert (tmp_path / "saved.csv").read_text() == (tmp_path / "asked.csv").read_text() == "a,b\n"


def test_an_error_has_the_tuple_and_the_function_s_exception(numbers):
    with pytest.raises(hws.JobError) as caught:
        numbers.map(lambda row: {"n": 1 // (2 - row["n"])}, columns={"n": typing.SupportsInt | None}).collect(ranks=1)
    assert caught.value.record == {"n": 2} and isinstance(caught.value.__cause__, ZeroDivisionError)


def test_failures_are_collected(numbers):
    inverse = numbers.map(lambda row: {"inverse": 1 / row["n"]}, on_failure="collect")
    assert inverse.failures.collect(ranks=1, quiet=True)["n"].to_pylist() == [0]


def test_a_frame_s_missing_text_and_times_are_none(numbers):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"name": ["a", None], "day": pd.to_datetime(["2020-01-01", None]), "x": [1.0, None]})
    _, row = numbers.workflow.relation("frame", rows=frame).collect(ranks=1, quiet=True).to_pylist()
    assert str(row) == "{'name': None, 'day': None, 'x': nan}"
    assert numbers.workflow.relation("none", rows=frame[:0]).collect(ranks=1, quiet=True).column_names == list(frame)


def test_a_sweep_keeps_numpy_s_times_and_takes_any_set(numbers):
    swept = numbers.workflow.sweep("swept", day=np.array(["2020-01-02"], "M8[ns]"), x=np.array(1.5), k={None, 1})
    expected = [{"day": datetime.datetime(2020, 1, 2), "x": 1.5, "k": k} for k in (1, None)]
    assert swept.collect(ranks=1, quiet=True).to_pylist() == expected


def test_columns_are_declared_by_classes_which_numpy_s_numbers_fit(numbers):
    typed = numbers.map(lambda row: {"n": np.int8(row["n"]), "x": np.float32(1)}, columns={"n": int, "x": float})
    assert typed.collect(ranks=1, quiet=True)["n"].to_pylist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="must be a class, such as int, not 'int'"):
        numbers.map(dict, columns={"n": "int"})


def test_a_failure_shows_the_tuple_and_not_its_pickle(numbers):
    with pytest.raises(hws.JobError, match=r"on the tuple \{.n.: 0\}: .*ZeroDivisionError") as raised:
        numbers.map(lambda row: {"inverse": 1 / row["n"]}).collect(ranks=1, quiet=True)
    assert "in hand" not in str(raised.value)
