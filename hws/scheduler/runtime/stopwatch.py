"""Where an instance's time goes. While it is blocked, other instances run, and their time is not its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Stopwatch:
    def __init__(self, clock: Callable[[], float], profiler: Any) -> None:
        self.clock = clock
        self.profiler = profiler
        self.working = 0.0
        self.blocked = 0.0
        self.born = self.mark = clock()
        self.blocked_since: float | None = None
        self.last_active = self.born

    def start(self) -> float:
        if self.profiler:
            self.profiler.enable()
        self.mark = self.clock()
        return self.mark

    def stop(self, worked: bool) -> None:
        if worked:
            self.last_active = self.clock()
            self.working += self.last_active - self.mark
        if self.profiler:
            self.profiler.disable()

    @contextmanager
    def blocking(self) -> Iterator[None]:
        self.stop(True)
        self.blocked_since = since = self.last_active
        try:
            yield
        finally:
            self.blocked_since = None
            self.blocked += self.start() - since

    def read(self, *, halted: bool) -> dict[str, float]:
        now = self.last_active if halted else self.clock()
        blocked = self.blocked + (0.0 if self.blocked_since is None else now - self.blocked_since)
        spent = {"working": self.working, "blocked": blocked, "waiting": now - self.born - self.working - blocked}
        return {f"{name}_seconds": round(max(0.0, seconds), 4) for name, seconds in spent.items()}
