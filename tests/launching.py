"""Runs the real command line, alone or under mpiexec."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
BIN = Path(sys.executable).parent

# Open MPI must be told that root and more ranks than cores are meant. MPICH ignores these.
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PYTHONPATH": str(ROOT / "tests"),
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
}


def command(*arguments, ranks=None, **params):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    settings = [word for name, value in params.items() for word in ("--set", f"{name}={value}")]
    return [*launcher, sys.executable, "-m", "hws", *map(str, arguments), *settings]


def start(words, cwd, env=None):
    return subprocess.Popen(
        words,
        cwd=cwd,
        env={name: value for name, value in {**os.environ, **ENVIRONMENT, **(env or {})}.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait(process, timeout=120):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        launcher = psutil.Process(process.pid)
        for member in [*launcher.children(recursive=True), launcher]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        raise AssertionError(f"no end within {timeout} s:\n{process.communicate(timeout=10)[1]}") from None
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ranks_of(launcher):
    """The launcher's ranks that have started, in their order."""
    found = {}
    for process in psutil.Process(launcher.pid).children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline()[1:3] == ["-m", "hws"]:
                found[int(process.environ().get("PMI_RANK") or process.environ()["PMIX_RANK"])] = process
    return [found[rank] for rank in sorted(found)]


def is_mpich():
    return (BIN / "hydra_pmi_proxy").exists()


class Job:
    """A folder to write files into and to run hws in."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def lines(self, name):
        return (self.folder / name).read_text(encoding="utf-8").split("\n")[:-1]

    def start(self, *arguments, env=None, **options):
        return self.start_words(command(*arguments, **options), env)

    def start_words(self, words, env=None):
        return start(words, self.folder, env)

    def run(self, *arguments, status=0, timeout=120, **options):
        """`ranks=None` is one process with no launcher. Other keywords become `--set` params."""
        done = wait(self.start(*arguments, **options), timeout)
        assert done.returncode == status, done.stderr
        return done

    def counters(self):
        newest = max(self.folder.glob(".hws/runs/*/counters.json"), key=lambda path: path.stat().st_mtime)
        return json.loads(newest.read_text())
