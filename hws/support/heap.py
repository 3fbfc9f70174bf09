"""What the process has in memory, and giving back what it has freed.

Rows that spill are freed in pieces of many sizes. The C library keeps the gaps, which soon outweigh what is in use.
"""

import ctypes
import math
import mmap
from contextlib import suppress

#: Each page that goes back costs a fault when it is next used, so this much must have been added since the last time.
_LEAST_GROWTH = 16 << 20

_limit = _next_limit = math.inf


def resident_bytes() -> int:
    """0 where the system does not tell."""
    with suppress(OSError), open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE
    return 0


def set_limit(nbytes: float) -> None:
    global _limit, _next_limit
    _limit = _next_limit = nbytes


def trim_if_over_limit() -> None:
    global _next_limit
    if _limit < math.inf and resident_bytes() > _next_limit:
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)  # Only glibc has it.
        _next_limit = max(_limit, resident_bytes() + _LEAST_GROWTH)
