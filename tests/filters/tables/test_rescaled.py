"""The table filters keep every row through rescales of a running job."""

import pyarrow as pa
import pytest
from table_jobs import RESULTS, TINY_BUDGET, Collect, assert_same, in_duckdb

import hws
from hws import batches
from hws.scheduler.control.mailbox import Mailbox
from hws.scheduler.job import DONE, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

ROWS = pa.table({"key": [f"k{n * 7 % 400}" for n in range(1200)], "n": range(1200)})
#: The answers to the requests so far.
ANSWERS = []


class Thirds(hws.Filter):
    """Sends a third of the rows before each rescale, and the last third after them. Some go as records."""

    endless = False

    def generate(self):
        for third, rows in enumerate(ROWS.to_batches(400)):
            while len(ANSWERS) < third:
                yield hws.Wait(0.05)
            yield from (hws.Batch(rows[:390]), *rows[390:].to_pylist()) if self.mixes else [hws.Batch(rows)]
            yield hws.Wait(0.2 * third)

    def __init__(self, mixes):
        self.mixes = mixes


@pytest.mark.parametrize("mixes", [False, True])
@pytest.mark.parametrize(
    ("use", "params", "query"),
    [
        ("Select", {"where": "n > 5"}, "from t where n > 5"),
        ("GroupBy", {"key": "key", "aggregates": {"x": "avg(n)"}}, "select key, avg(n) as x from t group by key"),
        (
            "GroupBy",
            {"key": {"k": "n % 9"}, "aggregates": {"x": "median(n)"}},
            "select n % 9 k, median(n) x from t group by k",
        ),
        ("Distinct", {}, "from t"),
        ("Sort", {"key": ["key", "n"]}, "from t order by all"),
        ("SumByKey", {"key": "key", "value": "n"}, "select key, sum(n)::bigint as n from t group by key"),
        ("Join", {"key": "key", "merge": True}, "select key, t.n, u.n as n_right from t join t u using (key)"),
        ("Join", {"key": "n", "merge": True, "how": "outer"}, "select *, key as key_right from t"),
    ],
)
def test_two_rescales(use, params, query, mixes, tmp_path, monkeypatch):
    requests = [None, 5, None, None, None, None, 2]

    def take(self):
        count = requests.pop(0) if requests else None
        return count and ("request", {"verb": "rescale", "arguments": {"name": "tested", "instances": str(count)}})

    ANSWERS.clear()
    monkeypatch.setattr(Mailbox, "take", take)
    monkeypatch.setattr(Mailbox, "answer", lambda self, name, problem: ANSWERS.append(problem))
    topology = hws.Topology("rescaled")
    topology.filter("tested", f"hws.filters:{use}", params=params, instances=3 if mixes else 1)
    for port in ("left", "right") if use == "Join" else ("in",):
        topology.filter(port, Thirds, params={"mixes": mixes})
        topology.stream(port, f"tested.{port}")
    topology.filter("collect", Collect)
    topology.stream("tested", "collect")
    graph = make_graph(topology.document, {}, "rescaled.py")
    settings = Settings(Limits(memory_bytes=TINY_BUDGET), True, run_dir=tmp_path / "run", owns_process=False)
    outcomes = Simulation(2).run(lambda link: Job(link, settings).run(lambda _: graph))
    assert outcomes[0].status == DONE, [outcome.message for outcome in outcomes]
    assert ANSWERS == [None, None]
    rows = [row for it in RESULTS.pop("collect") for row in (batches.rows(it) if batches.is_table(it) else [it])]
    assert_same(pa.Table.from_pylist(rows), in_duckdb(query, t=ROWS), in_order=use == "Sort")
