"""Needs that many results have, such as the files that a process has read so far. They are stored once, as a chain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hws.support import digests
from hws.workflow.reuse import store
from hws.workflow.reuse.needs import Needs

#: Needs of a longer chain are checked once in a run, and not for each result.
_MOST_RECHECKED = 64


class Chain:
    """A growing set of needs. Each stored link has the key of the one before it, and the needs that it adds."""

    def __init__(self, results: store.ResultStore, *, is_steady: bool = False) -> None:
        self.store = results
        #: True if its files do not change during a run.
        self.is_steady = is_steady
        self.known: set[tuple[tuple[int, str], Any]] = set()
        self.key = ""

    def add(self, needs: Needs) -> None:
        if new := {need: value for need, value in needs.items() if (need, value) not in self.known}:
            self.known.update(new.items())
            link = self.key, new, self.is_steady or len(self.known) > _MOST_RECHECKED
            self.key = digests.of_text(ascii(link))
            if bytes.fromhex(self.key) not in self.store:
                self.store.add(bytes.fromhex(self.key), store.SHARED, link)


class ChainCheck:
    """Puts one question to stored chains, and remembers the answers that cannot change."""

    def __init__(self, results: store.ResultStore) -> None:
        self.store = results
        self.verdicts: dict[str, bool] = {"": True}

    def holds(self, key: str, check: Callable[[Needs], bool]) -> bool:
        """Whether every link of the chain passes the check."""
        links = []
        while key not in self.verdicts:
            if (link := next(self.store.find(bytes.fromhex(key)), None)) is None:
                return False
            links.append((key, link))
            key = link[0]
        verdict = self.verdicts[key]
        for key, (_, needs, is_checked_once) in reversed(links):
            verdict = verdict and check(needs)
            if is_checked_once:
                self.verdicts[key] = verdict
        return verdict
