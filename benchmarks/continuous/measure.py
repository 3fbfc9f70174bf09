"""Endless jobs: latency, the cost of idling, memory over time, and a windowed count beside Bytewax."""

import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

import psutil

from benchmarks.harness import CORES, DATA, PEER_PYTHON, ROOT, Contender, Options, folder_of, hws, race, record

HERE = Path(__file__).parent
RATE = 1000
EVENTS = 2_000_000
KEYS = 1000
EVENTS_A_SECOND = 1000


def measure(options: Options) -> None:
    for measurement in (latency, idle, windows, memory):
        measurement(options)


def latency(options: Options) -> None:
    """From a write outside the job to a read outside it, on one clock."""
    count = max(100, int(10 * RATE * options.scale))
    figures = {}
    with _relay("latency") as (folder, _, arrivals):
        (address,) = json.loads((folder / "run/sockets.json").read_text()).values()
        with (
            socket.create_connection(("127.0.0.1", address["port"])) as client,
            open(folder / "feed.txt", "ab", 0) as file,
        ):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for source, write in (("socket", client.sendall), ("follow", file.write)):
                delays = sorted(_delays(write, arrivals, count))
                shares = {"median_ms": 0.5, "p99_ms": 0.99, "worst_ms": 1}
                figures[source] = {name: round(1000 * delays[int(at * (count - 1))], 2) for name, at in shares.items()}
    record(f"latency through three filters at {RATE} records a second", options, figures)


def idle(options: Options) -> None:
    seconds = max(2, 10 * options.scale)
    with _relay("idle") as (_, ranks, _):
        time.sleep(3)
        before = [sum(rank.cpu_times()[:2]) for rank in ranks]
        time.sleep(seconds)
        used = [sum(rank.cpu_times()[:2]) - earlier for rank, earlier in zip(ranks, before, strict=True)]
    record("an idle job", options, {"percent_of_a_core": [round(100 * cpu / seconds, 2) for cpu in used]})


def memory(options: Options) -> None:
    """The trending example for five minutes. Each figure is the median of a tenth of the run, for all ranks."""
    seconds, folder = 300 * options.scale, _fresh_folder("memory")
    tenths = []
    with _running(hws(ROOT / "examples/trending/topology.toml", "--run-dir", "run", rate=10_000), folder) as find_ranks:
        ranks = find_ranks()
        for _ in range(10):
            samples = []
            for _ in range(10):
                time.sleep(seconds / 100)
                samples.append(sum(rank.memory_info().rss for rank in ranks) / 1e6)
            tenths.append(round(statistics.median(samples), 1))
    windows_seen = len((folder / "trending.jsonl").read_text().splitlines())
    record("memory of an endless job", options, {"seconds": seconds, "total_mb": tenths, "windows": windows_seen})


def windows(options: Options) -> None:
    count = int(EVENTS * options.scale)
    events = _make_events(count)
    commands = {"hws": (hws(HERE / "windows.toml", input=events / "all.txt"), 0)}
    # Bytewax takes over twice as long on two processes as on one.
    for batch in (10_000, 100_000):
        commands[f"Bytewax, one process, batches of {batch}"] = (
            [PEER_PYTHON, "-m", "bytewax.run", "peer_bytewax"],
            batch,
        )
    contenders = [
        Contender(
            name,
            command,
            _counts,
            {"EVENTS": str(events / "by-key"), "BATCH": str(batch), "PYTHONPATH": str(HERE)},
            prepare=_clear,
        )
        for name, (command, batch) in commands.items()
    ]
    job = f"a windowed count of {count} events"
    timings = race(job, contenders, options)
    if sum(int(line.split()[-1]) for line in _counts(folder_of(job, "hws"))) != count:
        raise AssertionError(f"{job}: not every event was counted")
    best = min(timing.seconds for name, timing in timings.items() if name.startswith("Bytewax"))
    record(f"{job}, against Bytewax at its best", options, {"speed_up": round(best / timings["hws"].seconds, 2)})


def _make_events(count: int) -> Path:
    """Synthetic, and up to a second out of order, in the layout that lets each contender read on all cores.

    hws shares out one file. Bytewax reads a file on one worker and has a clock for each key, so it gets files by key.
    """
    folder = DATA / f"events-{count}"
    if not folder.exists():
        partial = DATA / "events.partial"
        (partial / "by-key").mkdir(parents=True, exist_ok=True)
        chance = random.Random(1)
        with ExitStack() as stack:
            names = ["all.txt", *(f"by-key/{part}.txt" for part in range(CORES))]
            whole, *parts = (stack.enter_context(open(partial / name, "w")) for name in names)
            for number in range(count):
                key, moment = chance.randrange(KEYS), 1_700_000_000 + number / EVENTS_A_SECOND + chance.random()
                for file in (whole, parts[key % CORES]):
                    file.write(f"{moment:.3f},sensor{key}\n")
        partial.rename(folder)
    return folder


def _counts(folder: Path) -> list[str]:
    return sorted(line for file in folder.glob("counts-*.txt") for line in file.read_text().splitlines())


def _clear(folder: Path) -> None:
    for file in folder.glob("counts-*.txt"):
        file.unlink()


def _delays(write: Callable[[bytes], object], arrivals: TextIO, count: int) -> list[float]:
    def receive() -> list[float]:
        return [-float(arrivals.readline()) + time.monotonic() for _ in range(count)]

    with ThreadPoolExecutor() as pool:
        delays, began = pool.submit(receive), time.monotonic()
        for number in range(count):
            time.sleep(max(0, began + number / RATE - time.monotonic()))
            write(f"{time.monotonic()}\n".encode())
        return delays.result()


def _fresh_folder(job: str) -> Path:
    shutil.rmtree(folder_of(job, "hws"))
    return folder_of(job, "hws")


@contextmanager
def _relay(job: str) -> Iterator[tuple[Path, list[psutil.Process], TextIO]]:
    """The job's folder, its ranks, and its output."""
    folder = _fresh_folder(job)
    os.mkfifo(folder / "arrivals")
    with _running(hws(HERE / "relay.toml", "--run-dir", "run"), folder) as find_ranks:
        arrivals = open(os.open(folder / "arrivals", os.O_RDONLY | os.O_NONBLOCK))  # noqa: SIM115
        os.set_blocking(arrivals.fileno(), True)
        ranks = find_ranks()
        (folder / "feed.txt").write_text("ready\n")
        while arrivals.readline() != "ready\n" or not (folder / "run/sockets.json").exists():
            find_ranks()
        yield folder, ranks, arrivals
    arrivals.close()


@contextmanager
def _running(command: list[str], folder: Path) -> Iterator[Callable[[], list[psutil.Process]]]:
    """Gives a function that waits for the ranks, and raises if the job has ended."""
    process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)

    def find_ranks() -> list[psutil.Process]:
        while process.poll() is None:
            time.sleep(0.05)
            if (folder / "run/topology.json").exists():
                return [
                    child
                    for child in psutil.Process(process.pid).children(True)
                    if child.cmdline()[1:3] == ["-m", "hws"]
                ]
        raise RuntimeError(f"{command} ended with {process.returncode}")

    try:
        yield find_ranks
        subprocess.run([sys.executable, "-m", "hws", "ctl", "run", "stop"], cwd=folder, check=True)
        if status := process.wait(60):
            raise RuntimeError(f"{command} ended with {status}")
    finally:
        process.terminate()
