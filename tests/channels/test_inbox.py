"""The inbox is a plain queue, whether its frames are in memory or on disk."""

import random
import tracemalloc
from collections import deque

import psutil
import pytest

import hws
from hws.channels.frames import RECORDS, Frame
from hws.channels.inbox import Inbox


def frame_of(data, debt=0):
    return Frame(RECORDS, 0, 1, 2, 3, len(data), [data], debt=debt)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path))


def test_it_is_a_queue(tmp_path):
    open_before, spilled = psutil.Process().num_fds(), 0
    for seed in range(40):
        rng = random.Random(seed)
        inbox = Inbox(rng.choice([1, 2000]), rng.choice([1, 500, 10**6]))
        model, taken = deque(), []
        for _ in range(200):
            step = rng.random()
            if step < 0.5:
                model.append(frame_of(rng.randbytes(rng.choice([0, 1, 100, 700])), rng.choice([0, 999])))
                inbox.put(model[-1], may_spill=rng.random() < 0.8)
            elif step < 0.85 and model:
                taken.append(inbox.pop())
                assert taken[-1] == model.popleft(), seed
            elif step < 0.9:
                inbox.put_back(taken[-3:])
                model.extendleft(reversed(taken[-3:]))
                taken = []
            else:
                assert list(inbox) == list(model), seed
            assert inbox.count == len(model)
        assert not list(tmp_path.iterdir()), "a file with a name could be left behind"
        assert [inbox.pop() for _ in model] == list(model), seed
        spilled += inbox.spilled_bytes
        assert psutil.Process().num_fds() <= open_before
    assert spilled


def test_a_long_queue_takes_little_memory_and_returns_to_it():
    inbox = Inbox(50_000, 10**6)
    tracemalloc.start()
    try:
        for _ in range(500):
            inbox.put(frame_of(bytes(10_000)), may_spill=True)
        assert tracemalloc.get_traced_memory()[0] < 250_000
    finally:
        tracemalloc.stop()
    frames = [inbox.pop() for _ in range(500)]
    assert not frames[-1].payload[0].readonly, "consumers may change what they get"
    spilled = inbox.spilled_bytes
    inbox.put(frames[0], may_spill=True)
    assert inbox.spilled_bytes == spilled > 4_900_000


def test_frames_that_hold_their_producer_back_stay_in_memory():
    inbox = Inbox(1, 10**6)
    for _ in range(10):
        inbox.put(frame_of(bytes(100), debt=356), may_spill=False)
    assert inbox.spilled_bytes == 0


def test_no_place_to_spill(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path / "missing"))
    inbox = Inbox(1, 10**6)
    inbox.put(frame_of(b"in memory"), may_spill=True)
    with pytest.raises(hws.InputError, match=r"cannot spill to .*missing"):
        inbox.put(frame_of(b"on disk"), may_spill=True)
