"""What the readers of earlier releases stored: positions among other pieces and items than today's, and parsers."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.csv.growing import CsvParser
from hws.io.files import hive, sources
from hws.io.files.opening import Source
from hws.io.parquet.reader import ParquetReader
from hws.io.paths import PathReader
from hws.io.reading.format import Format, Piece, RowsLeftOut, unlisting
from hws.io.reading.parsers import JsonlParser
from hws.io.reading.reader import FileReader, chunks_to_deliver
from hws.io.reading.selection import TableReader
from hws.io.reading.shares import Planner, Position
from hws.io.reading.typed_reader import TypedReader
from hws.migrations.states import upgrades
from hws.support import staging

#: The readers that `refuse_other_rows` can refuse.
MAY_HAVE_OTHER_ROWS = PathReader, TableReader
_FINISH = "finish the job with the release that began it, or remove the checkpoint to start again"


class CountedItems(Position):
    """The `Position` of 0.1 and 0.2: the next item is number `item` of the piece.

    Any deliverer may hold one for a reader inside it, so it is converted when that reader gets it.
    """

    item: int
    #: True if reading began under version 1, which sorted names as text, and cut files at other places.
    in_text_order: bool
    #: True if version 1 itself came this far, and so left out no file before it.
    by_version_1: bool

    def __new__(cls, *fields: Any) -> CountedItems:
        """Version 1 stored a named tuple, which pickle loads by this call alone."""
        position = super().__new__(cls)
        vars(position).update(zip(("piece", "item", "rows"), fields, strict=False))
        position.in_text_order = position.by_version_1 = True
        return position

    def for_reader(self, reader: Format) -> Position:
        """Plans the files and reads the last piece once more, as the earlier release did, to name pieces and rows."""
        assert isinstance(reader, FileReader)
        cursor, old = reader.piece_cursor, _as_it_read(reader, self.in_text_order)
        then = today = cursor.plan()
        refuse_other_rows(reader)
        counted = list(today.everything) if self.in_text_order else today.sources
        if today.everything and not self.in_text_order:
            counted = sources.listing(cursor.paths, reader.storage, with_fractions=False).files
        names = _names_today(counted, today.sources)
        order = tuple(names.values())
        has_same_columns = order == tuple(source.path for source in today.sources)
        if self.in_text_order or not has_same_columns:
            then = Planner(old, len(today.shares or ()) or cursor.sharing[1]).of_files(counted)
        if reader.index or then.shares is None:  # Its rows have been numbered, or may lie anywhere.
            _refuse_left_out(counted, names)
        with staging.temporary_folder() as folder:
            if then.shares is None and cursor.sharing[0] == 0:
                then = Planner(old, 1).of_copies(then.sources, folder)
            old.layout, (pieces, first_row) = then.layout, then.share_of(*cursor.sharing)
            if self.by_version_1:
                _refuse_left_out((piece.source for piece in pieces[: self.piece + bool(self.item)]), names)
            delivered = _rows_of_items(old, pieces[self.piece], self.item) if self.item else 0
        kept = [number for number, piece in enumerate(pieces) if piece.source.path in names]
        lacks_folders = self.in_text_order and any(source.partition for source in counted)
        return Position(
            piece=bisect_left(kept, self.piece),
            delivered=delivered,
            rows=first_row + self.rows,
            with_skips=tuple(map(kept.index, self.with_skips)),
            pieces=tuple((names[pieces[number].source.path], *pieces[number][1:]) for number in kept),
            described=() if has_same_columns and not lacks_folders else order,
            has_folder_columns=not lacks_folders,
        )


def _as_it_read(reader: FileReader, is_version_1: bool) -> Any:
    """A copy of the reader that has the earlier release's cuts, columns and sizes of items."""
    old: Any = unlisting(reader)
    old.position = Position(has_folder_columns=not is_version_1)
    old.widening = lambda columns: 1
    if isinstance(reader, ParquetReader):  # It decoded all rows, where a scan now takes a row group as one item.
        old.reader_of_groups = partial(ParquetReader.reader_of_groups, old)
    if not is_version_1:
        return old
    old.expansion, old.walked_items = lambda source: None, math.inf

    def cut_at_row_groups(source: Source, wanted: list[int]) -> list[int]:
        bounds = old.layout.files[source.path].bounds
        return wanted if len(bounds) <= 2 * len(wanted) + 1 else [bounds[bisect_left(bounds, row)] for row in wanted]

    if isinstance(reader, ParquetReader):  # Its batches were as small as they now are for records.
        old.cut, old.batches = cut_at_row_groups, False
    return old


def _rows_of_items(reader: FileReader, piece: Piece, items: int) -> int:
    chunks = (chunk for chunk in chunks_to_deliver(reader, piece) if type(chunk) is not RowsLeftOut)
    return sum(map(len, itertools.islice(chunks, items)))


def _names_today(counted: list[Source], wanted: list[Source]) -> dict[str, str]:
    """For the paths that are still read. Version 1 also read a table's bookkeeping, and each name of a linked file."""
    names = Counter(source.identity for source in wanted)  # A file has one in each of its partitions.

    def key(source: Source) -> object:
        return source.identity, names[source.identity] > 1 and source.partition

    today = {key(source): source.path for source in wanted}
    return {source.path: today.pop(key(source)) for source in counted if key(source) in today}


def _refuse_left_out(counted: Iterable[Source], names: dict[str, str]) -> None:
    if source := next((source for source in counted if source.size != 0 and source.path not in names), None):
        raise InputError(
            f"{source}: the checkpoint counts this file's rows, but it is a link to another input or a table's "
            "bookkeeping, which hws now leaves out; remove the checkpoint to start again"
        )


def refuse_other_rows(reader: object) -> None:
    """For any planned reader: raises if the rest of its rows would not go with those before the checkpoint."""
    if isinstance(reader, PathReader):
        if reader.files() != [source.path for source in sources.listing(reader.path, with_fractions=False).files]:
            raise InputError(f"{sources.path_name(reader.path)}: its files now have another order; {_FINISH}")
    elif isinstance(reader, TableReader) and reader.planned and (new := _new_columns(reader)):
        raise InputError(f'{sources.path_name(reader.path)}: its rows now have the column "{min(new)}" too; {_FINISH}')


def _new_columns(reader: TableReader) -> set[str]:
    """The partitions that a list names, the evenly spaced indexes of pandas, and any partitions of Arrow files."""
    plan, as_one_path = reader.planned, "/".join(sources.entries(reader.path))
    now, before = (set().union(*hive.texts_of(plan.sources, path).values()) for path in (reader.path, as_one_path))
    new = now - before
    if isinstance(reader, TypedReader) and plan.layout:
        implied = [file.implied for file in plan.layout.files.values()]
        new = new.union(*(it.ranges if isinstance(reader, ParquetReader) else it.schema().names for it in implied))
    schema = reader.planned_schema()
    return new if schema is None else new.intersection(schema.names)


@upgrades("hws.io.endless.watch:WatchReader")
def watched_folder(reader: object, state: tuple[Any, ...]) -> tuple[Any, ...]:
    """There was no list of the files that are begun. A file that was not begun is read as any is today."""
    done, reading, position = state
    return done, reading, position if reading else Position(), None, 0


class NumberedRow(NamedTuple):
    """What the parser of CSV held: a line's text, or a row's cells."""

    line: int
    content: Any


class StrayWords:
    """The columns of numbers and of text, which the parser of JSON Lines now has itself."""


@upgrades("hws.io.endless.follow:FollowReader")
def followed_file(reader: object, state: tuple[Any, ...]) -> tuple[Any, ...]:
    cursors, _, next_parser, _ = state
    for parser in {next_parser, *(cursor[1] for cursor in cursors if cursor)}:
        if isinstance(parser, JsonlParser):
            _upgrade_jsonl_parser(vars(parser))
        elif isinstance(parser, CsvParser):
            _upgrade_csv_parser(vars(parser))
    return state


def _upgrade_jsonl_parser(parser: dict[str, Any]) -> None:
    """Version 1 had neither `missing` nor a search for stray words."""
    strays = parser.pop("strays", None)
    numbers, words = (vars(strays)[name] for name in ("_numbers", "_words")) if strays else (set(), {})
    words = {key: (word, int(place().removeprefix("line "))) for key, (word, place) in words.items()}
    parser.update(missing=parser.get("missing", ()), for_batches=bool(strays), numbers=numbers, words=words)


def _upgrade_csv_parser(parser: dict[str, Any]) -> None:
    """It held its lines one by one. In 0.2 it also had a `hws.io.csv.body.Body`, which must load by that name."""
    options, held, open_row, _ = (parser.pop(name, None) for name in ("wishes", "held", "open_row", "_body"))
    waiting = bytearray("".join(f"{text}\n" for _, text in held or filter(None, [open_row])), "utf-8")
    parser.update(options=options, waiting=waiting, last_line=parser["lines"], is_below_top=held is None)
    if table := parser["table"]:
        vars(table).pop("open_columns", None)
        table.undecided = {}
        table.first_rows = table.first_rows and [(f"{table.origin}, line {at}", it) for at, it in table.first_rows]
