"""Works out how a delimited file was saved: its delimiter, what stands above the table, and its header.

Files and endless sources both go by these rules.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hws.errors import InputError
from hws.io.csv import formulas
from hws.io.csv.options import CsvOptions
from hws.io.csv.rows import Syntax

_ROWS_SEEN = 60
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_FIGURE = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")
_YEAR = re.compile(r"(1[7-9]|2[01])\d\d")
#: Lines that are comments whatever the table below them is like: "# text", and VCF's "##key=value".
_COMMENTS = re.compile(rb"(?:(?:# |#(?=[\r\n])|##[\w-]+[= ])[^\r\n]*[\r\n]+)*")
_NO_VALUE = ("", "na", "n/a", "nan", "null")
DELIMITERS = ",;\t|"
#: As R's write.table and numpy.savetxt write by default.
_QUOTED_NAMES = re.compile(rb'"[^"]*"( "[^"]*")+')
_FRACTIONS = re.compile(rb"(?=.*\d\.\d) *([-+]?([\d.]+(e[-+]?\d+)?|nan|inf)( +|$)){2,}", re.IGNORECASE)


class Dialect(NamedTuple):
    syntax: Syntax
    #: A name for each cell of a row. An empty one is a column that has no name.
    names: list[str]
    #: Everything before the first row of data.
    top: bytes
    has_header: bool = False
    #: Whether an apostrophe before a formula is the writer's, and no part of the text.
    has_marks: bool = False
    #: The positions at which the first row of data has numbers.
    number_columns: tuple[int, ...] = ()


class SampleRow(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def find_dialect(sample: bytearray, options: CsvOptions, file: object) -> Dialect:
    """`sample` is whole lines from the start of the file."""
    lines = sample.splitlines(keepends=True)
    start = sum(map(len, lines[: options.skip or 0]))
    delimiter = options.delimiter
    if hint := re.match(rb'"?sep=([ -~\t])"?[,;\t]*[\r\n]+', sample[start:]):  # A line that Excel obeys.
        delimiter, start = delimiter or hint[1].decode(), start + hint.end()
    syntax = options.syntax(delimiter or _find_delimiter(sample[start:], options))
    rows = _table_rows(sample, start, syntax, options)
    if not delimiter and rows and len(rows[0].cells) == 1 and not _has_row_names(sample, rows, syntax):
        syntax = options.syntax(options.usual_delimiter)
        rows = _table_rows(sample, start, syntax, options)
    if not rows:
        return Dialect(syntax, [], bytes(sample))
    first, may_have_header = rows[0], options.header in (None, True)
    if may_have_header and (commented := _header_in_comment(sample, start, rows, syntax)):
        rows, first = [commented, *rows], commented
    has_row_names = may_have_header and _has_row_names(sample, rows, syntax)
    has_header = has_row_names or options.header is True or (options.header is None and _is_header(rows, options, file))
    has_marks = formulas.apply_to(options.spreadsheet, options.usual_delimiter, has_header)
    if has_header:
        names = ["", *first.cells] if has_row_names else first.cells
        names = list(map(formulas.unmarked, names)) if has_marks else names
    elif isinstance(options.header, bool | None):
        names = [f"column{number}" for number in range(len(first.cells))]
    else:
        names = list(options.header)
    gaps = sample[first.start : first.stop].rstrip().split(syntax.delimiter.encode())[1:]
    padded = syntax.delimiter == " " or (bool(gaps) and all(gap[:1] == b" " for gap in gaps))
    data = next((row.cells for row in rows[has_header:] if len(row.cells) == len(names)), [])
    numbers = tuple(at for at, cell in enumerate(data) if cell_kind(cell) in ("number", "date"))
    top = bytes(sample[: first.stop if has_header else first.start])
    return Dialect(replace(syntax, padded=padded, width=len(names)), names, top, has_header, has_marks, numbers)


def column_names(dialect: Dialect, sample: bytearray) -> list[str]:
    """A name for each column, but for the last ones if they are there only because every row ends in a delimiter."""
    names = list(dialect.names)
    if names and not names[-1]:
        rows = [row.cells for row in first_rows(sample, len(dialect.top), dialect.syntax, len(sample))]
        while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows):
            names.pop()
    return [name or f"column{number}" for number, name in enumerate(names)]


def first_rows(sample: bytearray, start: int, syntax: Syntax, count: int = _ROWS_SEEN) -> list[SampleRow]:
    """So many rows that do not begin with "#", and those between them that may be more than comments."""
    if syntax.comment != "":
        start = end_of_comments(sample, start)
    text, is_comment, ranges = sample[start:], re.compile(syntax.comment_pattern).match, []
    for begin, end in syntax.filled_rows(text):
        if count and not is_comment(text, begin):
            ranges.append((begin, end))
            count -= text[begin] != ord("#")
    cells = syntax.cells([text[begin:end] for begin, end in ranges])
    return [SampleRow(start + begin, start + end, row) for (begin, end), row in zip(ranges, cells, strict=False)]


def end_of_comments(sample: bytearray, start: int = 0) -> int:
    comments = _COMMENTS.match(sample, start)
    return comments.end() if comments else start


def is_like_comment(first_cell: str) -> bool:
    """A value that begins with "#", such as a colour or a tag, is one word."""
    return bool(re.match(r"#($|#*\W*$|#[\w-]+=|.* )", first_cell))


def _table_rows(sample: bytearray, start: int, syntax: Syntax, options: CsvOptions) -> list[SampleRow]:
    """The first rows, from the top of the table on, without comments."""
    rows = first_rows(sample, start, syntax)
    if not rows:
        return rows
    unmarked = [row for row in rows if sample[row.start] != ord("#")]
    width = Counter(len(row.cells) for row in reversed(unmarked or rows[-1:])).most_common(1)[0][0]
    if syntax.comment is None:
        rows = list(itertools.dropwhile(lambda row: sample[row.start] == ord("#") and len(row.cells) != width, rows))
    if options.skip is not None or sample.startswith(b'""', rows[0].start) or _has_row_names(sample, rows, syntax):
        return rows
    for number, row in enumerate(rows):
        if len(row.cells) == width and 2 * sum(map(bool, row.cells)) > width:
            # Rows are left out only on good evidence. Without it they are read, and a misfit is an error.
            is_set_apart = row.start > rows[number - 1].stop or has_numbers(rows[number + 1 : number + 2])
            is_header = not has_numbers([row]) and options.header in (None, True)
            return rows[number:] if is_set_apart and is_header and not _is_table(rows[:number], width) else rows
    return rows


def _is_table(rows: list[SampleRow], width: int) -> bool:
    """Whether they begin like a header of their own, such as one that lacks a name for the row labels."""
    return bool(rows) and sum(map(bool, rows[0].cells)) >= max(2, width - 1) and not has_numbers(rows[:1])


def _header_in_comment(sample: bytearray, start: int, rows: list[SampleRow], syntax: Syntax) -> SampleRow | None:
    """The last comment, if it has a name for each value below it, as numpy.savetxt writes it."""
    above = sample[start : rows[0].start].splitlines(keepends=True)
    while above and not re.search(rb"[^-#=\s]", above[-1]):  # A rule under the names.
        above.pop()
    if syntax.comment == "" or not above or not above[-1].startswith((syntax.comment or "#").encode()):
        return None
    line, stop = above[-1], start + sum(map(len, above))
    cells = syntax.cells([line[1:].lstrip(b"# \t")])[0]
    header = SampleRow(stop - len(line), stop, cells)
    is_prose = syntax.delimiter == " " or len(cells) == 1
    if is_prose and (has_numbers([header]) or any(re.search(r"[:= ]|\.$", cell) for cell in cells)):
        return None
    has_data_below = has_numbers(rows[:1]) or any(cell.lower() == "nan" for cell in rows[0].cells)
    is_bare_list = not is_prose and b" " not in line[1:].strip()
    has_text_below = len(rows) > 1 and not has_numbers(rows[:2])
    is_header = has_data_below or (is_bare_list and has_text_below)
    return header if is_header and len(cells) == len(rows[0].cells) else None


def _has_row_names(sample: bytearray, rows: list[SampleRow], syntax: Syntax) -> bool:
    """Whether each row begins with a name that the header has no cell for, as R's write.table has it."""
    header, *below = rows
    below = list(itertools.takewhile(lambda row: len(row.cells) == len(header.cells) + 1, below))
    labels = [row.cells[0] for row in below]
    if 2 * len(below) < len(rows) or len(set(labels)) < len(labels) or not all(labels):
        return False
    if not any(row.cells[-1] for row in below):  # The rows merely end in a delimiter.
        return False
    if syntax.quote and all(sample[row.start] == ord(syntax.quote) for row in [header, *below]):
        return header.stop == below[0].start and (len(header.cells) > 1 or syntax.delimiter == " " or labels[0] == "1")
    values = [SampleRow(row.start, row.stop, row.cells[1:]) for row in below]
    if syntax.delimiter == " ":  # A value with a space in it would look the same.
        return labels[0] == "1" or all(cell_kind(cell) != "text" for cell in values[0].cells)
    if syntax.delimiter != "\t" or not all(label.isdigit() or cell_kind(label) != "number" for label in labels):
        return False
    # Words above numbers are a header below a title.
    return has_numbers(values[:1]) or (len(header.cells) > 1 and len(below) > 1 and not has_numbers(values))


def has_numbers(rows: list[SampleRow]) -> bool:
    return any(_NUMBER.fullmatch(cell) for row in rows for cell in row.cells)


def _is_header(rows: list[SampleRow], options: CsvOptions, file: object) -> bool:
    cells = rows[0].cells
    may_split_at_commas = not options.delimiter and all("," in cell for cell in cells)  # As in: 1,5;2,5.
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    has_fractions = any(not re.fullmatch(r"\d+", cell) for cell in numbers)
    if has_fractions and numbers == cells and not may_split_at_commas:
        return False
    is_wordless = all(re.fullmatch(r"([-+.,;\d\s]|[eE][-+]\d)+", cell) for cell in filled)
    if has_fractions or (bool(cells[0]) if is_wordless else _is_like_data(cells, rows[1:])):
        raise InputError(
            f"{file}: the first row, {cells!r:.80}, could be a header or data; set header = true or header = false"
        )
    return True


def _is_like_data(cells: list[str], below: list[SampleRow]) -> bool:
    """Whether the row has numbers or dates, and no cell is of another kind than all those under it."""
    columns = [[row.cells[at] for row in below if len(row.cells) == len(cells)] for at in range(len(cells))]
    for cell, column in zip(cells, columns, strict=True):
        if (kinds := set(map(cell_kind, column)) - {None}) and cell_kind(cell) not in (None, *kinds):
            return False
    figures = [
        (cell, column) for cell, column in zip(cells, columns, strict=True) if cell_kind(cell) not in (None, "text")
    ]
    are_years = all(_YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, column)) for cell, column in figures)
    return bool(figures) and not (below and len(figures) > 1 and are_years)  # As in: country,2023,2024.


def cell_kind(cell: str) -> str | None:
    if cell.lower() in _NO_VALUE:
        return None
    if _NUMBER.fullmatch(cell):
        return "number"
    return "date" if _FIGURE.fullmatch(cell) else "text"


def _find_delimiter(sample: bytearray, options: CsvOptions) -> str:
    """Which character stands between the cells, by the first lines."""
    lines = sample.splitlines()
    if sample.startswith(b"# %ECSV"):
        return "," if re.search(rb"\n# delimiter: .?,", sample) else " "
    comment = options.syntax(",").comment_pattern
    lines = [line for line in lines if not re.match(comment, line)]
    if any(line[:1] not in b"#" for line in lines):
        lines = [line for line in lines if line[:1] != b"#"]
    lines = lines[:_ROWS_SEEN]
    if _has_spaces_between(list(filter(None, lines))):
        return " "
    lines = list(itertools.dropwhile(lambda line: not _marks_in(line), lines))
    if len(lines) > 2 and not lines[1].strip():  # A title.
        lines = lines[2:]
    usual = options.usual_delimiter
    if not lines or _marks_in(lines[0]) == [usual] or (usual == "\t" and b"\t" in lines[0] + lines[-1]):
        return usual
    text = bytearray(b"\n").join(line for line in lines if line.strip())
    return max([usual, *_marks_in(text)], key=lambda delimiter: _score(delimiter, text, options))


def _marks_in(text: bytearray) -> list[str]:
    return [mark for mark in DELIMITERS if ord(mark) in text]


def _has_spaces_between(lines: list[bytearray]) -> bool:
    if not lines or _QUOTED_NAMES.fullmatch(lines[0]):
        return bool(lines)
    if len(lines) > 1 and re.fullmatch(rb'"[^"]*"', lines[0]) and re.match(rb'"[^"]*" [^ ]', lines[1]):
        return True
    rows = lines[1:] if len(lines) > 1 and len(lines[0].split()) == len(lines[1].split()) else lines
    return not _marks_in(lines[0]) and all(map(_FRACTIONS.fullmatch, rows))


def _score(delimiter: str, text: bytearray, options: CsvOptions) -> tuple[int, bool, bool, bool, int]:
    """The more rows it gives of one width, the better. Of equals, the one wins that cells are least likely to hold."""
    syntax = options.syntax(delimiter)
    widths = Counter(width for width in syntax.rows(text).widths.tolist() if width > 1)
    width, rows = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    suits_quotes = not any(syntax.quote_faults(text, syntax.quotes(text).edges))
    is_tab = delimiter == "\t" and b",\t" not in text
    rest = text.partition(b"\n")[2] or text
    has_decimal_commas = delimiter == ";" and not re.search(rb"(?<!\d),(?! )|,(?![\d ])|\d,\d+,\d", rest)
    return rows, suits_quotes, rows > 0 and is_tab, rows > 0 and has_decimal_commas, width
