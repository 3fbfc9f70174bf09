"""Keeps each rank's thread pools within its share of the cores that it may run on."""

import os
import sys
from collections.abc import Sequence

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


def usable_cores() -> frozenset[int]:
    """Follows the binding that Slurm or mpiexec made."""
    return frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


class Cores:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.asked = {name: int(value) for name in _POOLS if (value := os.environ.get(name, "")).isdecimal()}
        self.bindings = link.allgather(usable_cores())
        self.share = self._share(link.rank)
        link.spin = _SPIN_SECONDS if self.share >= 1 else 0.0
        self._limit(self.share)

    def borrow(self, ranks: Sequence[int]) -> None:
        """Takes the cores of ranks that the placement kept free, too."""
        if sys.platform == "linux":
            os.sched_setaffinity(0, usable_cores().union(*(self.bindings[rank] for rank in ranks)))
        self._limit(self.share + sum(map(self._share, ranks)))

    def _share(self, rank: int) -> float:
        nodes, own = self.link.nodes, self.bindings[rank]
        sharers = sum(nodes[other] == nodes[rank] and bool(cores & own) for other, cores in enumerate(self.bindings))
        return len(own) / sharers

    def _limit(self, share: float) -> None:
        """A lower setting of the user's stands."""
        threads = {name: max(1, min(int(share), self.asked.get(name) or int(share))) for name in _POOLS}
        if "numba" in sys.modules:  # It refuses a change of its variable.
            numba = sys.modules["numba"]
            numba.set_num_threads(min(threads.pop("NUMBA_NUM_THREADS"), numba.config.NUMBA_NUM_THREADS))
        os.environ.update({name: str(count) for name, count in threads.items()})
        if "numpy" in sys.modules:
            import threadpoolctl

            threadpoolctl.threadpool_limits(min(threads["OMP_NUM_THREADS"], threads["OPENBLAS_NUM_THREADS"]))
        if "pyarrow" in sys.modules:
            sys.modules["pyarrow"].set_cpu_count(threads["OMP_NUM_THREADS"])
