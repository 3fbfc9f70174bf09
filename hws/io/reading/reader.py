"""The base class of the formats' readers. The files are cut once, and each instance reads a contiguous run of pieces.

A `ReaderFormat` knows the files. A `Planner` shares them out, and a `Cursor` goes through one instance's share. The
same files, options and instance count always give the same items, so a `Position` can be resumed from.
"""

from __future__ import annotations

import copy
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.io.files.sources import Listing
from hws.io.reading import batching
from hws.io.reading.batching import RowsLeftOut
from hws.io.reading.format import ReaderFormat
from hws.io.reading.shares import Piece, Share, divide, own_shares
from hws.io.reading.skipping import SkipList
from hws.parts import BuiltInReader, Deliverer
from hws.support import staging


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
    #: True if it began under version 1, which cut its pieces from `Listing.everything`.
    in_text_order: bool = False
    #: True if version 1 itself came this far, and so no file before it was skipped.
    by_version_1: bool = False

    def __new__(cls, *fields: Any, **_: Any) -> Position:
        """Pickle calls no `__init__`, so this sets what a stored position may lack. Version 1 stored a named tuple."""
        position = super().__new__(cls)
        vars(position).update(zip(("piece", "item", "rows"), fields, strict=False))
        position.is_old = position.in_text_order = position.by_version_1 = True
        return position


@dataclass(eq=False)
class FileReader(ReaderFormat, BuiltInReader):
    """A format overrides none of these methods, as a rule, but those of `ReaderFormat`."""

    endless = False
    resume = "attributes"
    position = Position()
    #: True if version 1 cut the same files at other places, or found other columns in them.
    was_planned_differently = False
    _old_plan: ReadPlan | None = field(default=None, init=False, repr=False)

    @property
    def follows_version_1(self) -> bool:
        """Whether the pieces and the items must be those that a version 1 checkpoint counted."""
        return self.position.in_text_order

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
        plan, instance, instances, skipped = self._own_plan()
        with ExitStack() as stack:
            if plan.shares is None:
                if instance > 0:
                    return
                folder = stack.enter_context(staging.temporary_folder())
                plan, instances = Planner(self, 1).of_copies(plan.sources, folder), 1
            assert plan.shares is not None
            self.layout = plan.layout
            shares = own_shares(plan.shares, instance, instances)
            pieces = _pieces(shares)
            if self.skips_errors:
                self.skip_list = SkipList(self.run_dir, self.stream, self.instance)
                for source, error in plan.damaged if instance == 0 else ():
                    self.skip_list.add_file(source, error)
                for number in self.position.with_skips:  # After a resume, so that the list has each fault once.
                    _count_sound(self, pieces[number])
            if shares:
                yield from self.read_share(pieces, shares[0].first_row, skipped)
            if self.skip_list:
                self.skip_list.report()
            if instance == 0:
                with_rows = {piece.source.path for piece in _pieces(plan.shares)}
                for source in plan.sources:
                    if source.path not in with_rows:
                        source.check_unchanged()

    def read_share(self, pieces: list[Piece], first_row: int, skipped: set[str]) -> Iterator[Any]:
        """The items of this instance's pieces, from `position` on, but for the files whose paths are `skipped`."""
        return self._cursor.items(pieces, first_row, skipped)

    def wrap(self, rows: Any) -> Any:
        """The item to yield for a chunk."""
        if isinstance(rows, list):
            return batches.Records(rows)
        return batches.Records(batches.rows(rows)) if self.batches is False else batches.Batch(rows)

    def progress(self) -> tuple[float, float] | None:
        if self.per_node or not self.planned or self.planned.shares is None:
            return None
        plan = self._old_plan or self.planned
        self.layout = plan.layout
        return self._cursor.progress(_pieces(own_shares(plan.shares or [], self.instance, self.instances)))

    def share_like(self, outer: Deliverer) -> None:
        """For a reader inside another deliverer, before `plan()`: it reads the share of that one's instance."""
        self.instance, self.instances, self.on_node = outer.instance, outer.instances, outer.on_node
        self.is_one_of_several = outer.is_one_of_several

    def place_of_row(self, row: int) -> str:
        """For a message, once reading has begun: the file that holds the row of this `index`, and its number there."""
        *earlier, source = (source for source in self.planned.sources if source.size != 0)
        for candidate in earlier:
            if row < (count := self.count(Piece(candidate))):
                source = candidate
                break
            row -= count
        return f"{source}: row {row} (counting from 0)"

    def place_of_record(self, number: int) -> str | None:
        """For a message: where a record of the last item is. It may read the file again."""
        return self._cursor.place_of_record(number)

    def save_state(self) -> tuple[Position, Any]:
        return self.position, self._node_inputs()

    def restore_state(self, state: tuple[Position, Any]) -> None:
        self.position, saved_inputs = state
        if saved_inputs != self._node_inputs():
            raise InputError(
                f"{self.path}: this instance's share of its node's files is not what it was at the checkpoint"
            )
        if self.position.by_version_1:
            plan, instance, instances, skipped = self._own_plan()
            pieces = _pieces(own_shares(plan.shares or [], instance, instances))
            begun = pieces[: self.position.piece + (1 if self.position.item else 0)]
            _refuse_counted((piece.source for piece in begun), skipped)

    @cached_property
    def _cursor(self) -> Cursor:
        return Cursor(self)

    @cached_property
    def _node_files(self) -> Listing:
        """Listed once, so that a checkpoint names the versions that were read."""
        paths = [entry.replace("{node}", socket.gethostname()) for entry in sources.entries(self.path)]
        return sources.listing(paths, self.storage)

    def _node_inputs(self) -> Any:
        """The job checks its inputs before it resumes, but cannot see those that only a node has."""
        return self.per_node and (self.on_node, [(str(file), file.stamp()) for file in self._node_files.everything])

    def _own_plan(self) -> tuple[ReadPlan, int, int, set[str]]:
        """The plan to follow, this instance's number among those that share it, their count, and paths to skip."""
        if self.per_node:
            instance, instances = self.on_node
            plan = Planner(self, instances).of_listing(self._node_files)
        else:
            self.planned = plan = self.planned or self.plan()
            instance, instances = self.instance, self.instances
        counted = list(plan.everything if self.follows_version_1 else plan.in_old_order or plan.sources)
        is_cut_alike = counted == plan.sources and not (self.follows_version_1 and self.was_planned_differently)
        if is_cut_alike or not self.position.is_old:
            return plan, instance, instances, set()
        old = self._old_plan = self._old_plan or Planner(self, len(plan.shares or ()) or instances).of_files(counted)
        skipped = _no_longer_read(counted, plan.sources)
        if self.index or old.shares is None:  # Its rows have been numbered, or where they lie is not known yet.
            _refuse_counted(counted, skipped)
        return old, instance, instances, skipped


class Planner(NamedTuple):
    """Has the format describe the files, and shares them among the instances."""

    reader: ReaderFormat
    instances: int

    def of_listing(self, listing: Listing) -> ReadPlan:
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
            damaged = reader.damaged_among(files) if reader.skips_errors else []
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


class Cursor:
    """Makes items of the chunks of one instance's pieces, and keeps the reader's `position` behind the last of them."""

    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        #: The piece of the last item, and how many of its rows came before that item.
        self._last_item: tuple[Piece, int] | None = None
        #: How many chunks `read` has given of the current piece.
        self._chunks_read = 0
        self._sizes: list[float] = []

    def items(self, pieces: list[Piece], first_row: int, skipped: set[str]) -> Iterator[Any]:
        reader, skips = self._reader, self._reader.skip_list
        start = replace(reader.position, by_version_1=False)
        rows, with_skips = start.rows, start.with_skips
        for number in range(start.piece, len(pieces)):
            piece, rows_before = pieces[number], rows
            if piece.source.path in skipped:
                continue
            done = start.item if number == start.piece else 0
            item, skips_before = 0, skips and skips.count
            chunks = self._chunks(piece)
            for chunk in batching.of_size(chunks, reader.batch_rows) if reader.batch_rows else chunks:
                row, rows = rows, rows + len(chunk)
                if type(chunk) is not RowsLeftOut and (item := item + 1) > done:
                    reader.position = replace(start, piece=number, item=item, rows=rows_before, with_skips=with_skips)
                    self._last_item = piece, row - rows_before
                    numbered = _numbered(chunk, reader.index, first_row + row, piece.source) if reader.index else chunk
                    yield reader.wrap(numbered)
            if skips and skips.count != skips_before:
                with_skips += (number,)
        reader.position = replace(start, piece=len(pieces), item=0, rows=rows, with_skips=with_skips)

    def progress(self, pieces: list[Piece]) -> tuple[float, float] | None:
        if any(piece.source.size is None for piece in pieces):
            return None
        reader, at = self._reader, self._reader.position
        self._sizes = sizes = self._sizes or [piece.stored_bytes(reader.extent) for piece in pieces]
        done = sum(sizes[: at.piece])
        # How far into a compressed piece it is cannot be told from what came out.
        if at.piece < len(pieces) and pieces[at.piece].source.seekable:
            chunks = self._chunks_read if reader.batch_rows else at.item
            done += sizes[at.piece] * min(1, reader.share_of_piece(pieces[at.piece], chunks))
        return done, sum(sizes)

    def place_of_record(self, number: int) -> str | None:
        if not self._last_item:
            return None
        piece, rows_before = self._last_item
        if piece.source.size is not None:
            with suppress(InputError):
                return unlisting(self._reader).place_in(piece, rows_before + number)
        return str(piece.source)

    def _chunks(self, piece: Piece) -> Iterator[Any]:
        for count, chunk in enumerate(_read_unchanged(self._reader, piece), 1):
            self._chunks_read = count
            if len(chunk):
                yield chunk


def unlisting(reader: Any) -> Any:
    """A copy of the reader for a second look at its rows: what that skips is not listed again."""
    quiet = copy.copy(reader)
    quiet.skip_list = None
    return quiet


def _read_unchanged(reader: ReaderFormat, piece: Piece) -> Iterator[Any]:
    """A local file is checked after every chunk, so that no row of a later version is delivered."""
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
        reader.skip_rest(source, error)
    source.check_unchanged()


def _count_sound(reader: ReaderFormat, piece: Piece) -> int:
    return sum(map(len, _read_unchanged(reader, piece)))


def _pieces(shares: list[Share]) -> list[Piece]:
    return [piece for share in shares for piece in share.pieces]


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


def _no_longer_read(counted: list[Source], wanted: list[Source]) -> set[str]:
    """Version 1 also made pieces of a table's bookkeeping, and of the second names of linked files."""
    identities = set(map(sources.identity, wanted))
    kept = sources.each_once([source for source in counted if sources.identity(source) in identities])
    return {source.path for source in counted if source.size != 0} - {source.path for source in kept}


def _refuse_counted(counted: Iterable[Source], skipped: set[str]) -> None:
    if source := next((source for source in counted if source.path in skipped), None):
        raise InputError(
            f"{source}: the checkpoint counts this file's rows, but it is a link to another input or a table's "
            "bookkeeping, which hws now leaves out; remove the checkpoint to start again"
        )
