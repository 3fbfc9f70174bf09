"""Since Python 3.14 annotations are computed late, and may name what is never defined."""

import sys

import pytest
from launching import wait

SCRIPT = """
import dataclasses, typing
import hws

class Pair(typing.NamedTuple):
    n: int
    other: Absent | None = None

@dataclasses.dataclass
class Settings:
    factor: int = 2
    next: Settings | None = None
    other: Absent = None
    def scale(self, n: Absent) -> Pair:
        return Pair(n * self.factor)

class Plain:
    size: int

class Scale(hws.Filter):
    def __init__(self, settings: Absent) -> None:
        self.settings = settings
    def process(self, port: str, n: Absent) -> None:
        self.send(self.settings.scale(n).n)

def describe(n: Absent) -> dict:
    return {"n": Settings().scale(n).n, "size": Plain.__annotations__["size"].__name__}

job = hws.Topology("job")
job.items([1]).map(describe).write("out.jsonl")
job.filter("scale", Scale, params={"settings": Settings(3)})
job.read("in.jsonl", "scale")
job.write("scale", "scaled.jsonl")
hws.run(job, ranks=2, checkpoint="kept")
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are computed at once")
def test_a_script_with_such_annotations_is_shipped(job):
    job.write("script.py", SCRIPT), job.write("in.jsonl", "5\n")
    done = wait(job.start_words([sys.executable, "script.py"]))
    assert done.returncode == 0, done.stderr
    assert job.lines("out.jsonl") == ['{"n": 2, "size": "int"}']
    assert job.lines("scaled.jsonl") == ["15"]
