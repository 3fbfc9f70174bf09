"""Plain text, a line at a time or in blocks for a kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.columns.json_text import bytes_as_text, to_json
from hws.io.columns.records import Unfit, is_structured_row, whole_text
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.format import Piece
from hws.io.reading.text import Block, TextBlocks, TextReader, end_of_lines
from hws.io.writing.output import notify
from hws.io.writing.text_writer import TextWriter

_KEEP_KEYS = 'to keep the keys, write .jsonl or .tsv, or set use = "jsonl"'
_BLOCK_BYTES = 1 << 20


@dataclass(eq=False, kw_only=True)
class LineReader(TextReader):
    """Yields lines without their endings, or with `blocks`, uint8 arrays of whole lines or whole words."""

    blocks: bool | str = False
    #: Makes each record a list of this many lines, and each of `blocks` hold whole records.
    lines_per_record: int | None = None
    #: True keeps each file on one instance.
    whole_files: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blocks not in (True, False, "words"):
            raise ValueError(f'`blocks` must be true, false or "words", not {self.blocks!r}')
        if self.blocks and (self.index or self.batches or self.batch_rows):
            raise ValueError("`blocks` are not rows, so they take no `index`, `batches` or `batch_rows`")
        options.expect(self, bool, "true or false", "whole_files")
        options.expect_count(self, "lines", "lines_per_record")
        if self.lines_per_record and self.blocks == "words":
            raise ValueError('blocks = "words" end within lines, so they do not go with `lines_per_record`')
        self.cut_after = b"" if self.whole_files else rb"\s" if self.blocks == "words" else rb"\n"
        self.skips_lines = not self.lines_per_record

    def needs_copy(self, source: Source) -> bool:
        return False

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        cuts = super().cut(source, wanted)
        return _cuts_between_groups(self.lines_per_record, source, cuts) if self.lines_per_record else cuts

    def read(self, piece: Piece) -> Iterator[Any]:
        column = "lines" if self.lines_per_record else "line"
        is_marked = self.is_for_compiled and self.batches is None and not (self.lines_per_record or self.batch_rows)
        for block in self._blocks(piece):
            if self.blocks:
                import numpy as np

                yield [np.frombuffer(block.data, np.uint8)]
            elif self.gives_batches:
                import pyarrow as pa

                yield from (pa.record_batch({column: records}) for records in self._records(block))
            elif self.index:
                yield from ([{column: record} for record in records] for records in self._records(block))
            elif is_marked and block.data.endswith(b"\n") and len(block.data) < 2**31:
                yield _as_marked_batch(block.data)
            else:
                yield from self._records(block)

    def count(self, piece: Piece) -> int:
        return sum(len(records) for block in self._blocks(piece) for records in self._records(block))

    def place_in(self, piece: Piece, row: int) -> str:
        """With `blocks` or skipped errors, rows are not the file's lines."""
        first = None if self.blocks or self.skipped_input.allowed else next(iter(self._blocks(piece)), None)
        return first.place(row * (self.lines_per_record or 1)) if first else str(piece.source)

    def generate(self) -> Iterator[Any]:
        return (item.items[0] if self.blocks else item for item in super().generate())

    def leave_out_undecodable(self, block: Block, ranges: list[tuple[int, int]]) -> None:
        """A blank line would be a record."""
        super().leave_out_undecodable(block, ranges)
        for start, stop in reversed(ranges):
            del block.data[start : block.data.find(b"\n", stop) + 1 or None]

    def _blocks(self, piece: Piece) -> TextBlocks:
        if self.lines_per_record:
            return TextBlocks(self, piece, partial(_end_of_groups, self.lines_per_record))
        return TextBlocks(self, piece, _end_of_words if self.blocks == "words" else end_of_lines)

    def _records(self, block: Block) -> Iterator[list[Any]]:
        """One list, which comes before the error for a last group that is not whole."""
        lines, size = block.lines(), self.lines_per_record
        whole = len(lines) - len(lines) % (size or 1)
        yield [lines[at : at + size] for at in range(0, whole, size)] if size else lines
        if size and any(map(str.strip, lines[whole:])):  # Blank lines at the file's end are no record.
            problem = f"the last record has {len(lines) - whole} of the {size} lines of `lines_per_record`"
            raise InputError(f"{block.place(whole)}: {problem}; the file is cut short, or has a stray line")


def _as_marked_batch(data: bytearray) -> Any:
    import numpy as np
    import pyarrow as pa

    text = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    feeds = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    offsets = np.append(0, feeds - np.arange(len(feeds))).astype(np.int32)
    lines = pa.StringArray.from_buffers(len(feeds), pa.py_buffer(offsets), pa.py_buffer(text.replace(b"\n", b"")))
    return batches.as_values(pa.RecordBatch.from_arrays([lines], ["line"]))


def _end_of_words(data: bytearray) -> int:
    end = 0
    for space in b" \n\t\r\v\f":
        end = max(end, data.rfind(space, end) + 1)
    return end


def _end_of_groups(size: int, data: bytearray) -> int:
    """How much of some text, which begins with a group of `size` lines, is whole groups."""
    end = len(data)
    for _ in range(data.count(b"\n") % size + 1):
        end = data.rfind(b"\n", 0, end)
    return end + 1


def _cuts_between_groups(size: int, source: Source, line_starts: list[int]) -> list[int]:
    """Moves each start of a line on to the start of a group. Only counting from the file's start can tell."""
    cuts, lines = [], 0
    with source.open() as file, as_input_error(source):
        for start in line_starts:
            while file.tell() < start and (data := file.read(min(_BLOCK_BYTES, start - file.tell()))):
                lines += data.count(b"\n")
            while lines % size and (data := file.readline(_BLOCK_BYTES)):
                lines += data.endswith(b"\n")
            cuts.append(file.tell())
    return cuts


class LineWriter(TextWriter):
    """Writes a string as a line, and a row of any kind as its items with tabs between."""

    progress_names = ("_keys",)
    #: The keys of the first dict. Only the values of a dict are written, so all must have these keys.
    _keys: dict[Any, None] | None = None

    def write(self, rows: Any) -> None:
        if not isinstance(rows, list):
            rows = rows.tolist() if batches.is_array(rows) and rows.dtype.kind in "biuU" else batches.rows(rows)
        kinds = set(map(type, rows))
        if kinds == {str}:
            self.write_lines(rows)
        elif kinds == {tuple} and _are_flat_and_even(rows):
            template = "\t".join(["%s"] * len(rows[0]))
            self.write_lines(list(map(template.__mod__, rows)))
        else:
            self.write_lines([_line(self._values(row) if isinstance(row, dict) else row) for row in rows])

    def _values(self, row: dict[Any, Any]) -> list[Any]:
        if self._keys is None:
            self._keys = dict.fromkeys(row)
            if list(row) != ["line"]:
                notify(f"{self.output}: lines have no header, and hold the values of {list(row)!r:.200}; {_KEEP_KEYS}")
        if row.keys() != self._keys.keys():
            raise Unfit(
                f"a dict has the keys {list(row)!r:.80} and an earlier one {list(self._keys)!r:.80}, "
                f"but a line holds only values; {_KEEP_KEYS}"
            )
        return [row[key] for key in self._keys]


def _are_flat_and_even(rows: list[tuple[Any, ...]]) -> bool:
    return len(set(map(len, rows))) == 1 and set(map(type, chain.from_iterable(rows))) <= {str, int, float}


def _line(value: Any) -> str:
    if isinstance(value, dict):
        return to_json(value)
    if isinstance(value, tuple | list) or is_structured_row(value) or (batches.is_array(value) and value.ndim):
        return "\t".join(map(_line, value))
    return bytes_as_text(value) if isinstance(value, bytes) else whole_text(value)
