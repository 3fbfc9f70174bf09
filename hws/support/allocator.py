"""Settings of the C library's allocator."""

import ctypes

#: The numbers of glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, with the most that glibc itself raises them to.
_OPTIONS = {-1: 64 << 20, -3: 32 << 20}


def keep_freed_memory() -> None:
    """Otherwise the arrays of each call go back to the system, and the next call pays a page fault for every 4 kB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _OPTIONS.items():
            mallopt(option, value)
