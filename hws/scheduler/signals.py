"""What signals do to a rank."""

import faulthandler
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from hws.scheduler.failure import Failure

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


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


def ignore_stop_signals() -> None:
    """The job is ending anyway. Launchers send more of them, and the cleaning up must go on."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def interrupt(name: str) -> NoReturn:
    ignore_stop_signals()
    raise Failure(f"interrupted by {name}; with --checkpoint DIR a job can go on from where it was")
