"""What the files of a folder or a glob mean, wherever they lie: which are data, and in what order they are read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

#: What Spark and Dask leave beside the parts of a table. These are not even listed.
MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")

# Only known names: `_year=2024` is a Hive partition, and `_a.csv` is someone's data.
_WORK_FOLDER = re.compile(
    r"_temporary|_logs|_spark_metadata|_delta_log|_change_data|_symlink_format_manifest|_impala_insert_staging"
    r"|_(task_)?tmp\.-ext-\d+|__magic(_job-.*)?|__MACOSX|lost\+found"
)
_WORK_FILE = re.compile(r"_(committed|started)_(vacuum)?\d+|.*\.crc|.*_\$folder\$|.*\._COPYING_")
#: Two numbers with a point between them, but for a part of a version or a date such as 1.2.10.
_DECIMAL = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]+\.([0-9]+)(?![0-9]|\.[0-9])")


def is_unlisted(name: str) -> bool:
    return name.startswith(".") or name in MARKERS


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


def partition_of(path: str) -> tuple[str, ...]:
    """The folders such as year=2024 that the file lies in."""
    return tuple(folder for folder in path.split("/")[:-1] if "=" in folder)
