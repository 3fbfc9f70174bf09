"""Files that have a descriptor and no name."""

import ctypes
import os
import tempfile

_CLOSE_ON_EXEC = 1


def create(label: str) -> int:
    """In memory if the C library can. Pythons that were built for an old one, as conda's, lack `os.memfd_create`."""
    in_memory = getattr(ctypes.CDLL(None), "memfd_create", None)
    if in_memory and (descriptor := in_memory(label.encode(), _CLOSE_ON_EXEC)) >= 0:
        return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
