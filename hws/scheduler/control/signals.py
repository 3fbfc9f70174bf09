"""What signals do to a rank."""

import faulthandler
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from hws.scheduler.coordination.failure import Failure
from hws.support import exit_cleanup

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
#: Those that came while a job was ending anyway. A rank that would go on to other jobs must still heed SIGTERM.
ignored: set[int] = set()


class StopRequests:
    """The signals that have come, and the two ways to react to one."""

    def __init__(self) -> None:
        self.received: list[str] = []
        self.interrupted_at: float | None = None
        #: Only one rank tells the user what is going on.
        self.speaks = False

    def interrupt(self, name: str) -> NoReturn:
        """For a job without checkpoints."""
        self.received.append(name)
        ignore_stop_signals()
        raise Failure(f"interrupted by {name}; with --checkpoint DIR a job can go on from where it was")

    def note(self, name: str) -> None:
        """For a job with checkpoints: a signal asks for a last one, and a second Ctrl-C ends the job without it."""
        self.received.append(name)
        if name != "SIGINT":  # Slurm sends SIGTERM twice.
            return
        if self.interrupted_at is None:
            self.interrupted_at = time.monotonic()
            if self.speaks:
                with suppress(OSError):
                    os.write(2, b"hws: stopping once the calls in progress return; Ctrl-C again ends the job now\n")
        elif time.monotonic() - self.interrupted_at > exit_cleanup.REPEAT_SECONDS:
            ignore_stop_signals()
            raise Failure("interrupted twice; the same command goes on from the last checkpoint, if there is one")


@contextmanager
def on_stop_signals(react: Callable[[str], None]) -> Iterator[None]:
    """`react` gets the signal's name. SIGUSR2 prints the rank's stack, even from inside compiled code."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, lambda got, _: react(signal.Signals(got).name)) for number in STOP_SIGNALS}
    faulthandler.register(signal.SIGUSR2, file=2)
    try:
        yield
    finally:
        faulthandler.unregister(signal.SIGUSR2)
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def ending_at_second_interrupt() -> Iterator[None]:
    """Even if Python's handlers never get to run. One rank is enough, since the job ends with it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.set_wakeup_fd(exit_cleanup.signal_pipe(), warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)


def ignore_stop_signals() -> None:
    """The job is ending anyway. Launchers send more of them, and the cleaning up must go on."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in STOP_SIGNALS:
        # Not SIG_IGN, or a further Ctrl-C could not end a cleaning up that hangs.
        signal.signal(number, lambda got, _: ignored.add(got))
