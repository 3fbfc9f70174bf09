"""Ports that say what they carry, and subscribers."""

import pytest

import hws
from hws.testing import run_topology

FILTERS = """
import hws
class Says(hws.Filter):
    def generate(self):
        yield self.name
class Declares(Says):
    carries = {"out": {"type": "Reading", "tags": ["by class"]}}
class Hears(hws.Filter):
    needs = {"in": ["value"]}
    def process(self, port, record):
        self.send(record)
"""
JOB = """
types_from = "types.toml"
[filters]
north = { use = "filters.py:Says", carries = { out = { type = "Reading", tags = ["north"] } } }
south = { use = "filters.py:Says", carries = { out = "Reading" } }
third = { use = "filters.py:Declares" }
other = { use = "filters.py:Says", carries = { out = { type = "Note", fields = ["text"] } } }
hears = { use = "filters.py:Hears", carries = { out = "Reading" } }
[[streams]]
subscribe = WANTED
to = "hears"
"""


def heard(job, wanted):
    job.write("filters.py", FILTERS)
    job.write("types.toml", '[types.Reading]\nfields = ["time", "value"]\ntags = ["raw"]\n')
    return sorted(
        run_topology(job.write("job.toml", JOB.replace("WANTED", wanted)), outputs=["hears"], ranks=2).outputs["hears"]
    )


@pytest.mark.parametrize(
    ("wanted", "producers"),
    [
        ('"Reading"', ["north", "south", "third"]),
        ('{ tags = ["raw", "north"] }', ["north"]),
        ('{ fields = "time", tags = "by class" }', ["third"]),
    ],
)
def test_a_subscriber_is_joined_to_every_port_that_matches(job, wanted, producers):
    assert heard(job, wanted) == producers


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ('"Note"', 'hears.in needs the field "value", which other.out does not carry'),
        ('"Raeding"', 'no port carries type "Raeding"; did you mean "Reading"'),
        ("{}", "needs a type, fields or tags"),
    ],
)
def test_a_wrong_subscription_is_refused(job, wanted, message):
    with pytest.raises(hws.TopologyError, match=message):
        heard(job, wanted)
