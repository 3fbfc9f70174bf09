"""Reads any JSON values as records, or objects as the rows of a table."""

from __future__ import annotations

import codecs
import copy
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.columns.json_text import DEEPEST_RECORD, DEEPEST_ROW, from_json, to_json, without_missing
from hws.io.columns.records import Unfit
from hws.io.files.opening import Source
from hws.io.reading import skipping
from hws.io.reading.reader import unlisting
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.shares import Piece
from hws.io.reading.text import TextBlocks, TextReader, end_of_lines


class JsonlLayout(NamedTuple):
    #: None if the values are read as records.
    schema: Any
    #: For each column, the key as the file spells it.
    spelling: dict[str, str]
    #: The types that the user named.
    given: dict[str, Any]
    #: For each file, the values that its folders name.
    folders: dict[str, dict[str, Any]]


class JsonlChunk(NamedTuple):
    """A block's rows, and where they came from."""

    rows: list[dict[str, Any]]
    lines: list[str]
    blocks: TextBlocks

    def line_numbers(self) -> list[int]:
        return [number for number, line in enumerate(self.lines) if line.strip()]

    def place(self, row: int) -> str:
        return self.blocks.place(later=self.line_numbers()[row])

    def refuse(self, row: int, problem: Unfit) -> InputError:
        named = [(key, value) for key, value in self.rows[row].items() if f'"{key}"' in str(problem)]
        shown = f'{named[0][1]!r:.80} is in column "{named[0][0]}"' if named else f"the row is {self.rows[row]!r:.80}"
        return InputError(
            f"{self.place(row)}: {shown}, and {problem}; list a word for no value in `missing`, give the column a type "
            "in `types`, leave it out with `columns`, or read records"
        )


def _misfits(rows: list[Any], take: Callable[[list[Any]], object]) -> Iterator[tuple[int, Unfit]]:
    """Gives the rows to `take` in order, as many at a time as fit. Yields those that do not even alone, and why."""
    problems: list[Unfit] = []

    def fits(start: int, stop: int) -> bool:
        try:
            take(rows[start:stop])
        except Unfit as error:
            problems[:] = [error]
            return False
        return True

    return ((row, problems[0]) for row in skipping.misfits(fits, 0, len(rows)))


class StrayWords:
    """Finds text in a column of numbers, whichever of the two comes first."""

    def __init__(self) -> None:
        self._numbers: set[str] = set()
        #: The first text of each column, and its place.
        self._words: dict[str, tuple[str, Callable[[], str]]] = {}

    def problem(self, row: dict[str, Any], place: Callable[[], str]) -> str | None:
        """A row with a problem is not noted."""
        words = {key: (value, place) for key, value in row.items() if type(value) is str}
        numbers = {key for key, value in row.items() if type(value) in (int, float)}
        for key in sorted((words.keys() & self._numbers) | (numbers & self._words.keys())):
            word, where = words.get(key) or self._words[key]
            return (
                f'{where()}: {word!r:.80} is in column "{key}", of whose values some are str and some numbers; '
                "list it in `missing` if it means no value"
            )
        self._numbers |= numbers
        self._words = words | self._words
        return None


def table_of(rows: list[dict[str, Any]], layout: JsonlLayout) -> Any:
    import pyarrow as pa

    from hws.io.columns import tables

    columns = {}
    for name, key in layout.spelling.items():
        values = [row.get(key) for row in rows]
        if name in layout.given:  # By way of text, so that 1 and "1" may share a column.
            values = [
                value if isinstance(value, str | None) else _as_text(value, layout.given[name]) for value in values
            ]
        columns[name] = tables.as_column(name, values)
    table = pa.table(columns)
    return tables.conform(table, pa.schema({name: layout.given.get(name, table[name].type) for name in columns}))


def _as_text(value: Any, wanted: Any) -> str:
    return to_json(int(value) if "int" in str(wanted) and isinstance(value, float) and value.is_integer() else value)


_SAMPLE_BLOCK_BYTES = 1 << 18
#: A copy takes its first keys and types from so many lines.
_FIRST_LINES = 20


@dataclass(eq=False, kw_only=True)
class JsonlReader(TableReader, TextReader):
    """Reads a JSON value from each line: as records, or with `columns`, `types` or `batches` as the rows of a table."""

    missing: Sequence[str] | None = None

    shares_archives = skips_lines = True
    #: That of the writer, if the stream leads straight to one. See `WriterFormat`.
    tabled_dicts = None
    _slow_blocks = 0

    def check_options(self) -> None:
        super().check_options()
        if self.missing != []:
            options.expect_names(self, "missing")

    @property
    def is_table(self) -> bool:
        return bool(self.gives_batches or self.columns or self.types)

    def needs_copy(self, source: Source) -> bool:
        return self.is_table and source.size is None

    def describe(self, files: list[Source]) -> JsonlLayout:
        self.layout = JsonlLayout(None, {}, {}, self.folder_values(files))
        if not self.is_table:
            return self.layout
        sample, is_whole = self._sample(files)
        names = list(dict.fromkeys(key for chunk in sample for row in chunk.rows for key in row))
        if not is_whole or not names:  # A key may first come after the sample.
            known = {name.casefold() for name in names}
            asked = dict.fromkeys([*(self.columns or ()), *(self.types if isinstance(self.types, Mapping) else ())])
            names += [name for name in asked if name.casefold() not in known]
        spelling = self.select(names, files[0])
        given = named_types(self.types, spelling, names, files[0])
        layout = self.layout._replace(spelling=spelling, given=given)
        return layout._replace(schema=self._schema_of(sample, layout))

    def _schema_of(self, sample: list[JsonlChunk], layout: JsonlLayout) -> Any:
        """With `errors = "skip"`, that of the rows that fit together, if at least half of them do."""
        from hws.io.columns import tables

        places = [(chunk, at) for chunk in sample for at in range(len(chunk.rows))]
        schema = table_of([], layout).schema

        def widen(some: list[tuple[JsonlChunk, int]]) -> None:
            nonlocal schema
            schema = tables.common_schema(schema, table_of([chunk.rows[at] for chunk, at in some], layout).schema)

        with suppress(Unfit):
            widen(places)
            return schema
        # The first rows to fit set the types, so those go first that have their text in the usual columns.
        kinds = [
            tuple(type(chunk.rows[at].get(key)) is str for key in layout.spelling.values()) for chunk, at in places
        ]
        counts = Counter(kinds)
        places = [places[at] for at in sorted(range(len(places)), key=lambda at: -counts[kinds[at]])]
        allowed = len(places) // 2 if self.skips_errors else 0
        if len(unfit := list(itertools.islice(_misfits(places, widen), allowed + 1))) > allowed:
            (chunk, at), problem = places[unfit[0][0]], unfit[0][1]
            raise chunk.refuse(at, problem)
        return schema

    def read(self, piece: Piece) -> Iterator[Any]:
        blocks = self._blocks(piece)
        parsed_types = self._types_for_arrow() if self.is_table else None
        for block in blocks:
            if self.is_table:
                table = parsed_types and self._parsed_by_arrow(block, parsed_types, piece.source)
                parts = (table or self._table(self._chunk(block, blocks))).to_batches()
                yield from parts if self.gives_batches else map(batches.rows, parts)
            else:
                yield self._copied(block, blocks) if self._is_copied else self._records(block, blocks)

    def count(self, piece: Piece) -> int:
        blocks = self._blocks(piece)
        return sum(bool(line.strip()) for lines in blocks.lines() for line in lines)

    def place_in(self, piece: Piece, row: int) -> str:
        blocks = self._blocks(piece)
        for block in blocks:
            chunk = self._chunk(block, blocks) if self.skips_errors else JsonlChunk([], blocks.lines_of(block), blocks)
            if self.skips_errors and self.is_table:
                self._table(chunk)
            if row < (count := len(chunk.line_numbers())):
                return chunk.place(row)
            row -= count
        return str(piece.source)

    def take_out(self, block: bytearray, start: int, stop: int) -> None:
        skipping.blank_out(block, start, stop)

    def _blocks(self, piece: Piece) -> TextBlocks:
        source, columns = piece.source, len(self.layout.spelling)
        if self._is_copied and source.size and source.local_path:
            with suppress(Exception), source.open() as file:  # Reading the piece reports any damage.
                columns = file.readline(self.item_bytes).count(b'":')
        return self.text_blocks(piece, self.table_block_bytes(source, columns), end_of_lines)

    @property
    def _is_copied(self) -> bool:
        """Whether the records go straight to a writer that does not mind if they come as tables."""
        wants_records = self.batches is False or self.batch_rows or self.missing or self.index
        return bool(self.tabled_dicts) and not (self.is_table or wants_records)

    @cached_property
    def _copying_parser(self) -> Any:
        from hws.io.jsonl.json_blocks import LearningParser

        return LearningParser()

    def _records(self, block: bytearray, blocks: TextBlocks) -> list[Any]:
        values = self._parsed(blocks.lines_of(block), blocks)
        return self._objects(values, blocks.source) if self.index or self._folders(blocks.source) else values

    def _copied(self, block: bytearray, blocks: TextBlocks) -> Any:
        """The block's records, as one batch where that is quicker and comes to the same."""
        parser = self._copying_parser
        if parser.schema is None:
            with suppress(InputError):
                parser.learn(
                    unlisting(self)._records(
                        bytearray(b"\n").join(block.split(b"\n", _FIRST_LINES)[:_FIRST_LINES]), blocks
                    )
                )
        table = parser.parse(block, as_cells=self.tabled_dicts == "cells")
        if table and (table := self._with_folders(table, blocks.source)):
            return batches.as_dicts(table.combine_chunks().to_batches()[0])
        records = self._records(block, blocks)
        self._slow_blocks += 1
        if self._slow_blocks.bit_count() == 1:  # Ever more seldom, since some lines never make a table.
            parser.learn(records)
        return records

    def _with_folders(self, table: Any, source: Source) -> Any:
        """With the folders' values where the lines have none. None if one is not of its column's type."""
        import pyarrow as pa

        for key, value in self._folders(source).items():
            if value is not None and (at := table.schema.get_field_index(key)) >= 0:
                if pa.scalar(value).type != table[at].type:
                    return None
                table = table.set_column(at, key, table[at].fill_null(value))
        return table

    def _folders(self, source: Source) -> dict[str, Any]:
        return self.layout.folders[source.path]

    def _sample(self, files: list[Source]) -> tuple[list[JsonlChunk], bool]:
        """Rows from the start of each file, and whether they are all the rows.

        A block that Arrow can parse with the keys and types of the earlier rows would add nothing, and is left out.
        """
        from hws.io.jsonl.json_blocks import LearningParser

        sample: list[JsonlChunk] = []
        is_whole, parser = True, LearningParser()
        for source, size in self.sample_sizes(files):
            blocks = self.text_blocks(Piece(source), min(size // 4 + 1, _SAMPLE_BLOCK_BYTES), end_of_lines)
            try:
                for block in blocks:
                    if blocks.offset >= size:
                        is_whole = False
                        break
                    is_first = blocks.offset <= len(codecs.BOM_UTF8)  # It shows the values of the file's folders.
                    if is_first or not parser.parse(block):
                        sample.append(self._chunk(block, copy.copy(blocks)))
                        if not (self.missing or self.skips_errors):
                            parser.learn(sample[-1].rows)
            except InputError as error:
                self.skip_rest(source, error)
        return sample, is_whole and len(self.sample_sizes(files)) == len(files)

    def _types_for_arrow(self) -> Any:
        """The schema to parse blocks with, by the keys' own spelling, or None if they must be parsed by line."""
        import pyarrow as pa

        from hws.io.jsonl import json_blocks

        types = {}
        for field in self.layout.schema:
            kind = field.type
            if field.name in self.layout.given and kind not in (pa.float64(), pa.bool_()):
                kind = pa.int64() if pa.types.is_integer(kind) else pa.string()
            types[self.layout.spelling[field.name]] = kind
        schema = pa.schema(types)
        return schema if not self.missing and json_blocks.can_parse(schema, self._ignores_other_keys) else None

    @property
    def _ignores_other_keys(self) -> bool:
        """With `used_columns`, only if it has found all its columns: a key that first comes late is an error."""
        if self.columns or self.used_columns is None:
            return bool(self.columns)
        return set(map(str.lower, self.used_columns)) <= set(map(str.lower, self.layout.spelling))

    def _parsed_by_arrow(self, block: bytearray, parsed_types: Any, source: Source) -> Any:

        from hws.io.columns import tables
        from hws.io.jsonl import json_blocks

        table = json_blocks.parse(block, parsed_types, self._ignores_other_keys)
        if table and (table := self._with_folders(table, source)):
            with suppress(Unfit):
                return tables.conform(table.rename_columns(self.layout.schema.names), self.layout.schema)
        return None

    def _chunk(self, block: bytearray, blocks: TextBlocks) -> JsonlChunk:
        lines = blocks.lines_of(block)
        return JsonlChunk(self._objects(self._parsed(lines, blocks), blocks.source), lines, blocks)

    def _objects(self, values: list[Any], source: Source) -> list[dict[str, Any]]:
        rows = [value if isinstance(value, dict) else {"value": value} for value in values]
        for key, value in self._folders(source).items():
            for row in rows:
                if row.get(key) is None:
                    row[key] = value
        return rows

    def _parsed(self, lines: list[str], blocks: TextBlocks) -> list[Any]:
        """A line that is skipped becomes blank in `lines`."""
        values, deepest = [], DEEPEST_ROW if self.is_table else DEEPEST_RECORD
        for number, line in enumerate(lines):
            try:
                if line.strip():
                    values.append(from_json(line, deepest))
                    if self._is_decimal_key and type(values[-1]) is dict:
                        values[-1] |= self._exact_numbers(values[-1], line)
            except ValueError as error:
                if not self.skips_errors:
                    is_array = line.lstrip().startswith("[") and not (values or blocks.offset > len(codecs.BOM_UTF8))
                    hint = '; if the file is one JSON array, set use = "json"' if is_array else ""
                    raise InputError(f"{blocks.place(later=number)}: {error}{hint}") from None
                self.skip_row(blocks.source, blocks.line_of(number), str(error), line)
                lines[number] = ""
        return [without_missing(value, self.missing) for value in values] if self.missing else values

    @cached_property
    def _is_decimal_key(self) -> Callable[[str], bool] | None:
        """None if `types` makes no key a decimal."""
        if isinstance(self.types, str):
            return (lambda key: True) if self.types.lower().startswith("decimal") else None
        names = {name.casefold() for name, kind in (self.types or {}).items() if kind.lower().startswith("decimal")}
        return (lambda key: key.casefold() in names) if names else None

    def _exact_numbers(self, row: dict[str, Any], line: str) -> dict[str, str]:
        """The decimals as the line spells them, since a float holds only 15 digits for sure."""
        assert self._is_decimal_key
        keys = [key for key, value in row.items() if type(value) is float and self._is_decimal_key(key)]
        spelt = json.loads(line, parse_float=str, parse_constant=str) if keys else {}
        return {key: spelt[key] for key in keys}

    def _table(self, chunk: JsonlChunk) -> Any:
        """A line that is skipped becomes blank in the chunk."""
        with suppress(Unfit):
            return self._conformed(chunk.rows)
        numbers, bad = chunk.line_numbers(), set()
        for row, problem in _misfits(chunk.rows, self._conformed):
            if not self.skips_errors:
                raise chunk.refuse(row, problem)
            number = numbers[row]
            self.skip_row(chunk.blocks.source, chunk.blocks.line_of(number), str(problem), chunk.lines[number])
            chunk.lines[number] = ""
            bad.add(row)
        try:
            return self._conformed([row for at, row in enumerate(chunk.rows) if at not in bad])
        except Unfit as error:  # No one row is at fault.
            raise InputError(f"{chunk.blocks.place(later=0)} and below: {error}; see the `types` option") from None

    def _conformed(self, rows: list[Any]) -> Any:
        from hws.io.columns import tables

        schema = self.layout.schema
        new = set() if self.columns else set().union(*rows) - set(self.layout.spelling.values())
        if self.used_columns is not None:
            new = {key for key in new if key.lower() in map(str.lower, self.used_columns)}
        if new:
            raise Unfit(f'the key "{min(new)}" is new, and the columns were set by earlier rows')
        table = table_of(rows, self.layout)
        for field, needed in zip(schema, tables.common_schema(schema, table.schema), strict=True):
            if needed.type != field.type:
                raise Unfit(f'column "{field.name}" needs {needed.type} here, but earlier rows made it {field.type}')
        return tables.conform(table, schema)


# The rest reads a file that is one JSON array. Its items become lines of JSON Lines, a block at a time.

_SPACE = re.compile(r"[ \t\r\n]*")
#: A syntax error this near to the end of a block may be a word or an escape that the next block completes.
_LONGEST_TOKEN = 12


class ArrayItems(TextBlocks):
    """Gives blocks of JSON Lines, with a line for each item of the array, wherever the file has its line ends."""

    #: The file's line on which each item of the current block begins.
    _item_lines: Sequence[int] = ()

    def __iter__(self) -> Iterator[bytearray]:
        scanner = _Scanner(self.longest)
        for text in itertools.chain(map(codecs.decode, super().__iter__()), [None]):
            items, problem = [], None
            try:
                for item in scanner.take(text):
                    items.append(item)
            except ValueError as error:
                problem = error
            if items:
                self._item_lines, texts = zip(*items, strict=True)
                yield bytearray("".join(text.replace("\n", " ") + "\n" for text in texts).encode())
            if problem:
                raise InputError(f"{self.source}, line {scanner.line}: {problem}")

    def line_of(self, number: int) -> int:
        return self._item_lines[number]

    def place(self, before: bytes | bytearray = b"", later: int | None = None) -> str:
        """`later` is the number of an item."""
        return super().place(before) if later is None else f"{self.source}, line {self.line_of(later)}"


class _Scanner:
    """Finds the items in text that comes in blocks."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        #: What has come and is not used yet, and the line on which that begins.
        self.rest, self.line = "", 1
        #: The last of "[", "," and "]" that was passed, or "item".
        self._passed = ""
        #: An unfinished item is tried again only when its text has doubled, which keeps a long one linear.
        self._wanted = 0
        self._decode = json.JSONDecoder().raw_decode

    def take(self, block: str | None) -> Iterator[tuple[int, str]]:
        """The line and the text of each item that is now whole. None follows the last block.

        Raises ValueError, with `line` at the fault.
        """
        self.rest += block or ""
        if block is not None and len(self.rest) < self._wanted:
            return
        text, at = self.rest, 0
        while True:
            start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            self.line, at = self.line + text.count("\n", at, start), start
            if at == len(text):
                break
            if self._passed == "," or (self._passed == "[" and text[at] != "]"):
                if (end := self._end_of_item(text, at, is_last=block is None)) is None:
                    break
                yield self.line, text[at:end]
                self.line, at, self._passed = self.line + text.count("\n", at, end), end, "item"
            else:
                self._pass_mark(text[at])
                at += 1
        self.rest = text[at:]
        self._wanted = 2 * len(self.rest)
        if block is None and self._passed not in ("", "]"):
            raise ValueError("the file ends before its JSON array does")
        if len(self.rest) > self._longest:
            raise ValueError(f"the item is longer than {self._longest} bytes; see the `longest_line` option")

    def _pass_mark(self, mark: str) -> None:
        if self._passed == "item" and mark not in ",]":
            raise ValueError(f'"," or "]" must follow an item of the JSON array, not {mark!r}')
        if self._passed == "]" or (not self._passed and mark != "["):
            raise ValueError('the file is not one JSON array; if it has a value on each line, set use = "jsonl"')
        self._passed = mark

    def _end_of_item(self, text: str, at: int, is_last: bool) -> int | None:
        try:
            end = self._decode(text, at)[1]
        except RecursionError:
            raise ValueError("the JSON is nested too deep") from None
        except json.JSONDecodeError as error:
            if not is_last and (error.pos + _LONGEST_TOKEN > len(text) or error.msg.startswith("Unterminated")):
                return None
            self.line += text.count("\n", at, error.pos)
            raise ValueError(f"the JSON is not valid at {text[error.pos : error.pos + 40]!r}: {error.msg}") from None
        return end if is_last or end + _LONGEST_TOKEN <= len(text) else None  # A number may go on.


class JsonArrayReader(JsonlReader):
    """Reads the items of a file that is one JSON array, as if each were a line of JSON Lines."""

    shares_archives = skips_lines = False

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        return []

    def text_blocks(self, piece: Piece, size: int, end_of: Callable[[bytearray], int], skip: int = 0) -> Any:
        return ArrayItems(piece, self.encoding, size, _end_of_characters, self.longest_line)


def _end_of_characters(data: bytearray) -> int:
    """Before the last character of UTF-8, which may not be whole."""
    return next((at for at in reversed(range(len(data))) if data[at] & 0xC0 != 0x80), len(data))
