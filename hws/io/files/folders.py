"""What the files of a folder or a glob mean, wherever they lie: which are data, and in what order they are read."""

from __future__ import annotations

import re

#: What Spark and Dask leave beside the parts of a table. These are not even listed.
MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")

# Only known names: `_year=2024` is a Hive partition, and `_a.csv` is someone's data.
_WORK_FOLDER = re.compile(
    r"_temporary|_logs|_spark_metadata|_delta_log|_change_data|_symlink_format_manifest|_impala_insert_staging"
    r"|_(task_)?tmp\.-ext-\d+|__magic(_job-.*)?|__MACOSX|lost\+found"
)
_WORK_FILE = re.compile(r"_(committed|started)_(vacuum)?\d+|.*\.crc|.*_\$folder\$|.*\._COPYING_")
_NUMBER = re.compile(r"[0-9]+")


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


def natural_key(path: str) -> tuple[str, str]:
    """Sorts as text does, except that whole numbers go by value: part.2 before part.10."""

    def with_length(number: re.Match[str]) -> str:
        digits = number[0].lstrip("0")
        return f"0{chr(len(digits))}{digits}"

    return _NUMBER.sub(with_length, path), path


def partition_of(path: str) -> tuple[str, ...]:
    """The folders such as year=2024 that the file lies in."""
    return tuple(folder for folder in path.split("/")[:-1] if "=" in folder)
