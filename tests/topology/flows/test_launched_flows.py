"""A file with a flow under the command line, and the manual's page."""

from snippets import run_page

FILE = """\
import os, time
import hws

def length(word, stop):
    if word == "w150" and os.environ.get("STOP"):
        os.kill(os.getpid(), 15)
    time.sleep(0.002)
    return {"word": word, "length": len(word) + len(stop)}

topology = hws.Topology("lengths")
words = topology.items({f"w{number}" for number in range(300)})
words.map(length, topology.items([0])).group_by("length", n="count(*)").sort("length").write("out.csv")
"""


def test_the_manual(job):
    assert run_page(job, "docs/flows.md") >= 2


def test_check_graph_and_a_resume(job):
    job.write("lengths.py", FILE)
    assert "group_by: instances 0-23 on ranks 0-23" in job.run("check", "lengths.py", "--ranks", 24).stdout
    assert "group_by" in job.run("graph", "lengths.py").stdout
    job.run("lengths.py", "--checkpoint", "saved", ranks=2, status=75, env={"STOP": "1"})
    job.run("lengths.py", "--checkpoint", "saved", ranks=2)
    assert job.lines("out.csv") == ["length,n", "3,10", "4,90", "5,200"]
