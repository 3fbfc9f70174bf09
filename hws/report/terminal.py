"""Finds the terminal that this process's standard error ends up on, if there is one.

Under mpiexec a rank's standard error is a pipe, wherever the launcher sends it, so the launcher's own is asked.
It is also written to directly, since Open MPI forwards only finished lines. If the launcher is out of reach, as
under srun, on another host or without /proc, the answer is that there is no terminal.
"""

import os
import stat
from pathlib import Path
from typing import TextIO

_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")
_PROXY = "hydra_pmi_proxy"


def open_terminal() -> TextIO | None:
    """A new stream to the terminal, which the caller closes, or None if there is no terminal."""
    if os.environ.get("TERM") in ("dumb", "unknown"):
        return None
    try:
        descriptor = os.dup(2) if os.isatty(2) else _open_launcher_stderr()
    except OSError:
        return None
    if descriptor is None:
        return None
    if not os.isatty(descriptor):
        os.close(descriptor)
        return None
    return open(descriptor, "w", errors="backslashreplace")


def _open_launcher_stderr() -> int | None:
    if not stat.S_ISFIFO(os.fstat(2).st_mode):
        return None
    process = os.getppid()
    name, parent = _name_and_parent(process)
    if name == _PROXY:
        process = parent
        name, _ = _name_and_parent(process)
    errors = Path(f"/proc/{process}/fd/2")
    if not (name.startswith(_LAUNCHERS) and errors.is_char_device()):
        return None
    return os.open(errors, os.O_WRONLY | os.O_NOCTTY)


def _name_and_parent(process: int) -> tuple[str, int]:
    head, _, tail = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")
    return head.partition("(")[2], int(tail.split()[1])
