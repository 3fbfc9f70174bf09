"""The tests that every transport must pass."""

import inspect
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hws.errors import JobError
from hws.testing.running import run_topology

_LIMITS = {"frame_bytes": 512, "lane_bytes": 4096, "lost_seconds": 5}


class TransportSuite:
    """Subclass it under a name that pytest collects, and set `transport`."""

    #: A `Transport` class, or what a topology would name it by.
    transport: Any
    options: Mapping[str, Any] = {}
    #: Such as ["mpiexec", "-n", "3"]. With none, three ranks are simulated in this process.
    launcher: Sequence[str] = ()
    timeout = 120.0

    def test_records_arrive_once_and_in_order(self) -> None:
        self.run("order")

    def test_an_empty_stream_ends(self) -> None:
        self.run("nothing")

    def test_large_frames_cross_in_both_directions(self) -> None:
        self.run("large")

    def test_codecs_stack_on_it(self) -> None:
        self.run("codec")

    def test_a_slow_consumer_slows_its_producers(self) -> None:
        self.run("backpressure")

    def test_consumers_own_what_they_get(self) -> None:
        self.run("copies")

    def test_a_halted_consumer_blocks_nobody(self) -> None:
        self.run("halt")

    def test_a_cycle_runs_dry(self) -> None:
        self.run("cycle")

    def test_a_failure_ends_the_job(self) -> None:
        try:
            self.run("failure")
        except JobError as error:
            if "ZeroDivisionError: on purpose" not in str(error):
                raise
        else:
            raise AssertionError("the job succeeded though its consumer raised")

    def run(self, scenario: str) -> None:
        from hws.testing.scenarios import build

        use = self.transport
        if self.launcher and isinstance(use, type):
            use = f"{inspect.getfile(use)}:{use.__qualname__}"
        transport = {"use": use, **self.options} if self.options else use
        if not self.launcher:
            run_topology(build(scenario, transport), ranks=3, limits=_LIMITS)
            return
        with tempfile.TemporaryDirectory(dir=".", prefix=".hws-suite-") as folder:
            file = Path(folder, "scenario.py")
            file.write_text(f"from {build.__module__} import build\ntopology = build({scenario!r}, {transport!r})\n")
            limits = [f"--limit={name}={value}" for name, value in _LIMITS.items()]
            self._launch([*self.launcher, sys.executable, "-m", "hws", str(file), "--run-dir", folder, *limits])

    def _launch(self, command: list[str]) -> None:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            try:
                errors = process.communicate(timeout=self.timeout)[1]
            finally:
                process.terminate()  # Unlike a kill, this lets the launcher end its ranks.
        if process.returncode:
            raise JobError(errors)
