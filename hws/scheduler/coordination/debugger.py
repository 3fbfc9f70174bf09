"""Debugging a job: `--pdb` stops at its error, and a breakpoint that nobody could answer says so."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hws.errors import Unstoppable
from hws.scheduler.coordination.failure import Failure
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
    cause = error.__cause__ if isinstance(error, Failure) else None
    if not (_enabled and cause):
        return
    import bdb
    import pdb

    if isinstance(cause, bdb.BdbQuit):  # The user has just left a debugger.
        return
    entries = list(traceback.walk_tb(cause.__traceback__))
    depth = _users_depth(cause)

    class AtUsersFrame(pdb.Pdb):
        def get_stack(self, frame: Any, at: Any) -> tuple[list[Any], int]:
            return entries, len(entries) - 1 if depth is None else depth

    sys.stderr.write(f"hws: {error}\n")
    debugger = AtUsersFrame()
    debugger.reset()
    debugger.interaction(None, cause.__traceback__)


def _users_depth(error: BaseException) -> int | None:
    frames = traceback.extract_tb(error.__traceback__)
    return max((depth for depth, frame in enumerate(frames) if users_frames([frame])), default=None)


@contextmanager
def guarding_breakpoints() -> Iterator[None]:
    """Under a launcher, a debugger would wait for ever for input that goes elsewhere, and the other ranks with it."""
    before = sys.breakpointhook
    # A notebook's kernel has no terminal, but shows a debugger's prompt in the cell.
    if not (_enabled or os.isatty(0) or "ipykernel" in sys.modules):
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
