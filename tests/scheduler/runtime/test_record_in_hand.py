"""What an error from a filter shows."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.messages import secrets
from hws.messages.previews import preview
from hws.testing import run_filter, run_topology


class Each(hws.Filter):
    def process(self, port, record):
        assert "bad" not in str(record)


class NamesTheRow(hws.Filter):
    def process_batch(self, port, batch):
        if "bad" in (words := batch["word"].to_pylist()):
            error = ValueError("bad")
            error.batch_row = words.index("bad")
            raise error


class Whole(hws.Filter):
    def process_records(self, port, records):
        raise ValueError

    process_batch = process_records


def error_of(*arguments, run=run_filter, **options):
    with pytest.raises(hws.JobError) as raised:
        run(*arguments, **options)
    return raised.value


def test_a_record_a_list_and_a_batch_are_shown():
    error = error_of(Each, [hws.Records([1, {"word": "bad"}, 3])])
    assert str(error).endswith("in hand: the record {'word': 'bad'}") and error.record == {"word": "bad"}
    assert "a list of 2 records, of which the first is 4" in str(error_of(Whole, [hws.Records([4, 5])]))
    assert "a batch of 3 rows, of which the first is 0" in str(error_of(Whole, [hws.Batch(np.arange(3))]))
    assert error_of(NamesTheRow, [hws.Batch(pa.record_batch({"word": ["a", "bad"]}))]).record == {"word": "bad"}


@pytest.mark.parametrize("route", [None, "round-robin"])
@pytest.mark.parametrize(("use", "name"), [(Each, "in.csv"), (NamesTheRow, "in.csv"), (Each, "in.txt")])
def test_its_file_and_line_are_named(use, name, route, tmp_path):
    lines = [f"{number},{'bad' if number == 702 else 'good'}" for number in range(2, 1000)]
    (tmp_path / name).write_text("\n".join(["number,word", *lines, ""]))
    job = hws.Topology("lines")
    job.filter("work", use, instances=2)
    job.read(str(tmp_path / name), "work", **({"route": route} if route else {}))
    with pytest.raises(hws.JobError, match=rf"read from .*{name}\W+line 702\b"):
        run_topology(job, ranks=2)


def test_it_is_short_and_has_no_secrets():
    secrets.note_within({"token": "zq81-secret-of-the-preview"})
    assert len(preview({"text": "x" * 10**6, "numbers": list(range(10**6)), "array": np.zeros((999, 999))})) <= 303
    for value in ({"password": "zq81"}, "x" * 295 + "zq81-secret-of-the-preview", ["https://me:zq81pass@host/a"]):
        assert "zq81" not in preview(value)


def in_duckdb():
    connection = duckdb.connect(config={"memory_limit": "1MB", "threads": 1})
    connection.sql("select list(range) from range(1000000)").fetchall()


@pytest.mark.parametrize("exhaust", [lambda: bytearray(1 << 60), lambda: pa.allocate_buffer(1 << 60), in_duckdb])
def test_running_out_of_memory_names_the_filter_and_a_remedy(exhaust):
    class Greedy(hws.Filter):
        def process(self, port, record):
            exhaust()

    message = str(error_of(Greedy, [1]))
    assert message.startswith('filter "tested"') and "--memory" in message and "BatchStore" in message
