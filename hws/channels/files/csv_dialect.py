"""Works out how a delimited file was saved: its delimiter, what stands above the table, and its header."""

from __future__ import annotations

import itertools
import re
import tempfile
from collections import Counter
from typing import NamedTuple

from hws.channels.files import formulas
from hws.channels.files.csv_options import CsvOptions
from hws.channels.files.csv_rows import Syntax
from hws.errors import InputError

DELIMITERS = ",;\t|"
MOST_COMMENTS = 5000
_ROWS_SEEN = 60
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_FIGURE = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")
_YEAR = re.compile(r"(1[7-9]|2[01])\d\d")
_NO_VALUE = ("", "na", "n/a", "nan", "null")


class Dialect(NamedTuple):
    syntax: Syntax
    #: One for each cell of a row. An empty one is a column that has no name.
    names: list[str]
    #: Everything before the first row of data.
    top: bytes
    has_header: bool = False
    #: Whether an apostrophe before a formula is the writer's, and no part of the text.
    has_marks: bool = False


class Row(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def find_dialect(sample: bytearray, wishes: CsvOptions, file: object) -> Dialect:
    """`sample` is whole lines from the start of the file."""
    if b"\0" in sample[:2]:
        raise InputError(f'{file}: the text begins with a NUL; name its encoding, as in encoding = "utf-16-le"')
    lines = sample.splitlines(keepends=True)
    start = sum(map(len, lines[: wishes.skip or 0]))
    delimiter = wishes.delimiter
    if hint := re.match(rb'"?sep=([ -~\t])"?[,;\t]*[\r\n]+', sample[start:]):  # A line that Excel obeys.
        delimiter, start = delimiter or hint[1].decode(), start + hint.end()
    syntax = Syntax(delimiter or _sniff(sample[start:], wishes), wishes.quote, padded=True)
    rows = _table_rows(sample, start, syntax, wishes)
    if not delimiter and rows and len(rows[0].cells) == 1:
        syntax = Syntax(wishes.usual_delimiter, wishes.quote, padded=True)
        rows = _table_rows(sample, start, syntax, wishes)
    if not rows:
        return Dialect(syntax, [], bytes(sample))
    first = rows[0]
    gaps = sample[first.start : first.stop].rstrip().split(syntax.delimiter.encode())[1:]
    padded = syntax.delimiter == " " or (bool(gaps) and all(gap[:1] == b" " for gap in gaps))
    syntax = Syntax(syntax.delimiter, syntax.quote, padded)
    has_header = wishes.header is True or (wishes.header is None and _is_header(rows, file))
    has_marks = formulas.apply_to(wishes.spreadsheet, wishes.usual_delimiter, has_header)
    if has_header:
        names = [first.cells[0].removeprefix("# "), *first.cells[1:]]  # As numpy.savetxt writes it.
        names = list(map(formulas.unmarked, names)) if has_marks else names
    elif isinstance(wishes.header, bool | None):
        names = [f"column{number}" for number in range(len(first.cells))]
    else:
        names = list(wishes.header)
    return Dialect(syntax, names, bytes(sample[: first.stop if has_header else first.start]), has_header, has_marks)


def column_names(dialect: Dialect, sample: bytearray) -> list[str]:
    """A name for each column, but for the last ones if they are there only because every row ends in a delimiter."""
    names = list(dialect.names)
    if names and not names[-1]:
        data = sample[len(dialect.top) :]
        rows = [dialect.syntax.cells(data[start:stop]) for start, stop in dialect.syntax.rows(data)]
        while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows):
            names.pop()
    return [name or f"column{number}" for number, name in enumerate(names)]


def first_rows(sample: bytearray, start: int, syntax: Syntax) -> list[Row]:
    """Enough to judge by, and the comments above them."""
    text = sample[start:]
    ranges = list(itertools.islice(syntax.rows(text), MOST_COMMENTS + _ROWS_SEEN))
    comments = next((number for number, (begin, _) in enumerate(ranges) if text[begin] != ord("#")), MOST_COMMENTS)
    seen = ranges[: comments + _ROWS_SEEN]
    return [Row(start + begin, start + end, syntax.cells(text[begin:end])) for begin, end in seen]


def _sniff(sample: bytearray, wishes: CsvOptions) -> str:
    lines = [line.decode() for line in sample.splitlines() if not line.startswith(b"# ")][:_ROWS_SEEN]
    lines = list(itertools.dropwhile(lambda line: not set(line) & set(DELIMITERS), lines))
    if len(lines) > 2 and not lines[1].strip():  # A title.
        lines = lines[2:]
    if not lines or set(lines[0]) & set(DELIMITERS) == {wishes.usual_delimiter}:
        return wishes.usual_delimiter
    import duckdb

    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".csv") as file:
        file.write("\n".join([*lines, ""]))
        file.flush()
        query = "select Delimiter from sniff_csv(?, ignore_errors = true, all_varchar = true)"
        try:
            with duckdb.connect(config={"threads": 1}) as database:
                (found,) = database.execute(query, [file.name]).fetchall()[0]
        except duckdb.Error:  # Then the rows are broken too, and reading them will say where.
            return wishes.usual_delimiter
    return found if found in DELIMITERS and any(found in line for line in lines) else wishes.usual_delimiter


def _table_rows(sample: bytearray, start: int, syntax: Syntax, wishes: CsvOptions) -> list[Row]:
    """The first rows, from the top of the table on."""
    rows = first_rows(sample, start, syntax)
    if wishes.skip is not None or not rows:
        return rows
    widths = Counter(len(row.cells) for row in reversed(rows) if not row.cells[0].startswith("#"))
    width = widths.most_common(1)[0][0] if widths else len(rows[-1].cells)
    while rows and _is_comment(rows, width):
        rows = rows[1:]
    for number, row in enumerate(rows):
        if len(row.cells) == width and 2 * sum(map(bool, row.cells)) > width:
            # Rows are left out only on good evidence. Without it they are read, and a misfit is an error.
            is_set_apart = row.start > rows[number - 1].stop or has_numbers(rows[number + 1 : number + 2])
            is_header = not has_numbers([row]) and wishes.header in (None, True)
            return rows[number:] if is_set_apart and is_header and not _is_table(rows[:number], width) else rows
    return rows


def _is_table(rows: list[Row], width: int) -> bool:
    """Whether they begin like a header of their own, such as one that lacks a name for the row labels."""
    return bool(rows) and sum(map(bool, rows[0].cells)) >= max(2, width - 1) and not has_numbers(rows[:1])


def _is_comment(rows: list[Row], width: int) -> bool:
    """A header may begin with "#" too."""
    cells = rows[0].cells
    if not cells[0].startswith("#"):
        return False
    return len(cells) != width or (cells[0].startswith("# ") and len(rows) > 1 and not has_numbers(rows[1:2]))


def has_numbers(rows: list[Row]) -> bool:
    return any(_NUMBER.fullmatch(cell) for row in rows for cell in row.cells)


def _is_header(rows: list[Row], file: object) -> bool:
    cells = rows[0].cells
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    has_fractions = any(not re.fullmatch(r"\d+", cell) for cell in numbers)
    if has_fractions and numbers == cells:
        return False
    is_wordless = all(re.fullmatch(r"([-+.,;\d\s]|[eE][-+]\d)+", cell) for cell in filled)
    if has_fractions or (bool(cells[0]) if is_wordless else _is_like_data(cells, rows[1:])):
        raise InputError(
            f"{file}: the first row, {cells!r:.80}, could be a header or data; set header = true or header = false"
        )
    return True


def _is_like_data(cells: list[str], below: list[Row]) -> bool:
    """Whether the row has numbers or dates, and no cell is of another kind than all those under it."""
    columns = [[row.cells[at] for row in below if len(row.cells) == len(cells)] for at in range(len(cells))]
    for cell, column in zip(cells, columns, strict=True):
        if (kinds := set(map(_kind, column)) - {None}) and _kind(cell) not in (None, *kinds):
            return False
    figures = [(cell, column) for cell, column in zip(cells, columns, strict=True) if _kind(cell) not in (None, "text")]
    are_years = all(_YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, column)) for cell, column in figures)
    return bool(figures) and not (below and len(figures) > 1 and are_years)  # As in: country,2023,2024.


def _kind(cell: str) -> str | None:
    if cell.lower() in _NO_VALUE:
        return None
    return "number" if _NUMBER.fullmatch(cell) else "date" if _FIGURE.fullmatch(cell) else "text"
