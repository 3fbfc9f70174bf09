"""Records reach a `GroupBy` before their last has come, if no later one can make its answer wrong."""

from collections import Counter

import pyarrow as pa
import pytest

import hws
from hws.filters.tables import base, typing_stages
from hws.testing import run_topology


class Rows(hws.Filter):
    def __init__(self, last):
        self.last = last

    def generate(self):
        yield from ({"key": number % 7, "x": 0.5, "n": 3} for number in range(40))
        if self.instance == 0:
            yield self.last


class Types(hws.Filter):
    def process_batch(self, port, batch):
        for row in batch.to_pylist():
            self.send((batch.schema.field("key").type, *row.values()))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("aggregate", "is_early"), [("count(*)", True), ("sum(x)", True), ("sum(n // 2)", False)])
@pytest.mark.parametrize("last", [{"key": 2.0, "x": 1, "n": 1.0}, {"x": 1, "n": 1.0, "more": "text"}])
def test_a_late_record_widens_every_group(last, aggregate, is_early, ranks, monkeypatch):
    held, add = [], hws.BatchStore.add
    monkeypatch.setattr(base, "MOST_RECORDS", 1)
    monkeypatch.setattr(hws.BatchStore, "add", lambda store, *given: held.append(store) or add(store, *given))
    stores, start = [], typing_stages.Conform.start
    monkeypatch.setattr(typing_stages.Conform, "start", lambda stage: start(stage) or stores.append(stage.store))
    job = hws.Topology("early")
    job.filter("rows", Rows, instances=3, params={"last": last})
    job.filter("group", "hws.filters:GroupBy", instances=3, params={"key": "key", "aggregates": {"total": aggregate}})
    job.filter("types", Types)
    job.stream("rows", "group")
    job.stream("group", "types")
    found = run_topology(job, outputs=["types"], ranks=ranks, limits={"frame_bytes": 64}).outputs["types"]
    each, own = {"count(*)": (1, 1), "sum(x)": (0.5, 1), "sum(n // 2)": (1.5, 0.5)}[aggregate]
    totals = Counter({key: 3 * len(range(key, 40, 7)) * each for key in range(7)}) + Counter({last.get("key"): own})
    kind = pa.float64() if "key" in last else pa.int64()
    assert Counter(found) == Counter((kind, key, total) for key, total in totals.items())
    assert (sum(store in held for store in stores) <= 1) is is_early


@pytest.mark.parametrize(("aggregate", "greatest"), [("max(n.concat('x'))", "3.0x"), ("max(columns('^more'))", "text")])
def test_rows_wait_for_columns_that_an_aggregate_names_in_other_ways(aggregate, greatest, monkeypatch):
    monkeypatch.setattr(base, "MOST_RECORDS", 1)
    job = hws.Topology("early")
    job.filter("rows", Rows, instances=3, params={"last": {"key": 0, "n": 1.0, "more": "text"}})
    job.filter("group", "hws.filters:GroupBy", params={"key": "key", "aggregates": {"total": aggregate}})
    job.filter("types", Types)
    job.stream("rows", "group")
    job.stream("group", "types")
    found = run_topology(job, outputs=["types"], ranks=3, limits={"frame_bytes": 64}).outputs["types"]
    assert {total for _, _, total in found} - {None} == {greatest}
