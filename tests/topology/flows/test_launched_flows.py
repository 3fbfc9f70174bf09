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


PAIRS = """\
import hws

def trim(read):
    return {**read, "sequence": read["sequence"][:9], "quality": read["quality"][:9]}

topology = hws.Topology("trim")
topology.read("1.fastq").map(trim).write("trimmed-1.fastq")
topology.read("2.fastq").map(trim, instances=1).map(trim).write("trimmed-2.fastq")
topology.files("*.txt").map(lambda path: path.stem).write("/dev/stdout")
"""


def test_paired_reads_stay_in_step(job):
    names = [f"@read{number}" for number in range(9000)]
    for mate in 1, 2:
        job.write(f"{mate}.fastq", "".join(f"{name}\n{'ACGT' * 20}\n+\n{'I' * 80}\n" for name in names))
    for number in range(20):
        job.write(f"{number}.txt", "x" * number)
    job.write("trim.py", PAIRS)
    shown = job.run("trim.py", "--limit", "spill_bytes=100000", ranks=3).stdout
    assert job.lines("trimmed-1.fastq")[::4] == job.lines("trimmed-2.fastq")[::4] == names
    assert shown.split() == list(map(str, range(20)))


def test_the_manual(job):
    assert run_page(job, "docs/reference/flows.md") >= 2


def test_check_graph_and_a_resume(job):
    job.write("lengths.py", FILE)
    assert "group_by: instances 0-23 on ranks 0-23" in job.run("check", "lengths.py", "--ranks", 24).stdout
    assert "group_by" in job.run("graph", "lengths.py").stdout
    job.run("lengths.py", "--checkpoint", "saved", ranks=2, status=75, env={"STOP": "1"})
    job.run("lengths.py", "--checkpoint", "saved", ranks=2)
    assert job.lines("out.csv") == ["length,n", "3,10", "4,90", "5,200"]
