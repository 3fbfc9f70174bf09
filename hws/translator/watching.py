"""Notices when other code, such as another filter in the process, changes what compiled code has read and copied."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from hws.translator import kinds, sources
from hws.translator.knowledge import Place

#: Containers with more entries than this, in all, take too long to look through before every batch.
MOST_CHECKED_OFTEN = 4096


class Watch:
    """Of the places and the containers that compiled code only reads, as they are now."""

    def __init__(self, owner: Any, places: Iterable[Place], containers: list[Any]) -> None:
        self._values = [(place, place.get()) for place in places if _can_be_set_by_others(place, owner)]
        self._containers = containers
        self._entries = list(_entries_of(containers))
        self._sizes = list(map(len, containers))
        self._is_small = len(self._entries) + len(containers) <= MOST_CHECKED_OFTEN
        self._has_skipped_a_look = False

    def is_outdated(self) -> bool:
        """Asked before each batch."""
        if not all(kinds.is_same(value, place.get()) for place, value in self._values):
            return True
        self._has_skipped_a_look = not self._is_small
        return self._is_small and self._have_containers_changed()

    def has_missed_a_change(self) -> bool:
        """Whether a batch may have been processed with a large container's earlier entries."""
        return self._has_skipped_a_look and self._have_containers_changed()

    def _have_containers_changed(self) -> bool:
        entries = _entries_of(self._containers)
        return list(map(len, self._containers)) != self._sizes or any(map(operator.is_not, self._entries, entries))


def _entries_of(containers: list[Any]) -> Iterator[Any]:
    values = (container.values() for container in containers if isinstance(container, dict))
    return itertools.chain.from_iterable(itertools.chain(containers, values))


def _can_be_set_by_others(place: Place, owner: Any) -> bool:
    if place.is_assigned or (place.holder is owner and not place.is_shared):
        return False
    return not isinstance(value := place.get(), ModuleType) and not (callable(value) and sources.is_of_library(value))
