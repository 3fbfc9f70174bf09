"""Lists the local files under a folder or a glob. Links are followed, except those that lead back up."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator

from hws.errors import InputError
from hws.io.files import folders, urls


def matching(entry: str) -> Iterator[str]:
    if os.path.exists(entry):
        matches = [entry]
    elif not urls.has_wildcard(entry):
        raise InputError(f"{entry}: no such file or folder")
    else:
        folder = os.path.dirname(entry)
        while folder and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        matches = list(_glob(folder, entry[len(folder) :].lstrip("/").split("/")))
        matches = [match for match in matches if os.path.basename(match) not in folders.MARKERS]
        if not matches:
            raise InputError(f"{entry}: no file matches")
    for match in matches:
        if os.path.isdir(match):
            yield from (file for _, files in _walk(match) for file in files)
        else:
            yield match


def matching_folders(pattern: str) -> Iterator[str]:
    steps = os.path.normpath(pattern).lstrip("/").split("/")
    # The extra step makes a last `**` give the folders that it walks, instead of their files.
    matches = _glob("/" if os.path.isabs(pattern) else "", [*steps, "."])
    return map(os.path.normpath, matches)


def _glob(folder: str, pattern: list[str]) -> Iterator[str]:
    """The standard library's `**` goes round a circle of links until the path is too long."""
    if "**" not in pattern:
        yield from glob.glob(os.path.join(glob.escape(folder), *pattern))
        return
    before, after = pattern[: pattern.index("**")], pattern[pattern.index("**") + 1 :]
    for top in filter(os.path.isdir, _glob(folder, before)) if before else [folder]:
        for below, files in _walk(top):
            yield from _glob(below, after) if any(after) else files


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files. The empty name is the working folder."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        children = [child for child in os.scandir(folder or ".") if not folders.is_unlisted(child.name)]
        is_folder = {os.path.join(folder, child.name): child.is_dir() for child in children}
    except OSError as error:
        if above and any(map(folders.is_bookkeeping, folder.split("/"))):
            return
        raise InputError(f"{folder}: cannot be read: {error.strerror}") from None
    yield folder, [path for path in is_folder if not is_folder[path]]
    for path in filter(is_folder.get, is_folder):
        yield from _walk(path, (*above, real))
