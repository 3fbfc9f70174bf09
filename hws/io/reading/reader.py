"""What all readers share: the files are cut once, and each instance reads a contiguous run of the pieces.

The same files, options and instance count always give the same items, so a position can be resumed from.
"""

from __future__ import annotations

import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.io.files.sources import Listing
from hws.io.reading import batching, version1
from hws.io.reading.batching import RowsLeftOut
from hws.io.reading.shares import Piece, Share, divide, own_shares
from hws.io.reading.skipping import SkipList
from hws.parts import Deliverer
from hws.support import staging


class ReadPlan(NamedTuple):
    sources: list[Source]
    #: What the format found out: dialects, types, row counts.
    layout: Any = None
    #: None if the files must be copied, and so cannot be looked at before they are read.
    shares: list[Share] | None = None
    #: See `Listing.everything`.
    everything: Sequence[Source] = ()
    #: The files that `errors = "skip"` leaves out whole, each with its error.
    damaged: Sequence[tuple[Source, str]] = ()


@dataclass
class Position:
    """The next item is number `item` of the instance's piece `piece`, which has `rows` rows before it."""

    piece: int = 0
    item: int = 0
    rows: int = 0
    #: True if the pieces are those of a version 1 checkpoint, which were cut from `Listing.everything`.
    in_text_order: bool = False
    #: True if version 1 itself came this far, and so no file before it was skipped.
    by_version_1: bool = False
    #: The earlier pieces in which something was skipped.
    with_skips: tuple[int, ...] = ()

    def __new__(cls, *fields: Any, **_: Any) -> Position:
        """Version 1 stored a named tuple, which pickle loads by this call alone, with no `__init__`."""
        position = super().__new__(cls)
        vars(position).update(zip(("piece", "item", "rows"), fields, strict=False))
        position.in_text_order = position.by_version_1 = True
        return position


@dataclass(eq=False)
class FileReader(Deliverer):
    """A format says how to `describe`, `cut` and `read` its files."""

    path: str | Sequence[str]
    _: KW_ONLY
    batches: bool | None = None
    batch_rows: int | None = None
    errors: str = "fail"
    index: str | None = None
    per_node: bool = False
    storage: urls.Storage = None

    #: About how much one item holds.
    item_bytes = 1 << 20
    #: True if version 1 cut the same files at other places, or found other columns in them.
    was_planned_differently = False
    endless = False
    resume = "attributes"
    position = Position()
    _node_listing: Listing | None = field(default=None, init=False, repr=False)
    _text_order_plan: ReadPlan | None = field(default=None, init=False, repr=False)
    _sizes: Sequence[float] = field(default=(), init=False, repr=False)
    layout: Any = field(default=None, init=False, repr=False)
    #: While the share is being read with `errors = "skip"`.
    _skip_list: SkipList | None = field(default=None, init=False, repr=False)
    #: The piece of the last item, and how many of its rows came before that item.
    _last_item: tuple[Piece, int] | None = field(default=None, init=False, repr=False)
    #: How many chunks `read` has given of the current piece.
    _chunks_read: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        self.check_options()

    def check_options(self) -> None:
        sources.entries(self.path)
        options.expect(self, bool, "true or false", "batches", "per_node")
        options.expect(self, str, "the name for a new column", "index")
        options.expect(self, dict, "a table of file system options", "storage")
        if self.batch_rows is not None and (type(self.batch_rows) is not int or self.batch_rows < 1):
            raise ValueError(f"`batch_rows` must be a positive number of rows, not {self.batch_rows!r}")
        if self.errors not in ("fail", "skip"):
            raise ValueError(f'`errors` must be "fail" or "skip", not {self.errors!r}')
        if self.per_node and self.index:
            raise ValueError("`index` cannot number rows that are spread over nodes by `per_node`")

    @property
    def skips_errors(self) -> bool:
        return self.errors == "skip"

    @property
    def follows_version_1(self) -> bool:
        """Whether the pieces and the items must be those that a version 1 checkpoint counted."""
        return self.position.in_text_order

    def needs_copy(self, source: Source) -> bool:
        """Whether the format can read the file only from a local, uncompressed copy."""
        return source.size is None

    def describe(self, files: list[Source]) -> Any:
        """What all instances must know of the files, none of which is empty. It becomes `self.layout`."""

    def extent(self, source: Source) -> int:
        """The file's length in the format's unit."""
        return source.size or 0

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        """Places where the file can be cut, in order, near those that are wanted."""
        return wanted

    def expansion(self, source: Source) -> float | None:
        """For an archive that several instances are to share: see `Piece.expansion`."""

    def read(self, piece: Piece) -> Iterator[Any]:
        """The piece's rows, as lists of records or as batches."""
        raise NotImplementedError

    def count(self, piece: Piece) -> int:
        return sum(map(len, self.read(piece)))

    def place_in(self, piece: Piece, row: int) -> str:
        """For a message: where the piece's row of this number is."""
        return str(piece.source)

    def share_of_piece(self, piece: Piece, chunks: int) -> float:
        """About how much of the piece so many chunks of `read` are, from 0 to 1."""
        return chunks * self.item_bytes / max(1, self._bytes_of(piece) * piece.expansion)

    def skip_row(self, source: Source, line: int, error: str, text: bytes | bytearray | str) -> None:
        """Lists a row that `errors = "skip"` leaves out, unless the file is only being looked at."""
        if self._skip_list:
            self._skip_list.add_row(source, line, error, text)

    def skip_rest(self, source: Source, error: InputError) -> None:
        """The same for a part of a file. Raises the error if none may be skipped, or if the file has changed."""
        if not self.skips_errors:
            raise error
        source.check_unchanged()
        if self._skip_list:
            self._skip_list.add_file(source, str(error))

    def looking_again(self) -> AbstractContextManager[None]:
        """What is skipped meanwhile is not listed a second time."""
        return self._skip_list.muted() if self._skip_list else nullcontext()

    def plan(self) -> ReadPlan:
        if self.per_node:
            return ReadPlan([])
        found, everything = sources.listing(self.path, self.storage)
        if self.is_one_of_several and (pipe := next((file for file in found if file.is_pipe), None)):
            raise InputError(
                f"{pipe}: a pipe can be read only once; read it into one instance, and broadcast from there"
            )
        return self._plan(found, self.instances)._replace(everything=everything)

    def stamps(self) -> dict[str, str]:
        stamps: dict[str, list[str]] = {}
        for source in self.planned.everything:  # URLs that differ only in their queries share a name.
            stamps.setdefault(str(source), []).append(source.stamp())
        return {name: ", ".join(several) for name, several in stamps.items()}

    def files(self) -> list[str]:
        self.planned = self.planned or self.plan()
        return list(map(str, self.planned.sources))

    def generate(self) -> Iterator[Any]:
        plan, instance, instances = self._own_plan()
        skipped = self._skipped(plan)
        with ExitStack() as stack:
            if plan.shares is None:
                if instance > 0:
                    return
                folder = stack.enter_context(staging.temporary_folder())
                plan, instances = self._plan_copies(plan.sources, folder), 1
            assert plan.shares is not None
            self.layout = plan.layout
            shares = own_shares(plan.shares, instance, instances)
            if self.skips_errors:
                self._begin_skip_list(plan.damaged if instance == 0 else (), _pieces(shares))
            if shares:
                yield from self.read_share(_pieces(shares), shares[0].first_row, skipped)
            if self._skip_list:
                self._skip_list.report()
            if instance == 0:
                with_rows = {piece.source.path for piece in _pieces(plan.shares)}
                for source in plan.sources:
                    if source.path not in with_rows:
                        source.check_unchanged()

    def progress(self) -> tuple[float, float] | None:
        if self.per_node or not self.planned or self.planned.shares is None:
            return None
        plan = self._text_order_plan or self.planned
        self.layout = plan.layout
        pieces = _pieces(own_shares(plan.shares or [], self.instance, self.instances))
        if any(piece.source.size is None for piece in pieces):
            return None
        self._sizes = sizes = self._sizes or [self._bytes_of(piece) for piece in pieces]
        at = self.position
        done = sum(sizes[: at.piece])
        # How far into a compressed piece it is cannot be told from what came out.
        if at.piece < len(pieces) and pieces[at.piece].source.seekable:
            chunks = self._chunks_read if self.batch_rows else at.item
            done += sizes[at.piece] * min(1, self.share_of_piece(pieces[at.piece], chunks))
        return done, sum(sizes)

    def share_like(self, outer: Deliverer) -> None:
        """For a reader inside another deliverer, before `plan()`: it reads the share of that one's instance."""
        self.instance, self.instances, self.on_node = outer.instance, outer.instances, outer.on_node
        self.is_one_of_several = outer.is_one_of_several

    def place_of_row(self, row: int) -> str:
        """For a message, once reading has begun: the file that holds the row of this `index`, and its number there."""
        *earlier, source = (source for source in self.planned.sources if source.size != 0)
        for candidate in earlier:
            count = self.count(Piece(candidate))
            if row < count:
                source = candidate
                break
            row -= count
        return f"{source}: row {row} (counting from 0)"

    def place_of_record(self, number: int) -> str | None:
        """For a message: where a record of the last item is. It may read the file again."""
        if not self._last_item:
            return None
        piece, rows_before = self._last_item
        if piece.source.size is None:
            return str(piece.source)
        with self.looking_again():
            try:
                return self.place_in(piece, rows_before + number)
            except InputError:
                return str(piece.source)

    def _bytes_of(self, piece: Piece) -> float:
        size = piece.source.size or 0
        if piece.stop is None:
            return size - piece.start
        return size * (piece.stop - piece.start) / self.extent(piece.source)

    def save_state(self) -> tuple[Position, Any]:
        return self.position, self._node_inputs()

    def restore_state(self, state: tuple[Position, Any]) -> None:
        self.position, saved_inputs = state
        if saved_inputs != self._node_inputs():
            raise InputError(
                f"{self.path}: this instance's share of its node's files is not what it was at the checkpoint"
            )
        if self.position.by_version_1:
            plan, instance, instances = self._own_plan()
            pieces = _pieces(own_shares(plan.shares or [], instance, instances))
            begun = pieces[: self.position.piece + (1 if self.position.item else 0)]
            version1.refuse_skipped((piece.source for piece in begun), self._skipped(plan))

    def wrap(self, rows: Any) -> Any:
        """The item to yield for what `read` gave."""
        if isinstance(rows, list):
            return batches.Records(rows)
        return batches.Records(batches.rows(rows)) if self.batches is False else batches.Batch(rows)

    def _node_inputs(self) -> Any:
        """The job checks its inputs before it resumes, but cannot see those that only a node has."""
        return self.per_node and (self.on_node, [(str(file), file.stamp()) for file in self._node_files().everything])

    def _node_files(self) -> Listing:
        """Listed once, so that a checkpoint names the versions that were read."""
        paths = [entry.replace("{node}", socket.gethostname()) for entry in sources.entries(self.path)]
        self._node_listing = self._node_listing or sources.listing(paths, self.storage)
        return self._node_listing

    def _own_plan(self) -> tuple[ReadPlan, int, int]:
        """The plan to follow, this instance's number among those that share it, and their count."""
        if self.per_node:
            (instance, instances), (found, everything) = self.on_node, self._node_files()
            plan = self._plan(found, instances)._replace(everything=everything)
        else:
            self.planned = plan = self.planned or self.plan()
            instance, instances = self.instance, self.instances
        if self.follows_version_1 and (self.was_planned_differently or list(plan.everything) != plan.sources):
            count = len(plan.shares or ()) or instances
            plan = self._text_order_plan = self._text_order_plan or self._plan(list(plan.everything), count)
        return plan, instance, instances

    def _skipped(self, plan: ReadPlan) -> set[str]:
        """The files that a version 1 checkpoint has pieces for, and that are bookkeeping or another's second name."""
        if plan is not self._text_order_plan:
            return set()
        wanted = self._node_files().files if self.per_node else self.planned.sources
        skipped = version1.paths_to_skip(plan.sources, wanted)
        if self.index or plan.shares is None:  # Its rows have been numbered, or where they lie is not known yet.
            version1.refuse_skipped(plan.sources, skipped)
        return skipped

    def _plan_copies(self, found: list[Source], folder: str) -> ReadPlan:
        copies, damaged = [], []
        for source in found:
            try:
                copies.append(source.copied_to(folder) if self.needs_copy(source) else source)
            except InputError as error:
                self.skip_rest(source, error)
                damaged.append((source, str(error)))
        plan = self._plan(copies, 1)
        return plan._replace(damaged=[*damaged, *plan.damaged])

    def _damaged_among(self, files: list[Source]) -> list[tuple[Source, str]]:
        """Those that cannot be described even alone."""
        damaged = []
        for source in files:
            try:
                self.describe([source])
            except InputError as error:
                damaged.append((source, str(error)))
        return damaged

    def _plan(self, found: list[Source], instances: int) -> ReadPlan:
        files = [source for source in found if source.size != 0]
        if any(map(self.needs_copy, files)):
            return ReadPlan(found)
        if not files:
            return ReadPlan(found, None, [])
        damaged = []
        try:
            self.layout = self.describe(files)
        except InputError:
            damaged = self._damaged_among(files) if self.skips_errors else []
            if len(damaged) in (0, len(files)):  # What no file can meet is more likely a wrong option.
                raise
            left_out = {source.path for source, _ in damaged}
            files = [source for source in files if source.path not in left_out]
            self.layout = self.describe(files)
        if self.index and any(source.size is None for source in files):
            instances = 1  # A pipe's rows cannot be counted ahead.
        shares, rows = [], 0
        for number, pieces in enumerate(divide(files, instances, self.extent, self.cut, self.expansion), 1):
            shares.append(Share(pieces, rows))
            if self.index and number < instances:
                rows += sum(map(self._count_sound if self.skips_errors else self.count, pieces))
        return ReadPlan(found, self.layout, shares, damaged=damaged)

    def _count_sound(self, piece: Piece) -> int:
        return sum(map(len, self._read_unchanged(piece)))

    def _begin_skip_list(self, damaged: Sequence[tuple[Source, str]], pieces: list[Piece]) -> None:
        """After a resume, the pieces that had faults are read again, so that each fault is listed once."""
        self._skip_list = SkipList(self.run_dir, self.stream, self.instance)
        for source, error in damaged:
            self._skip_list.add_file(source, error)
        for number in self.position.with_skips:
            self._count_sound(pieces[number])

    def read_share(self, pieces: list[Piece], first_row: int, skipped: set[str]) -> Iterator[Any]:
        """The items of this instance's pieces, from `position` on, but for the files whose paths are `skipped`."""
        start = self.position
        rows, with_skips = start.rows, start.with_skips
        for number in range(start.piece, len(pieces)):
            piece, rows_before = pieces[number], rows
            if piece.source.path in skipped:
                continue
            done = start.item if number == start.piece else 0
            item, skips_before = 0, self._skip_list and self._skip_list.count
            chunks = filter(len, self._read_unchanged(piece))
            for chunk in batching.of_size(chunks, self.batch_rows) if self.batch_rows else chunks:
                row, rows = rows, rows + len(chunk)
                if type(chunk) is not RowsLeftOut and (item := item + 1) > done:
                    self.position = Position(number, item, rows_before, start.in_text_order, with_skips=with_skips)
                    self._last_item = piece, row - rows_before
                    numbered = _numbered(chunk, self.index, first_row + row, piece.source) if self.index else chunk
                    yield self.wrap(numbered)
            if self._skip_list and self._skip_list.count != skips_before:
                with_skips += (number,)
        self.position = Position(len(pieces), 0, rows, start.in_text_order, with_skips=with_skips)

    def _read_unchanged(self, piece: Piece) -> Iterator[Any]:
        """A local file is checked after every chunk, so that no row of a later version is delivered."""
        source = piece.source
        try:
            for count, chunk in enumerate(self.read(piece), 1):
                self._chunks_read = count
                if source.local_path:
                    source.check_unchanged()
                yield chunk
        except Exception as error:
            if not urls.is_web(source.path):  # A web file's answers have been compared.
                source.check_unchanged()
            if not isinstance(error, InputError):
                raise
            self.skip_rest(source, error)
        source.check_unchanged()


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
