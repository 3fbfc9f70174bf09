"""A rank's memory budget: where its default comes from, and how the engine and the filters that spill share it."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hws.channels.link import Link
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.plan import Plan
from hws.support import heap
from hws.support.children import keep_freed_memory

#: About what Python takes with MPI, NumPy, Arrow and DuckDB loaded, and a reader and a writer at work.
_BASE_BYTES = 215_000_000
#: The lanes get this part of the budget, and the shared window as much. A rank also maps what others have sent it.
_QUEUE_PART = 1 / 24
_QUEUE_COPIES = 3
_UNITS = "KMGT"
_TIGHT_BYTES = 1 << 30
#: Above this part of a tight budget, freed memory goes back to the system.
_TRIMMED_PART = 0.75


def parse_size(text: str) -> int:
    """`400MB` counts in thousands. `400MiB` counts in 1,024s, and so does `400M`, as for Slurm."""
    found = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(B|IB)?|B)\s*", text.upper())
    if not (found and float(found[1])):
        raise ValueError(f'"{text}" is not a size such as 400MB or 2GiB')
    power = _UNITS.index(found[2]) + 1 if found[2] else 0
    return max(1, int(float(found[1]) * (1000 if found[3] == "B" else 1024) ** power))


def default_budget(link: Link) -> int:
    """Collective. The least share of any rank in its node's memory, or in what Slurm or its cgroup allows of that."""
    allowed = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_slurm_limits(), *_cgroup_limits()])
    return min(link.allgather(allowed // link.nodes.count(link.nodes[link.rank])))


def choose_allocator(budget: int) -> None:
    """Arrow's own allocator keeps tens of megabytes that it has freed, which a tight budget cannot spare.

    With room to spare, the C library is to do likewise. DuckDB's results then take a third less time.
    """
    is_tight = 0 < budget <= _TIGHT_BYTES
    heap.set_limit(_TRIMMED_PART * budget if is_tight else math.inf)
    if budget > _TIGHT_BYTES:
        keep_freed_memory()
    if is_tight and "ARROW_DEFAULT_MEMORY_POOL" not in os.environ:
        if pyarrow := sys.modules.get("pyarrow"):
            pyarrow.set_memory_pool(pyarrow.system_memory_pool())
        else:
            os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"


def fit_queues(limits: Limits) -> Limits:
    if not limits.memory_bytes:
        return limits
    most = max(1 << 20, int(limits.memory_bytes * _QUEUE_PART))
    return replace(
        limits, **{name: min(getattr(limits, name), most) for name in ("rank_bytes", "shm_bytes", "spill_bytes")}
    )


def share_of_instance(plan: Plan, rank: int) -> int | None:
    """The bytes for each filter or part on the rank whose class says that it `spills`."""
    limits = plan.limits
    if not limits.memory_bytes:
        return None
    free = max(limits.memory_bytes - _BASE_BYTES - _QUEUE_COPIES * limits.rank_bytes, limits.memory_bytes // 8)
    return max(1, int(free / max(1, plan.spilling_on(rank))))


def _slurm_limits() -> Iterator[int]:
    """Slurm gives these in MiB, and 0 for all of the node's memory."""

    def number(name: str) -> int:
        return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0

    if mebibytes := number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"):
        yield mebibytes << 20


def _cgroup_limits(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> Iterator[int]:
    """Of the process's group and those above it. With no limit, version 2 says "max", and version 1 a huge number."""
    with suppress(OSError):
        for line in groups.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top, file = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    yield int((top / folder / file).read_text())
