"""What all readers share: the files are cut once, and each instance reads a contiguous run of the pieces.

The same files, options and instance count always give the same items, so a position can be resumed from.
"""

from __future__ import annotations

import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.files import sources, urls
from hws.io.files.opening import Source
from hws.io.files.sources import Listing
from hws.io.reading import version1
from hws.io.reading.shares import Piece, Share, divide, own_shares
from hws.parts import Deliverer
from hws.support import exit_cleanup


class ReadPlan(NamedTuple):
    sources: list[Source]
    #: What the format found out: dialects, types, row counts.
    layout: Any = None
    #: None if the files must be copied, and so cannot be looked at before they are read.
    shares: list[Share] | None = None
    #: See `Listing.everything`.
    everything: Sequence[Source] = ()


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
    index: str | None = None
    per_node: bool = False
    storage: urls.Storage = None

    #: About how much one item holds.
    item_bytes = 1 << 20
    endless = False
    resume = "attributes"
    position = Position()
    _node_listing: Listing | None = field(default=None, init=False, repr=False)
    _text_order_plan: ReadPlan | None = field(default=None, init=False, repr=False)
    _sizes: Sequence[float] = field(default=(), init=False, repr=False)
    layout: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.check_options()

    def check_options(self) -> None:
        sources.entries(self.path)
        options.expect(self, bool, "true or false", "batches", "per_node")
        options.expect(self, str, "the name for a new column", "index")
        options.expect(self, dict, "a table of file system options", "storage")
        if self.per_node and self.index:
            raise ValueError("`index` cannot number rows that are spread over nodes by `per_node`")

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

    def read(self, piece: Piece) -> Iterator[Any]:
        """The piece's rows, as lists of records or as batches."""
        raise NotImplementedError

    def count(self, piece: Piece) -> int:
        return sum(map(len, self.read(piece)))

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
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hws-"))
                exit_cleanup.remove_at_exit(folder)
                copies = [file.copied_to(folder) if self.needs_copy(file) else file for file in plan.sources]
                plan, instances = self._plan(copies, 1), 1
            assert plan.shares is not None
            self.layout = plan.layout
            if shares := own_shares(plan.shares, instance, instances):
                yield from self.read_share(_pieces(shares), shares[0].first_row, skipped)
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
            done += min(sizes[at.piece], at.item * self.item_bytes)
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

    def _bytes_of(self, piece: Piece) -> float:
        size = piece.source.size or 0
        return size if piece.stop is None else size * (piece.stop - piece.start) / self.extent(piece.source)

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
        if self.position.in_text_order and list(plan.everything) != plan.sources:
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

    def _plan(self, found: list[Source], instances: int) -> ReadPlan:
        files = [source for source in found if source.size != 0]
        if any(map(self.needs_copy, files)):
            return ReadPlan(found)
        if not files:
            return ReadPlan(found, None, [])
        self.layout = self.describe(files)
        if self.index and any(source.size is None for source in files):
            instances = 1  # A pipe's rows cannot be counted ahead.
        shares, rows = [], 0
        for number, pieces in enumerate(divide(files, instances, self.extent, self.cut), 1):
            shares.append(Share(pieces, rows))
            if self.index and number < instances:
                rows += sum(map(self.count, pieces))
        return ReadPlan(found, self.layout, shares)

    def read_share(self, pieces: list[Piece], first_row: int, skipped: set[str]) -> Iterator[Any]:
        """The items of this instance's pieces, from `position` on, but for the files whose paths are `skipped`."""
        start = self.position
        rows = start.rows
        for number in range(start.piece, len(pieces)):
            piece, rows_before = pieces[number], rows
            if piece.source.path in skipped:
                continue
            done = start.item if number == start.piece else 0
            for item, chunk in enumerate(filter(len, self._read_unchanged(piece)), 1):
                row, rows = first_row + rows, rows + len(chunk)
                if item > done:
                    self.position = Position(number, item, rows_before, start.in_text_order)
                    yield self.wrap(_numbered(chunk, self.index, row, piece.source) if self.index else chunk)
        self.position = Position(len(pieces), 0, rows, start.in_text_order)

    def _read_unchanged(self, piece: Piece) -> Iterator[Any]:
        """A local file is checked after every chunk, so that no row of a later version is delivered."""
        source = piece.source
        try:
            for chunk in self.read(piece):
                if source.local_path:
                    source.check_unchanged()
                yield chunk
        except Exception:
            if not urls.is_web(source.path):  # A web file's answers have been compared.
                source.check_unchanged()
            raise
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
