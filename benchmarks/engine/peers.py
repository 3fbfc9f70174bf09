"""The same traffic without hws, from rank 0 to rank 1: `mpiexec -n 2 peers.py NAME COUNT`, into totals.txt."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mpi4py import MPI

comm = MPI.COMM_WORLD


def pairs(count: int) -> Iterator[tuple[str, int]]:
    keys = [f"key{number}" for number in range(1000)]
    return ((keys[number % 1000], number) for number in range(count))


def write(totals: dict[str, int]) -> None:
    Path("totals.txt").write_text("".join(f"{key}\t{total}\n" for key, total in totals.items()))


def mpi4py_records(count: int) -> None:
    if comm.rank == 0:
        for record in pairs(count):
            comm.send(record, 1)
        return
    totals: dict[str, int] = {}
    for _ in range(count):
        key, number = comm.recv(source=0)
        totals[key] = totals.get(key, 0) + number
    write(totals)


def mpi4py_arrays(count: int) -> None:
    import numpy as np

    array, total = np.arange(1 << 17, dtype=np.float64), 0
    for number in range(count):
        if comm.rank == 0:
            array[0] = array[-1] = number
            comm.Send(array, 1)
        else:
            comm.Recv(array, 0)
            total += int(array[0] + array[-1])
    if comm.rank == 1:
        write({"sum": total})


def dispel4py_records(count: int) -> None:
    from argparse import Namespace

    from dispel4py.base import ProducerPE
    from dispel4py.core import GenericPE
    from dispel4py.new import mpi_process
    from dispel4py.workflow_graph import WorkflowGraph

    class Producer(ProducerPE):
        def _process(self, inputs: Any) -> None:
            for record in pairs(count):
                self.write("output", record)

    class Consumer(GenericPE):
        def __init__(self) -> None:
            super().__init__()
            self._add_input("input", grouping=[0])
            self.totals: dict[str, int] = {}

        def process(self, inputs: Any) -> None:
            key, number = inputs["input"]
            self.totals[key] = self.totals.get(key, 0) + number

        def _postprocess(self) -> None:
            write(self.totals)

    graph, producer = WorkflowGraph(), Producer()
    graph.connect(producer, "output", Consumer(), "input")
    mpi_process.process(graph, {producer.id: [{}]}, Namespace(num_processes=comm.size, simple=False))


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
