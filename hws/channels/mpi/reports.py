"""Values sent to rank 0 with no waiting at either end. They are taken in the order that they came."""

import pickle
from typing import Any

from mpi4py import MPI

from hws.channels.mpi.collectives import Collectives


class Reports:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.outgoing: list[MPI.Request] = []
        self.incoming: list[tuple[MPI.Request, bytearray]] = []
        self.sent = self.taken = 0

    def send(self, value: Any, *, urgent: bool) -> None:
        self.outgoing = [request for request in self.outgoing if not request.Test()]
        if urgent or not self.outgoing:
            self.outgoing.append(self.comm.Issend(pickle.dumps(value), 0))
            self.sent += 1

    def take(self) -> list[Any]:
        status, values = MPI.Status(), []
        while message := self.comm.Improbe(status=status):
            data = bytearray(status.Get_count())
            self.incoming.append((message.Irecv(data), data))
        while self.incoming and self.incoming[0][0].Test():
            values.append(pickle.loads(self.incoming.pop(0)[1]))
        self.taken += len(values)
        return values

    def drain(self, sent_by_all: int, collectives: Collectives) -> None:
        """On every rank, since MPI must not end with a message on its way."""
        while self.comm.rank == 0 and self.taken < sent_by_all:
            self.take()
        for request in self.outgoing:
            collectives.wait(request)
