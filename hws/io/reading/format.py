"""What a format says in order to be read. `FileReader` adds all that is the same for every format."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from hws.errors import InputError
from hws.io import options
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.io.reading.skipping import Skips


class Piece(NamedTuple):
    """A range of a file in the format's unit, bytes or rows. With no `stop` it goes to the file's end."""

    source: Source
    start: int = 0
    stop: int | None = None
    #: In an archive, `start` and `stop` count stored bytes, each of which stands for about this many bytes of text.
    expansion: float = 1.0


@dataclass
class RowsLeftOut:
    """Among the chunks of `read`: rows that are not delivered, but that `index` counts."""

    rows: int

    def __len__(self) -> int:
        return self.rows


@dataclass(eq=False)
class Format:
    """Gives the rows in a range of one file. A format needs `read`, and at most the four methods before that."""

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
    #: About how much one chunk of `read` holds.
    item_bytes = 1 << 20
    #: For the job's progress, `read` may set how far into the file it is. Or else that is guessed from its chunks.
    reached = 0

    def __post_init__(self) -> None:
        sources.entries(self.path)
        options.expect(self, bool, "true or false", "batches", "per_node")
        options.expect(self, str, "the name for a new column", "index")
        options.expect(self, dict, "a table of file system options", "storage")
        options.expect_count(self, "rows", "batch_rows")
        options.expect_errors(self.errors)
        if self.per_node and self.index:
            raise ValueError("`index` cannot number rows that are spread over nodes by `per_node`")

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
        """The piece's rows in chunks, which are lists of records or batches."""
        raise NotImplementedError

    # These defaults are right for any format. One that knows better is quicker, or has better messages.

    def count(self, piece: Piece) -> int:
        return sum(map(len, self.read(piece)))

    def place_in(self, piece: Piece, row: int) -> str:
        """For a message: where the piece's row of this number is."""
        return str(piece.source)

    def expansion(self, source: Source) -> float | None:
        """For an archive that several instances can share: see `Piece.expansion`."""

    @cached_property
    def skipped_input(self) -> Skips:
        """Gets what cannot be read."""
        return Skips(self.errors == "skip")


AnyFormat = TypeVar("AnyFormat", bound=Format)


def unlisting(reader: AnyFormat) -> AnyFormat:
    """A copy of the reader for a second look at its rows: what that skips is not listed again."""
    quiet = copy.copy(reader)
    quiet.skipped_input = Skips(reader.skipped_input.allowed)
    return quiet


def sound_chunks(reader: Format, piece: Piece) -> Iterator[Any]:
    """Up to any damage that may be skipped. A local file is checked after each, so no row is of a later version."""
    source = piece.source
    try:
        for chunk in reader.read(piece):
            if source.local_path:
                source.check_unchanged()
            yield chunk
    except Exception as error:
        if not urls.is_web(source.path):  # A web file's answers have been compared.
            source.check_unchanged()
        if not isinstance(error, InputError):
            raise
        reader.skipped_input.add_rest(source, error)
    source.check_unchanged()


def count_sound(reader: Format, piece: Piece) -> int:
    return sum(map(len, sound_chunks(reader, piece)))
