"""Forks draw random numbers of their own."""

import numpy as np

DRAW = """
    import random
    import numpy as np
    from numpy.random import rand, randn
    np.random.seed(SEED), random.seed(SEED)
    modern, legacy, plain = np.random.default_rng(SEED), np.random.RandomState(SEED), random.Random(SEED and 2)
    randn()  # It holds back a second number.
    def draw(row):
        drawn = [rand(), randn(), random.random(), modern.random(), legacy.rand(), plain.random()]
        with open("drawn.log", "a") as log:
            log.write("".join(f"{number}\\n" for number in drawn))
        if current().attempt == 1 and row["n"] == 0:
            os._exit(1)
        return row
    def seeded(row):
        np.random.seed(row["n"])
        return {"x": rand()}
    rows = workflow.sweep("s", n=range(4)).map(draw, timeout=60, retries=1).map(draw, timeout=60, retries=1)
    rows.map(seeded, timeout=60).save("out.jsonl")
"""


def drawn(flow, seed, ranks):
    flow.define(DRAW.replace("SEED", str(seed)), "dispatch='static', history=None")
    flow.write("drawn.log", "")
    flow.go(ranks=ranks)
    return flow.lines("drawn.log")


def test_no_two_forks_draw_the_same(flow):
    for seed, ranks in [(None, 1), (1, 2)]:
        numbers = drawn(flow, seed, ranks)
        assert len(numbers) == len(set(numbers)) == 6 * 10
        assert flow.rows() == [{"x": np.random.RandomState(n).rand()} for n in range(4)]
    assert sorted(drawn(flow, 1, 2)) == sorted(numbers)
