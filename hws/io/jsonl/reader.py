"""Reads any JSON values as records, or objects as the rows of a table."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.columns.json_text import DEEPEST_RECORD, DEEPEST_ROW, from_json, to_json, without_missing
from hws.io.columns.records import Unfit
from hws.io.files.opening import Source
from hws.io.reading.format import Piece, unlisting
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.skipping import misfits
from hws.io.reading.text import Block, Places, TextBlocks, TextReader, end_of_lines, too_long

_SAMPLE_BLOCK_BYTES = 1 << 18
#: A copy takes its first keys and types from so many lines.
_FIRST_LINES = 20


class JsonlLayout(NamedTuple):
    #: None if the values are read as records.
    schema: Any
    #: For each column, the key as the file spells it.
    spelling: dict[str, str]
    #: The types that the user named.
    given: dict[str, Any]
    #: For each file, the values that its folders name.
    folders: dict[str, dict[str, Any]]

    def table_of(self, rows: list[dict[str, Any]]) -> Any:
        import pyarrow as pa

        from hws.io.columns import tables

        columns = {}
        for name, key in self.spelling.items():
            values = [row.get(key) for row in rows]
            if name in self.given:  # By way of text, so that 1 and "1" may share a column.
                values = [it if isinstance(it, str | None) else _as_text(it, self.given[name]) for it in values]
            columns[name] = tables.as_column(name, values)
        table = pa.table(columns)
        return tables.conform(table, pa.schema({name: self.given.get(name, table[name].type) for name in columns}))


def _as_text(value: Any, wanted: Any) -> str:
    return to_json(int(value) if "int" in str(wanted) and isinstance(value, float) and value.is_integer() else value)


class JsonlChunk(NamedTuple):
    """A block's values, and for each the number of its line there."""

    rows: list[Any]
    numbers: list[int]
    block: Block

    def refusal(self, row: int, problem: Unfit) -> InputError:
        named = [(key, value) for key, value in self.rows[row].items() if f'"{key}"' in str(problem)]
        shown = f'{named[0][1]!r:.80} is in column "{named[0][0]}"' if named else f"the row is {self.rows[row]!r:.80}"
        return InputError(
            f"{self.block.place(self.numbers[row])}: {shown}, and {problem}; list a word for no value in `missing`, "
            "give the column a type in `types`, leave it out with `columns`, or read records"
        )


@dataclass(eq=False, kw_only=True)
class JsonlReader(TableReader, TextReader):
    """Reads a JSON value from each line: as records, or with `columns`, `types` or `batches` as the rows of a table."""

    missing: Sequence[str] | None = None

    skips_lines = True
    #: That of the writer, if the stream leads straight to one.
    tabled_dicts = None
    _slow_blocks = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.missing != []:
            options.expect_names(self, "missing")

    @property
    def _is_table(self) -> bool:
        return bool(self.gives_batches or self.columns or self.types)

    @property
    def _is_copied(self) -> bool:
        """Whether the records go straight to a writer that does not mind if they come as tables."""
        wants_records = self.batches is False or self.batch_rows or self.missing or self.index
        return bool(self.tabled_dicts) and not (self._is_table or wants_records)

    def needs_copy(self, source: Source) -> bool:
        return self._is_table and source.size is None

    def describe(self, files: list[Source]) -> JsonlLayout:
        self.layout = JsonlLayout(None, {}, {}, self.folder_values(files))
        if not self._is_table:
            return self.layout
        sample, is_whole = self._sample(files)
        names = list(dict.fromkeys(key for chunk in sample for row in chunk.rows for key in row))
        names = names if is_whole and names else self.with_asked_for(names)
        names = names or ([batches.NO_FIELDS] if sample else [])
        spelling = self.select(names, files[0])
        layout = self.layout._replace(spelling=spelling, given=named_types(self.types, spelling, names, files[0]))
        return layout._replace(schema=self._schema_of(sample, layout))

    def _sample(self, files: list[Source]) -> tuple[list[JsonlChunk], bool]:
        """Rows from the start of each file, and whether they are all the rows.

        A block that Arrow can parse with the keys and types of the earlier rows would add nothing, and is left out.
        So is one with only `{}`, and the sample does not end before a row has a key.
        """
        sample, parser, is_whole, has_keys = list[JsonlChunk](), _new_parser(), True, False
        sizes = {source.path: size for source, size in self.sample_sizes(files)}
        for source in files:
            if has_keys and source.path not in sizes:
                return sample, False
            size = sizes.get(source.path, self.sample_bytes)
            try:
                for block in self._blocks(Piece(source), min(size // 4 + 1, _SAMPLE_BLOCK_BYTES)):
                    if has_keys and block.offset >= size:
                        is_whole = False
                        break
                    if block.is_first or not parser.parse(block.data):  # The first shows its folders' values.
                        chunk = self._parsed(block)
                        has_keys |= any(chunk.rows)
                        if any(chunk.rows) or (chunk.rows and not sample):
                            sample.append(chunk)
                        if not (self.missing or self.skipped_input.allowed):
                            parser.learn(chunk.rows)
            except InputError as error:
                self.skipped_input.add_rest(source, error)
        return sample, is_whole

    def _schema_of(self, sample: list[JsonlChunk], layout: JsonlLayout) -> Any:
        """With `errors = "skip"`, that of the rows that fit together, if at least half of them do."""
        from hws.io.columns import tables

        rows = [(row, chunk, at) for chunk in sample for at, row in enumerate(chunk.rows)]
        schema = layout.table_of([]).schema

        def widen(start: int, stop: int) -> None:
            nonlocal schema
            schema = tables.common_schema(schema, layout.table_of([row for row, _, _ in rows[start:stop]]).schema)

        def texts_in(row: dict[str, Any]) -> tuple[bool, ...]:
            return tuple(type(row.get(key)) is str for key in layout.spelling.values())

        with suppress(Unfit):
            widen(0, len(rows))
            return schema
        # The first rows to fit set the types, so those go first that have their text in the usual columns.
        counts = Counter(texts_in(row) for row, _, _ in rows)
        rows.sort(key=lambda it: -counts[texts_in(it[0])])
        allowed = len(rows) // 2 if self.skipped_input.allowed else 0
        if len(unfit := list(itertools.islice(misfits(widen, 0, len(rows), Unfit), allowed + 1))) > allowed:
            (_, chunk, at), problem = rows[unfit[0][0]], unfit[0][1]
            raise chunk.refusal(at, problem)
        return schema

    def read(self, piece: Piece) -> Iterator[Any]:
        for block in self._blocks(piece):
            if self._is_table:
                parts = (self._parsed_by_arrow(block) or self._table(self._parsed(block))).to_batches()
                yield from parts if self.gives_batches else map(batches.rows, parts)
            else:
                yield self._copied(block) if self._is_copied else self._parsed(block).rows

    def places(self, piece: Piece) -> Iterator[Places]:
        for block in self._blocks(piece):
            if not self.skipped_input.allowed:
                yield block.places([number for number, line in enumerate(block.lines()) if line.strip()])
                continue
            chunk = self._parsed(block)
            if self._is_table:
                self._table(chunk)
            yield block.places(chunk.numbers)

    def _blocks(self, piece: Piece, size: int = 0) -> Iterable[Block]:
        return TextBlocks(self, piece, end_of_lines, size or self._block_bytes(piece.source))

    def _block_bytes(self, source: Source) -> int:
        columns = len(self.layout.spelling)
        if self._is_copied and source.size and source.local_path:
            with suppress(Exception), source.open() as file:  # Reading the piece reports any damage.
                columns = file.readline(self.item_bytes).count(b'":')
        return self.item_bytes * self.widening(columns)

    def _parsed(self, block: Block) -> JsonlChunk:
        """Line by line. The values are objects if they are to be rows, or to get more keys."""
        values, numbers, is_table = [], [], self._is_table
        deepest, has_decimals = DEEPEST_ROW if is_table else DEEPEST_RECORD, "decimal" in str(self.types).lower()
        for number, line in enumerate(block.lines()):
            try:
                if line.strip():
                    value = from_json(line, deepest)
                    values.append(self._with_exact_decimals(value, line) if has_decimals else value)
                    numbers.append(number)
            except ValueError as error:
                is_array = line.lstrip().startswith("[") and block.is_first and not values
                hint = '; if the file is one JSON array, set use = "json"' if is_array else ""
                self.reject(block, number, str(error), line, hint)
        if self.missing:
            values = [without_missing(value, self.missing) for value in values]
        if (folders := self.layout.folders[block.origin.path]) or is_table or self.index:
            values = [value if isinstance(value, dict) else {"value": value} for value in values]
        for key, value in folders.items():
            for row in (row for row in values if row.get(key) is None):
                row[key] = value
        return JsonlChunk(values, numbers, block)

    def _with_exact_decimals(self, row: Any, line: str) -> Any:
        """Those that `types` makes decimals, as the line spells them, since a float holds only 15 digits for sure."""
        if type(row) is not dict:
            return row
        types = dict.fromkeys(row, self.types) if isinstance(self.types, str) else self.types or {}
        names = {name.casefold() for name, kind in types.items() if kind.lower().startswith("decimal")}
        keys = [key for key, value in row.items() if type(value) is float and key.casefold() in names]
        spelt = json.loads(line, parse_float=str, parse_constant=str) if keys else {}
        return row | {key: spelt[key] for key in keys}

    def _table(self, chunk: JsonlChunk) -> Any:
        """The rows that are skipped leave the chunk."""
        rows, numbers, block = chunk
        with suppress(Unfit):
            return self._conformed(rows)
        bad, lines = [], block.lines()
        for row, problem in misfits(lambda start, stop: self._conformed(rows[start:stop]), 0, len(rows), Unfit):
            if not self.skipped_input.allowed:
                raise chunk.refusal(row, problem)
            self.reject(block, numbers[row], str(problem), lines[numbers[row]])
            bad.append(row)
        for row in reversed(bad):
            del rows[row], numbers[row]
        try:
            return self._conformed(rows)
        except Unfit as error:  # No one row is at fault.
            raise InputError(f"{block.place(0)} and below: {error}; see the `types` option") from None

    def _conformed(self, rows: list[Any]) -> Any:
        from hws.io.columns import tables

        schema = self.layout.schema
        new = set() if self.columns else set().union(*rows) - set(self.layout.spelling.values())
        if self.used_columns is not None:
            new = {key for key in new if key.lower() in map(str.lower, self.used_columns)}
        if new:
            raise Unfit(f'the key "{min(new)}" is new, and the columns were set by earlier rows')
        table = self.layout.table_of(rows)
        for field, needed in zip(schema, tables.common_schema(schema, table.schema), strict=True):
            if needed.type != field.type:
                raise Unfit(f'column "{field.name}" needs {needed.type} here, but earlier rows made it {field.type}')
        return tables.conform(table, schema)

    # The rest parses whole blocks at once, where that comes to the same.

    @cached_property
    def _parser(self) -> Any:
        parser, (schema, spelling, given, _) = _new_parser(), self.layout
        if schema is not None and not self.missing:
            # With `used_columns`, a key that first comes late is an error, unless all those columns have been found.
            has_all = {name.lower() for name in self.used_columns or ()} <= set(map(str.lower, spelling))
            parser.plan(schema, spelling, given, bool(self.columns) or (self.used_columns is not None and has_all))
        return parser

    def _parsed_by_arrow(self, block: Block) -> Any:
        from hws.io.columns import tables

        if table := self._parser.parse(block.data, self.layout.folders[block.origin.path]):
            with suppress(Unfit):
                return tables.conform(table.rename_columns(self.layout.schema.names), self.layout.schema)
        return None

    def _copied(self, block: Block) -> Any:
        """The block's records, as one batch if they make one."""
        if self._parser.schema is None:
            first_lines = bytearray(b"\n").join(block.data.split(b"\n", _FIRST_LINES)[:_FIRST_LINES])
            with suppress(InputError):
                self._parser.learn(unlisting(self)._parsed(replace(block, data=first_lines)).rows)
        if table := self._parser.parse(
            block.data, self.layout.folders[block.origin.path], self.tabled_dicts == "cells"
        ):
            return batches.as_dicts(table.combine_chunks().to_batches()[0])
        records = self._parsed(block).rows
        self._slow_blocks += 1
        if self._slow_blocks.bit_count() == 1:  # Ever more seldom, since some lines never make a table.
            self._parser.learn(records)
        return records


def _new_parser() -> Any:
    from hws.io.jsonl.json_blocks import BlockParser  # Loads Arrow.

    return BlockParser()


# The rest reads a file that is one JSON array. Its items become lines of JSON Lines, a block at a time.

_TOKEN = re.compile(r"[^ \t\r\n]")
#: A syntax error this near to the end of a block may be a word or an escape that the next block completes.
_LONGEST_TOKEN = 12
_NO_ARRAY = 'the file is not one JSON array; if it has a value on each line, set use = "jsonl"'
_decode = json.JSONDecoder().raw_decode


class JsonArrayReader(JsonlReader):
    """Reads the items of a file that is one JSON array, as if each were a line of JSON Lines."""

    cut_after = b""
    skips_lines = False

    def _blocks(self, piece: Piece, size: int = 0) -> Iterator[Block]:
        blocks = TextBlocks(self, piece, _end_of_characters, size or self._block_bytes(piece.source))
        scanner, offset, is_first = _Scanner(self.longest_line), 0, True
        for block in itertools.chain(blocks, [None]):
            offset = block.offset if block else offset
            texts, lines, problem = scanner.take(block.data.decode() if block else None)
            if texts:
                data = bytearray("".join(text.replace("\n", " ") + "\n" for text in texts).encode())
                yield Block(data, piece.source, lines.__getitem__, offset, is_first)
                is_first = False
            if problem:
                raise InputError(f"{piece.source}, {problem}")


class _Scanner:
    """Finds the items in text that comes in blocks."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        #: What has come and is not used yet, and the line on which that begins.
        self._rest, self._line = "", 1
        #: The last of "[", "," and "]" that was passed, or "item".
        self._passed = ""
        #: An unfinished item is tried again only when its text has doubled, which keeps a long one linear.
        self._wanted = 0

    def take(self, block: str | None) -> tuple[list[str], list[int], str | None]:
        """The items that are now whole, the lines where they begin, and any fault after them. None ends the text."""
        text = self._rest = self._rest + (block or "")
        texts, lines, at, line, counted = list[str](), list[int](), 0, self._line, 0
        if block is not None and len(text) < self._wanted:
            return texts, lines, None
        try:
            while (at := token.start() if (token := _TOKEN.search(text, at)) else len(text)) < len(text):
                if self._passed == "," or (self._passed == "[" and text[at] != "]"):
                    if not (end := _end_of_item(text, at, is_last=block is None)):
                        break
                    line, counted = line + text.count("\n", counted, at), at
                    texts.append(text[at:end])
                    lines.append(line)
                    at, self._passed = end, "item"
                elif self._passed == "]" or text[at] not in {"": "[", "[": "]", "item": ",]"}[self._passed]:
                    after_item = f'"," or "]" must follow an item of the JSON array, not {text[at]!r}'
                    raise json.JSONDecodeError(after_item if self._passed == "item" else _NO_ARRAY, text, at)
                else:
                    at, self._passed = at + 1, text[at]
            if block is None and self._passed not in ("", "]"):
                raise json.JSONDecodeError("the file ends before its JSON array does", text, at)
            if len(text) - at > self._longest:
                raise json.JSONDecodeError(too_long(self._longest, "item"), text, at)
        except json.JSONDecodeError as error:
            return texts, lines, f"line {self._line + error.lineno - 1}: {error.msg}"
        self._rest, self._line, self._wanted = text[at:], line + text.count("\n", counted, at), 2 * (len(text) - at)
        return texts, lines, None


def _end_of_item(text: str, at: int, is_last: bool) -> int | None:
    try:
        end = _decode(text, at)[1]
    except RecursionError:
        raise json.JSONDecodeError("the JSON is nested too deep", text, at) from None
    except json.JSONDecodeError as error:
        if not is_last and (error.pos + _LONGEST_TOKEN > len(text) or error.msg.startswith("Unterminated")):
            return None
        error.msg = f"the JSON is not valid at {text[error.pos : error.pos + 40]!r}: {error.msg}"
        raise
    return end if is_last or end + _LONGEST_TOKEN <= len(text) else None  # A number may go on.


def _end_of_characters(data: bytearray) -> int:
    """Before the last character of UTF-8, which may not be whole."""
    return next((at for at in reversed(range(len(data))) if data[at] & 0xC0 != 0x80), len(data))
