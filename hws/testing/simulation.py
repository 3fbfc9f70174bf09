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
        self.waiting = [(0.0, rank) for rank in range(ranks)]
        self.meetings: defaultdict[int, _Meeting] = defaultdict(_Meeting)
        self.failed: int | None = None

    def run(self, main: Callable[[SimulatedLink], Result]) -> list[Result]:
        """What `main` returned on each rank. It must not raise."""
        results: dict[int, Result] = {}

        def live(link: SimulatedLink) -> None:
            link.baton.acquire()
            try:
                results[link.rank] = main(link)
            finally:
                self.pass_baton()

        threads = [threading.Thread(target=live, args=(link,), daemon=True) for link in self.links]
        for thread in threads:
            thread.start()
        self.pass_baton()
        for thread in threads:
            thread.join()
        return [results[link.rank] for link in self.links]

    def pass_baton(self) -> None:
        if self.waiting:
            self.links[heapq.heappop(self.waiting)[1]].baton.release()

    def delay(self) -> float:
        return _DELAY_SECONDS * self.random.expovariate(1) ** 2


class _Meeting:
    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        self.time = 0.0
        self.result: Any = None
        self.left = 0


class SimulatedLink(Link):
    def __init__(self, simulation: Simulation, rank: int) -> None:
        self.simulation = simulation
        self.rank, self.size, self.nodes = rank, len(simulation.nodes), simulation.nodes
        self.baton = threading.Lock()
        self.baton.acquire()
        self.clock = 0.0
        self.tick = _TICK_SECONDS * simulation.random.lognormvariate(0, 1)
        self.mail: list[tuple[float, int, bytearray]] = []
        self.mail_count = 0
        self.meeting = 0
        self.lag = 0.0
        #: Messages and bytes that this rank sent.
        self.sent: Counter[str] = Counter()

    def send(self, peer: int, pieces: Pieces, size: int, shared: bool) -> str:
        receiver = self.simulation.links[peer]
        receiver.mail_count += 1
        heapq.heappush(receiver.mail, (self.clock + self.simulation.delay(), receiver.mail_count, frames.join(pieces)))
        self.sent.update(messages=1, bytes=size)
        return "shm" if shared and self.nodes[peer] == self.nodes[self.rank] else "mpi"

    def receive(self) -> list[memoryview]:
        self._give_way()
        arrived = []
        while self.mail and self.mail[0][0] <= self.clock:
            arrived.append(memoryview(heapq.heappop(self.mail)[2]))
        return arrived

    def start_sum(self, values: list[int]) -> None:
        self._arrive(values, lambda lists: [sum(column) for column in zip(*lists, strict=True)])

    def poll_sum(self) -> list[int] | None:
        meeting = self.simulation.meetings[self.meeting]
        if meeting.result is None or self.clock < meeting.time + self.lag:
            return None
        meeting.left += 1
        if meeting.left == self.size:
            del self.simulation.meetings[self.meeting]
        self.meeting += 1
        return meeting.result

    def broadcast(self, value: Any) -> Any:
        return self.allgather(value)[0]

    def gather(self, value: Any) -> list[Any]:
        values = self.allgather(value)
        return [] if self.rank else values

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
        meeting = self.simulation.meetings[self.meeting]
        meeting.values[self.rank] = value
        meeting.time = max(meeting.time, self.clock)
        self.lag = self.simulation.delay() if self.size > 1 else 0.0
        if len(meeting.values) == self.size:
            meeting.result = combine([meeting.values[rank] for rank in range(self.size)])

    def _give_way(self) -> None:
        simulation = self.simulation
        if simulation.waiting and simulation.waiting[0][0] < self.clock:
            heapq.heappush(simulation.waiting, (self.clock, self.rank))
            simulation.pass_baton()
            self.baton.acquire()
        if simulation.failed is not None:
            raise Alarm
