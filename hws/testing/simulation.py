"""Many ranks in one process, under a schedule that a seed decides.

Each rank is a thread with a clock of its own, and only the one whose clock is furthest behind runs. Ranks
differ in speed, frames take a random time and overtake each other, and a sum reaches each rank at its own time.
"""

from __future__ import annotations

import heapq
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from hws.channels import frames
from hws.channels.frames import Pieces
from hws.channels.link import Alarm, Link

Result = TypeVar("Result")

_TICK_SECONDS = 0.00002
_DELAY_SECONDS = 0.0005


class Simulation:
    def __init__(self, ranks: int, nodes: int = 1, seed: int = 0, *, paced: bool = False) -> None:
        self.random = random.Random(seed)
        #: Sleeps take real time, for the sake of threads that are not simulated.
        self.paced = paced
        self.nodes = [rank * min(nodes, ranks) // ranks for rank in range(ranks)]
        self.links = [SimulatedLink(self, rank) for rank in range(ranks)]
        #: A heap of the clock and the number of each rank that waits for its turn.
        self.waiting = [(0.0, rank) for rank in range(ranks)]
        #: By number: the collective calls that some rank has begun and not all have finished.
        self.collectives: defaultdict[int, _Collective] = defaultdict(_Collective)
        #: The first rank that failed.
        self.failed: int | None = None

    def run(self, main: Callable[[SimulatedLink], Result]) -> list[Result]:
        """What `main` returned on each rank. It must not raise."""
        results: dict[int, Result] = {}

        def run_rank(link: SimulatedLink) -> None:
            link.turn.acquire()
            try:
                results[link.rank] = main(link)
            finally:
                self.wake_next_rank()

        threads = [threading.Thread(target=run_rank, args=(link,), daemon=True) for link in self.links]
        for thread in threads:
            thread.start()
        self.wake_next_rank()
        for thread in threads:
            thread.join()
        return [results[link.rank] for link in self.links]

    def wake_next_rank(self) -> None:
        if self.waiting:
            self.links[heapq.heappop(self.waiting)[1]].turn.release()

    def delay(self) -> float:
        return _DELAY_SECONDS * self.random.expovariate(1) ** 2


class _Collective:
    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        #: When the last rank joined.
        self.time = 0.0
        self.result: Any = None
        #: How many ranks have taken the result.
        self.finished = 0


class SimulatedLink(Link):
    longest_stride = 64  # Its clock moves only when it is looked at.

    def __init__(self, simulation: Simulation, rank: int) -> None:
        self.simulation = simulation
        self.rank, self.size, self.nodes = rank, len(simulation.nodes), simulation.nodes
        #: The rank's thread blocks on this until it is its turn to run.
        self.turn = threading.Lock()
        self.turn.acquire()
        self.clock = 0.0
        self.tick = _TICK_SECONDS * simulation.random.lognormvariate(0, 1)
        #: A heap of the frames on their way here, by time of arrival and then in the order of sending.
        self.arriving: list[tuple[float, int, bytearray]] = []
        self.arrival_count = 0
        self.collective_number = 0
        #: How long after the last rank has joined the current collective this one learns its result.
        self.lag = 0.0
        #: Messages and bytes that this rank sent.
        self.sent: Counter[str] = Counter()

    def send(self, peer: int, pieces: Pieces, size: int, shared: bool) -> str:
        receiver = self.simulation.links[peer]
        receiver.arrival_count += 1
        heapq.heappush(
            receiver.arriving, (self.clock + self.simulation.delay(), receiver.arrival_count, frames.join(pieces))
        )
        self.sent.update(messages=1, bytes=size)
        return "shm" if shared and self.nodes[peer] == self.nodes[self.rank] else "mpi"

    def receive(self) -> list[memoryview]:
        self._give_way()
        arrived = []
        while self.arriving and self.arriving[0][0] <= self.clock:
            arrived.append(memoryview(heapq.heappop(self.arriving)[2]))
        return arrived

    def start_sum(self, values: list[int]) -> None:
        self._arrive(values, lambda lists: [sum(column) for column in zip(*lists, strict=True)])

    def poll_sum(self) -> list[int] | None:
        collective = self.simulation.collectives[self.collective_number]
        if collective.result is None or self.clock < collective.time + self.lag:
            return None
        collective.finished += 1
        if collective.finished == self.size:
            del self.simulation.collectives[self.collective_number]
        self.collective_number += 1
        return collective.result

    def allgather(self, value: Any, timeout: float | None = None) -> list[Any]:
        self._arrive(value, list)
        while (values := self.poll_sum()) is None:
            self.clock += 10 * _DELAY_SECONDS
            self._give_way()
        return values

    def report(self, value: Any, *, urgent: bool = False) -> None:
        Link.report(self.simulation.links[0], value)

    def now(self) -> float:
        self.clock += self.tick
        return self.clock

    def sleep(self, seconds: float) -> None:
        self.clock += seconds
        if self.simulation.paced:
            time.sleep(seconds / self.size)

    def elect(self, failed: bool) -> bool:
        if failed and self.simulation.failed is None:
            self.simulation.failed = self.rank
        return self.simulation.failed == self.rank

    def _arrive(self, value: Any, combine: Callable[[list[Any]], Any]) -> None:
        collective = self.simulation.collectives[self.collective_number]
        collective.values[self.rank] = value
        collective.time = max(collective.time, self.clock)
        self.lag = self.simulation.delay() if self.size > 1 else 0.0
        if len(collective.values) == self.size:
            collective.result = combine([collective.values[rank] for rank in range(self.size)])

    def _give_way(self) -> None:
        simulation = self.simulation
        if simulation.waiting and simulation.waiting[0][0] < self.clock:
            heapq.heappush(simulation.waiting, (self.clock, self.rank))
            simulation.wake_next_rank()
            self.turn.acquire()
        if simulation.failed is not None:
            raise Alarm
