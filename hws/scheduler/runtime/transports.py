"""Runs a `Transport`: a sender for each lane that is used, and a deliverer for each consumer instance.

The deliverer has a thread of its own. So both ends may block, and two ranks that send to each other at the
same time still drain each other. Credits bound what piles up, and frames may come in any order.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hws.parts import Deliverer, Sender
from hws.topology.blame import blame
from hws.topology.construct import construct
from hws.topology.model import Use

_LONGEST_SLEEP = 0.005
_GRACE_SECONDS = 0.05


class Senders:
    def __init__(self, transport: Use, names: dict[str, Any]) -> None:
        self.name = transport.cls.__name__.lower()
        self.use = replace(transport, cls=transport.cls.sender)  # type: ignore[attr-defined]
        self.names = names
        self.lanes: dict[int, Sender] = {}
        construct(self.use, **names)  # A wrong option shows before any work.

    def send(self, consumer: int, address: Any, frame: bytes) -> None:
        if consumer not in self.lanes:
            self.lanes[consumer] = construct(self.use, **self.names, address=address)
            self.lanes[consumer].start()
        self.lanes[consumer].send(frame)

    def finish(self) -> None:
        for sender in self.lanes.values():
            sender.finish()
        self.lanes.clear()


class Listener:
    def __init__(self, transport: Use, names: dict[str, Any]) -> None:
        use = replace(transport, cls=transport.cls.deliverer)  # type: ignore[attr-defined]
        self.deliverer: Deliverer = construct(use, **names)
        with blame(use.where):
            self.deliverer.start()
        self.frames: deque[memoryview] = deque()
        self.error: BaseException | None = None
        self.is_closed = False
        self.thread = threading.Thread(target=self._listen, name=f"hws {names['stream']}", daemon=True)
        self.thread.start()

    @property
    def address(self) -> Any:
        return self.deliverer.address

    def drain(self) -> Iterator[memoryview]:
        if self.error and not self.is_closed:
            raise self.error
        for _ in range(len(self.frames)):
            yield self.frames.popleft()

    def close(self) -> None:
        self.is_closed = True
        self.deliverer.on_producers_halt()

    def finish(self) -> None:
        """A deliverer that is blocked is not waited for: its `finish()` is what can wake it."""
        self.deliverer.halt()
        self.thread.join(_GRACE_SECONDS)
        self.deliverer.finish()

    def _listen(self) -> None:
        sleep = 0.0
        try:
            for frame in self.deliverer.generate():
                if frame is not None:
                    self.frames.append(memoryview(frame).cast("B"))
                    sleep = 0.0
                elif not self.deliverer.halted:
                    sleep = min(_LONGEST_SLEEP, 2 * sleep + 0.00005)
                    time.sleep(sleep)
                if self.deliverer.halted:
                    break
        except BaseException as error:
            self.error = error
