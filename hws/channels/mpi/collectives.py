"""Collectives on Python values. MPI's own spin while they wait; these sleep, and listen for an alarm."""

import pickle
import time
from array import array
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from mpi4py import MPI

_LONGEST_SLEEP = 0.005


class Collectives:
    def __init__(self, comm: MPI.Intracomm, check: Callable[[], None]) -> None:
        self.comm = comm
        self.check = check

    def broadcast(self, value: Any) -> Any:
        data = bytearray(pickle.dumps(value) if self.comm.rank == 0 else b"")
        size = array("q", [len(data)])
        self.wait(self.comm.Ibcast(size))
        data = data or bytearray(size[0])
        self.wait(self.comm.Ibcast(data))
        return value if self.comm.rank == 0 else pickle.loads(data)

    def collect(self, value: Any, *, everywhere: bool, timeout: float | None = None) -> list[Any]:
        data = pickle.dumps(value)
        sizes = array("q", [0] * self.comm.size)
        self.wait(self.comm.Iallgather(array("q", [len(data)]), sizes), timeout)
        wanted = everywhere or self.comm.rank == 0
        ends = list(accumulate(sizes))
        joined = bytearray(ends[-1] if wanted else 0)
        start = self.comm.Iallgatherv if everywhere else self.comm.Igatherv
        self.wait(start(data, [joined, list(sizes)]), buffers=(data, joined))
        return [pickle.loads(joined[end - size : end]) for size, end in zip(sizes, ends, strict=True) if wanted]

    def wait(self, request: MPI.Request, timeout: float | None = None, *, buffers: object = None) -> None:
        """mpi4py's requests for sums and for Iallgatherv do not keep their `buffers` alive."""
        began = time.monotonic()
        try:
            while not request.Test():
                self.check()
                waited = time.monotonic() - began
                if timeout is not None and waited > timeout:
                    raise TimeoutError
                time.sleep(min(_LONGEST_SLEEP, waited / 8))
        except BaseException:
            abandoned.append((request, buffers))
            raise


#: Requests that nobody waits for any more, and their buffers, which MPI may still use.
abandoned: list[object] = []
