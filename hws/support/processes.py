"""What /proc shows of a process. Where it shows nothing, there are no facts and no ancestors."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    is_zombie: bool
    parent: int
    #: In clock ticks since the boot. It tells a process from a later one with the same id.
    started: int
    #: A bit for each signal, from the lowest.
    ignored_signals: int

    def ignores(self, signal: int) -> bool:
        return bool(self.ignored_signals >> (signal - 1) & 1)

    def environment(self) -> dict[str, str] | None:
        """As it was when the process began. None if it is another user's."""
        entries = self._words("environ")
        return None if entries is None else dict(entry.split("=", 1) for entry in entries if "=" in entry)

    def title(self) -> str:
        return " ".join(self._words("cmdline") or ())

    def _words(self, name: str) -> list[str] | None:
        with suppress(OSError), open(f"/proc/{self.pid}/{name}", "rb") as file:
            return os.fsdecode(file.read()).split("\0")
        return None


def describe(pid: int) -> Process | None:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
        fields = stat.read().rpartition(b")")[2].split()
        return Process(pid, fields[0] == b"Z", int(fields[1]), int(fields[19]), int(fields[30]))
    return None


def ancestors() -> Iterator[Process]:
    """From the parent upwards."""
    process = describe(os.getppid())
    while process:
        yield process
        process = describe(process.parent)
