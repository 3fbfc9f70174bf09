"""A random filter gives the same records, errors and state when it is compiled. HWS_TEST_SEEDS runs more of them."""

import os
import random
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from random_filters import HOOKS, Writer, records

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
        cross_check, cross_check_facts = hws.Filter.cross_check, hws.Filter.cross_check_facts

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


def collect_eagerly(monkeypatch):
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


def states_and_memory(cls, seed):
    """The state that each hook sees after a batch, and the most bytes held over many batches with no hook between."""
    filter_, rows, states, most = cls(), records(seed, 20), [], 0
    filter_._hws_send = {"out": id}
    filter_._hws_ports = SimpleNamespace(send_batch=lambda *_: None, send_copies=lambda *_: None)
    filter_.start()
    names = [name for name in vars(filter_) if not name.startswith("_hws")]

    def feed(rows):
        batch = pa.RecordBatch.from_pylist(rows)
        while batch:
            try:
                if hasattr(cls, "_hws_compiled"):
                    filter_.process_batch("a", batch)
                    return
                filter_.process("a", hws.batches.rows(batch[:1])[0])
                batch = batch[1:]
            except hws.InputError:
                raise
            except Exception as error:
                batch = batch[getattr(error, "batch_row", 0) + 1 :]

    for hook in HOOKS:
        feed(rows[:5])
        getattr(filter_, hook)()
        states.append(repr(described({name: getattr(filter_, name) for name in names}, {})))
    for _ in range(25):
        feed(rows)
        is_compiled = hasattr(cls, "_hws_compiled")
        held = filter_._hws_runner.memory.arrays.values() if is_compiled else [getattr(filter_, it) for it in names]
        most = max(most, sum(getattr(it, "nbytes", None) or sys.getsizeof(it) for it in memory.objects_within(held)))
    return states, most


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_filter(seed, tmp_path, monkeypatch):
    (file := tmp_path / "random_filter.py").write_text(Writer(seed).source())
    plain = runpy.run_path(str(file))["Random"]
    fast = hws.compiled(type("Random", (plain,), {}))
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 1 << 10)
    monkeypatch.setattr(memory, "SLACK_BYTES", 1 << 14)
    try:
        (states, held), (plain_states, plain_held) = (states_and_memory(cls, seed) for cls in (fast, plain))
        if seed % 3:
            collect_eagerly(monkeypatch)
        found = outcome(fast, seed)
    except (hws.JobError, hws.TopologyError, hws.InputError) as error:
        if EXCUSE not in str(error):
            raise
        pytest.skip("it changes a record that is held twice")
    for got, want in zip(found, outcome(plain, seed), strict=True):
        assert got == want
    assert states == plain_states
    assert held < 2 * plain_held + 4 * (1 << 14)
