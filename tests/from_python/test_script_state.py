"""What a script has set up means the same on the ranks that it starts, or the job is refused."""

import importlib
import signal
import subprocess
import sys

import pytest

import hws

ANALYSIS = """
import dataclasses, functools, os, sqlite3, threading
import numpy as np
import hws
import config
CUT, OPTIONS, WEIGHTS, LOCK, MISSING, PROCESS = 0, {"scale": 1}, np.zeros(2), threading.Lock(), object(), os.getpid()
transient = ("PROCESS",)
rng, connection, made_on_first_use = np.random.default_rng(1), None, None

@dataclasses.dataclass
class Model:
    power = 1
    def describe(self): return "first"

class Shift(hws.Filter):
    by = 0
    def process(self, port, number): self.send(number + self.by)

def offset(): return 0
def wrapped(): return 1
def connect():
    global made_on_first_use
    made_on_first_use = made_on_first_use or sqlite3.connect(":memory:")
def look(marker):
    connect()
    seen = CUT, OPTIONS["scale"], WEIGHTS.sum(), Model.power, Model().describe(), offset(), wrapped(), Shift.by
    return *seen, getattr(config, "LE" + "VEL"), marker is MISSING, OPTIONS.get("default") is MISSING
def ask(_): return connection.execute("select 1").fetchall()
"""


def test_what_the_script_has_set_in_modules(job, script):
    job.write("analysis.py", ANALYSIS)
    job.write("config.py", "LEVEL = 0")
    job.write("site-packages/installed.py", "LIMIT = 0\ndef limit(): return LIMIT")
    job.write("in.jsonl", "1\n")
    job.write(
        "job.toml",
        'filters.shift = { use = "analysis.py:Shift" }\n'
        'streams = [{ read = "in.jsonl", to = "shift" }, { from = "shift", write = "out.jsonl" }]',
    )
    script.run(
        """
        sys.path.append(os.path.abspath("site-packages"))
        import analysis, config, decimal, functools, installed, sqlite3
        from analysis import MISSING, look
        analysis.CUT, analysis.Model.power, analysis.Shift.by, config.LEVEL, installed.LIMIT = 7, 2, 5, 3, 9
        analysis.OPTIONS.update(scale=10, default=MISSING)
        analysis.WEIGHTS[0] = 4
        analysis.Model.describe = lambda self: "second"
        def offset(): return 100
        analysis.offset, first = offset, analysis.wrapped
        analysis.wrapped = functools.wraps(first)(lambda: first() + 1)
        assert look(MISSING) == (7, 10, 4, 2, "second", 100, 2, 5, 3, True, True)

        decimal.getcontext().prec = 2
        others = lambda: (installed.limit(), str(decimal.Decimal(1) / 3), analysis.PROCESS == os.getpid())
        work = lambda _: (look(MISSING), others(), analysis.rng.random())
        found = through(work, range(4), ranks=2)
        assert [it[:2] for it in found] == [(look(MISSING), (9, "0.33", True))] * 4
        assert len({analysis.rng.random(), *(it[2] for it in found)}) == 5

        hws.run("job.toml", ranks=2, quiet=True)
        assert open("out.jsonl").read() == "6\\n"

        analysis.connection = sqlite3.connect(":memory:")
        try:
            through(analysis.ask, [0], ranks=2)
        except hws.TopologyError as error:
            assert 'analysis.py: the script has changed "connection"' in str(error), error
        else:
            raise AssertionError
        """
    )


def test_a_resume_with_another_setting_is_refused(job, monkeypatch):
    class Stops(hws.Filter):
        resume = "attributes"

        def generate(self):
            signal.raise_signal(signal.SIGUSR1)
            yield hws.Wait(5)

    job.write("cuts.py", "CUT = 0\ndef keep(number): return number > CUT")
    monkeypatch.chdir(job.folder)
    monkeypatch.syspath_prepend(job.folder)
    cuts = importlib.import_module("cuts")
    topology = hws.Topology("cut")
    topology.stream(topology.filter("stops", Stops)).filter(cuts.keep).write("out.txt")
    with pytest.raises(hws.JobError, match="stopped"):
        hws.run(topology, ranks=1, checkpoint="saved")
    cuts.CUT = 7
    with pytest.raises(hws.TopologyError, match=r"cuts\.CUT .* has changed"):
        hws.run(topology, ranks=1, checkpoint="saved")
    del sys.modules["cuts"]


def test_a_seeded_script_is_repeatable_and_never_draws_a_number_twice(script):
    script.run(
        """
        import random
        own = random.Random()

        def numbers(seed):
            random.seed(seed), own.seed(seed + 1)
            return sorted(sum(through(lambda _: [random.random(), own.random()], range(6), ranks=2), []))

        first = numbers(1)
        later = sum(through(lambda _: [random.random(), own.random()], range(6), ranks=2), [])
        assert len({*first, *later}) == 24 and numbers(1) == first

        from hws.workflow import Workflow
        rows = Workflow("draws", dispatch="static").sweep("runs", n=range(6)).map(lambda row: {"x": own.random()})
        assert len(set(rows.collect(ranks=2, quiet=True)["x"].to_pylist())) == 6
        """
    )


def test_the_ranks_take_standard_input_only_if_they_read_it(job):
    job.write(
        "script.py",
        "import hws\n"
        'assert hws.Topology().items(["stdin"]).collect(ranks=2) == ["stdin"]\n'
        'print(*sorted(hws.Topology().read("/dev/stdin").collect(ranks=2)))',
    )
    words = [sys.executable, "script.py"]
    done = subprocess.run(words, input="one\ntwo\n", cwd=job.folder, capture_output=True, text=True, timeout=120)
    assert done.stdout == "one two\n", done.stderr
