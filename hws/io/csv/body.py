"""Says which rows below a table's header are data, which are left out, and which are broken.

Blank rows, comments and the header again are left out. Files and endless sources both go by these rules.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.csv.dialect import Dialect, cell_kind, is_like_comment
from hws.io.csv.rows import Malformed, Rows, line_ends
from hws.io.reading.text import BadRow, Block


@dataclass
class Chunk:
    """The cells of a block's rows of data, as text."""

    texts: dict[str, pa.Array]
    block: Block
    body: Body

    @property
    def count(self) -> int:
        return len(next(iter(self.texts.values()), ()))

    @cached_property
    def rows(self) -> Rows:
        return self.body.rows(self.block.data)[0]

    def place(self, row: int) -> str:
        return self.block.place_at(self.rows.starts[row])

    def leave_out(self, problems: Mapping[int, str]) -> None:
        """Rejects the rows of these numbers."""
        starts, stops, _ = self.rows
        self.body.reject(
            self.block, [BadRow(starts[it], stops[it], problems[it], starts[it]) for it in sorted(problems)]
        )
        kept = np.delete(np.arange(len(starts)), list(problems))
        self.texts = {name: texts.take(kept) for name, texts in self.texts.items()}
        self.rows = Rows(*(numbers[kept] for numbers in self.rows))


class Body:
    """Every method takes a block of whole rows."""

    def __init__(
        self,
        dialect: Dialect,
        columns: Mapping[str, int | pa.Scalar],
        named: int,
        reject: Callable[[Block, list[BadRow]], None],
    ) -> None:
        """`columns` has the position of each, or its one value. A row's cells after the first `named` must be empty.

        `reject` gets the broken rows. If it returns, they are left out.
        """
        self.dialect, self.syntax, self.width = dialect, dialect.syntax, len(dialect.names)
        self._columns, self._unnamed, self.reject = columns, range(named, self.width), reject
        # In one column of text, the column's name may well be a value too.
        can_repeat = dialect.has_header and (self.width > 1 or dialect.number_columns)
        self._header = dialect.top.splitlines()[-1] if can_repeat else None
        blank = f" \t{self.syntax.delimiter}".encode()
        patterns = [b"[%s]+(?![^\r\n])" % re.escape(blank), self.syntax.comment_pattern]
        if self._header:
            patterns.append(b"(?:%s)?%s(?![^\r\n])" % (codecs.BOM_UTF8, re.escape(self._header)))
        self._suspect_line = re.compile(b"|".join(patterns))
        #: What the first and the second byte may be of a line that `_suspect_line` matches.
        self._suspect_bytes = np.zeros((2, 256), bool)
        comment, header = (self.syntax.comment or "#").encode(), self._header or b""
        self._suspect_bytes[0, list(blank + codecs.BOM_UTF8[:1] + header[:1] + comment)] = True
        self._suspect_bytes[1, list(blank + codecs.BOM_UTF8[1:2] + header[1:2] + b"\r\n")] = True
        if self.syntax.comment:
            self._suspect_bytes[1] = True

    def chunk(self, block: Block) -> Chunk:
        data, wanted = (
            block.data,
            [*(at for at in self._columns.values() if isinstance(at, int)), *self._unnamed] or [0],
        )
        while (table := self._columns_if_clean(data, wanted)) is None:
            (starts, stops, _), broken = self.rows(data)
            if not broken:
                ranges = zip(starts.tolist(), stops.tolist(), strict=True)
                table = self.syntax.columns(bytearray().join(data[at:stop] for at, stop in ranges), self.width, wanted)
                break
            self.leave_out(block, broken)
        texts = {
            name: _one_array(table[str(at)]) if isinstance(at, int) else pa.repeat(at, len(table))
            for name, at in self._columns.items()
        }
        chunk, problems = Chunk(texts, block, self), dict[int, str]()
        for column in (table[str(at)] for at in self._unnamed):
            for row in np.flatnonzero(pc.utf8_length(pc.utf8_trim_whitespace(column))).tolist():
                problems.setdefault(row, f"{column[row].as_py()!r:.80} is in a column with no name")
        if problems:
            chunk.leave_out(problems)
        return chunk

    def leave_out(self, block: Block, rows: list[BadRow]) -> None:
        self.reject(block, rows)
        for row in rows:
            block.blank_out(row.start, row.stop)

    def _columns_if_clean(self, block: bytearray, wanted: list[int]) -> pa.Table | None:
        """The quick way. None if any row but an empty line may have to be left out, or is broken."""
        edges, ends = self.syntax.quotes(block).edges, line_ends(block)
        if self._suspect_lines(block, ends) or (len(edges) and any(self.syntax.quote_faults(block, edges))):
            return None
        try:
            table = self.syntax.columns(block, self.width, wanted)
        except pa.ArrowInvalid:
            return None
        return None if len(table) < len(ends) and any(self._joined_rows(block, edges, ends)) else table

    def rows(self, block: bytearray) -> tuple[Rows, list[BadRow]]:
        """The rows of data, and the broken ones.

        A bad quote may join sound lines to its own, so such a row is cut after the fault's line, and is the last of
        the broken ones: what follows it must be split into rows again.
        """
        rows, edges, ends = self.syntax.rows(block), self.syntax.quotes(block).edges, line_ends(block)
        bad_quotes = list(self.syntax.quote_faults(block, edges))
        faults: dict[int, Malformed] = {}
        for fault in [*bad_quotes, *self._joined_rows(block, edges, ends)]:
            faults.setdefault(int(np.searchsorted(rows.stops, fault.offset, "right")), fault)
        is_empty = np.isin(np.frombuffer(block, np.uint8)[rows.starts], list(b"\r\n"))
        is_kept = (rows.widths == self.width) & ~is_empty & ~np.isin(rows.starts, self._suspect_lines(block, ends))
        is_kept[list(faults)] = False
        broken, of_quotes = [], set(bad_quotes)
        for row in np.flatnonzero(~is_kept).tolist():
            start, stop, width = (int(numbers[row]) for numbers in rows)
            if row in faults:
                at, problem = faults[row]
                end = at + len(block[at:stop].splitlines(keepends=True)[0]) if faults[row] in of_quotes else stop
                broken.append(BadRow(start, end, problem, at))
                if end < stop:
                    break
            elif not self._is_left_out(block[start:stop], width):
                broken.append(BadRow(start, stop, self._problem(block[start:stop], width), start))
        return Rows(*(numbers[is_kept] for numbers in rows)), broken

    def has_header(self, block: bytearray) -> bool:
        return bool(self._header and self._header in block) and any(map(self._is_header, block.splitlines()))

    def _is_header(self, row: bytearray) -> bool:
        return row.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8) == self._header

    def _suspect_lines(self, block: bytearray, ends: np.ndarray) -> list[int]:
        """The starts of lines that may have the table's width and yet be no data."""
        text = np.frombuffer(block, np.uint8)
        starts = np.concatenate(([0], ends))
        starts = starts[starts < len(block)]
        for at, allowed in enumerate(self._suspect_bytes):  # Nearly all lines are ruled out by their first bytes.
            starts = starts[allowed[text.take(starts + at, mode="clip")] | (starts + at == len(block))]
        return [start for start in starts.tolist() if self._suspect_line.match(block, start)]

    def _is_left_out(self, row: bytearray, width: int) -> bool:
        if self.syntax.is_blank(row) or self._is_header(row):
            return True
        if self.syntax.comment is not None:
            return bool(re.match(self.syntax.comment_pattern, row))
        if not row.startswith(b"#"):
            return False
        numbers = self.dialect.number_columns
        if width != self.width:  # But "#ff0000" may begin a row that is ragged.
            first = row.decode().rstrip().partition(self.syntax.delimiter)[0]
            return is_like_comment(first) or (width == 1 and (0 in numbers or self.dialect.top.startswith(b"#")))
        cells = self.syntax.cells([row])[0]
        return len(cells) != width or any(cell_kind(cells[at]) == "text" for at in numbers)

    def _problem(self, row: bytearray, width: int) -> str:
        shown = f"{row[:400].decode(errors='replace').rstrip()!r:.80}"
        if width == self.width:
            return f'{shown} may be a comment or a row; set comment = "#" to leave it out, or comment = "" to read it'
        if row.startswith(b"#"):
            hint = 'comment = "#" leaves out all lines that begin so'
        elif self.syntax.quote and re.search(rb"[\r\n].", row):
            hint = 'a quote joins several lines here; set quote = "" if quotes mean nothing'
        elif width == self.width + 1:
            hint = "if rows begin with row names, `skip` the header and list all names in `header`; or see `delimiter`"
        else:
            hint = "if the table was misjudged, see the options `delimiter` and `skip`"
        return f"the row has {width} values, but the table has {self.width} columns: {shown} ({hint})"

    def _joined_rows(self, block: bytearray, edges: np.ndarray, ends: np.ndarray) -> Iterator[Malformed]:
        """Two stray quotes make one valid value of the rows between them. Each of its lines then looks like a row."""
        if not (self.syntax.doubts_quotes and self.width > 1 and len(edges)):
            return
        bounds = np.concatenate(([0], ends[ends < len(block)], [len(block)]))
        is_mark = np.frombuffer(block, np.uint8) == ord(self.syntax.delimiter)
        is_full = np.diff(np.searchsorted(np.flatnonzero(is_mark), bounds)) == self.width - 1
        if not (is_full[:-1] & is_full[1:]).any():
            return
        rows = np.flatnonzero(np.searchsorted(edges, bounds) % 2 == 0)
        misfits = np.concatenate(([0], np.cumsum(~is_full)))[rows]
        for at in np.flatnonzero((np.diff(rows) > 1) & (np.diff(misfits) == 0)).tolist():
            start, stop = bounds[rows[at : at + 2]]
            if self._are_like_rows(lines := block[start:stop].splitlines()):
                yield Malformed(
                    start,
                    f"a quoted value spans {len(lines)} lines that each look like a row; "
                    """set quote = "" if quotes mean nothing here, or quote = '"' if it is one value""",
                )

    def _are_like_rows(self, lines: list[bytearray]) -> bool:
        if not (numbers := self.dialect.number_columns):
            return self.syntax.delimiter == "\t"  # Text has commas often, and tabs seldom.
        rows = [line.decode().split(self.syntax.delimiter) for line in lines]
        kinds = [{cell_kind(row[at].strip()) for at in numbers} for row in rows]
        return all("number" in found for found in (kinds[0], kinds[-1])) and not any("text" in found for found in kinds)


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
