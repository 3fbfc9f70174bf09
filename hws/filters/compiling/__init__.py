"""The `@kernel` decorator: `numba.njit` with a cache of compiled code that suits many ranks.

A module with kernels does not import numba until one is called. The cache (`numba_cache`) rests on private names of
numba's. If those change, a kernel compiles in each process, and still runs.
"""

from hws.filters.compiling.functions import Kernel, kernel

__all__ = ["Kernel", "kernel"]
