"""Columns of text as the lines of a CSV file, with the quotes and marks that the writer gives to single rows."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.columns.cell_text import bounds_of, bytes_of, may_begin_with
from hws.io.csv import formulas

#: A formula begins with a mark, a sign or white space. The last four bytes begin Unicode's other spaces.
_FORMULA_STARTS = b"'-+=@" + bytes(range(33)) + b"\xc2\xe1\xe2\xe3"


def marked(texts: pa.Array) -> tuple[pa.Array, str | None]:
    """The cells, and the first value that got a mark."""
    is_suspect = may_begin_with(texts, _FORMULA_STARTS)
    if not is_suspect.any():
        return texts, None
    suspects = texts.filter(is_suspect).dictionary_encode()
    values = suspects.dictionary.to_pylist()
    cells = list(map(formulas.marked, values))
    if cells == values:
        return texts, None
    example = next(value for value, cell in zip(values, cells, strict=True) if cell != value)
    return pc.replace_with_mask(texts, pa.array(is_suspect), pa.array(cells).take(suspects.indices)), example


def quoted(texts: pa.Array, delimiter: str) -> pa.Array:
    data, specials = bytes_of(texts).tobytes(), f'"\r\n{delimiter}'
    if not any(ord(special) in data for special in specials):
        return texts
    doubled = pc.replace_substring(texts, '"', '""') if b'"' in data else texts
    needs_quotes = pc.match_substring_regex(texts, _any_of(specials))
    return pc.if_else(needs_quotes, pc.binary_join_element_wise('"', doubled, '"', ""), texts)


def lines(cells: list[pa.Array], delimiter: str, header: str | None) -> np.ndarray:
    """The bytes of the rows. One that would look blank, like a comment or like `header` gets a quote."""
    # The last delimiter keeps a place for the line's end.
    rows = pc.binary_join_element_wise(*cells, "", delimiter, null_handling="replace")
    is_suspect = may_begin_with(rows, f"# \t{delimiter}".encode() + (header or "").encode()[:1])
    if is_suspect.any():
        suspects = rows.filter(is_suspect)
        misleads = pc.match_substring_regex(suspects, "^#|^" + _any_of(f" \t{delimiter}") + "*$")
        if header is not None:
            misleads = pc.or_(misleads, pc.equal(suspects, header + delimiter))
        if misleads.true_count:
            is_suspect[is_suspect] = misleads.to_numpy(zero_copy_only=False)
            first_cell = re.compile(f'^(?!")[^{re.escape(delimiter)}]*')
            mended = [first_cell.sub(r'"\g<0>"', row, 1) for row in suspects.filter(misleads).to_pylist()]
            rows = pc.replace_with_mask(rows, pa.array(is_suspect), pa.array(mended, pa.string()))
    data, bounds = bytes_of(rows), bounds_of(rows)
    data[bounds[1:] - bounds[0] - 1] = ord("\n")
    return data


def _any_of(characters: str) -> str:
    return "[" + "".join(f"\\x{ord(character):02x}" for character in characters) + "]"
