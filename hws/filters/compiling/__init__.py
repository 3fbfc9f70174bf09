"""The `@kernel` decorator: `numba.njit` with a cache of compiled code that suits many ranks.

A kernel is cached twice. Its machine code alone (`machine_code`) runs without numba, which takes hundreds of files
to import. numba's own form of it (`numba_cache`) serves the calls that this cannot, and kernels that call it.
Both rest on private names of numba's. If those change, a kernel compiles in each process, and still runs.
"""

from hws.filters.compiling.functions import Kernel, kernel
from hws.filters.compiling.intrinsics import intrinsic

__all__ = ["Kernel", "intrinsic", "kernel"]
