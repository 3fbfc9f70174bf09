"""Parses JSON Lines that differ only in their values, as programs write them, twice as fast as Arrow's parser.

The first line is the pattern: fixed text, a value, fixed text, and so on. With no escapes, the quotes of every line say
where its fixed texts must be. These are checked, and what lies between them is cast, a column at a time.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.io.columns.cell_text import bounds_of, bytes_of

_PAIR = rb' *"([^"\x00-\x1f]*)" *: *(?:"([^"\x00-\x1f]*)"|([-+.\w]+)) *'
_FLAT_OBJECT = re.compile(rb"\{%s(?:,%s)*\}\r?\n" % (_PAIR, _PAIR))


class _Field(NamedTuple):
    key: str
    is_quoted: bool


def parse(text: bytes | bytearray, schema: pa.Schema, ignores_others: bool) -> pa.Table | None:
    """None unless all lines are like the first, and all values surely fit."""
    if b"\\" in text or not text.endswith(b"\n") or not (first := _FLAT_OBJECT.match(text)):
        return None
    fields, fixed = _pattern(first[0])
    keys = [field.key for field in fields]
    if len(set(keys)) < len(keys) or not (ignores_others or set(keys) <= set(schema.names)):
        return None
    if (values := _values(text, fixed)) is None:
        return None
    columns = {}
    for (key, is_quoted), texts in zip(fields, values, strict=True):
        kind = schema.field(key).type if key in schema.names else pa.string() if is_quoted else pa.float64()
        columns[key] = (texts if kind == pa.string() else None) if is_quoted else _bare_values(texts, kind)
        if columns[key] is None:
            return None
    rows = len(values[0])
    return pa.table({it.name: columns[it.name] if it.name in columns else pa.nulls(rows, it.type) for it in schema})


def _pattern(line: bytes) -> tuple[list[_Field], list[bytes]]:
    """A line's fields, and the fixed texts before, between and after their values."""
    fields, fixed, done = [], [], 0
    for pair in re.finditer(_PAIR, line):
        is_quoted = pair[2] is not None
        start, stop = pair.span(2 if is_quoted else 3)
        fields.append(_Field(pair[1].decode(), is_quoted))
        fixed.append(bytes(line[done:start]))
        done = stop
    return fields, [*fixed, bytes(line[done:])]


def _values(text: bytes | bytearray, fixed: list[bytes]) -> list[pa.Array] | None:
    """Each column as it is spelled, if every line has the fixed texts, and no quote or control character besides."""
    data, all_fixed = np.frombuffer(text, np.uint8), b"".join(fixed)
    quotes = np.flatnonzero(data == ord('"'))
    rows, spare = divmod(len(quotes), all_fixed.count(b'"'))
    if spare or len(text) >= 2**31 or np.count_nonzero(data < 32) != rows * sum(byte < 32 for byte in all_fixed):
        return None
    quotes_by_line, width, quotes_before = quotes.reshape(rows, -1), 2 * len(fixed) - 1, 0
    # The whole text as one array of strings, in which each line has `width` items.
    offsets = np.full(rows * width + 1, len(text), np.int32)
    starts = offsets[:-1].reshape(rows, width)
    for at, part in enumerate(fixed[:-1]):
        starts[:, 2 * at] = quotes_by_line[:, quotes_before] - part.index(b'"')
        starts[:, 2 * at + 1] = starts[:, 2 * at] + len(part)
        quotes_before += part.count(b'"')
    starts[:, -1] = offsets[width::width] - len(fixed[-1])
    if offsets[0] or (offsets[1:] < offsets[:-1]).any():
        return None
    items = pa.StringArray.from_buffers(rows * width, pa.py_buffer(offsets), pa.py_buffer(text))
    columns = [items.take(np.arange(at, rows * width, width)) for at in range(width)]
    are_fixed = (bytes_of(column).tobytes() == part * rows for column, part in zip(columns[::2], fixed, strict=True))
    return columns[1::2] if all(are_fixed) else None


def _bare_values(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if b"null" in bytes_of(texts).tobytes():
        texts = pc.if_else(pc.equal(texts, "null"), pa.scalar(None, pa.string()), texts)
    present = texts.drop_null()
    if not len(present):
        return pa.nulls(len(texts), kind)
    if kind == pa.bool_():
        return pc.equal(texts, "true") if not pc.is_in(present, pa.array(["true", "false"])).false_count else None
    try:
        return texts.cast(kind) if kind in (pa.int64(), pa.float64()) and _are_numbers_if_cast(present) else None
    except pa.ArrowInvalid:
        return None


def _are_numbers_if_cast(texts: pa.Array) -> bool:
    """Rules out what Arrow would cast and JSON forbids: +1, .5, 1., 1.e5, 01, 0x1, inf."""
    data, bounds = bytes_of(texts), bounds_of(texts)
    starts, stops = bounds[:-1] - bounds[0], bounds[1:] - bounds[0]
    if not (starts < stops).all() or (data.take(stops - 1) - ord("0") > 9).any():
        return False
    starts += data.take(starts) == ord("-")
    first = data.take(starts)
    after_zero = data.take(starts[(first == ord("0")) & (starts + 1 < stops)] + 1)
    is_point_alone = (data[:-1] == ord(".")) & (data[1:] - ord("0") > 9)
    return not ((first - ord("0") > 9).any() or (after_zero != ord(".")).any() or is_point_alone.any())
