"""The reader `files`: it gives the paths of files, and leaves opening them to a filter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from hws.errors import InputError
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.parts import BuiltInReader


def largest_first(path: str | Sequence[str]) -> list[Source]:
    """Files of one size keep their natural order. A large file that came last would keep all others waiting."""
    return _by_size(_local_files(path).files)


def _by_size(files: list[Source]) -> list[Source]:
    return sorted(files, key=lambda source: -(source.size or 0))


def _local_files(path: str | Sequence[str]) -> sources.Listing:
    if any(map(urls.is_url, sources.entries(path))):
        raise InputError(f"{sources.path_name(path)}: `files` gives local paths, and a URL is none; download it first")
    return sources.listing(path)


class PathReader(BuiltInReader):
    """Yields each file once, as a `pathlib.Path`: the largest first, unless a flow is to keep their order."""

    scatter = True
    on_demand = True
    endless = False
    resume = "replay"
    planned: sources.Listing

    def __init__(self, path: str | Sequence[str]) -> None:
        self.path = sources.entries(path)

    def plan(self) -> sources.Listing:
        return _local_files(self.path)

    def files(self) -> list[str]:
        return [source.path for source in self.planned.files]

    def stamps(self) -> dict[str, str]:
        return {source.path: source.stamp() for source in self.planned.files}

    def generate(self) -> Iterator[Path]:
        files = self.planned.files
        return (Path(source.path) for source in (files if self.is_for_order else _by_size(files)))
