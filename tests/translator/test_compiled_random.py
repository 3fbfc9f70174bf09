"""A random filter gives the same records, errors and state when it is compiled. HWS_TEST_SEEDS runs more of them."""

import os
import random
import runpy

import numpy as np
import pyarrow as pa
import pytest
from random_filters import Writer, records

import hws
from hws.testing import run_topology
from hws.translator import decoding, memory

SEEDS = range(int(os.environ.get("HWS_TEST_FIRST_SEED", "0")), int(os.environ.get("HWS_TEST_SEEDS", "2")))
#: The grammar does not know who holds a record, so some programs are rightly refused.
EXCUSE = "a record's dict can be changed only"


def described(value, seen):
    """With every type, and with which lists and dicts are one object."""
    if isinstance(value, list | dict):
        if id(value) in seen:
            return "the same as", seen[id(value)]
        seen[id(value)] = len(seen)
    if isinstance(value, dict):
        return type(value), [(key, described(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(item, seen) for item in value]
    if type(value).__name__ == "Helper":
        return described(vars(value), seen)
    if isinstance(value, random.Random):
        return hash(value.getstate()[1])
    return "a sentinel" if type(value) is object else repr(sorted(value) if isinstance(value, set) else value)


def outcome(cls, seed):
    class Described(cls):
        def finish(self):
            self.send(repr(described(self.save_state(), {})), "state")

    rows, topology = records(seed, 60), hws.Topology("random")
    topology.filter("f", Described, on_failure="collect", max_failures=1000)
    batches = [hws.Batch(pa.RecordBatch.from_pylist(rows[start : start + 10])) for start in range(0, 50, 10)]
    inputs = {"f.a": batches[:3], "f.b": [*batches[3:], *rows[50:]]}
    topology.read("b.jsonl", "f.b", after=["a"])
    found = run_topology(topology, inputs=inputs, outputs=["f.out", "f.failures", "f.state"]).outputs
    failures = [(it["record"], it["error"], it["at"]) for it in found["f.failures"]]
    return list(map(repr, found["f.out"])), failures, found["f.state"]


@pytest.fixture
def eager_collector(monkeypatch):
    """Garbage is collected at every chance, and what is freed is overwritten, so that a stale address shows."""
    free = memory.Memory.free

    def overwrite_and_free(self, numbers):
        for number in (numbers := list(numbers)):
            if (array := self.arrays.get(number)) is not None and array.flags.owndata:
                array.view(np.uint8).fill(0x55)
        free(self, numbers)

    monkeypatch.setattr(memory.Memory, "free", overwrite_and_free)
    monkeypatch.setattr(memory.Memory, "has_much_garbage", lambda self: True)
    monkeypatch.setattr(decoding, "_ENTRIES_AT_ONCE", 3)
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(memory, "SLACK_BYTES", -(2**40))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_filter(seed, tmp_path, request):
    if seed % 3:
        request.getfixturevalue("eager_collector")
    (file := tmp_path / "random_filter.py").write_text(Writer(seed).source())
    plain = runpy.run_path(str(file))["Random"]
    expected = outcome(plain, seed)
    try:
        found = outcome(hws.compiled(plain), seed)
    except (hws.JobError, hws.TopologyError) as error:
        if EXCUSE not in str(error):
            raise
        pytest.skip("it changes a record that is held twice")
    for got, want in zip(found, expected, strict=True):
        assert got == want
