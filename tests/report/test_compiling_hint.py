"""The report suggests `@hws.compiled` only where it could help."""

import shlex

import pytest

import hws
from hws.report.findings import find
from hws.report.run import read_run
from hws.scheduler.job import Job
from hws.scheduler.settings import Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph


class Each(hws.Filter):
    def process(self, port, record):
        pass


class Lists(Each):
    def process_records(self, port, records):
        pass


@hws.compiled
class Quotes(hws.Filter):
    def process(self, port, record):
        self.quoted = shlex.quote(record)


def run_of(use, tmp_path):
    (tmp_path / "in.txt").write_text("a\n")
    job = hws.Topology("hint")
    job.filter("work", use)
    job.read(str(tmp_path / "in.txt"), "work")
    settings = Settings(quiet=True, run_dir=tmp_path / "run", owns_process=False)
    Simulation(1, 1, 0).run(lambda link: Job(link, settings).run(lambda _: make_graph(job.document, {}, "hint.py")))
    return read_run(tmp_path / "run")


def test_the_interpreted_lines_are_named(tmp_path):
    line = Quotes.process.__code__.co_firstlineno + 1
    expected = f"“work” is compiled, but the interpreter does a part of test_compiling_hint.py:{line}."
    assert expected in find(run_of(Quotes, tmp_path), None)


@pytest.mark.parametrize(
    ("use", "records", "is_suggested"), [(Each, 10**6, True), (Each, 100, False), (Lists, 10**6, False)]
)
def test_for_many_short_calls_of_plain_python(use, records, is_suggested, tmp_path):
    run = run_of(use, tmp_path)
    run.counters["seconds"] = 2.0
    run.counters["filters"]["work"][0].update(records_in=records, working_seconds=2.0)
    assert any("@hws.compiled" in finding for finding in find(run, None)) == is_suggested
