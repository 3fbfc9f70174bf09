"""What a file format gives in order to be read: the rows in a range of one file, and nothing about who reads it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from hws.errors import InputError
from hws.io import options
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.io.reading.shares import Piece
from hws.io.reading.skipping import SkipList


@dataclass(eq=False)
class ReaderFormat:
    """The options and the hooks of a `FileReader`. A format needs `read`, and at most the four methods before it."""

    path: str | Sequence[str]
    _: KW_ONLY
    batches: bool | None = None
    batch_rows: int | None = None
    errors: str = "fail"
    index: str | None = None
    per_node: bool = False
    storage: urls.Storage = None

    #: What `describe` gave.
    layout: Any = field(default=None, init=False, repr=False)
    #: With `errors = "skip"`, while rows are read for the job. None while the files are only looked at.
    skip_list: SkipList | None = field(default=None, init=False, repr=False)
    #: About how much one chunk of `read` holds.
    item_bytes = 1 << 20

    def __post_init__(self) -> None:
        self.check_options()

    def needs_copy(self, source: Source) -> bool:
        """Whether the format can read the file only from a local, uncompressed copy."""
        return source.size is None

    def describe(self, files: list[Source]) -> Any:
        """What all instances must know of the files, none of which is empty."""

    def extent(self, source: Source) -> int:
        """The file's length in the format's unit."""
        return source.size or 0

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        """Places where the file can be cut, in order, near those that are wanted."""
        return wanted

    def read(self, piece: Piece) -> Iterator[Any]:
        """The piece's rows in chunks, which are lists of records or batches. A resume must find the same chunks."""
        raise NotImplementedError

    # The defaults of these are right for any format. One that knows better is quicker, or has better messages.

    def check_options(self) -> None:
        sources.entries(self.path)
        options.expect(self, bool, "true or false", "batches", "per_node")
        options.expect(self, str, "the name for a new column", "index")
        options.expect(self, dict, "a table of file system options", "storage")
        options.expect_count(self, "rows", "batch_rows")
        options.expect_errors(self.errors)
        if self.per_node and self.index:
            raise ValueError("`index` cannot number rows that are spread over nodes by `per_node`")

    def count(self, piece: Piece) -> int:
        return sum(map(len, self.read(piece)))

    def place_in(self, piece: Piece, row: int) -> str:
        """For a message: where the piece's row of this number is."""
        return str(piece.source)

    def share_of_piece(self, piece: Piece, chunks: int) -> float:
        """About how much of the piece so many chunks of `read` are, from 0 to 1."""
        return chunks * self.item_bytes / max(1, piece.stored_bytes(self.extent) * piece.expansion)

    def expansion(self, source: Source) -> float | None:
        """For an archive that several instances can share: see `Piece.expansion`."""

    def damaged_among(self, files: list[Source]) -> list[tuple[Source, str]]:
        """For `errors = "skip"`: those that cannot be described even alone."""
        damaged = []
        for source in files:
            try:
                self.describe([source])
            except InputError as error:
                damaged.append((source, str(error)))
        return damaged

    # For a format to call.

    @property
    def skips_errors(self) -> bool:
        return self.errors == "skip"

    def skip_rest(self, source: Source, error: InputError) -> None:
        """Lists a part of a file that is left out. Raises the error if none may be, or if the file has changed."""
        if not self.skips_errors:
            raise error
        source.check_unchanged()
        if self.skip_list:
            self.skip_list.add_file(source, str(error))
