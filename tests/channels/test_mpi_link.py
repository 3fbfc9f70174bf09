"""The link's own collectives, and what is left of a link after a failure."""

import sys

from launching import wait

SCRIPT = """
import time
from pathlib import Path
from hws.channels.mpi.launcher import open_link
world = open_link()
from mpi4py import MPI
from hws.channels.link import Alarm
from hws.channels.mpi import link as module

def next_communicator():
    comm = MPI.COMM_WORLD.Dup()
    number = comm.py2f()
    comm.Free()
    return number

world.close()
module._FAN_OUT = 1  # So that rank 1 has to pass values on.
world, numbers = world.for_job(), set()
for round in range(6):
    link, values = world.for_job(), [bytes([rank]) * 300_000 * (round % 2) for rank in range(3)]
    assert link.receive() == [] and link.reports() == []
    assert link.allgather(values[link.rank]) == values
    assert link.gather(values[link.rank]) == ([] if link.rank else values)
    assert link.broadcast(values[link.rank]) == values[0]
    world.allgather(None)
    # One rank fails, with a frame, a report, a sum and a collective that the others never finish.
    if has_failed := link.rank == round % 3:
        link.send((link.rank + 1) % 3, [bytes(1 << 20)], 1 << 20, False)
        link.report("last words")
        assert link.raise_alarm()
    else:
        link.start_sum([1, 2, 3])
        try:
            link.allgather(None)
        except Alarm:
            assert not link.raise_alarm()
    assert link.elect(has_failed) == has_failed
    link.abandon(world)
    numbers.add(next_communicator())
assert len(numbers) == 1, numbers

# One look takes all that waits. A file says when it does, since any call of MPI might take it in earlier.
world.allgather(None)
if world.rank == 1:
    for _ in range(6):
        world.send(0, [b"marker"], 6, False)
    Path("sent").touch()
if world.rank == 0:
    while not Path("sent").exists():
        time.sleep(0.001)
    assert len(world.receive()) == 6 or MPI.get_vendor()[0] != "MPICH"
world.close()
"""


def test_collectives_agree_and_a_failed_link_is_freed_empty(job):
    done = wait(job.start_words(["mpiexec", "-n", "3", sys.executable, "-c", SCRIPT]))
    assert done.returncode == 0, done.stderr
