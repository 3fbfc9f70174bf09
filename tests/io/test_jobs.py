"""Readers and writers under the real command line."""

import re
import socket
import subprocess

import pyarrow.parquet as pq
import pytest
from launching import ROOT, command

COPY = """
    [filters.copy]
    use = "copy_rows.py:Copy"
    instances = "all"

    [[streams]]
    read = {{ {read} }}
    to = "copy"

    [[streams]]
    from = "copy"
    write = {{ {write} }}
"""


def copying(job, read, write):
    job.write(
        "copy_rows.py",
        """
        import hws

        class Copy(hws.Filter):
            def process(self, port, record):
                self.send(record)
        """,
    )
    return job.write("job.toml", COPY.format(read=read, write=write))


@pytest.mark.parametrize("ranks", [None, 3])
def test_rows_keep_their_order_through_a_job(job, ranks):
    rows = [{"zip": f"{n:05}", "note": f"two\nlines {n}"} for n in range(3000)]
    job.write("in.csv", "zip;note\n" + "".join(f'{row["zip"]};"{row["note"]}"\n' for row in rows))
    job.run(copying(job, 'path = "in.csv", index = "n"', 'path = "out.parquet", index = "n"'), ranks=ranks)
    assert pq.read_table(job.folder / "out.parquet").to_pylist() == rows


def test_bad_input_is_one_message_and_leaves_the_earlier_output(job):
    job.write("in.jsonl", "1\n" * 1000 + "{\n")
    job.write("out.txt", "earlier\n")
    stderr = job.run(copying(job, 'path = "in.jsonl"', 'path = "out.txt"'), ranks=2, status=1).stderr
    assert stderr.count("in.jsonl, line 1001") == 1 and "Traceback" not in stderr
    assert job.lines("out.txt") == ["earlier"] and not list(job.folder.glob(".*.tmp"))


def test_standard_input_to_standard_output(job):
    topology = copying(job, 'path = "/dev/stdin", use = "csv"', 'path = "/dev/stdout", use = "jsonl"')
    done = subprocess.run(command(topology), input="a\n1\n", cwd=job.folder, capture_output=True, text=True, timeout=60)
    assert done.stdout == '{"a": 1}\n'


def test_standard_input_is_not_read_as_empty_on_another_rank(job):
    topology = copying(job, 'path = "/dev/stdin"', 'path = "out.txt"')
    topology.write_text(topology.read_text().replace('to = "copy"', 'to = "copy"\nroute = "broadcast"'))
    assert "a pipe can be read only once" in job.run(topology, ranks=2, status=2).stderr


def test_the_instances_of_a_node_share_its_own_file(job):
    job.write(f"{socket.gethostname()}.txt", "a\nb\n")
    job.run(copying(job, 'path = "{node}.txt", per_node = true', 'path = "part-{instance}.txt"'), ranks=2)
    assert [job.lines(f"part-{number}.txt") for number in range(2)] == [["a"], ["b"]]


def test_the_manuals_example(job):
    table, topology, result = re.findall(
        r"```\w+\n(.*?)```", (ROOT / "docs/reference/files.md").read_text("utf-8"), re.S
    )[:3]
    job.write("stations.csv", table)
    job.run(job.write("job.toml", topology))
    assert job.lines("stations.jsonl") == result.splitlines()
