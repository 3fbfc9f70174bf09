"""Debugging a job: `--pdb` stops at its error, and a breakpoint that nobody could answer says so."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hws.scheduler.coordination.failure import Failure
from hws.support.errors import Unstoppable
from hws.topology.blame import users_frames

_enabled = False


@contextmanager
def enabled() -> Iterator[None]:
    """Around a job that runs in this process alone."""
    global _enabled
    before, _enabled = _enabled, True
    try:
        yield
    finally:
        _enabled = before


def is_enabled() -> bool:
    return _enabled


def stop_at(error: BaseException) -> None:
    """With `--pdb`, opens the debugger in the last frame of the user's that the error came through."""
    cause = error.__cause__ if isinstance(error, Failure) else error
    if not (_enabled and cause and cause.__traceback__):
        return
    import pdb

    entries = list(traceback.walk_tb(cause.__traceback__))
    frames = traceback.extract_tb(cause.__traceback__)
    users = users_frames(frames)
    depth = max((at for at, frame in enumerate(frames) if users and frame is users[-1]), default=len(frames) - 1)

    class AtUsersFrame(pdb.Pdb):
        def get_stack(self, frame: Any, at: Any) -> tuple[list[Any], int]:
            return entries, depth

    sys.stderr.write(f"hws: {error}\n")
    debugger = AtUsersFrame()
    debugger.reset()
    debugger.interaction(None, cause.__traceback__)


@contextmanager
def guarding_breakpoints() -> Iterator[None]:
    """Under a launcher, a debugger would wait for ever for input that goes elsewhere, and the other ranks with it."""
    before = sys.breakpointhook
    if not (_enabled or os.isatty(0)):
        refuse_breakpoints()
    try:
        yield
    finally:
        sys.breakpointhook = before


def refuse_breakpoints() -> None:
    """Unless the user has switched them off, or has chosen another debugger, which may be a remote one."""
    if sys.breakpointhook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _refuse


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Unstoppable(
        "breakpoint() needs a terminal, and this process has none; run the job in one process with `hws --pdb FILE` "
        "or hws.run(job, pdb=True), or set PYTHONBREAKPOINT=0 to pass breakpoints by"
    )
