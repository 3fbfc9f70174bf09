"""A variable that two steps use must not change, since they need not share a process."""

import textwrap

import pytest

import hws

JOB = """
import functools, hws
{code}
topology = hws.Topology("shared")
topology.items([1, 2, 3]).map(first, {keys}).map(second).write("out.txt")
"""
ONE_SET = "seen = set()\nfirst = second = lambda x: seen.add(x) or x\n"


@pytest.fixture
def run(job, monkeypatch):
    def run(code, keys=""):
        job.write("job.py", JOB.format(code=textwrap.dedent(code), keys=keys))
        hws.run("job.py", ranks=1, quiet=True)
        return sorted(job.lines("out.txt"))

    monkeypatch.chdir(job.folder)
    job.write("tallies.py", "count = 0")
    return run


@pytest.mark.parametrize(
    ("code", "named"),
    [
        (ONE_SET, 'job.py: the global "seen"'),
        ("last = None\ndef first(x):\n global last\n last = [x]\nsecond = lambda x: last", 'the global "last"'),
        ("import tallies\ndef first(x): tallies.count += 1\nsecond = lambda x: tallies.count", 'tallies.py: .*"count"'),
        ("class Kept: items = []\nfirst = lambda x: Kept.items.append(x)\nsecond = lambda x: Kept.items", "Kept.items"),
        ("import numpy\nsums = numpy.zeros(4)\nfirst = second = lambda x: sums.put(x, 1) or x", 'the global "sums"'),
        ("a = b = []\nfirst = lambda x: a.append(x)\nsecond = lambda x: len(b)", 'the global "[ab]"'),
        (
            "def make(n=0):\n def add(x):\n  nonlocal n\n  n += x\n return add, lambda x: n\nfirst, second = make()",
            r'job.py:\d+: the variable "n"',
        ),
    ],
)
def test_it_is_refused_by_name(run, job, code, named):
    with pytest.raises(hws.TopologyError, match=f"{named}.* changes while the job runs"):
        run(code)
    assert not (job.folder / "out.txt").exists()


@pytest.mark.parametrize("keys", ["instances=2", "isolate=True"])
def test_also_if_the_change_is_to_a_copy(run, keys):
    with pytest.raises((hws.TopologyError, hws.JobError), match='the global "seen"'):
        run("seen = set()\nfirst = lambda x: seen.add(x)\nsecond = lambda x: x in seen", keys)


@pytest.mark.parametrize(
    "code",
    [
        ONE_SET + "transient = ('seen',)",
        "TABLE = {'a': {'b', 'c'}}\nfirst = second = lambda x: x * len(TABLE)",
        "seen = set()\nfirst = lambda x: seen.add(x) or x\nsecond = lambda x: x or x.seen",
        "import pandas\nBY = [pandas.DataFrame({'a': ['b']})]\nfirst = second = lambda x: x * len(BY[0].groupby('a'))",
        "same = functools.cache(lambda x: x)\nfirst = second = lambda x: same(x)",
        "net = None\ndef first(x):\n global net\n net = net or {'by': 1}\n return x * net['by']\nsecond = first",
    ],
)
def test_constants_caches_and_one_steps_own_are_fine(run, code):
    assert run(code, "instances=2") == ["1", "2", "3"]
