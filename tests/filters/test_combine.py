import math
import operator
import pickle
import random
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.filters import totals as module
from hws.filters.totals import Combine


def combined(records, **options):
    combine, sent = Combine(**options), []
    combine.send = sent.append
    for record in records:
        combine.encode(record)
    combine.finish()
    return sent


@pytest.mark.parametrize("memory", [1, 2000, 2**20])
@pytest.mark.parametrize(("function", "merge"), [("sum", sum), ("min", min), ("builtins:max", max), (max, max)])
def test_merging_the_output_equals_merging_the_input(function, merge, memory):
    rng = random.Random(memory)
    keys = [*"abcdefghijklmnop", 1, 1.0, None, ("a", 2)]
    records = [(rng.choice(keys), rng.choice([1, -3, 0, 0.5, True, 2**40])) for _ in range(2000)]
    sent = combined(records, function=function, memory=memory)
    for key in keys:
        assert merge(v for k, v in sent if k == key) == merge(v for k, v in records if k == key)
    assert (len(sent) == len(set(keys))) == (memory == 2**20)


@pytest.fixture
def early_tally(monkeypatch):
    monkeypatch.setattr(module, "_MANY_KEYS", 5)
    monkeypatch.setattr(module, "_TALLIED_AT_ONCE", 7)


def summed(records):
    totals = {}
    for key, value in records:
        totals[key] = totals.get(key, 0) + value
    return totals


@pytest.mark.parametrize("memory", [3000, 2**20])
@pytest.mark.parametrize("odd_share", [0, 0.05])
def test_many_keys_of_any_characters_are_summed_exactly(early_tally, memory, odd_share):
    rng = random.Random(memory)
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace() and code != 0x1F]
    letters = [*spaces, *"ab\0\xa9\xff€ぁ\udc80\ud83d😀"]
    keys = ["".join(rng.choices(letters, k=rng.choice([1, 2, 5, 15, 40]))) for _ in range(400)]
    records = [(key, 1) for key in keys[:50]]
    for _ in range(5000):
        key = rng.choice(["", "a\x1fb", 7, ("a",)] if rng.random() < odd_share else keys)
        value = rng.choice([2**62, -(2**70), True] if rng.random() < odd_share else [0, 1, -1, 2**31, -(2**31)])
        records.append((key, value))
    combine, sent = Combine(memory=memory), []
    for number, record in enumerate(records):
        combine.send = sent.append
        combine.encode(record)
        if number % 1000 == 999:
            del combine.send
            combine = pickle.loads(pickle.dumps(combine))
    assert combine.tally and bool(sent) == (memory == 3000)
    combine.finish()
    assert summed(sent) == summed(records)
    assert (len(sent) == len(summed(records))) == (memory == 2**20 and not odd_share)


def test_a_sender_may_reuse_its_values():
    def reusing(value):
        for number in range(3):
            value[0][0] = number
            yield "key", value
            assert len(value) == 1
            assert value[0][0] == number

    assert combined(reusing([[None]]), function=operator.iadd) == [("key", [[0], [1], [2]])]
    [(_, total)] = combined(reusing(np.zeros((1, 1))), function=operator.iadd)
    assert total.tolist() == [[3]]


def test_narrow_integers_do_not_wrap():
    assert combined([("a", np.uint8(200)), ("b", np.True_)] * 2) == [("a", 400), ("b", 2)]
    assert combined([("a", np.array([200], np.uint8))] * 2)[0][1].tolist() == [400]


def test_min_and_max_do_not_depend_on_order():
    for values in ([1.0, math.nan], [math.nan, 1.0]):
        assert math.isnan(combined([(0, value) for value in values], function="min")[0][1])
    assert combined([(0, np.array([1, 5])), (0, np.array([3, 2]))], function="max")[0][1].tolist() == [3, 5]


@pytest.mark.parametrize(
    "record",
    [
        lambda n: (f"{n}" * 2000, 1),
        lambda n: ((n, f"{n}" * 2000), 1),
        lambda n: (n % 50, [f"{n}" * 2000]),
        lambda n: (0, f"{n}" * 2000),
        lambda n: (n, np.ones(1000)),
    ],
)
def test_memory_is_bounded_in_bytes(record):
    function = operator.add if isinstance(record(0)[1], str | list) else "sum"
    combine, sizes = Combine(function, memory=500_000), []
    combine.send = lambda record: sizes.append(np.size(record[1]) if isinstance(record[1], int) else len(record[1]))
    tracemalloc.start()
    for number in range(3000):
        combine.encode(record(number))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    combine.flush()
    assert peak < 1_500_000
    assert sum(sizes) == sum(1 if isinstance(v, int) else len(v) for _, v in map(record, range(3000)))


def test_values_that_do_not_grow_are_merged_to_the_end():
    [(_, total)] = combined([("key", np.ones(1000))] * 500, memory=100_000)
    assert set(total) == {500}


def test_batches_of_two_columns_are_pairs():
    combine, sent = Combine(), []
    combine.send = sent.append
    combine.send_batch = lambda batch: sent.extend(hws.batches.rows(batch))
    combine.encode_batch(pa.record_batch({"word": list("abab"), "n": [1, 2, 3, 4]}))
    combine.encode_batch(np.array([("a", 5)], [("word", "U1"), ("n", "i1")]))
    combine.flush()
    combine.finish()
    assert Counter(dict(sent)) == {"a": 9, "b": 6}
    assert len(sent) == 2


@pytest.mark.parametrize("record", ["ab", b"ab", {"word": "a", "n": 1}, 7, (1, 2, 3), (["a"], 1)])
def test_what_is_not_a_pair_is_refused(record):
    with pytest.raises(hws.InputError, match="pairs"):
        combined([("a", 1), record])


def test_an_unknown_function_gets_a_hint():
    with pytest.raises(hws.InputError, match='did you mean "max"'):
        Combine("maxx")
