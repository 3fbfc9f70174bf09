import platform
import subprocess
import sys

import pytest

GAPS = """
import hws
from hws.support import heap

blocks = [b"x" * 50_000 + bytes([number % 256]) for number in range(2000)]
del blocks[:-1]  # The last is at the top of the heap, so the C library keeps all below it.
before = heap.resident_bytes()
hws.BatchStore(0).add_value(1)
assert heap.resident_bytes() > before - 10e6
heap.set_limit(before - 10e6)
hws.BatchStore(0).add_value(1)
assert heap.resident_bytes() < before - 50e6
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries cannot be asked")
def test_spilling_gives_freed_memory_back_only_over_the_limit():
    subprocess.run([sys.executable, "-c", GAPS], check=True, timeout=60)
