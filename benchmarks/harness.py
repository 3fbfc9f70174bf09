"""Times whole processes side by side.

Contenders take turns, so that a change in the machine's mood hits all alike. Each is first run once unmeasured
if it asks for that, to warm caches. Memory is the peak resident size, sampled, of each process and of all.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent
HERE = ROOT / "benchmarks"
DATA = HERE / "data"
PEER_BIN = ROOT / ".venv-peers" / "bin"
PEER_PYTHON = str(PEER_BIN / "python")
OWN_BIN = Path(sys.executable).parent
CORES = 2

_SAMPLE_SECONDS = 0.25
_LONG_SECONDS = 8
_TIMEOUT_SECONDS = 1800
#: These make a current BLAS pick slow kernels.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass(frozen=True)
class Options:
    #: Multiplies the size of every input. Only 1 gives figures worth reporting.
    scale: float = 1.0
    repeats: int = 3


@dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str | Path]
    #: Reads what a run left in its folder, in a form that can be compared with the first contender's.
    answer: Callable[[Path], Any] = lambda folder: None
    env: Mapping[str, str] = field(default_factory=dict)
    warm_up: bool = False
    #: It is so slow that one run says enough.
    once: bool = False
    #: Called before each run, unmeasured.
    prepare: Callable[[Path], object] = lambda folder: None


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    largest_process_mb: float
    total_mb: float


def hws(file: str | Path, *words: str, ranks: int = CORES, **params: object) -> list[str]:
    settings = [word for name, value in params.items() for word in ("--set", f"{name}={value}")]
    return [*mpiexec(ranks), sys.executable, "-m", "hws", str(file), "--quiet", *words, *settings]


def cold_start(warm: Contender) -> Contender:
    """The same, with no compiled kernels to load."""
    return replace(
        warm,
        name=f"{warm.name}, cold",
        env={**warm.env, "NUMBA_CACHE_DIR": "kernels"},
        warm_up=False,
        prepare=lambda folder: shutil.rmtree(folder / "kernels", ignore_errors=True),
    )


def mpiexec(ranks: int = CORES) -> list[str]:
    return [str(OWN_BIN / "mpiexec"), "-n", str(ranks)]


def folder_of(job: str, contender: str) -> Path:
    """Where a contender runs."""
    folder = DATA / "runs" / "".join(c if c.isalnum() else "-" for c in f"{job} {contender}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def race(
    job: str, contenders: Sequence[Contender], options: Options, agree: Callable[[Any, Any], bool] = lambda a, b: a == b
) -> dict[str, Timing]:
    """The medians of each. Raises if an answer differs from the first contender's."""
    runs: dict[str, list[Timing]] = {contender.name: [] for contender in contenders}
    for turn in range(-1, options.repeats):
        for contender in contenders:
            once = contender.once or _is_far_behind(runs[contender.name], runs[contenders[0].name])
            if turn == 0 or (not once and (turn > 0 or contender.warm_up)):
                contender.prepare(folder_of(job, contender.name))
                timing = time_process(contender.command, folder_of(job, contender.name), contender.env)
                runs[contender.name] += [timing] * (turn >= 0)
    expected = contenders[0].answer(folder_of(job, contenders[0].name))
    for other in contenders[1:]:
        if not agree(expected, other.answer(folder_of(job, other.name))):
            raise AssertionError(f"{job}: {other.name} and {contenders[0].name} disagree")
    medians = {name: _median(timings) for name, timings in runs.items()}
    record(job, options, {name: vars(timing) for name, timing in medians.items()})
    return medians


def _is_far_behind(timings: list[Timing], of_first: list[Timing]) -> bool:
    """Then one run says enough."""
    return bool(timings) and timings[0].seconds > max(_LONG_SECONDS, 2 * of_first[0].seconds)


def record(job: str, options: Options, figures: Mapping[str, Any]) -> None:
    """Prints figures, and keeps them in data/results.json."""
    print(job)
    for name, value in figures.items():
        print(f"  {name}: {json.dumps(value)}", flush=True)
    path = DATA / ("results.json" if options.scale == 1 else "trial.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({**results, job: figures}, indent=1))


def time_process(command: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> Timing:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET} | dict(env)
    peaks, done = [0.0, 0.0], threading.Event()
    with open(folder / "output.log", "w") as log:
        cpu, began = _children_cpu(), time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        watcher = threading.Thread(target=_watch, args=(process, peaks, done))
        watcher.start()
        status = process.wait()
        seconds = time.perf_counter() - began
        done.set()
        watcher.join()
    if status:
        raise RuntimeError(f"{command} ended with {status}:\n{(folder / 'output.log').read_text()[-3000:]}")
    return Timing(seconds, _children_cpu() - cpu, *peaks)


def _watch(process: subprocess.Popen[bytes], peaks: list[float], done: threading.Event) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not done.wait(_SAMPLE_SECONDS):
        with suppress(psutil.Error, OSError):
            root = psutil.Process(process.pid)
            family = [root, *root.children(recursive=True)]
            peaks[0] = max(peaks[0], *map(_peak_mb, family))
            peaks[1] = max(peaks[1], sum(member.memory_info().rss for member in family) / 1e6)
        if time.monotonic() > deadline:
            process.terminate()


def _peak_mb(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM")), default=0.0)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _median(timings: list[Timing]) -> Timing:
    columns = zip(*(vars(timing).values() for timing in timings), strict=True)
    return Timing(*(round(statistics.median(column), 3) for column in columns))
