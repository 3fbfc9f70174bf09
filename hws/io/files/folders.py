"""The files of a folder or a glob: which there are, which of them are data, and in what order they are read."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from hws.errors import InputError

#: What Spark and Dask leave beside the parts of a table. These are not even listed.
_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")

# Only known names: `_year=2024` is a Hive partition, and `_a.csv` is someone's data.
_WORK_FOLDER = re.compile(
    r"_temporary|_logs|_spark_metadata|_delta_log|_change_data|_symlink_format_manifest|_impala_insert_staging"
    r"|_(task_)?tmp\.-ext-\d+|__magic(_job-.*)?|__MACOSX|lost\+found"
)
_WORK_FILE = re.compile(r"_(committed|started)_(vacuum)?\d+|.*\.crc|.*_\$folder\$|.*\._COPYING_")
#: Two numbers with a point between them, but for a part of a version or a date such as 1.2.10.
_DECIMAL = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]+\.([0-9]+)(?![0-9]|\.[0-9])")


def is_unlisted(name: str) -> bool:
    return name.startswith(".") or name in _MARKERS


def is_bookkeeping(name: str) -> bool:
    """Whether a file or a folder of this name is what a table's writer keeps for itself."""
    return bool(_WORK_FOLDER.fullmatch(name) or _WORK_FILE.fullmatch(name))


def is_data(path: str, entry: str) -> bool:
    """For a file that was found under `entry`. Bookkeeping that the entry spells out is wanted."""
    wanted = entry.split("/")
    is_asked_for = entry.endswith(".crc") and path.endswith(".crc")
    return is_asked_for or all(name in wanted for name in path.split("/") if is_bookkeeping(name))


def natural_key(path: str, with_fractions: bool = False) -> tuple[str, str]:
    """Sorts as text does, except that numbers go by value: part.2 before part.10, and t0.25 before t0.5."""

    def sortable(number: re.Match[str]) -> str:
        whole, _, fraction = number[0].partition(".")
        digits = whole.lstrip("0")
        # With the NUL, 0 is less than 0.2, and that less than 0.25, whatever follows them.
        return f"0{chr(len(digits))}{digits}{fraction}\0"

    return re.sub(f"{_DECIMAL.pattern}|[0-9]+" if with_fractions else "[0-9]+", sortable, path), path


def have_fractions(paths: Iterable[str]) -> bool:
    """Whether the digits after a point are a fraction, and no counter as in v1.9 and v1.10.

    A counter comes to 10. A fraction ends in 0 only where all have one length, and then both readings sort alike.
    """
    found = [(path[: it.start()], it[1]) for path in paths for it in _DECIMAL.finditer(path)]
    lengths = Counter(before for before, _ in {(before, len(digits)) for before, digits in found})
    return bool(found) and not any(lengths[before] > 1 and re.fullmatch("[1-9].*0", it) for before, it in found)


# The rest lists local names. Links are followed, except those that lead back up.


def matching(entry: str, is_glob: bool) -> Iterator[str]:
    matches = [entry]
    if not os.path.exists(entry):
        folder = os.path.dirname(entry)
        while folder and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        found = _glob(folder, entry[len(folder) :].lstrip("/").split("/")) if is_glob else ()
        if not (matches := [match for match in found if os.path.basename(match) not in _MARKERS]):
            raise InputError(f"{entry}: {'no file matches' if is_glob else 'no such file or folder'}")
    for match in matches:
        yield from (file for _, files in _walk(match) for file in files) if os.path.isdir(match) else [match]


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
        children = [child for child in os.scandir(folder or ".") if not is_unlisted(child.name)]
        is_folder = {os.path.join(folder, child.name): child.is_dir() for child in children}
    except OSError as error:
        if above and any(map(is_bookkeeping, folder.split("/"))):
            return
        raise InputError(f"{folder}: cannot be read: {error.strerror}") from None
    yield folder, [path for path in is_folder if not is_folder[path]]
    for path in filter(is_folder.get, is_folder):
        yield from _walk(path, (*above, real))
