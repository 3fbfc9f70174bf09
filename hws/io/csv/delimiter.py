"""Works out which character stands between the cells of a table, from its first lines."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from hws.io.csv.options import CsvOptions

DELIMITERS = ",;\t|"
_LINES_SEEN = 60
#: As R's write.table and numpy.savetxt write by default.
_QUOTED_NAMES = re.compile(rb'"[^"]*"( "[^"]*")+')
_FRACTIONS = re.compile(rb"(?=.*\d\.\d) *([-+]?([\d.]+(e[-+]?\d+)?|nan|inf)( +|$)){2,}", re.IGNORECASE)


def find_delimiter(sample: bytearray, options: CsvOptions) -> str:
    lines = sample.splitlines()
    if sample.startswith(b"# %ECSV"):
        return "," if re.search(rb"\n# delimiter: .?,", sample) else " "
    comment = options.syntax(",").comment_pattern
    lines = [line for line in lines if not re.match(comment, line)]
    if any(line[:1] not in b"#" for line in lines):
        lines = [line for line in lines if line[:1] != b"#"]
    lines = lines[:_LINES_SEEN]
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
