"""Has Arrow parse a block of JSON Lines, where that surely gives the table that `json.loads` would lead to.

Arrow's parser is laxer in some ways and stricter in others. Any doubt gives None, and the block is then parsed line by
line, which also finds the words for an error.
"""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.json

from hws.io.jsonl import json_alike

_LF, _CR, _OPEN, _CLOSE = b"\n\r{}"
#: Python reads the integer -0 as 0, and knows neither of the other two.
_ODD_FLOAT = re.compile(rb"-0(?![.eE\d])|-NaN|Inf(?!inity)")


def can_parse(schema: pa.Schema, ignores_others: bool) -> bool:
    """Arrow would ignore the other keys of inner objects too."""

    def is_known(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return not ignores_others and kind.num_fields > 0 and all(is_known(field.type) for field in kind)
        if pa.types.is_list(kind):
            return kind.value_type != pa.null() and is_known(kind.value_type)
        return kind in (pa.int64(), pa.float64(), pa.bool_(), pa.string(), pa.null())

    return len(schema) > 0 and all(map(is_known, schema.types))


def parse(block: bytearray, schema: pa.Schema, ignores_others: bool) -> pa.Table | None:
    """`ignores_others` admits keys that the schema lacks."""
    table = json_alike.parse(block, schema, ignores_others) or _parse_any(block, schema, ignores_others)
    arrays = (array for column in (table.columns if table else ()) for array in column.chunks)
    return table if all(_are_floats_sure(array, block) for array in arrays) else None


def _parse_any(block: bytearray, schema: pa.Schema, ignores_others: bool) -> pa.Table | None:
    # Arrow may free its input on a thread of its own, which must not need Python while that shuts down.
    buffer = pa.allocate_buffer(len(block) + 1)
    text = np.frombuffer(buffer, np.uint8)
    text[:-1], text[-1] = np.frombuffer(block, np.uint8), _LF
    if not (rows := _count_objects(text)):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(buffer),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore" if ignores_others else "error"),
        )
        table.validate(full=b"\\" in block)  # An escape may stand for half a surrogate pair.
    except pa.ArrowException:
        return None
    return table if len(table) == rows else None


def _count_objects(text: np.ndarray) -> int:
    """The lines that are not empty, or 0 unless all are in braces. No object can then span two of them."""
    ends = np.flatnonzero(text == _LF)
    starts = np.append(0, ends[:-1] + 1)
    ends -= text[ends - 1] == _CR
    starts, ends = starts[starts < ends], ends[starts < ends]
    return len(starts) if (text[starts] == _OPEN).all() and (text[ends - 1] == _CLOSE).all() else 0


def _are_floats_sure(array: pa.Array, block: bytearray) -> bool:
    if pa.types.is_struct(array.type):
        return all(_are_floats_sure(field, block) for field in array.flatten())
    if pa.types.is_list(array.type):
        return _are_floats_sure(array.flatten(), block)
    if array.type != pa.float64():
        return True
    numbers = (array.drop_null() if array.null_count else array).to_numpy()
    is_finite = np.isfinite(numbers)
    if (np.abs(numbers[is_finite]) >= 2**53).any() and re.search(rb"(?<![\d.])\d{16,}(?![.eE\d])", block):
        return False  # An integer may have been rounded.
    return (is_finite.all() and not np.signbit(numbers[numbers == 0]).any()) or not _ODD_FLOAT.search(block)
