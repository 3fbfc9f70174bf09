import pyarrow as pa
import pytest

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


def test_failures_are_collected(numbers):
    inverse = numbers.map(lambda row: {"inverse": 1 / row["n"]}, on_failure="collect")
    assert inverse.failures.collect(ranks=1, quiet=True)["n"].to_pylist() == [0]
