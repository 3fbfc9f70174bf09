"""Keeps MPICH's first messages to srun short enough for srun to read.

Slurm's server for version 1 of PMI allows values of 1,024 bytes, but reads no line longer than that. MPICH cuts its
network address into values of the allowed size, and shortens only runs of zeros in them. So now and then, by chance,
MPI cannot start. While it starts, a child process therefore stands between the two, and tells MPICH a lower limit.
"""

import os
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

#: The limit that Slurm offers, and a lower one that leaves room for a line's other fields.
_OFFERED, _SAFE = b"vallen_max=1024", b"vallen_max=768"


@contextmanager
def short_values() -> Iterator[None]:
    """Start MPI inside this block. It does nothing under another launcher, such as mpiexec within a step."""
    is_of_srun = "SLURM_STEP_ID" in os.environ and "MPI_LOCALNRANKS" not in os.environ
    if not (is_of_srun and os.environ.get("PMI_FD", "").isdecimal() and _is_open(int(os.environ["PMI_FD"]))):
        yield
        return
    descriptor = int(os.environ["PMI_FD"])
    with socket.socket(fileno=os.dup(descriptor)) as slurm:
        own_end, relay_end = socket.socketpair()
        # Not a thread, since mpi4py holds the GIL while MPI starts.
        if (relay := os.fork()) == 0:
            try:
                own_end.close()
                _relay(relay_end, slurm)
            finally:
                os._exit(0)
        with own_end, relay_end:
            os.dup2(own_end.fileno(), descriptor)
        try:
            yield
        finally:
            # Each request has had its answer by now. The relay ends, as this closes the last end of its socket.
            os.dup2(slurm.fileno(), descriptor)
            with suppress(ChildProcessError):
                os.waitpid(relay, 0)


def _is_open(descriptor: int) -> bool:
    return os.path.exists(f"/dev/fd/{descriptor}")


def _relay(mpich: socket.socket, slurm: socket.socket) -> None:
    while True:
        for source in select.select([mpich, slurm], [], [])[0]:
            if not (data := source.recv(1 << 16)):
                return
            if source is slurm:
                mpich.sendall(data.replace(_OFFERED, _SAFE))
            else:
                slurm.sendall(data)
