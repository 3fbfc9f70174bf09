"""What earlier calls in a process read, and may have kept for a later call, which then depends on it too.

A call depends on three kinds of earlier read: installed software; every file, once the function's own state has
changed; and, where a library or R could keep things unseen, files unlike those that the call reads itself. Many
results share such needs, so they are stored once, as a chain of links.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Any

from hws.support import digests
from hws.workflow.model.activation import Activation
from hws.workflow.model.program import ProgramFingerprint
from hws.workflow.reuse import abilities, store
from hws.workflow.reuse.needs import SHARED, Needs, Reads

#: Needs of a longer chain are checked once in a run, and not for each result.
_MOST_RECHECKED = 64
_MOST_PATTERNS = 32
_LONGEST_NAME = 255
_NUMBER = re.compile(r"\d+")
_VALUE = "\0"


class SharedNeeds:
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


class RankReads:
    """What all the activities of a rank share."""

    def __init__(self, results: store.ResultStore) -> None:
        self.store = results
        #: For Python functions: installed software, what their state may hold, and what each library may.
        self.installed = SharedNeeds(results, is_steady=True)
        self.in_state = SharedNeeds(results)
        self.in_library: defaultdict[str, SharedNeeds] = defaultdict(lambda: SharedNeeds(results))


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


class PathPatterns:
    """Tells a file that belongs to one tuple, like run7.h5, from one that a call may have loaded for all.

    A path's pattern leaves out numbers and the tuple's texts. A call that opens as many files of a pattern as
    any earlier call did is taken to load those for itself. Any other depends on the earlier ones.
    """

    def __init__(self, results: store.ResultStore) -> None:
        self.chains: defaultdict[str, SharedNeeds] = defaultdict(lambda: SharedNeeds(results))
        self.most: Counter[str] = Counter()

    def note(self, reads: Reads, needs: Needs, activation: Activation) -> tuple[list[SharedNeeds], Needs]:
        """Returns the chains that this call depends on, and those of its `needs` that no value of the tuple names."""
        by_pattern: defaultdict[str, Needs] = defaultdict(dict)
        counts: Counter[str] = Counter()
        unnamed: Needs = {}
        values = list(_values(activation)) if needs else []
        numbers = {int(number) for value in values for number in _NUMBER.findall(value[:_LONGEST_NAME])}
        texts = {text for value in values for text in (value, Path(value).stem) if 0 < len(text) <= _LONGEST_NAME}
        words = "|".join(map(re.escape, sorted((text for text in texts if not text.isdigit()), key=len, reverse=True)))
        for (kind, path), value in needs.items():
            pattern = re.sub(f"(?<![A-Za-z])({words})(?![A-Za-z])", _VALUE, path) if words else path
            is_named = _VALUE in "".join(pattern.split("/")[-2:])
            if not is_named and numbers.isdisjoint(map(int, _NUMBER.findall("/".join(path.split("/")[-2:])))):
                unnamed[kind, path] = value
            pattern = _NUMBER.sub(_VALUE, pattern)
            if pattern not in self.chains and len(self.chains.keys() | by_pattern.keys()) >= _MOST_PATTERNS:
                pattern = ""
            by_pattern[pattern][kind, path] = value
            counts[pattern] += 1 + reads.openings[path]
        depended = [chain for at, chain in self.chains.items() if not at or counts[at] < self.most[at]]
        for pattern, found in by_pattern.items():
            self.chains[pattern].add(found)
        self.most |= counts
        return depended, unnamed


class ActivityReads:
    """Decides which earlier reads each call of one activity depends on."""

    def __init__(self, process: RankReads, program: ProgramFingerprint, *, is_process_kept: bool) -> None:
        self.is_process_kept = is_process_kept
        self.installed = process.installed if program.is_function else SharedNeeds(process.store, is_steady=True)
        self.in_state = process.in_state if program.is_function else SharedNeeds(process.store)
        self.in_libraries = [process.in_library[name] for name in sorted(abilities.caching_libraries(program))]
        may_keep_unseen = self.in_libraries or program.code
        self.patterns = PathPatterns(process.store) if is_process_kept and may_keep_unseen else None
        self.is_stateful = program.remembers
        #: The key of `in_state` when the state was last looked at. Another activity may fill the same cache.
        self.looked_at = ""
        #: True if the latest call depends on earlier calls for files of the user's.
        self.has_own_files = False

    def note(
        self, reads: Reads, activation: Activation, given: set[str], has_state_changed: Callable[[], bool]
    ) -> Needs:
        """Returns what a call needs besides `reads.own`. `given` are the paths that its tuple names."""
        self.installed.add(reads.installed)
        chains = []
        if self.is_process_kept:
            # A later call that uses a file from its tuple depends on that anyway.
            kept = {need: value for need, value in reads.own.items() if need[1] not in given}
            if not self.is_stateful and (kept or self.looked_at != self.in_state.key):
                self.is_stateful, self.looked_at = has_state_changed(), self.in_state.key
            if self.is_stateful:
                self.in_state.add(kept)
                chains.append(self.in_state)
            if self.patterns:
                depended, unnamed = self.patterns.note(reads, kept, activation)
                for chain in self.in_libraries:
                    chain.add(unnamed)
                chains += [*depended, *self.in_libraries]
        self.has_own_files = any(chain.key for chain in chains)
        return {(SHARED, chain.key): True for chain in (self.installed, *chains) if chain.key}


def _values(activation: Activation) -> Iterator[str]:
    return (str(value) for value in activation.row.values() if isinstance(value, str | int | float | Path | date))
