"""The base class of the formats' readers. The files are cut once, and each instance reads a contiguous run of pieces.

The same files, options and instance count always give the same items, so a `Position` can be resumed from.
"""

from __future__ import annotations

import copy
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.io.reading.shares import Piece, Share, divide
from hws.io.reading.skipping import SkipList
from hws.migrations import read_positions
from hws.parts import BuiltInReader, Deliverer
from hws.support import staging

Reader = TypeVar("Reader", bound="FileReader")


class ReadPlan(NamedTuple):
    sources: list[Source]
    #: What the format found out: dialects, types, row counts.
    layout: Any = None
    #: None if the files must be copied, and so cannot be looked at before they are read.
    shares: list[Share] | None = None
    #: The files that `errors = "skip"` leaves out whole, each with its error.
    damaged: Sequence[tuple[Source, str]] = ()
    #: These two are as in `Listing`.
    everything: Sequence[Source] = ()
    in_old_order: Sequence[Source] = ()


@dataclass
class Position:
    """The next item is number `item` of the instance's piece `piece`, which has `rows` rows before it."""

    piece: int = 0
    item: int = 0
    rows: int = 0
    #: The earlier pieces in which something was skipped.
    with_skips: tuple[int, ...] = ()
    #: True if reading began under hws 0.2 or earlier, whose order of files and sizes of items then still hold.
    is_old: bool = False
    #: True if it began under version 1, whose cuts and columns then hold as well.
    in_text_order: bool = False
    #: True if version 1 itself came this far, and so left out no file before it.
    by_version_1: bool = False

    def __new__(cls, *fields: Any, **_: Any) -> Position:
        """Pickle calls no `__init__`, so this sets what a stored position may lack. Version 1 stored a named tuple."""
        position = super().__new__(cls)
        vars(position).update(zip(("piece", "item", "rows"), fields, strict=False))
        position.is_old = position.in_text_order = position.by_version_1 = True
        return position


@dataclass
class RowsLeftOut:
    """Among the chunks of `read`: rows that are not delivered, but that `index` counts."""

    rows: int

    def __len__(self) -> int:
        return self.rows


@dataclass(eq=False)
class FileReader(BuiltInReader):
    """A format gives the rows in a range of one file. It needs `read`, and at most the four methods before that."""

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

    def wrap(self, rows: Any) -> Any:
        """The item to yield for a chunk."""
        if isinstance(rows, list):
            return batches.Records(rows)
        return batches.Records(batches.rows(rows)) if self.batches is False else batches.Batch(rows)

    def check_file(self, source: Source) -> None:
        """Raises InputError for a file that `errors = "skip"` is to leave out whole."""
        self.describe([source])

    # For a format to call.

    @property
    def skips_errors(self) -> bool:
        return self.errors == "skip"

    def skip_rest(self, source: Source, error: InputError) -> None:
        """Lists a part of a file that is left out. Raises the error if none may be, or if the file has changed."""
        if not self.skips_errors:
            raise error
        source.check_unchanged()
        if self._skip_list:
            self._skip_list.add_file(source, str(error))

    # The rest makes a deliverer of the format.

    endless = False
    resume = "attributes"
    position = Position()
    #: With `errors = "skip"`, while rows are read for the job. None while the files are only looked at.
    _skip_list: SkipList | None = field(default=None, init=False, repr=False)
    _old_plan: ReadPlan | None = field(default=None, init=False, repr=False)
    #: The piece of the last item, and how many of its rows came before that item.
    _last_item: tuple[Piece, int] | None = field(default=None, init=False, repr=False)
    #: How many chunks `read` has given of the current piece.
    _chunks_read = 0
    #: The bytes of each piece, kept because a format may open a file to tell its extent.
    _sizes: Sequence[float] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        self.check_options()

    def share_like(self, outer: Deliverer) -> None:
        """For a reader inside another deliverer, before `plan()`: it reads the share of that one's instance."""
        self.instance, self.instances, self.on_node = outer.instance, outer.instances, outer.on_node
        self.is_one_of_several = outer.is_one_of_several

    def plan(self) -> ReadPlan:
        if self.per_node:
            return ReadPlan([])
        listing = sources.listing(self.path, self.storage)
        if self.is_one_of_several and (pipe := next((file for file in listing.files if file.is_pipe), None)):
            raise InputError(
                f"{pipe}: a pipe can be read only once; read it into one instance, and broadcast from there"
            )
        return Planner(self, self.instances).of_listing(listing)

    def stamps(self) -> dict[str, str]:
        stamps: dict[str, list[str]] = {}
        for source in self.planned.everything:  # URLs that differ only in their queries share a name.
            stamps.setdefault(str(source), []).append(source.stamp())
        return {name: ", ".join(several) for name, several in stamps.items()}

    def files(self) -> list[str]:
        self.planned = self.planned or self.plan()
        return list(map(str, self.planned.sources))

    def generate(self) -> Iterator[Any]:
        plan, left_out = self._own_plan()
        is_first = self._sharing[0] == 0
        with ExitStack() as stack:
            if plan.shares is None and is_first:
                plan = Planner(self, 1).of_copies(plan.sources, stack.enter_context(staging.temporary_folder()))
            self.layout = plan.layout
            pieces, first_row = self._own_share(plan)
            if self.skips_errors:
                self._skip_list = SkipList(self.run_dir, self.stream, self.instance)
                for source, error in plan.damaged if is_first else ():
                    self._skip_list.add_file(source, error)
                for number in self.position.with_skips:  # After a resume, so that the list has each fault once.
                    _count_sound(self, pieces[number])
            yield from self.read_share(pieces, first_row, left_out)
            if self._skip_list:
                self._skip_list.report()
            with_rows = {piece.source.path for share in plan.shares or () for piece in share.pieces}
            for source in plan.sources if is_first else ():
                if source.path not in with_rows:
                    source.check_unchanged()

    def read_share(self, pieces: list[Piece], first_row: int, left_out: set[str]) -> Iterator[Any]:
        """The items of this instance's pieces, from `position` on, but for the files whose paths are `left_out`."""
        start, skips = replace(self.position, by_version_1=False), self._skip_list
        rows, with_skips = start.rows, start.with_skips
        for number, piece in enumerate(pieces[start.piece :], start.piece):
            if piece.source.path in left_out:
                continue
            done = start.item if number == start.piece else 0
            item, rows_before, skips_before = 0, rows, skips and skips.count
            chunks = filter(len, _read_unchanged(self, piece))
            for chunk in _of_size(chunks, self.batch_rows) if self.batch_rows else chunks:
                row, rows = rows, rows + len(chunk)
                if type(chunk) is not RowsLeftOut and (item := item + 1) > done:
                    self.position = replace(start, piece=number, item=item, rows=rows_before, with_skips=with_skips)
                    self._last_item = piece, row - rows_before
                    numbered = _numbered(chunk, self.index, first_row + row, piece.source) if self.index else chunk
                    yield self.wrap(numbered)
            if skips and skips.count != skips_before:
                with_skips += (number,)
        self.position = replace(start, piece=len(pieces), item=0, rows=rows, with_skips=with_skips)

    def progress(self) -> tuple[float, float] | None:
        if self.per_node or not self.planned or self.planned.shares is None:
            return None
        plan, at = self._old_plan or self.planned, self.position
        self.layout, (pieces, _) = plan.layout, self._own_share(plan)
        if any(piece.source.size is None for piece in pieces):
            return None
        sizes = self._sizes = self._sizes or [piece.stored_bytes(self.extent) for piece in pieces]
        done = sum(sizes[: at.piece])
        # How far into a compressed piece it is cannot be told from what came out.
        if at.piece < len(pieces) and pieces[at.piece].source.seekable:
            chunks = self._chunks_read if self.batch_rows else at.item
            done += sizes[at.piece] * min(1, self.share_of_piece(pieces[at.piece], chunks))
        return done, sum(sizes)

    def place_of_row(self, row: int) -> str:
        """For a message, once reading has begun: the file that holds the row of this `index`, and its number there."""
        *earlier, source = (source for source in self.planned.sources if source.size != 0)
        for candidate in earlier:
            if row < (count := unlisting(self).count(Piece(candidate))):
                source = candidate
                break
            row -= count
        return f"{source}: row {row} (counting from 0)"

    def place_of_record(self, number: int) -> str | None:
        """For a message: where a record of the last item is. It may read the file again."""
        if not self._last_item:
            return None
        piece, rows_before = self._last_item
        if piece.source.size is not None:
            with suppress(InputError):
                return unlisting(self).place_in(piece, rows_before + number)
        return str(piece.source)

    def save_state(self) -> tuple[Position, Any]:
        return self.position, self._node_inputs()

    def restore_state(self, state: tuple[Position, Any]) -> None:
        self.position, saved_inputs = state
        if saved_inputs != self._node_inputs():
            raise InputError(
                f"{self.path}: this instance's share of its node's files is not what it was at the checkpoint"
            )
        if self.position.by_version_1:
            plan, left_out = self._own_plan()
            begun = self._own_share(plan)[0][: self.position.piece + bool(self.position.item)]
            read_positions.refuse_counted((piece.source for piece in begun), left_out)

    @cached_property
    def _node_files(self) -> sources.Listing:
        """Listed once, so that a checkpoint names the versions that were read."""
        paths = [entry.replace("{node}", socket.gethostname()) for entry in sources.entries(self.path)]
        return sources.listing(paths, self.storage)

    def _node_inputs(self) -> Any:
        """The job checks its inputs before it resumes, but cannot see those that only a node has."""
        return self.per_node and (self.on_node, [(str(file), file.stamp()) for file in self._node_files.everything])

    @property
    def _sharing(self) -> tuple[int, int]:
        """This instance's number among those that share its files, and their count."""
        return self.on_node if self.per_node else (self.instance, self.instances)

    def _own_plan(self) -> tuple[ReadPlan, set[str]]:
        """The plan that `position` refers to, and the paths in it that only an earlier release would read."""
        if self.per_node:
            plan = Planner(self, self.on_node[1]).of_listing(self._node_files)
        else:
            self.planned = plan = self.planned or self.plan()
        if not (counted := read_positions.files_counted(self.position, plan)):
            return plan, set()
        self._old_plan = self._old_plan or Planner(self, len(plan.shares or ()) or self._sharing[1]).of_files(counted)
        left_out = read_positions.no_longer_read(counted, plan.sources)
        if self.index or self._old_plan.shares is None:  # Its rows have been numbered, or may lie anywhere.
            read_positions.refuse_counted(counted, left_out)
        return self._old_plan, left_out

    def _own_share(self, plan: ReadPlan) -> Share:
        """The plan may have been made for another number of instances."""
        (instance, instances), shares = self._sharing, plan.shares or []
        own = [share for number, share in enumerate(shares) if number * instances // len(shares) == instance]
        return Share([piece for share in own for piece in share.pieces], own[0].first_row if own else 0)


class Planner(NamedTuple):
    """Has the format describe the files, and shares them among the instances."""

    reader: FileReader
    instances: int

    def of_listing(self, listing: sources.Listing) -> ReadPlan:
        return self.of_files(listing.files)._replace(everything=listing.everything, in_old_order=listing.in_old_order)

    def of_copies(self, found: list[Source], folder: str) -> ReadPlan:
        copies, damaged = [], []
        for source in found:
            try:
                copies.append(source.copied_to(folder) if self.reader.needs_copy(source) else source)
            except InputError as error:
                self.reader.skip_rest(source, error)
                damaged.append((source, str(error)))
        plan = self.of_files(copies)
        return plan._replace(damaged=[*damaged, *plan.damaged])

    def of_files(self, found: list[Source]) -> ReadPlan:
        reader, instances = self
        files = [source for source in found if source.size != 0]
        if any(map(reader.needs_copy, files)):
            return ReadPlan(found)
        if not files:
            return ReadPlan(found, None, [])
        damaged = []
        try:
            reader.layout = reader.describe(files)
        except InputError:
            damaged = list(self._damaged_among(files)) if reader.skips_errors else []
            if len(damaged) in (0, len(files)):  # What no file can meet is more likely a wrong option.
                raise
            left_out = {source.path for source, _ in damaged}
            files = [source for source in files if source.path not in left_out]
            reader.layout = reader.describe(files)
        if reader.index and any(source.size is None for source in files):
            instances = 1  # A pipe's rows cannot be counted ahead.
        shares, rows = [], 0
        for number, pieces in enumerate(divide(files, instances, reader.extent, reader.cut, reader.expansion), 1):
            shares.append(Share(pieces, rows))
            if reader.index and number < instances:
                rows += sum(_count_sound(reader, it) if reader.skips_errors else reader.count(it) for it in pieces)
        return ReadPlan(found, reader.layout, shares, damaged)

    def _damaged_among(self, files: list[Source]) -> Iterator[tuple[Source, str]]:
        for source in files:
            try:
                self.reader.check_file(source)
            except InputError as error:
                yield source, str(error)


def unlisting(reader: Reader) -> Reader:
    """A copy of the reader for a second look at its rows: what that skips is not listed again."""
    quiet = copy.copy(reader)
    quiet._skip_list = None
    return quiet


def _read_unchanged(reader: FileReader, piece: Piece) -> Iterator[Any]:
    """A local file is checked after every chunk, so that no row of a later version is delivered."""
    source = piece.source
    try:
        for count, chunk in enumerate(reader.read(piece), 1):
            reader._chunks_read = count
            if source.local_path:
                source.check_unchanged()
            yield chunk
    except Exception as error:
        if not urls.is_web(source.path):  # A web file's answers have been compared.
            source.check_unchanged()
        if not isinstance(error, InputError):
            raise
        reader.skip_rest(source, error)
    source.check_unchanged()


def _count_sound(reader: FileReader, piece: Piece) -> int:
    return sum(map(len, _read_unchanged(reader, piece)))


def _of_size(chunks: Iterable[Any], rows: int) -> Iterator[Any]:
    """Only the last batch is shorter, and one before rows that are left out."""
    held: list[Any] = []
    missing = rows
    for chunk in chunks:
        if isinstance(chunk, RowsLeftOut):
            yield from (*_joined(held), chunk)
            held, missing = [], rows
            continue
        at = 0
        while len(chunk) - at >= missing:
            yield from _joined([*held, chunk[at : at + missing]])
            held, at, missing = [], at + missing, rows
        if at < len(chunk):
            held.append(chunk[at:])
            missing -= len(chunk) - at
    yield from _joined(held)


def _joined(parts: list[Any]) -> list[Any]:
    if len(parts) < 2:
        return parts
    return [[record for part in parts for record in part]] if isinstance(parts[0], list) else batches.join(parts)


def _numbered(rows: Any, name: str, first: int, source: Source) -> Any:
    """Dicts or a batch, with one more column."""
    is_list = isinstance(rows, list)
    if any(name in row for row in rows) if is_list else name in batches.column_names(rows):
        raise InputError(f'{source}: it has a column "{name}" already; give `index` another name')
    if is_list:
        return [{**row, name: number} for number, row in enumerate(rows, first)]
    import numpy as np

    from hws.io.columns import arrays

    numbers = np.arange(first, first + len(rows), dtype=np.int64)
    if batches.is_array(rows):
        return arrays.structured({**arrays.fields(rows, "values"), name: numbers})
    return rows.append_column(name, numbers)
