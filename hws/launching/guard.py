"""The parent of the launcher that `hws.run` starts. It ends the ranks when the caller dies, even by `kill -9`.

This file is its program. The arguments are the caller's process id, the job's private folder, and the launcher's
command. Signals go on to the launcher, and SIGHUP from the caller means the same as its death.
"""

import os
import signal
import sys
import time

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
_LOOK_SECONDS = 0.2
#: How long the ranks get to discard their outputs, or to write a last checkpoint.
_GRACE_SECONDS = 3.0


def _guard(caller: int, folder: str, command: list[str]) -> int:
    awaited = {*_PASSED_ON, signal.SIGHUP, signal.SIGCHLD, signal.SIGALRM}
    for number in awaited:  # An ignored signal would never be waited for, and the launcher would inherit that.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    launcher = os.posix_spawnp(command[0], command, os.environ, setsigmask=(), setsigdef=[signal.SIGPIPE])
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
    kill_at = None
    while not (ended := os.waitpid(launcher, os.WNOHANG))[0]:
        received = signal.sigwait(awaited)
        if received in _PASSED_ON:
            os.kill(launcher, received)
        if kill_at is None and (received == signal.SIGHUP or os.getppid() != caller):
            kill_at = time.monotonic() + _GRACE_SECONDS
            os.kill(launcher, signal.SIGTERM)
        elif kill_at is not None and time.monotonic() > kill_at:
            os.kill(launcher, signal.SIGKILL)  # Every launcher's ranks end when they lose it.
    if os.getppid() != caller:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_guard(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
