"""Removes this process's temporary files when it ends, even by `kill -9` or an MPI abort.

A small process outside the launcher's process group waits for its pipe to close.
"""

import functools
import os
import subprocess
import sys

_PROGRAM = """
import os, signal, sys
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
for path in sys.stdin.buffer.read().split(b"\\0")[:-1]:
    if os.path.isdir(path):
        import shutil
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        os.remove(path)
"""


def remove_at_exit(path: str) -> None:
    """The file or folder must have a name that nobody else will ever use."""
    pipe = _janitor().stdin
    assert pipe
    pipe.write(os.fsencode(os.path.abspath(path)) + b"\0")


@functools.cache
def _janitor() -> subprocess.Popen[bytes]:
    # It keeps standard error, so that whoever waits for the job's output waits for it too.
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM]
    return subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
