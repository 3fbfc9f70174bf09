"""Keeps a `demand` stream going while its producer's rank is inside a long call.

Without it, every consumer would wait for the one that shares a rank with the producer.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hws.scheduler.demand import DemandOutlet

if TYPE_CHECKING:
    from hws.scheduler.rank import Rank

_BUSY_SECONDS = 0.003
_EMPTY_SECONDS = 0.02


@contextmanager
def attend(rank: Rank) -> Iterator[None]:
    outlets = [outlet for outlet in rank.exchange.outlets.values() if isinstance(outlet, DemandOutlet)]
    if not (outlets and rank.link.threads_allowed):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_watch, args=(rank, outlets, done), name="hws attendant", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _watch(rank: Rank, outlets: list[DemandOutlet], done: threading.Event) -> None:
    try:
        while not done.wait(_BUSY_SECONDS if any(outlet.queue for outlet in outlets) else _EMPTY_SECONDS):
            if rank.link.now() - rank.turned_at > _BUSY_SECONDS and rank.exchange.pump():
                rank.voter.worked = True
    except BaseException as error:
        rank.doom = rank.doom or error
