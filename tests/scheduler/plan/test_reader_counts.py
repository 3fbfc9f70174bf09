"""A labeled read into many instances has few readers, and a resume keeps the readers that it began with."""

import json
import os
from collections import Counter

import pytest

import hws
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan import file_ends
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_topology
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

KEYS = [number * number % 97 for number in range(3000)]
GROUP_BY = {"use": "hws.filters:GroupBy", "params": {"key": "k", "aggregates": {"n": "count(*)"}}}


class Count(hws.Filter):
    def start(self):
        self.counts = Counter()

    def process(self, port, row):
        self.counts[row["k"]] += 1

    def finish(self):
        for key, count in self.counts.items():
            self.send({"k": key, "n": count})


def counting(folder, consumer):
    (folder / "in.jsonl").write_text("".join(f'{{"k": {key}}}\n' for key in KEYS))
    job = hws.Topology()
    job.filter("count", instances=12, **consumer)
    job.read(folder / "in.jsonl", "count", route="labeled", key="k")
    job.write("count", folder / "out.jsonl")
    return job


def check_counts(folder):
    rows = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
    assert sorted((row["k"], row["n"]) for row in rows) == sorted(Counter(KEYS).items())


@pytest.mark.parametrize("consumer", [{"use": Count}, GROUP_BY])
def test_there_are_no_more_readers_than_ranks(consumer, tmp_path, monkeypatch):
    monkeypatch.setattr(file_ends, "_FEW_READERS", 1)
    filters = run_topology(counting(tmp_path, consumer), ranks=2).counters["filters"]
    assert {len(instances) for name, instances in filters.items() if "reader" in name or "+" in name} == {2}
    check_counts(tmp_path)


@pytest.mark.parametrize("few_at_first", [1, 12])
def test_a_resume_on_other_ranks_keeps_the_readers(few_at_first, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    graph = make_graph(counting(tmp_path, {"use": Count}).document, {}, "job.py")
    settings = Settings(Limits(64, 600), True, None, Checkpoints(tmp_path / "saved", 100), owns_process=False)

    def run(ranks, stop_at):
        outcomes = Simulation(ranks, 1, 0).run(
            lambda link: Job(link, settings, lambda: link.clock > stop_at).run(lambda _: graph)
        )
        return outcomes[0].status

    monkeypatch.setattr(file_ends, "_FEW_READERS", few_at_first)
    assert run(2, 0.02) == STOPPED
    monkeypatch.setattr(file_ends, "_FEW_READERS", 1)
    assert run(3, 1e9) == DONE
    check_counts(tmp_path)
