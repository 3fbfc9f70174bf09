"""A small process that outlives this one, for what must be done even after `kill -9`, an MPI abort or a hang.

It removes this process's temporary files when the pipe from here closes. It also ends this process at a second
Ctrl-C, which a call that is stuck in compiled code would never let Python see. This file is its program too.
"""

import functools
import os
import select
import signal
import sys
import time

#: Signals that come closer together than this are one Ctrl-C, which a launcher or a wrapper has repeated.
REPEAT_SECONDS = 0.5
#: How long this process gets to end by itself after the second.
_GRACE_SECONDS = 4.0
#: Those that `end_job` removes.
_paths_of_job: list[bytes] = []


def remove_at_exit(path: str, *, outlasts_job: bool = False) -> None:
    """The file or folder must have a name that nobody else will ever use."""
    _tell(b"+", encoded := os.fsencode(os.path.abspath(path)))
    if not outlasts_job:
        _paths_of_job.append(encoded)


def end_job() -> None:
    """Removes the job's files now, for a process that goes on to other jobs."""
    while _paths_of_job:
        _remove(path := _paths_of_job.pop())
        _tell(b"-", path)


def signal_pipe() -> int:
    """For `signal.set_wakeup_fd`."""
    return _pipes()[1]


def finish() -> None:
    """Removes all the files now, and ends the small process."""
    _paths_of_job.clear()
    if _pipes.cache_info().currsize:
        import contextlib
        import subprocess

        for pipe in _pipes():
            os.close(pipe)
        _pipes.cache_clear()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A fork of this process may still have the pipe.
            _started[-1].wait(1)  # type: ignore[attr-defined]
            _started.pop()


def _tell(sign: bytes, path: bytes) -> None:
    with open(_pipes()[0], "wb", closefd=False) as pipe:
        pipe.write(sign + path + b"\0")


@functools.cache
def _pipes() -> tuple[int, int]:
    """Starts the process, and gives our ends of the pipes for paths and for signals."""
    import subprocess

    (paths_out, paths_in), (signals_out, signals_in) = os.pipe(), os.pipe()
    os.set_blocking(signals_in, False)
    command = [sys.executable, "-I", "-S", __file__, str(signals_out), str(os.getpid())]
    # It keeps standard error, so that whoever waits for the job's output waits for it too. A session of its own
    # keeps it from the launcher's signals.
    process = subprocess.Popen(
        command, stdin=paths_out, stdout=subprocess.DEVNULL, pass_fds=[signals_out], start_new_session=True
    )
    _started.append(process)
    os.close(paths_out)
    os.close(signals_out)
    return paths_in, signals_in


#: A `Popen` that is collected while its process runs gives a warning.
_started: list[object] = []


def _serve(signals: int, parent: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    paths: dict[bytes, None] = {}
    unfinished = b""
    first_interrupt = kill_at = None
    while True:
        ready = select.select([0, signals], [], [], kill_at and max(0, kill_at - time.monotonic()))[0]
        if 0 in ready:
            if not (more := os.read(0, 1 << 16)):
                break
            *entries, unfinished = (unfinished + more).split(b"\0")
            for entry in entries:
                if entry.startswith(b"+"):
                    paths[entry[1:]] = None
                else:
                    paths.pop(entry[1:], None)
        elif not ready:
            kill_at = None
            if os.getppid() == parent:
                os.write(2, b"hws: interrupted twice, in a call that does not return\n")
                os.kill(parent, signal.SIGKILL)
        elif signal.SIGINT in os.read(signals, 64):
            first_interrupt = first_interrupt or time.monotonic()
            if time.monotonic() - first_interrupt > REPEAT_SECONDS:
                kill_at = kill_at or time.monotonic() + _GRACE_SECONDS
    for path in paths:
        _remove(path)


def _remove(path: bytes) -> None:
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        try:  # noqa: SIM105 (contextlib would take longer to import than the rest takes to run)
            os.remove(path)
        except OSError:
            pass


if __name__ == "__main__":
    _serve(os.dup(int(sys.argv[1])), int(sys.argv[2]))  # select() takes only low descriptors.
