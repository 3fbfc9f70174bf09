"""Which results in a workflow's store of an earlier release may be reused.

Today's results say whether their call was watched. hws 0.1 saw only what Python opened. hws 0.2 watched every call, and
took one for watched even if it had run a launcher such as `srun`.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from hws.migrations.version1_workflows import UnwatchedResults

#: For the plan of a workflow whose store has a segment of hws 0.1.
VERSION_1_LIMIT = (
    "runs again where hws 0.1 stored its result, without watching what it read, "
    "if it names a variable, looks for files, or could have read a file that is newer"
)

#: The kinds of entry of hws 0.1. A REMEMBERED one is a file that a function read and may have kept, and the
#: REMEMBERING results after it depend on that.
_UNWATCHED, _REMEMBERING, _REMEMBERED = _VERSION_1_KINDS = 1, 2, 3
_KEY_BYTES = 32
#: The kinds of need that can name a launcher.
_FILE, _STATUS, _SHARED = 0, 6, 10

Needs = dict[tuple[int, str], Any]


@cache
def is_version1(segment: str) -> bool:
    with open(segment, "rb") as file:
        return int.from_bytes(file.read(_KEY_BYTES + 1)[_KEY_BYTES:], "little") in _VERSION_1_KINDS


def without_stale(entries: Iterable[Any], has_changed: Callable[[Any], bool]) -> Iterator[Any]:
    """The entries of a segment that may hold. `has_changed` is asked about those that stand for a file."""
    is_stale = False
    for entry in entries:
        if entry.kind == _REMEMBERED:
            is_stale = is_stale or has_changed(entry)
        elif not (is_stale and entry.kind == _REMEMBERING):
            yield entry


@dataclass
class EarlierResults:
    """Of one activity. It gets the program's fingerprint, the run's `PathKinds` and the `ResultStore`."""

    program: Any
    path_kinds: Any
    store: Any
    workflow_file: str
    is_transparent: bool
    #: Whether the code names a function that looks for files or reads the environment.
    may_look: bool
    is_launcher: Callable[[str, str], bool]
    #: The keys of the shared needs that name no launcher.
    clean: set[str] = field(default_factory=set)

    def was_watched(self, segment: str, needs: Needs, texts: set[str]) -> bool:
        """Whether the needs are all that the result depends on. `texts` are those of its tuple."""
        if not is_version1(segment):
            return not (self._names_launcher(needs) or self._has_launcher(self.program.code))
        # hws 0.1 saw all that a transparent function read, but not whether a path was relative to a copied project.
        checked, places = (
            {path for kind, path in needs if kind == _FILE},
            (*self.path_kinds.homes, self.path_kinds.work),
        )
        if self.is_transparent and all(path.startswith(places) for path in checked):
            return True
        return not self.may_look and self._unwatched.holds(segment, checked, texts)

    def _names_launcher(self, needs: Needs) -> bool:
        links = {}
        for key in (name for kind, name in needs if kind == _SHARED):
            while key and key not in self.clean and (link := self.store.link(key)):
                links[key], key = link[1], link[0]
        found = (need for some in (needs, *links.values()) for need, value in some.items() if value)
        if self._has_launcher(path for kind, path in found if kind in (_FILE, _STATUS)):
            return True
        self.clean.update(links)
        return False

    def _has_launcher(self, paths: Iterable[str]) -> bool:
        return any(self.is_launcher(path, os.path.realpath(path)) and shutil.which(path) for path in paths)

    @cached_property
    def _unwatched(self) -> UnwatchedResults:
        def is_input(path: str) -> bool:
            is_covered = path in (*self.program.code, self.workflow_file) or f"{path}/".startswith(kinds.work)
            return not (is_covered or kinds.is_ignored(path) or kinds.is_installed(path) or kinds.is_output(path))

        kinds = self.path_kinds
        return UnwatchedResults(self.program, kinds.homes, is_input, self.store.segments)
