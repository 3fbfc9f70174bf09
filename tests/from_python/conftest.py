import sys
import textwrap

import pytest
from launching import wait

#: What every script begins with. `through` runs a function on some records, on every rank, and returns the results.
PRELUDE = """\
import os, sys, time
import hws
from hws.support import returns

class Items(hws.Filter):
    resume = "replay"
    def __init__(self, items):
        self.items = items
    def generate(self):
        yield from self.items

class Call(hws.Filter):
    def __init__(self, function):
        self.function = function
    def process(self, port, record):
        returns.hand_back(self.function(record))

def topology_of(items, use, instances="all", **params):
    topology = hws.Topology("test")
    topology.filter("items", Items, params={"items": list(items)})
    topology.filter("last", use, instances=instances, params=params)
    topology.stream("items", "last", route="round-robin")
    return topology

def through(function, items, **options):
    return hws.run(topology_of(items, Call, function=function), quiet=True, **options).returned
"""
#: `hws.run` must see to these itself.
WITHOUT_HELP = dict.fromkeys(
    ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "PRTE_MCA_rmaps_default_mapping_policy"]
)


class Script:
    prelude = PRELUDE

    def __init__(self, job):
        self.job = job

    def start(self, text, *arguments, launcher=(), env=None):
        self.job.write("script.py", PRELUDE + textwrap.dedent(text))
        words = [*launcher, sys.executable, "script.py", *arguments]
        return self.job.start_words(words, {**({} if launcher else WITHOUT_HELP), **(env or {})})

    def run(self, text, *arguments, **options):
        done = wait(self.start(text, *arguments, **options))
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture
def script(job):
    return Script(job)
