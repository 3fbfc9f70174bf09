"""Makes sure that no child process outlives its work or its rank.

Each child leads a process group. A shell outside the rank's group waits for the rank's end, however that
comes, and then kills the groups that a file still lists. Keeping the list in a file spares it any waking.
"""

from __future__ import annotations

import functools
import glob
import mmap
import os
import signal
import subprocess
import tempfile
from contextlib import suppress

#: Marks a child's descendants, even those that leave its group.
MARK = "HWS_CHILD"

_LIST_BYTES = 1 << 16
_KILL_AT_END = "trap '' HUP INT TERM USR1 USR2; read _; read groups <&1; kill -s KILL -- $groups 2>/dev/null"


class GroupKiller:
    def __init__(self) -> None:
        #: The running groups, each with its word in the list.
        self.groups: dict[int, bytes] = {}
        with tempfile.TemporaryFile() as file:
            file.truncate(_LIST_BYTES)
            self.list = mmap.mmap(file.fileno(), _LIST_BYTES)
            self._publish()
            command = ["/bin/sh", "-c", _KILL_AT_END]
            self.shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, start_new_session=True)
        assert self.shell.stdin
        os.register_at_fork(after_in_child=self.shell.stdin.close)

    def watch(self, group: int) -> None:
        self.groups[group] = b"-%d " % group
        self._publish()

    def end(self, group: int, mark: str | None = None) -> None:
        """Kills what is left of the group, and with a mark every process that carries it."""
        kill_group(group)
        if mark:
            _kill_marked(f"{MARK}={mark}\0".encode())
        self.groups.pop(group, None)
        self._publish()

    def _publish(self) -> None:
        line = b"".join(self.groups.values()) + b"\n"
        self.list[: len(line)] = line


group_killer = functools.cache(GroupKiller)


def kill_group(group: int) -> None:
    try:  # noqa: SIM105 (it follows every program, and `suppress` is slow)
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def new_mark() -> str:
    return os.urandom(8).hex()


def ending(status: int) -> str:
    """Words for a status as `subprocess` gives it."""
    return (
        f"ended with status {status}"
        if status >= 0
        else f"was killed by signal {-status} ({signal.strsignal(-status)})"
    )


def _kill_marked(entry: bytes) -> None:
    for path in glob.glob("/proc/[0-9]*/environ"):
        with suppress(OSError), open(path, "rb") as environment:
            if entry in environment.read():
                os.kill(int(path.split("/")[2]), signal.SIGKILL)
