"""Turns the ways in which compiled code ends a process into a failure of the job that names the culprit.

C's `exit()`, which Fortran's STOP calls too, may give status 0, and a segfault says nothing of where it was. Both
happen on the thread of the call, so a callback from C still sees the user's Python frames.
"""

import ctypes
import faulthandler
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from hws.topology.blame import users_frames

_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
#: A crash may have left a lock taken that the reporting needs.
_REPORT_SECONDS = 10


@contextmanager
def reporting_crashes(report: Callable[[str], None]) -> Iterator[None]:
    """`report` gets the cause with the user's line. The process ends with status 1 when it returns."""
    libc, process, real_exit = ctypes.CDLL(None), os.getpid(), os._exit
    libc.signal.argtypes, libc.signal.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_void_p
    is_armed = True

    def fail(cause: str) -> None:
        nonlocal is_armed
        if not is_armed or os.getpid() != process:  # A forked child may end as it likes.
            return
        is_armed = False
        libc.signal(signal.SIGALRM, None)
        signal.alarm(_REPORT_SECONDS)
        try:
            for call in users_frames(traceback.extract_stack())[-1:]:
                cause += f"\n  at {call.filename}:{call.lineno}: {call.line}"
            report(cause)
        finally:
            real_exit(1)

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def on_signal(number: int) -> None:
        libc.signal(number, None)
        fail(f"compiled code crashed with {signal.Signals(number).name} ({signal.strsignal(number)})")
        signal.raise_signal(number)

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def on_exit(_: object) -> None:
        fail("compiled code called exit(), or Fortran's STOP, before the job was done")

    def exit_at_once(status: int) -> NoReturn:
        fail(f"os._exit({status}) was called before the job was done")
        real_exit(status)

    # Unlike atexit(), these two can take a handler off again, which must not be left to run after Python has ended.
    handle = ctypes.cast(on_exit, ctypes.c_void_p)
    libc["__cxa_atexit"](on_exit, None, handle)
    was_enabled = faulthandler.is_enabled()
    faulthandler.disable()
    before = {number: libc.signal(number, ctypes.cast(on_signal, ctypes.c_void_p)) for number in _FATAL_SIGNALS}
    # It prints the stack first, by safer means, and then passes the signal on to our handler.
    faulthandler.enable(file=2, all_threads=False)
    os._exit = exit_at_once
    try:
        yield
    finally:
        is_armed = False
        os._exit = real_exit
        libc["__cxa_finalize"](handle)
        faulthandler.disable()
        for number, handler in before.items():
            libc.signal(number, handler)
        if was_enabled:
            faulthandler.enable(file=2)
