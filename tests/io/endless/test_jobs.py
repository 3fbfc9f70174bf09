"""Endless jobs through the real command line."""

import csv
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress

import launching
import psutil
import pyarrow.parquet as pq
import pytest
from launching import EXAMPLES, ROOT, wait, wait_for


def kill(process):
    with suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(process.pid)
        # The process that cleans up is left to do its work, as when a scheduler kills the ranks.
        for member in [*launcher.children(recursive=True), launcher]:
            with suppress(psutil.NoSuchProcess):
                if "-I" not in member.cmdline():
                    member.kill()
    process.communicate()


class Running:
    def __init__(self, job, *arguments, **options):
        self.job = job
        self.process = job.start(*arguments, "--run-dir", "run", **options)

    def until(self, condition):
        def holds():
            assert self.process.poll() is None, self.process.communicate()[1]
            with suppress(FileNotFoundError):
                return condition()

        wait_for(holds, 30)

    def stop(self):
        self.job.run("ctl", "run", "stop")
        done = wait(self.process, 30)
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture
def launch(job):
    started = []
    yield lambda *arguments, **options: started.append(Running(job, *arguments, **options)) or started[-1]
    for running in started:
        if running.process.poll() is None:
            kill(running.process)


def append(path, numbers):
    with open(path, "a") as file:
        file.writelines(f"{number}\n" for number in numbers)


def test_the_manual_s_topology(job, launch):
    topology, readings, means = re.findall(
        r"```\w+\n(.*?)```", (ROOT / "docs/reference/continuous.md").read_text(), re.S
    )[:3]
    running = launch(job.write("t.toml", topology), ranks=2)
    job.write("readings.jsonl", readings)
    running.until(lambda: job.lines("means.csv") == means.splitlines() and job.lines("late.jsonl"))
    running.stop()
    assert job.lines("means.csv")[2:] == ["a,60,120,9.0"] and job.lines("late.jsonl") == readings.splitlines()[-1:]


def test_file_sources_resume_exactly_after_a_kill_and_a_rotation(job, launch):
    job.write(
        "t.toml",
        """
        [filters.pass]
        use = "hws.filters:Apply"
        instances = 2
        params = { function = "builtins:int" }

        [[streams]]
        read = { path = "feed.log", follow = true }
        to = "pass"

        [[streams]]
        read = { use = "watch", path = "in", settle = 0 }
        to = "pass"

        [[streams]]
        from = "pass"
        write = { path = "text/out.txt", roll_bytes = 3000 }

        [[streams]]
        from = "pass"
        write = { path = "tables/{instance}.parquet" }
        """,
    )
    feed, arguments = job.folder / "feed.log", ("t.toml", "--checkpoint", "kept", "--checkpoint-every", 0.3)

    def written():
        return sorted(int(line) for path in job.folder.glob("text/*.txt") for line in path.read_text().split())

    def add(first):
        append(feed, range(first, first + 400))
        job.write("draft", "".join(f"{number}\n" for number in range(first + 400, first + 500)))
        os.renames(job.folder / "draft", job.folder / f"in/{first}.txt")

    for turn, first in enumerate(range(0, 4500, 1500)):
        running = launch(*arguments, ranks=2)
        for step in (0, 500):
            add(first + step)
            running.until(lambda count=first + step + 500: len(written()) == count)
            if turn and not step:  # The first kill may come before any checkpoint.
                manifest = job.folder / "kept/checkpoint.json"
                stamp = manifest.exists() and manifest.stat().st_mtime_ns
                running.until(lambda: manifest.stat().st_mtime_ns != stamp)  # noqa: B023
        kill(running.process)
        add(first + 1000)
        if turn == 1:
            shutil.copy(feed, job.folder / "feed.log.1")
            os.truncate(feed, 0)
        elif turn == 2:
            os.rename(job.folder / "feed.log.1", job.folder / "feed.log.2")
            os.rename(feed, job.folder / "feed.log.1")
    add(4500)
    running = launch(*arguments, ranks=2)
    running.until(lambda: len(written()) >= 5000)
    running.stop()
    assert written() == list(range(5000))
    assert sorted(pq.read_table(job.folder / "tables")["column0"].to_pylist()) == list(range(5000))


def test_a_socket_and_a_finite_file_meet_in_windows_on_arrival_time(job, launch):
    job.write("words.txt", "a\n" * 5)
    job.write(
        "t.toml",
        """
        [filters.count]
        use = "hws.filters:TumblingWindow"
        instances = "all"
        params = { size = 0.1 }

        [[streams]]
        read = { use = "socket" }
        to = "count"
        route = "labeled"

        [[streams]]
        read = { path = "words.txt" }
        to = "count"
        route = "labeled"

        [[streams]]
        from = "count"
        write = { path = "counts.jsonl" }
        """,
    )

    def total(key):
        return sum(row["value"] for row in map(json.loads, job.lines("counts.jsonl")) if row["key"] == key)

    running = launch("t.toml", ranks=2)
    running.until(lambda: job.lines("run/sockets.json"))
    port = json.loads((job.folder / "run/sockets.json").read_text())["read -> count.in"]["port"]
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"a\nb\n" * 100)
        running.until(lambda: (total("a"), total("b")) == (105, 100))
        client.sendall(b"c\nhalf")
        assert f"listening on 127.0.0.1:{port}" in running.stop().stderr
    assert (total("c"), total("half")) == (1, 0)


@pytest.mark.parametrize("ranks", [None, 2])
def test_standard_input_shows_at_once_and_ends_the_job(job, ranks):
    job.write("t.toml", '[[streams]]\nread = { use = "stdin" }\nwrite = { path = "out.txt" }')
    words, environment = launching.command("t.toml", ranks=ranks), {**os.environ, **launching.ENVIRONMENT}
    with subprocess.Popen(words, 0, cwd=job.folder, env=environment, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"one\ntw")
        wait_for(lambda: (job.folder / "out.txt").exists() and job.lines("out.txt") == ["one"], 30)
        process.communicate(b"o", 30)
    assert process.returncode == 0 and job.lines("out.txt") == ["one", "two"]


def test_trending_gains_and_loses_a_second_analysis(job, launch):
    running = launch(EXAMPLES / "trending/topology.toml", ranks=2, size=1, slide=0.25)
    running.until(lambda: job.lines("trending.jsonl"))
    job.run("ctl", "run", "add", EXAMPLES / "trending/second.toml")
    running.until(lambda: len({line.split(",")[1] for line in job.lines("languages.csv")[1:]}) >= 2)
    job.run("ctl", "run", "remove", "languages")
    languages, before = job.lines("languages.csv"), len(job.lines("trending.jsonl"))
    running.until(lambda: len(job.lines("trending.jsonl")) > before)
    running.stop()
    assert job.lines("languages.csv") == languages
    rows = list(csv.DictReader(languages))
    second = sorted({row["start"] for row in rows})[1]
    assert 300 < sum(int(row["value"]) for row in rows if row["start"] == second) < 600
    windows = [json.loads(line) for line in job.lines("trending.jsonl")]
    assert [window["start"] for window in windows] == [windows[0]["start"] + n / 4 for n in range(len(windows))]
    counts = list(windows[len(windows) // 2]["top"].values())
    assert len(counts) == 3 and counts == sorted(counts, reverse=True)


def test_windows_keep_their_totals_through_a_rescale_and_a_kill(job, launch):
    job.write(
        "t.toml",
        """
        [filters.stamp]
        use = "hws.filters:Watermarks"
        params = { time = 1 }

        [filters.count]
        use = "hws.filters:SlidingWindow"
        instances = 2
        params = { size = 200, slide = 100, time = 1 }

        [[streams]]
        read = { path = "feed.jsonl", follow = true }
        to = "stamp"

        [[streams]]
        from = "stamp"
        to = "count"
        route = "labeled"

        [[streams]]
        from = "count"
        write = { path = "counts.txt" }
        """,
    )

    def feed(first, stop):
        append(job.folder / "feed.jsonl", (json.dumps([f"k{time % 10}", time]) for time in range(first, stop)))
        running.until(lambda: len(job.lines("counts.txt")) == stop // 100 * 10)

    arguments, manifest = (
        ("t.toml", "--checkpoint", "kept", "--checkpoint-every", 0.1),
        job.folder / "kept/checkpoint.json",
    )
    running = launch(*arguments, ranks=2)
    feed(0, 350)
    job.run("ctl", "run", "rescale", "count", 3)
    feed(350, 650)
    stamp = manifest.exists() and manifest.stat().st_mtime_ns
    running.until(lambda: manifest.stat().st_mtime_ns != stamp)
    kill(running.process)
    running = launch(*arguments, ranks=2)
    feed(650, 950)
    running.stop()
    spans = [(start, start + 200) for start in range(-100, 1000, 100)]
    counts = [
        f"k{key}\t{start}\t{end}\t{(min(end, 950) - max(start, 0)) // 10}" for start, end in spans for key in range(10)
    ]
    assert sorted(job.lines("counts.txt")) == sorted(counts)
