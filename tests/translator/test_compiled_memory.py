"""Compiled code frees its garbage, between records and within one, and what is live stays as it was."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.translator import memory


class Sequence(hws.Filter):
    def start(self):
        self.answer = ""

    def process(self, port, row):
        if row["n"] < 1500:
            self.answer += "ACGT" * 5


class Window(hws.Filter):
    def start(self):
        self.answer = {}

    def process(self, port, row):
        self.answer[row["n"]] = f"job {row['n']:0>100}"
        self.answer.pop(row["n"] - 100, None)


class Steps(hws.Filter):
    def start(self):
        self.answer = []

    def process(self, port, row):
        if row["n"] == 0:
            self.answer.append(self.walk([[0, 0]], 15_000))

    def walk(self, path, count):
        state, name = [0, 0], "start"
        for step in range(count):
            state = [at + rate for at, rate in zip(state, [1, 2], strict=True)]
            name = f"{name[-20:]} {step}"
            if step % 5000 == 0:
                path.append(state)
        return path, name, sum(len(str(number) * 200) for number in range(count))


class Errors(hws.Filter):
    def process(self, port, row):
        for step in range(600 if row["n"] == 0 else 0):
            try:
                raise ValueError(str(step) * 3000)
            except ValueError as error:
                self.answer = len(str(error))


class Interpreted(hws.Filter):
    def process(self, port, row):
        for step in range(300 if row["n"] == 0 else 1 if row["n"] < 300 else 0):
            self.answer = len(bytearray(50_000 + step))


class Frames(hws.Filter):
    def start(self):
        self.previous, self.answer = None, 0.0

    def process(self, port, frame):
        if self.previous is not None:
            self.answer += float(frame[0] - self.previous[0])
        self.previous = frame


class Times(hws.Filter):
    def start(self):
        self.answer = {}

    def process(self, port, row):
        if row["n"] % 2000 == 0:
            self.answer[row["n"]] = row["at"]


def feed(filter_, numbers):
    batch = pa.record_batch({"n": numbers, "at": numbers.astype("datetime64[s]")})
    frames = [np.full(20_000, float(numbers[0]))] if isinstance(filter_, Frames) else None
    if not hasattr(filter_, "_hws_compiled"):
        for record in frames or hws.batches.rows(batch):
            filter_.process("in", record)
    elif frames:
        filter_.process_records("in", frames)
    else:
        filter_.process_batch("in", batch)


@pytest.mark.parametrize(
    ("cls", "calls"),
    [(Sequence, 1), (Window, 20), (Steps, 1), (Errors, 1), (Interpreted, 1), (Frames, 50), (Times, 120)],
)
def test_garbage_is_freed(cls, calls, monkeypatch):
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(memory, "SLACK_BYTES", 1 << 18)
    plain, fast = cls(), hws.compiled(type(cls.__name__, (cls,), {}))()
    for filter_ in (plain, fast):
        filter_.start()
        feed(filter_, np.array([1, 2]))  # It compiles here.
        if filter_ is fast:
            tracemalloc.start()
        try:
            for call in range(calls):
                feed(filter_, np.arange(2000) + 2000 * call)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert fast.save_state()["answer"] == plain.answer
    assert peak < 3_000_000


@hws.compiled
class Grows(hws.Filter):
    def start(self):
        self.table, self.items = {}, []

    def process(self, port, row):
        self.table[row["n"]] = 1
        self.items.append(row["n"])


def test_state_that_only_grows_is_moved_only_as_it_doubles(monkeypatch):
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 1 << 10)
    monkeypatch.setattr(memory, "SLACK_BYTES", 1 << 10)
    collections, collect = [], memory.Memory.collect
    monkeypatch.setattr(memory.Memory, "collect", lambda *given: collections.append(collect(*given)))
    (filter_ := Grows()).start()
    feed(filter_, np.arange(5000))
    assert filter_.save_state() == {"table": dict.fromkeys(range(5000), 1), "items": list(range(5000))}
    assert 2 < len(collections) < 15
