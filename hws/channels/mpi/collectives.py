"""Collectives on Python values. MPI's own spin while they wait; these sleep, and listen for an alarm."""

import pickle
import struct
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from mpi4py import MPI

_LONGEST_SLEEP = 0.005
#: A pickle's size is sent ahead of it, with so much of its beginning that most need no second round.
_SHORT_BYTES = 56
_NOTE = struct.Struct(f"<q{_SHORT_BYTES}s")


class Collectives:
    def __init__(self, comm: MPI.Intracomm, check: Callable[[], None]) -> None:
        self.comm = comm
        self.check = check

    def broadcast(self, value: Any) -> Any:
        data = pickle.dumps(value) if self.comm.rank == 0 else b""
        note = bytearray(_NOTE.pack(len(data), data))
        self.wait(self.comm.Ibcast(note))
        size, received = _NOTE.unpack(note)
        if size > _SHORT_BYTES:
            received = bytearray(data or size)
            self.wait(self.comm.Ibcast(received))
        return value if self.comm.rank == 0 else pickle.loads(received)

    def collect(self, value: Any, *, everywhere: bool, timeout: float | None = None) -> list[Any]:
        data, notes = pickle.dumps(value), bytearray(_NOTE.size * self.comm.size)
        self.wait(self.comm.Iallgather(_NOTE.pack(len(data), data), notes), timeout)
        sizes, received = zip(*_NOTE.iter_unpack(notes), strict=True)
        wanted = everywhere or self.comm.rank == 0
        if max(sizes) > _SHORT_BYTES:
            ends = list(accumulate(sizes))
            joined = bytearray(ends[-1] if wanted else 0)
            start = self.comm.Iallgatherv if everywhere else self.comm.Igatherv
            self.wait(start(data, [joined, list(sizes)]), buffers=(data, joined))
            received = tuple(joined[end - size : end] for size, end in zip(sizes, ends, strict=True))
        return list(map(pickle.loads, received)) if wanted else []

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
