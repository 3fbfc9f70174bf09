"""Credits, debts and the sequencer, alone and as the two ends of a lane."""

import random
from collections import deque

import pytest

from hws.channels.lanes import OVERHEAD, Credits, Debts, Sequencer


def test_an_empty_lane_takes_a_frame_of_any_size():
    credits = Credits(1000)
    assert credits.has_room(0)
    credits.spend(0, 10**9)
    assert not credits.has_room(0) and credits.has_room(1)
    credits.regain(0, 10**9 + OVERHEAD)
    assert credits.has_room(0)


def test_empty_frames_fill_a_lane_too():
    credits = Credits(3 * OVERHEAD)
    for _ in range(3):
        assert credits.has_room(0)
        credits.spend(0, 0)
    assert not credits.has_room(0)


def test_credit_goes_back_in_lumps_for_each_producer():
    debts = Debts(2 * OVERHEAD + 10)
    returned = [debts.add(producer, size) for producer, size in [(0, 4), (1, 6), (0, 6), (0, 6), (1, 3)]]
    assert returned == [0, 0, 2 * OVERHEAD + 10, 0, 0]


@pytest.mark.parametrize("window", [1, OVERHEAD, 1000, 50_000])
def test_lanes_are_bounded_and_never_stall(window):
    rng = random.Random(window)
    credits, debts = Credits(window), [Debts(window // 4) for _ in range(3)]
    queued, returning = [deque() for _ in debts], []

    def consume(consumer):
        if amount := debts[consumer].add(0, queued[consumer].popleft()):
            returning.append((consumer, amount))

    for _ in range(5000):
        consumer, step = rng.randrange(3), rng.random()
        if step < 0.5 and credits.has_room(consumer):
            assert sum(size + OVERHEAD for size in queued[consumer]) < window
            queued[consumer].append(rng.choice([0, 10, 3000, window]))
            credits.spend(consumer, queued[consumer][-1])
        elif step < 0.75 and queued[consumer]:
            consume(consumer)
        elif returning:
            credits.regain(*returning.pop(rng.randrange(len(returning))))
        if not queued[consumer] and consumer not in dict(returning):
            assert credits.has_room(consumer), "all is consumed, and the producer still waits"


def test_frames_come_out_in_order_as_soon_as_they_can():
    for seed in range(100):
        rng = random.Random(seed)
        frames = [(producer, number) for producer in range(3) for number in range(rng.randint(0, 20))]
        rng.shuffle(frames)
        sequencer, arrived, delivered = Sequencer(), set(), {producer: [] for producer in range(3)}
        for producer, number in frames:
            delivered[producer] += sequencer.add(producer, number, (producer, number))
            arrived.add((producer, number))
            first_missing = next(it for it in range(21) if (producer, it) not in arrived)
            assert delivered[producer] == [(producer, it) for it in range(first_missing)], seed


@pytest.mark.parametrize("number", [0, 2])
def test_a_frame_that_comes_twice_is_an_error(number):
    sequencer = Sequencer()
    sequencer.add(7, 0, "delivered")
    sequencer.add(7, 2, "early")
    with pytest.raises(RuntimeError, match=f"frame {number} from instance 7 came twice"):
        sequencer.add(7, number, "again")
