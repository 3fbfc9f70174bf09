import copy
import datetime
import json
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.batches import rows
from hws.streams.encoders import DECODERS, ENCODERS

PEOPLE = [{"name": "ana", "age": 31}, {"name": None, "age": 2}, {"name": "bo", "age": 7}]
STRUCTURED = np.array([("ana", 31, 0.5), ("bo", 7, 1.5)], [("name", "U3"), ("age", "i8"), ("x", "f8")])


def passed(names, name, items, **options):
    part, output = names[name](**options), []
    give, take = ("send", "encode") if names is ENCODERS else ("deliver", "decode")
    setattr(part, give, lambda record: output.append(copy.deepcopy(record)))
    setattr(part, f"{give}_batch", lambda batch: output.extend(rows(batch)))
    for item in items:
        is_batch = isinstance(item, hws.Batch)
        getattr(part, f"{take}_batch" if is_batch else take)(item.data if is_batch else item)
    part.finish()
    return output


@pytest.fixture(params=[ENCODERS, DECODERS], ids=["encoder", "decoder"])
def through(request):
    return lambda *arguments, **options: passed(request.param, *arguments, **options)


@pytest.mark.parametrize("people", [PEOPLE, [hws.Batch(pa.RecordBatch.from_pylist(PEOPLE))]])
def test_rows_and_batches_give_the_same(through, people):
    assert through("regex", people, pattern="n", field="name") == PEOPLE[:1]
    assert through("regex", people, pattern="n", field="name", invert=True) == PEOPLE[1:]
    assert through("fields", people, fields=["age"]) == [{"age": 31}, {"age": 2}, {"age": 7}]
    assert through("fields", people, fields="name") == ["ana", None, "bo"]
    assert through("enumerate", people, field="id") == [{"id": n, **row} for n, row in enumerate(PEOPLE)]
    assert through("group", people, size=2) == [PEOPLE[:2], PEOPLE[2:]]
    with pytest.raises(hws.InputError, match='did you mean "name"'):
        through("fields", people, fields=["nmae"])


def test_fields_of_tuples_and_arrays(through):
    assert through("fields", [(1, 2, 3)], fields=[2, 0]) == [(3, 1)]
    assert through("fields", [namedtuple("Row", "word count")("a", 2)], fields="count") == [2]
    selected = through("fields", [hws.Batch(STRUCTURED)], fields=["x", 0])
    assert [row.item() for row in selected] == [(0.5, "ana"), (1.5, "bo")]
    assert np.array_equal(through("fields", [hws.Batch(np.eye(3))], fields=[2, 0]), [[0, 1], [0, 0], [1, 0]])


def test_groups_are_copies_and_bounded_in_bytes(through):
    def reusing(buffer):
        for number in range(3):
            buffer[0] = number
            yield buffer

    assert through("ungroup", through("group", reusing([None]))) == [[0], [1], [2]]
    assert list(map(len, through("group", ["x" * 1000] * 5, memory=2000))) == [2, 2, 1]


@pytest.mark.parametrize(
    ("name", "record", "options"),
    [
        ("regex", ("a", 1), {"pattern": "a"}),
        ("regex", "a", {"pattern": "("}),
        ("fields", "text", {"fields": 0}),
        ("ungroup", "text", {}),
        ("enumerate", {"id": 1}, {"field": "id"}),
        ("group", 1, {"size": 0}),
        ("json", b"{", {}),
    ],
)
def test_misuse_is_an_input_error(through, name, record, options):
    with pytest.raises(hws.InputError):
        through(name, [record], **options)


def test_json_there_and_back():
    records = [{"é": [1, None, "a\nb"]}, np.arange(2), STRUCTURED[0], datetime.date(2020, 1, 2), 2**70]
    lines = passed(ENCODERS, "json", records)
    assert not any("\n" in line for line in lines)
    expected = [records[0], [0, 1], {"name": "ana", "age": 31, "x": 0.5}, "2020-01-02", 2**70]
    assert passed(DECODERS, "json", [*lines, " "]) == expected


def test_a_stack_on_several_ranks(job):
    job.write("in.txt", "".join(f'# note\n{{"n": {n}, "rest": 0}}\n' for n in range(500)))
    topology = """
        [filters.first]
        use = "hws.filters:Apply"
        instances = 3
        params = { function = "copy:copy" }
        [filters.second]
        use = "hws.filters:Apply"
        instances = 2
        params = { function = "copy:copy" }
        [[streams]]
        read = "in.txt"
        to = "first"
        decoders = [{ use = "regex", pattern = "^#", invert = true }, "json"]
        [[streams]]
        from = "first"
        to = "second"
        route = "round-robin"
        encoders = [{ use = "fields", fields = "n" }, "enumerate", { use = "group", size = 7 }]
        codecs = ["lz4", "zstd"]
        decoders = ["ungroup"]
        [[streams]]
        from = "second"
        encoders = ["json"]
        write = "out.txt"
    """
    job.run(job.write("stack.toml", topology), ranks=3)
    ids, numbers = zip(*map(json.loads, job.lines("out.txt")), strict=True)
    assert sorted(numbers) == list(range(500))
    assert len(set(ids)) == 500
