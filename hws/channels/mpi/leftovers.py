"""MPI removes its files in /dev/shm only at an orderly end. Memory would stay taken after each failed job."""

import re
from contextlib import suppress

from mpi4py import MPI

from hws.support import exit_cleanup

#: As MPICH and its relatives, Open MPI, and the libraries below them name theirs.
_PREFIXES = rb"mpich|Intel_MPI|mv2|ib_shmem|sm_segment|vader_segment|osc_|open_mpi|ucx_|psm2?_shm"
_OF_MPI = re.compile(rb"/dev/shm/(?:%s)\S*$" % _PREFIXES, re.MULTILINE)


def remove_at_exit(node: MPI.Intracomm) -> None:
    """Collective on a node. Its first rank sees to the files that any of its ranks has mapped."""
    own: set[bytes] = set()
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        own = set(_OF_MPI.findall(maps.read()))
    for path in set().union(*node.gather(own) or ()):
        exit_cleanup.remove_at_exit(path.decode(), outlasts_job=True)
