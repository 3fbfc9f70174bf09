"""How ranks hear of a failure, and agree on the one that reports it."""

from array import array

from mpi4py import MPI

from hws.channels.link import Alarm
from hws.channels.mpi.collectives import Collectives

#: An alarm travels among the frames, so that a busy rank needs no second probe to hear it.
TAG = 3
ELECTION_SECONDS = 2.0
_LOOKS_BEFORE_RAISING = 256


class Alarms:
    def __init__(self, comm: MPI.Intracomm, aside: MPI.Intracomm) -> None:
        """The election is held on `aside`, since `comm` may be in the middle of any collective."""
        self.comm = comm
        self.aside = aside
        self.failed_ranks: set[int] = set()
        self.sent: list[MPI.Request] = []

    def check(self) -> None:
        self._hear()
        if self.failed_ranks:
            raise Alarm

    def sound(self) -> bool:
        for _ in range(_LOOKS_BEFORE_RAISING):  # Each look takes in only some of what has piled up.
            self._hear()
        if self.failed_ranks:
            return False
        self.failed_ranks.add(self.comm.rank)
        self.sent = [self.comm.Isend(b"", peer, TAG) for peer in range(self.comm.size) if peer != self.comm.rank]
        return True

    def elect(self, failed: bool) -> bool:
        """The lowest rank that failed. If some rank is deep in a call, it is the lowest that was heard of."""
        rank, size = self.comm.rank, self.comm.size
        lowest = array("q", [rank if failed else size])
        try:
            Collectives(self.aside, self._hear).wait(
                self.aside.Iallreduce(MPI.IN_PLACE, lowest, MPI.MIN), ELECTION_SECONDS, buffers=lowest
            )
        except TimeoutError:
            return min(self.failed_ranks, default=size) == rank
        return lowest[0] == rank

    def _hear(self) -> None:
        status = MPI.Status()
        while self.comm.Improbe(tag=TAG, status=status):
            self.failed_ranks.add(status.source)
