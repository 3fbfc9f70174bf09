"""Starts one short process after another, each in its folder and with its output captured.

`subprocess` spends a fifth as long on each as a small program runs, so this uses `posix_spawn` directly.
"""

from __future__ import annotations

import os
import signal
import threading
from contextlib import suppress
from typing import Any

from hws.errors import InputError
from hws.support import children
from hws.workflow.programs import folder

_NEW_LOG = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_STREAMS = [
    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
    (os.POSIX_SPAWN_OPEN, 1, folder.STDOUT, _NEW_LOG, 0o666),
    (os.POSIX_SPAWN_OPEN, 2, folder.STDERR, _NEW_LOG, 0o666),
]
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class ProcessLauncher:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.mark = children.new_mark()
        self.environment = {**os.environb, children.MARK.encode(): self.mark.encode()}
        self.group_killer = children.group_killer()
        # A mere group would be stopped for good if it read the terminal. A session costs more to make.
        self.own_group: dict[str, Any] = {"setsid": True} if _has_terminal() else {"setpgroup": 0}
        self.home = os.open(".", os.O_RDONLY)
        for descriptor in map(int, os.listdir("/dev/fd")):  # Such as the MPI launcher's socket.
            with suppress(OSError):
                os.set_inheritable(descriptor, descriptor < 3)

    def run(self, words: list[str], place: str, seed: int) -> str | None:
        """Returns what went wrong, if anything."""
        pid, status = self._spawn(words, place, seed), None
        try:
            self.group_killer.watch(pid)
            status = self._wait(pid)
        finally:
            self.group_killer.end(pid, self.mark if status is None else None)
        if status is None:
            return f"timed out after {self.timeout:g} s"
        return children.ending(status) if status else None

    def close(self) -> None:
        os.close(self.home)

    def _spawn(self, words: list[str], place: str, seed: int) -> int:
        self.environment[b"PWD"], self.environment[b"HWS_SEED"] = os.fsencode(place), b"%d" % seed
        try:
            os.chdir(place)  # posix_spawn takes no folder. The engine's other threads use no relative paths.
            return os.posix_spawnp(
                words[0], words, self.environment, file_actions=_STREAMS, setsigdef=_IGNORED_BY_PYTHON, **self.own_group
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{words[0]} cannot be started: {getattr(error, 'strerror', error)}") from None
        finally:
            os.fchdir(self.home)

    def _wait(self, pid: int) -> int | None:
        """None if its time ran out."""
        if self.timeout is None:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        has_timed_out = threading.Event()

        def cut_short() -> None:
            has_timed_out.set()
            children.kill_group(pid)

        timer = threading.Timer(self.timeout, cut_short)
        timer.daemon = True  # A stop signal may come at any line, and the rank's end must not wait for the timer.
        try:
            timer.start()
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finally:
            timer.cancel()
        return None if status and has_timed_out.is_set() else status


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
