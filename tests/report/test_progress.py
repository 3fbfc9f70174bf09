import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pyte
import pytest
from launching import ENVIRONMENT, command

from hws.report.progress import Progress
from hws.report.summary import summarise
from hws.report.wording import amount, duration, size

FILTERS = """
    import time
    import hws

    class Slow(hws.Filter):
        def process(self, port, record):
            time.sleep(0.03)
            if record.endswith("9"):
                self.log.info("saw %s", record)

        def finish(self):
            print("the user's own", flush=True)
"""
TOPOLOGY = """
    name = "slow"
    filters.slow = { use = "filters.py:Slow", instances = "all" }
    streams = [{ read = "in.txt", to = "slow" }]
"""


def counters(seconds, done=None, records=0, working=(0, 0), **others):
    filters = {name: [{"instance": 0, "working_seconds": spent}] for name, spent in zip("ab", working, strict=True)}
    streams = {"read -> a.in": {"records": records, "bytes": 0, "transports": {}}}
    fixed = {"name": "job", "status": "done", "resumed": False, "checkpoints": 0, "ranks": [{}]}
    return {**fixed, "seconds": seconds, "input_done": done, "streams": streams, "filters": filters, **others}


def test_plain_lines_have_the_share_the_time_left_the_rate_and_the_busiest_filter(capfd):
    progress = Progress()
    progress.update(counters(10, 0.25, 5000, (9, 1)))
    progress.log("a[0]: hello")
    progress.update(counters(20, 0.5, 25000, (10, 6)))
    progress.update(counters(30, None, 25000, (10, 6)))
    progress.close()
    assert capfd.readouterr() == (
        "",
        "progress: 25% of input, 10 s, about 30 s left, 500 records/s, busiest: a (90%)\n"
        "a[0]: hello\n"
        "progress: 50% of input, 20 s, about 20 s left, 2 k records/s, busiest: b (50%)\n"
        "progress: 30 s, 0 records/s\n",
    )


def test_a_resumed_job_is_judged_by_its_own_pace(capfd):
    progress = Progress()
    progress.update(counters(1, 0.8, resumed=True))
    progress.update(counters(11, 0.9, resumed=True))
    first, second = capfd.readouterr().err.splitlines()
    assert "left" not in first and "about 10 s left" in second


def test_an_hour_is_about_a_line_a_minute(capfd):
    progress = Progress()
    for second in range(1, 3600):
        progress.update(counters(second, second / 3600))
    assert 60 <= len(capfd.readouterr().err.splitlines()) <= 66


@pytest.fixture
def slow(job):
    def prepare(ranks):
        job.write("filters.py", FILTERS)
        job.write("in.txt", "".join(f"{number:03}\n" for number in range(80 * (ranks or 1))))
        return command(job.write("t.toml", TOPOLOGY), ranks=ranks)

    return prepare


def on_terminal(words, folder, **redirections):
    """What was written to a terminal, and the lines that it shows in the end."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 60, 100, 0, 0))
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs, **redirections}
    words = ["timeout", "--kill-after=5", "120", *words]
    with subprocess.Popen(words, cwd=folder, env={**os.environ, **ENVIRONMENT, "TERM": "xterm"}, **streams) as process:
        os.close(theirs)
        written = b""
        with suppress(OSError):  # Linux tells of the end by an error.
            while chunk := os.read(ours, 4096):
                written += chunk
    os.close(ours)
    assert process.returncode == 0, written
    screen = pyte.Screen(100, 60)
    pyte.ByteStream(screen).feed(written)
    return written.decode(), [line.rstrip() for line in screen.display if line.strip()]


@pytest.mark.parametrize("ranks", [None, 2])
def test_on_a_terminal_the_display_is_live_and_leaves_only_whole_lines(job, slow, ranks):
    with open(job.folder / "out.txt", "w") as out:
        written, shown = on_terminal(slow(ranks), job.folder, stdout=out)
    assert "busiest: slow (" in written and "\x1b[2K" in written and "progress:" not in written
    count = 8 * (ranks or 1)
    assert sorted(line.partition("]: ")[2] for line in shown[:count]) == [f"saw {n:02}9" for n in range(count)]
    assert all(line.startswith("slow[") for line in shown[:count])
    assert shown[count].startswith("hws: slow done in")
    assert (job.folder / "out.txt").read_text().count("the user's own") == (ranks or 1)
    assert "\x1b" not in (job.folder / "out.txt").read_text()


def test_redirected_under_a_launcher_the_lines_are_plain(job, slow):
    with open(job.folder / "log.txt", "w") as log:
        written, _ = on_terminal(slow(2), job.folder, stderr=log)
    logged = (job.folder / "log.txt").read_bytes().decode()
    assert "progress: " in logged and not set("\r\x1b") & set(logged)
    assert logged.count("hws: ") == 1
    assert not written.replace("the user's own", "").strip()


def test_what_others_print_is_never_erased_or_run_into(job):
    script = f"""
import hws.report.progress as progress
display = progress.open_display()
display.update({counters(1, 0.1, working=(1, 0))})
print("mine", flush=True)
display.update({counters(2, 0.2)})
display.close()
"""
    _, shown = on_terminal([sys.executable, "-c", script], job.folder)
    assert "10% of input" in shown[0] and shown[1:] == ["mine"]


def test_a_short_run_loads_no_library_for_its_display(job):
    job.write("in.txt", "a\n")
    job.write("t.toml", 'streams = [{ read = "in.txt", write = "copy.txt" }]')
    imported = job.run("t.toml", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " hws.report.summary" in imported
    assert not {"rich", "jinja2", "hws.report.page"} & set(imported.split())


def test_the_summary_is_short_and_cannot_command_a_terminal(tmp_path):
    streams = {f"s{n}": {"records": n, "bytes": 2048, "transports": {"shm": 1}} for n in range(30)}
    lines = summarise(counters(2, working=(0.5, 1.5), name="x\x1b[2J\ny", streams=streams), tmp_path).splitlines()
    assert lines[0] == "hws: x\\x1b[2J\\ny done in 2.00 s on 1 rank"
    assert lines[8:] == [
        "  s29: 29 records, 2 KiB by shm",
        "  and 22 smaller streams",
        "  busiest: b[0], which worked 1.50 s (75% of the run)",
        f"  for more: hws report {tmp_path}",
    ]


def test_the_summary_has_only_the_streams_between_the_users_filters():
    names = "read -> a.in", "read -> a.in (file)", "a.out -> sort+sample.in", "sort+sample.out -> sort.in"
    streams = {name: {"records": 3, "bytes": 0, "transports": {}} for name in names}
    lines = summarise(counters(2, streams=streams), None).splitlines()
    assert lines[1:] == ["  read -> a.in: 3 records", "  a.out -> sort.in: 3 records"]


def test_numbers_round_into_the_next_unit():
    assert [amount(n) for n in (0, 999, 999.6, 1_250_000)] == ["0", "999", "1 k", "1.25 M"]
    assert [size(n) for n in (999, 1536, 1 << 30)] == ["999 B", "1.5 KiB", "1 GiB"]
    assert [duration(n) for n in (0.02, 0.9999, 59.7, 3725)] == ["20 ms", "1.00 s", "1 min 0 s", "1 h 2 min"]
