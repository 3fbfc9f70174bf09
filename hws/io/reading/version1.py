"""Resuming from a version 1 checkpoint, whose pieces were cut from every listed file, sorted as text.

Those include a table's bookkeeping and the second names of linked files, which are no longer read. Their pieces are
skipped, and a checkpoint that has already counted their rows is refused.
"""

from __future__ import annotations

from collections.abc import Iterable

from hws.errors import InputError
from hws.io.files import sources
from hws.io.files.opening import Source


def paths_to_skip(listed: list[Source], wanted: list[Source]) -> set[str]:
    identities = set(map(sources.identity, wanted))
    kept = sources.each_once([source for source in listed if sources.identity(source) in identities])
    return {source.path for source in listed if source.size != 0} - {source.path for source in kept}


def refuse_skipped(counted: Iterable[Source], skipped: set[str]) -> None:
    for source in counted:
        if source.path in skipped:
            raise InputError(
                f"{source}: the checkpoint counts this file's rows, but it is a link to another input or a table's "
                "bookkeeping, which hws now leaves out; remove the checkpoint to start again"
            )
