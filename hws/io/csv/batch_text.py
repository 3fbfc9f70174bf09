"""Columns of text as the lines of a CSV file, with the quotes and marks that the writer gives to single rows."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.columns import cell_text, records
from hws.io.columns.cell_text import bounds_of, bytes_of, may_begin_with, text

#: A formula begins with a mark, a sign or white space. The last four bytes begin Unicode's other spaces.
_FORMULA_STARTS = b"'-+=@" + bytes(range(33)) + b"\xc2\xe1\xe2\xe3"


def cells(column: Any, delimiter: str, marks_formulas: bool, one_by_one: Callable[[list[Any]], list[Any]]) -> pa.Array:
    """`one_by_one` makes cells of Python's values: of those that Arrow cannot spell, and of what may be formulas."""
    values = cell_text.as_arrow(column)
    if values is not None and values.type == pa.string():
        texts = values
        if marks_formulas and (is_suspect := may_begin_with(texts, _FORMULA_STARTS)).any():
            suspects = texts.filter(is_suspect).dictionary_encode()
            marked = pa.array(one_by_one(suspects.dictionary.to_pylist()), pa.string())
            if marked != suspects.dictionary:
                texts = pc.replace_with_mask(texts, pa.array(is_suspect), marked.take(suspects.indices))
    elif values is not None and values.type.num_fields and (texts := cell_text.as_json(values)) is not None:
        texts = pc.if_else(values.is_valid(), texts, None)
    elif values is None or (texts := cell_text.as_str(values)) is None:
        texts = pa.array([it if it is None else str(it) for it in one_by_one(records.as_list(column))], pa.string())
    elif delimiter in ",;|\t":  # No number or time holds one of these.
        return texts
    return _quoted(texts, delimiter)


def _quoted(texts: pa.Array, delimiter: str) -> pa.Array:
    data, specials = bytes_of(texts).tobytes(), f'"\r\n{delimiter}'
    if not any(ord(special) in data for special in specials):
        return texts
    doubled = pc.replace_substring(texts, '"', '""') if b'"' in data else texts
    needs_quotes = pc.match_substring_regex(texts, _any_of(specials))
    return pc.if_else(needs_quotes, cell_text.joined('"', doubled, '"'), texts)


def lines(cells: list[pa.Array], delimiter: str, header: str | None) -> np.ndarray:
    """The bytes of the rows. One that would look blank, like a comment or like `header` gets a quote."""
    # The last delimiter keeps a place for the line's end.
    rows = pc.binary_join_element_wise(*cells, text(""), text(delimiter), null_handling="replace")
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
