"""What snapshots and resumes cost a job with 5 GB of output, in time and in disk. Needs about 6 GB free."""

import json
import os
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import duckdb

from benchmarks.checkpoints.table import ROWS
from benchmarks.harness import HERE, Options, folder_of, hws, record

_JOB = HERE / "checkpoints" / "table.py"
_RESUMES, _SNAPSHOTS = 3, 10
_STOPPED = 75
_SAMPLE_SECONDS = 0.05
_TIMEOUT_SECONDS = 900


def measure(options: Options) -> None:
    _compare("table.parquet", 290, options)


def _compare(output: str, steps: int, options: Options) -> None:
    steps = max(_RESUMES + 1, round(steps * options.scale))
    plain, resumed = [], []
    for _ in range(options.repeats):
        plain.append(_run(output, steps, None))
        resumed.append(_run(output, steps, plain[-1]["seconds"] / (1.5 * _SNAPSHOTS)))
    if len({run["digest"] for run in plain + resumed}) > 1:
        raise AssertionError(f"{output}: the runs disagree")
    if options.scale >= 1 and any(run["snapshots"] < _SNAPSHOTS or run["resumes"] < _RESUMES for run in resumed):
        raise AssertionError(f"{output}: too few snapshots or resumes: {resumed}")
    figures = {
        name: {key: round(statistics.median(run[key] for run in runs), 2) for key in runs[0] if key != "digest"}
        for name, runs in (("unbroken", plain), ("with checkpoints", resumed))
    }
    before, after = figures.values()
    figures["ratio"] = {key: round(after[key] / before[key], 3) for key in ("seconds", "peak_disk_mb")}
    record(f"Checkpoints, {output}", options, figures)


def _run(output: str, steps: int, every: float | None) -> dict[str, float]:
    """The time is that of all launches, with their start-up."""
    folder = folder_of("checkpoints", output)
    shutil.rmtree(folder)
    folder.mkdir()
    words = ("--checkpoint", "checkpoint", "--checkpoint-every", f"{every:.3f}") if every else ()
    command = hws(_JOB, *words, "--run-dir", "run", steps=steps, stops=_RESUMES if every else 0, output=output)
    seconds, peak, snapshots, launches, status = 0.0, 0, 0, 0, _STOPPED
    while status == _STOPPED:
        shutil.rmtree(folder / "run", ignore_errors=True)
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, _disk_bytes(folder))
                time.sleep(_SAMPLE_SECONDS)
                if time.perf_counter() - began > _TIMEOUT_SECONDS:
                    process.terminate()
                    raise TimeoutError(command)
        seconds, launches, status = seconds + time.perf_counter() - began, launches + 1, process.returncode
        if status not in (0, _STOPPED):
            raise RuntimeError(f"{command} ended with {status}")
        snapshots += json.loads((folder / "run" / "counters.json").read_text())["checkpoints"]
    query = f"select count(*), bit_xor(hash(id, x, y, text)) from '{folder / output}'"
    ((rows, digest),) = duckdb.execute(query).fetchall()
    if rows != 2 * steps * ROWS:
        raise AssertionError(f"{output} has {rows} rows")
    figures = {"seconds": seconds, "peak_disk_mb": max(peak, _disk_bytes(folder)) / 1e6, "digest": digest}
    shutil.rmtree(folder)
    return figures | {"snapshots": snapshots, "resumes": launches - 1}


def _disk_bytes(folder: Path) -> int:
    """A file with two names counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
