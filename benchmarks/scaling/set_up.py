"""What it costs each of many simulated ranks to set up and end a small job on files, with a checkpoint folder.

File system calls are those that Python audits, on the job's folder: opening, listing, making, moving and removing.
"""

import functools
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import hws
from benchmarks.scaling.simulated import RANKS_PER_NODE
from hws.scheduler.job import Job
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import SimulatedLink, Simulation
from hws.topology.load import make_graph

_LINES = 10_000
_EVENTS = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "os.link", "os.remove", "os.chmod"}
#: In a rank's thread: the job's `folder`, and the `calls` on it so far.
_rank = threading.local()


class Pass(hws.Filter):
    def process(self, port: str, record: Any) -> None:
        self.send(record)


def copy_of_a_file(ranks: int) -> dict[str, int]:
    """Of the first rank, and the most of any other."""
    _count_calls()
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.txt"), Path(folder, "out.txt")
        source.write_text("".join(f"{number}\n" for number in range(_LINES)))
        topology = hws.Topology("copy")
        topology.filter("pass", Pass, instances="all")
        topology.read(str(source), "pass")
        topology.write("pass", str(target))
        settings = Settings(quiet=True, checkpoints=Checkpoints(Path(folder, "checkpoint"), 3600), owns_process=False)

        def main(link: SimulatedLink) -> dict[str, int]:
            _rank.folder, _rank.calls = folder, Counter()
            set_up_seconds = 0.0

            class Timed(Job):
                def set_up(self, load: Any) -> None:
                    nonlocal set_up_seconds
                    super().set_up(load)
                    set_up_seconds = time.thread_time()

            Timed(link, settings).run(lambda _: make_graph(topology.document, {}, "copy"))
            return {"file_system_calls": _rank.calls.total(), "set_up_cpu_ms": round(1000 * set_up_seconds)}

        first, *others = Simulation(ranks, max(1, ranks // RANKS_PER_NODE)).run(main)
        if sorted(map(int, target.read_text().split())) != list(range(_LINES)):
            raise AssertionError(f"records were lost on {ranks} ranks")
    return {f"first_rank_{name}": value for name, value in first.items()} | {
        name: max(other[name] for other in others) for name in first
    }


@functools.cache
def _count_calls() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and hasattr(_rank, "calls") and str(arguments[0]).startswith(_rank.folder):
            _rank.calls[event] += 1

    sys.addaudithook(hook)
