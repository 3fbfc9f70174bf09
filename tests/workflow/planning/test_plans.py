"""Whatever the optimiser is told, the relations are those of a plain evaluation."""

import random

import pytest

from hws.topology.launch import Launch
from hws.workflow import Workflow, history
from hws.workflow.history import ActivityTally
from hws.workflow.optimiser import DISPATCHES, STRATEGIES

#: Each is an operator, a function and its options. "divides" fails on the tuples that "nonzero" drops.
STEPS = [
    [("map", lambda row: {**row, "b": row["a"] + row["b"]}, {"writes": ["b"]})],
    [("map", lambda row: {"a": row["b"] % 7, "b": row["a"]}, {})],
    [("split_map", lambda row: [{**row, "b": b} for b in range(row["a"] % 3)], {"writes": ["b"]})],
    [("filter", lambda row: row["a"] % 4 != 1, {"reads": ["a"]})],
    [("filter", lambda row: row["b"] % 3 != 1, {"reads": ["b"]})],
    [("filter", lambda row: (row["a"] + row["b"]) % 5, {})],
    [("filter", lambda row: row["a"] != 0, {}), ("filter", lambda row: 12 // row["a"] != 4, {"reads": ["a"]})],
    [("map", lambda row: {**row, "b": 9 // (row["a"] % 4)}, {"writes": ["b"], "on_failure": "collect"})],
    [("reduce", lambda rows: {"a": rows[-1]["b"], "b": len(rows)}, {"by": ["a"]})],
]


def evaluate(operator, function, rows):
    """The outputs, and the tuples that failed."""
    if operator == "reduce":
        keys = dict.fromkeys(row["a"] for row in rows)
        return [function([row for row in rows if row["a"] == key]) for key in keys], []
    outputs, failed = [], []
    for row in rows:
        try:
            result = function(row)
            outputs += result if operator == "split_map" else [result] if operator == "map" else [row] * bool(result)
        except ZeroDivisionError:
            failed.append(row)
    return outputs, failed


def invent_history(workflow, chance):
    tallies = {}
    for name in workflow.activities:
        count, cost = chance.choice([3, 5000]), 10 ** chance.uniform(-7, 0)
        kept, size = int(count * chance.random()), chance.choice([10, 10**9])
        tallies[name] = ActivityTally(count, 0, 0, count * cost, count, kept, size, cost)
    history.update(workflow.here / workflow.history / "test.workflow.json", tallies)


@pytest.mark.parametrize("block", range(4))
def test_every_plan_gives_the_same_relations(compute, block):
    seen = set()
    for seed in range(block * 25, block * 25 + 25):
        chance = random.Random(seed)
        forced = {"strategy": chance.choice([None, None, *STRATEGIES]), "dispatch": chance.choice([None, *DISPATCHES])}
        workflow = Workflow("test", **forced)
        rows = [{"a": chance.randrange(9), "b": chance.randrange(9)} for _ in range(chance.choice([0, 1, 40, 40]))]
        made = [(workflow.relation("rows", rows=rows), rows)]
        wanted = []
        for steps in chance.choices(STEPS, k=chance.randint(2, 7)):
            relation, rows = made[-1] if chance.random() < 0.85 else chance.choice(made)
            for operator, function, options in steps:
                relation = getattr(relation, operator)(function, **options)
                rows, failed = evaluate(operator, function, rows)
                if "on_failure" in options:
                    wanted.append((relation.failures.map(lambda row: {"a": row["a"], "b": row["b"]}), failed))
            made.append((relation.store("disk") if chance.random() < 0.1 else relation, rows))
        wanted += [made[-1], chance.choice(made)]
        invent_history(workflow, chance)
        relations, expected = zip(*wanted, strict=True)
        assert compute(*relations, ranks=chance.randint(1, 4), seed=seed) == list(expected), seed
        for fragment in compute.plan.fragments:
            seen |= {fragment.strategy, fragment.dispatch, fragment.stored, fragment.order != fragment.written}
    assert seen == {*STRATEGIES, *DISPATCHES, "memory", "disk", True, False}


def plan_with(workflow, tmp_path, ranks=2, **tallies):
    workflow.history = tmp_path
    history.update(tmp_path / "test.workflow.json", tallies)
    return workflow.plan(Launch("workflow.py", ranks=ranks)).fragments


def tally(count, cost, kept):
    return ActivityTally(count, 0, 0, count * cost, count, int(count * kept), 0, cost)


@pytest.mark.parametrize(
    ("writes", "reads", "order"),
    [(["b"], ["a"], ["rare", "slow"]), (["a"], ["a"], None), (None, ["a"], None), (["b"], None, None)],
)
def test_a_filter_passes_a_map_only_on_proof(tmp_path, writes, reads, order):
    workflow = Workflow("test")
    workflow.sweep("s", a=[1]).map(dict, name="slow", writes=writes).filter(bool, name="rare", reads=reads)
    (fragment,) = plan_with(workflow, tmp_path, slow=tally(100, 1, 1), rare=tally(100, 0.001, 0.1))
    assert fragment.order == (order or ["slow", "rare"])


def test_a_moved_filter_may_fail_on_what_it_would_never_have_seen(compute):
    workflow = Workflow("test")
    kept = workflow.sweep("s", a=[1, None, 5]).filter(lambda row: row["a"], name="guard")
    kept = kept.filter(lambda row: row["a"] > 3, name="large")
    plan_with(workflow, workflow.here, guard=tally(100, 1, 0.9), large=tally(90, 0.001, 0.1))
    assert compute(kept) == [{"a": 5}]
    assert compute.plan.fragments[0].order == ["large", "guard"]


def test_costs_decide_fragments_dispatch_and_strategy(tmp_path):
    workflow = Workflow("test")
    workflow.sweep("s", a=[1]).split_map(list, name="split").map(dict, name="work")
    few = plan_with(workflow, tmp_path, split=tally(1, 0.001, 50), work=tally(50, 1, 1))
    assert [(one.order, one.dispatch) for one in few] == [(["split"], "on-demand"), (["work"], "on-demand")]
    many = plan_with(workflow, tmp_path, split=tally(9000, 1e-6, 2), work=tally(18000, 1e-6, 1))
    assert [(one.order, one.dispatch) for one in many] == [(["split", "work"], "static")]

    workflow = Workflow("test")
    workflow.sweep("s", a=[1]).map(dict, name="one", timeout=9).map(dict, name="two", timeout=9)
    for count, strategy in ((4, "first-tuple-first"), (4000, "first-activity-first")):
        assert plan_with(workflow, tmp_path, one=tally(count, 1, 1), two=tally(count, 1, 1))[0].strategy == strategy


def test_one_activity_ends_before_the_next_begins(compute):
    calls = []
    rows = Workflow("test", strategy="first-activity-first").sweep("s", n=range(300))
    compute(rows.map(lambda row: calls.append(1) or row).map(lambda row: calls.append(2) or row), ranks=3)
    assert calls == [1] * 300 + [2] * 300


def test_a_second_run_learns_from_the_first(flow):
    flow.define("""
        def slow(row):
            time.sleep(0.002)
            return True
        workflow.sweep("s", n=range(50)).filter(slow).filter(lambda row: row["n"] < 5, name="rare").save("out.jsonl")
    """)
    for calls in (50, 5):
        flow.go()
        assert flow.summary()["activities"]["slow"]["activations"] == calls
        assert flow.rows() == [{"n": n} for n in range(5)]
    assert "rare moves before slow: it kept 10.0% of its tuples" in flow.run("check", "workflow.py").stdout
    next(flow.folder.glob(".hws/history/*")).write_text("{damaged")
    assert "no costs are known" in flow.run("check", "workflow.py").stdout
