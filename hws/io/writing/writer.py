"""What a file format gives in order to be written: the bytes of one file, and nothing about where or when it shows.

That is up to a strategy, which is the stream's `Sender`; see sender.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from hws.io import options
from hws.io.files import sources, urls
from hws.io.writing.output import Output


@dataclass(eq=False)
class FileWriter:
    """Most formats need only `open`, `write` and `close`. The options after `path` are for the strategy."""

    path: str
    _: KW_ONLY
    index: str | int | None = None
    storage: urls.Storage = None
    #: Whether the output shows as it is written. By default it does if the stream is endless or the files roll.
    live: bool | None = None
    roll_bytes: int | None = None
    roll_seconds: float | None = None
    partition_by: str | Sequence[str] | None = None

    #: The file to write. The strategy sets it before `open()`.
    output: Output = field(init=False, repr=False)
    #: The attributes that this class changes while it writes. A format goes on in place after a resume
    #: only if each of its classes has such a list, be it empty.
    progress_names: ClassVar[Sequence[str]] = ()
    #: The extension of the files in partitions. None if the format cannot be partitioned.
    part_extension: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        self.path = one_path(self.path)
        options.expect(self, str | int, "a column's name or position", "index")
        options.expect(self, dict, "a table of file system options", "storage")

    def open(self) -> None:
        """Begins the file, by a method of `output`. It is called again on a resume."""

    def write(self, rows: Any) -> None:
        """Takes a list of records that is not empty, or a batch."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the file."""

    def abandon(self) -> None:
        """Lets go of the file, in whatever state it is."""

    def format_state(self) -> Any:
        """What a resume needs that is no plain attribute."""

    def restore_format_state(self, state: Any) -> None:
        """Is called after `open`."""


def one_path(path: Any) -> str:
    if isinstance(path, list | tuple):
        raise ValueError("a writer takes one `path`, not a list")
    return sources.entries(path)[0]
