"""Keeps each rank's thread pools within its share of the cores that it may run on."""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hws.channels.link import Link

#: Arrow reads the first too.
_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
)
_SPIN_SECONDS = 0.0002
#: The files with a cgroup's CPU quota and period, in versions 2 and 1.
_QUOTAS = (("/sys/fs/cgroup/cpu.max",), ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"))


def usable_cores() -> frozenset[int]:
    """Follows the binding that Slurm or mpiexec made."""
    return frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def allowed_cores() -> int:
    """How many are usable, or fewer if a container's quota pays for fewer."""
    count = len(usable_cores())
    for files in _QUOTAS:
        with suppress(OSError, ValueError):  # The quota may be "max".
            quota, period = (int(word) for file in files for word in Path(file).read_text().split())
            if quota > 0:
                count = min(count, max(1, round(quota / period)))
    return count


@contextmanager
def pools_restored() -> Iterator[None]:
    """Undoes what `Cores` does inside, for a process that goes on after its job."""
    with ExitStack() as undo:
        undo.callback(_restore_variables, {name: os.environ.get(name) for name in _POOLS})
        if sys.platform == "linux":
            undo.callback(os.sched_setaffinity, 0, usable_cores())
        if "numpy" in sys.modules:
            undo.enter_context(_thread_pools(len(sys.modules)).limit(limits=None))
        if numba := sys.modules.get("numba"):
            undo.callback(numba.set_num_threads, numba.get_num_threads())
        if pyarrow := sys.modules.get("pyarrow"):
            undo.callback(pyarrow.set_cpu_count, pyarrow.cpu_count())
        yield


@functools.lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> Any:
    """The search for them takes milliseconds, so it is made again only after an import."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def _restore_variables(values: dict[str, str | None]) -> None:
    numba = sys.modules.get("numba")
    if numba and int(values["NUMBA_NUM_THREADS"] or len(usable_cores())) != numba.config.NUMBA_NUM_THREADS:
        del values["NUMBA_NUM_THREADS"]  # The job has loaded it, and it refuses a change of its variable.
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class Cores:
    def __init__(self, link: Link) -> None:
        self.asked = {name: int(value) for name in _POOLS if (value := os.environ.get(name, "")).isdecimal()}
        #: By rank, for those on this node.
        self.bindings = link.gather_on_node(usable_cores())
        self.share = self._share(link.rank)
        link.spin = _SPIN_SECONDS if self.share >= 1 else 0.0
        self._limit(self.share)

    def borrow(self, ranks: Sequence[int]) -> None:
        """Takes the cores of ranks that the placement kept free, too."""
        if sys.platform == "linux":
            os.sched_setaffinity(0, usable_cores().union(*(self.bindings[rank] for rank in ranks)))
        self._limit(self.share + sum(map(self._share, ranks)))

    def _share(self, rank: int) -> float:
        own = self.bindings[rank]
        return len(own) / sum(not own.isdisjoint(cores) for cores in self.bindings.values())

    def _limit(self, share: float) -> None:
        """A lower setting of the user's stands."""
        threads = {name: max(1, min(int(share), self.asked.get(name) or int(share))) for name in _POOLS}
        if "numba" in sys.modules:  # It refuses a change of its variable.
            numba = sys.modules["numba"]
            numba.set_num_threads(min(threads.pop("NUMBA_NUM_THREADS"), numba.config.NUMBA_NUM_THREADS))
        os.environ.update({name: str(count) for name, count in threads.items()})
        if "numpy" in sys.modules:
            most = min(threads["OMP_NUM_THREADS"], threads["OPENBLAS_NUM_THREADS"])
            _thread_pools(len(sys.modules)).limit(limits=most)
        if "pyarrow" in sys.modules:
            sys.modules["pyarrow"].set_cpu_count(threads["OMP_NUM_THREADS"])
