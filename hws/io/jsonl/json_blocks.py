"""Has Arrow parse a block of JSON Lines, where that surely gives the table that `json.loads` would lead to.

Arrow's parser is laxer in some ways and stricter in others. Any doubt gives None, and the block is then parsed line by
line, which also finds the words for an error.
"""

from __future__ import annotations

import json
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hws.io.columns import tables
from hws.io.columns.cell_text import as_str, bounds_of, bytes_of
from hws.io.columns.json_text import DEEPEST_ROW
from hws.io.columns.records import Unfit

_LF, _CR, _OPEN, _CLOSE = b"\n\r{}"
_SPELLINGS = {pa.string(): r'"(?:[^"\\]|\\.)*"', pa.float64(): r"-?(?:\d+[.eE][-+.\deE]*|NaN|Infinity)"}
#: Python reads the integer -0 as 0, and knows neither of the other two.
_ODD_FLOAT = re.compile(rb"-0(?![.eE\d])|-NaN|Inf(?!inity)")


class BlockParser:
    """Parses blocks with the keys and the types of a plan, or of the rows that it was shown."""

    schema: pa.Schema | None = None
    _can_parse = _ignores_others = False

    def plan(self, schema: pa.Schema, keys: Mapping[str, str], given: Container[str], ignores_others: bool) -> None:
        """The types of the `given` columns are the user's. `ignores_others` admits keys that the schema lacks."""
        types = {}
        for name, kind in zip(schema.names, schema.types, strict=True):
            if name in given and kind not in (pa.float64(), pa.bool_()):
                kind = pa.int64() if pa.types.is_integer(kind) else pa.string()
            types[keys[name]] = kind
        self.schema, self._ignores_others = pa.schema(types), ignores_others
        self._can_parse = can_parse(self.schema, ignores_others)

    def learn(self, rows: list[Any]) -> None:
        if any(rows) and set(map(type, rows)) == {dict}:
            with suppress(Unfit):
                own = tables.as_table(rows).schema
                self.schema = tables.common_schema(self.schema, own) if self.schema else own
                self._can_parse = can_parse(self.schema, False)

    def parse(self, block: bytearray, defaults: Mapping[str, Any] = {}, as_cells: bool = False) -> pa.Table | None:
        """`defaults` stand where the lines have no value. With `as_cells`, each value keeps its text."""
        if not (self._can_parse and (table := parse(block, self.schema, self._ignores_others, as_cells))):
            return None
        for key, value in defaults.items():
            if value is not None and (at := table.schema.get_field_index(key)) >= 0:
                if pa.scalar(value).type != table[at].type:
                    return None
                table = table.set_column(at, key, table[at].fill_null(value))
        return table


def can_parse(schema: pa.Schema, ignores_others: bool) -> bool:
    """Arrow would ignore the other keys of inner objects too."""

    def is_known(kind: pa.DataType, depth: int = 1) -> bool:
        if pa.types.is_struct(kind) or pa.types.is_list(kind):
            inner = [kind.field(number).type for number in range(kind.num_fields)]
            is_sound = inner != [pa.null()] if pa.types.is_list(kind) else bool(inner) and not ignores_others
            return is_sound and depth < DEEPEST_ROW and all(is_known(it, depth + 1) for it in inner)
        return kind in (pa.int64(), pa.float64(), pa.bool_(), pa.string(), pa.null())

    return len(schema) > 0 and all(map(is_known, schema.types))


def _is_as_spelt(block: bytearray, schema: pa.Schema) -> bool:
    """For lines that fit the schema: whether no float is an integer there, and inner objects have all keys in order."""

    def pair(field: pa.Field) -> str:
        spellings = {json.dumps(field.name, ensure_ascii=it).encode() for it in (True, False)}
        key = "|".join("".join(f"\\x{byte:02x}" for byte in spelling) for spelling in sorted(spellings))
        return rf"\s*(?:{key})\s*:{value(field.type)}"

    def value(kind: pa.DataType) -> str:
        if pa.types.is_struct(kind):
            own = r"\{" + "".join(map(pair, kind)) + r"\}"
        elif pa.types.is_list(kind):
            own = rf"\[(?:{value(kind.value_type)})*\s*\]"
        else:
            own = _SPELLINGS.get(kind, r"-?\w+")
        return rf"\s*(?:null|{own})\s*,?"

    bounds = pa.py_buffer(np.array([0, len(block)], np.int64))
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, bounds, pa.py_buffer(block)])
    with suppress(pa.ArrowInvalid):  # The pattern is too large.
        lines = r"^(?:\s*\{(?:" + "|".join(map(pair, schema)) + r")*\s*\})*\s*$"
        return bool(pc.match_substring_regex(text, lines).true_count)
    return False


def parse(block: bytearray, schema: pa.Schema, ignores_others: bool, as_cells: bool = False) -> pa.Table | None:
    table = parse_alike(block, schema, ignores_others, as_cells)
    if table is None and (table := _parse_any(block, schema, ignores_others)):
        table = None if as_cells and not _is_as_spelt(block, schema) else table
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


# The rest parses lines that differ only in their values, as programs write them, twice as fast as Arrow does.
#
# The first line is the pattern: fixed text, a value, fixed text, and so on. With no escapes, the quotes of every line
# say where its fixed texts must be. These are checked, and what lies between them is cast, a column at a time.

_PAIR = rb' *"([^"\x00-\x1f]*)" *: *(?:"([^"\x00-\x1f]*)"|([-+.\w]+)) *'
_FLAT_OBJECT = re.compile(rb"\{%s(?:,%s)*\}\r?\n" % (_PAIR, _PAIR))


def parse_alike(text: bytearray, schema: pa.Schema, ignores_others: bool, as_cells: bool = False) -> pa.Table | None:
    """None unless all lines are like the first, and all values surely fit."""
    if b"\\" in text or not text.endswith(b"\n") or not (first := _FLAT_OBJECT.match(text)):
        return None
    if 4 * len(text) // first.end() < first[0].count(b'":'):  # Each column costs more than so few lines can save.
        return None
    pairs = list(re.finditer(_PAIR, line := bytes(first[0])))
    keys, borders = (
        [pair[1].decode() for pair in pairs],
        [0, *(at for it in pairs for at in it.span(it.lastindex or 0))],
    )
    # The fixed texts before, between and after the values.
    fixed = [line[start:stop] for start, stop in zip(borders[::2], [*borders[1::2], None], strict=True)]
    kinds = dict(zip(schema.names, schema.types, strict=True))
    if len(set(keys)) < len(keys) or not (ignores_others or set(keys) <= kinds.keys()):
        return None
    if (values := _values(text, fixed)) is None:
        return None
    columns = {}
    for key, pair, texts in zip(keys, pairs, values, strict=True):
        is_quoted = pair[2] is not None
        kind = kinds.get(key, pa.string() if is_quoted else pa.float64())
        column = (texts if kind == pa.string() else None) if is_quoted else _bare_values(texts, kind)
        if column is None:
            return None
        if as_cells and kind == pa.float64():
            points = np.count_nonzero(bytes_of(texts) == ord("."))
            if points + column.null_count < len(texts):  # No type of number holds both 1 and 2.0, so text must.
                integers = pc.replace_substring_regex(texts, "^-0$", "0")
                column = pc.if_else(pc.match_substring_regex(texts, "^-?[0-9]+$"), integers, as_str(column))
        columns[key] = column
    rows = len(values[0])
    return pa.table({it.name: columns[it.name] if it.name in columns else pa.nulls(rows, it.type) for it in schema})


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
    for at, part in enumerate(fixed):
        at_any_byte = np.ndarray(len(text) - len(part) + 1, f"V{len(part)}", text, strides=(1,))
        if at_any_byte[starts[:, 2 * at]].tobytes() != part * rows:
            return None
    items = pa.StringArray.from_buffers(rows * width, pa.py_buffer(offsets), pa.py_buffer(text))
    return [items.take(np.arange(at, rows * width, width)) for at in range(1, width, 2)]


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
