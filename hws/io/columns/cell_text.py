"""Whole Arrow columns as text, exactly as Python spells each of their values.

A function gives None for a column that Arrow cannot spell so. Its values then go through Python one by one.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import batches
from hws.batches import arrow_layouts
from hws.io.columns import records
from hws.io.columns.json_text import to_json

#: Rows are turned into text in runs of about this size, which stay in the cache and far below Arrow's 2 GiB.
_RUN_BYTES = 1 << 20
#: The days from 1970 to the first and past the last of Python's dates.
_FIRST_DAY, _END_DAY = -719162, 2932897
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6}
_JSON_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def runs(batch: Any) -> Iterator[Any]:
    """A NumPy batch or an Arrow one, in slices whose columns are plain arrays."""
    run_bytes = _RUN_BYTES * records.widening(len(batches.column_names(batch)))
    for part in batch.to_batches() if isinstance(batch, pa.Table) else [batch]:
        step = max(1, len(part) // (1 + part.nbytes // run_bytes) + 1)
        yield from (part[start : start + step] for start in range(0, len(part), step))


def text(value: str) -> pa.Scalar:
    """For a kernel. To infer the type by itself, pyarrow would each time look for libraries that may be missing."""
    return pa.scalar(value, pa.string())


def joined(*parts: Any) -> pa.Array:
    """Each is a column, or one text for all rows."""
    return pc.binary_join_element_wise(*(text(it) if isinstance(it, str) else it for it in parts), text(""))


def as_arrow(column: Any) -> pa.Array | None:
    """With all kinds of text as `string`."""
    if isinstance(column, np.ndarray):
        is_plain = column.ndim == 1 and column.dtype.isnative and (column.dtype.kind in "biu" or column.dtype == float)
        return pa.array(column) if is_plain and not hasattr(column, "mask") else None
    if not isinstance(column, pa.Array):
        return None
    column = arrow_layouts.decoded(column)
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.null()) else column


def as_str(values: pa.Array) -> pa.Array | None:
    """What `str` gives for numbers, booleans and times. Nulls stay null."""
    kind = values.type
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and 0 <= kind.scale <= 6):
        return values.cast(pa.string())
    if kind in (pa.float64(), pa.float32()):
        return _floats(values, repr)
    if pa.types.is_boolean(kind):
        return pc.if_else(values, text("True"), text("False"))
    if pa.types.is_date32(kind):
        return values.cast(pa.string()) if _are_within(values.view(pa.int32()), _FIRST_DAY, _END_DAY) else None
    if pa.types.is_timestamp(kind) and kind.unit != "ns" and kind.tz in (None, "UTC", "+00:00"):
        return _timestamps(values)
    return None


def as_json(values: pa.Array) -> pa.Array | None:
    """What `to_json` gives."""
    texts, quote = _inner_json(values := as_arrow(values))
    if texts is not None and quote:
        texts = joined(quote, texts, quote)
    return texts if texts is None or not values.null_count else pc.if_else(values.is_valid(), texts, text("null"))


def json_objects(columns: dict[str, Any], end: str = "", is_inner: bool = False) -> pa.Array | None:
    """A column that Arrow cannot spell goes through Python, unless it lies inside another."""
    parts, between = [], "{"
    for name, column in columns.items():
        values: pa.Array = as_arrow(column)
        # Quotes that every value has are part of the text between values, which saves a copy.
        texts, quote = (as_json(values), "") if values.null_count else _inner_json(values)
        if texts is None and is_inner:
            return None
        if texts is None:
            texts, quote = pa.array(map(to_json, records.as_list(column)), pa.string()), ""
        parts += [f"{between}{to_json(name)}: {quote}", texts]
        between = f"{quote}, "
    return joined(*parts, between.removesuffix(", ") + "}" + end)


def _inner_json(values: pa.Array) -> tuple[pa.Array | None, str]:
    """The text of each value that is not null, and the quote that belongs around it."""
    kind = values.type
    if pa.types.is_string(kind):
        return _escaped(values), '"'
    if kind in (pa.float64(), pa.float32()):
        return _floats(values, json.dumps), ""
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or (pa.types.is_decimal(kind) and not kind.scale):
        return values.cast(pa.string()), ""
    if pa.types.is_struct(kind) or arrow_layouts.is_list(kind):
        return _structs(values) if pa.types.is_struct(kind) else _lists(values), ""
    if (texts := as_str(values)) is not None and pa.types.is_timestamp(kind):
        texts = pc.replace_substring(texts, " ", "T")
    return texts, '"'


def bytes_of(texts: pa.Array) -> np.ndarray:
    """All the values end to end, with no copy."""
    bounds = bounds_of(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def bounds_of(texts: pa.Array) -> np.ndarray:
    if not len(texts):
        return np.zeros(1, np.int32)
    return np.frombuffer(texts.buffers()[1], np.int32, texts.offset + len(texts) + 1)[texts.offset :]


def may_begin_with(texts: pa.Array, first_bytes: bytes) -> np.ndarray:
    """True for each value that begins with one of the bytes, and for some of the empty ones."""
    data, bounds = bytes_of(texts), bounds_of(texts)
    if not len(data):
        return np.zeros(len(texts), bool)
    is_listed = np.zeros(256, bool)
    is_listed[list(first_bytes)] = True
    return is_listed.take(data.take(bounds[:-1] - bounds[0], mode="clip"))


def _floats(values: pa.Array, spell: Callable[[float], str]) -> pa.Array:
    """Arrow finds the same digits, but leaves ".0" out, and has other limits and another form for small exponents."""
    values = values.cast(pa.float64())
    numbers = (values.fill_null(0.5) if values.null_count else values).to_numpy()
    sizes = np.abs(numbers)
    texts = values.cast(pa.string())
    with np.errstate(invalid="ignore"):
        is_whole = (numbers == np.floor(numbers)) & (sizes < 1e16)
    is_odd = ((sizes >= 1e-9) & (sizes < 1e-4)) | ((sizes >= 1e10) & (sizes < 1e16) & ~is_whole) | ~np.isfinite(sizes)
    if is_whole.any():
        is_odd |= (sizes == 0) & np.signbit(numbers)
        wholes = pa.array(numbers[is_whole].astype(np.int64)).cast(pa.string())
        texts = pc.replace_with_mask(texts, pa.array(is_whole), joined(wholes, ".0"))
    if is_odd.any():
        spelt = pa.array(map(spell, numbers[is_odd].tolist()), pa.string())
        texts = pc.replace_with_mask(texts, pa.array(is_odd), spelt)
    return texts


def _are_within(numbers: pa.Array, first: int, end: int) -> bool:
    least, greatest = pc.min_max(numbers).as_py().values()
    return least is None or (first <= least and greatest < end)


def _timestamps(values: pa.Array) -> pa.Array | None:
    ticks, day = values.view(pa.int64()), 86400 * _TICKS_A_SECOND[values.type.unit]
    if not _are_within(ticks, _FIRST_DAY * day, _END_DAY * day):
        return None
    texts = ticks.view(pa.timestamp(values.type.unit)).cast(pa.timestamp("us")).cast(pa.string())
    texts = pc.replace_substring(texts, ".000000", "")
    return joined(texts, "+00:00") if values.type.tz else texts


def _escaped(texts: pa.Array) -> pa.Array | None:
    data = bytes_of(texts)
    present = set(np.flatnonzero(np.bincount(data[(data < 32) | (data == ord('"')) | (data == ord("\\"))])).tolist())
    if not present <= set(map(ord, _JSON_ESCAPES)):
        return None
    for character, escape in _JSON_ESCAPES.items():
        if ord(character) in present:
            texts = pc.replace_substring(texts, character, escape)
    return texts


def _structs(values: pa.Array) -> pa.Array | None:
    fields = dict(zip((field.name for field in values.type), values.flatten(), strict=True))
    return json_objects(fields, is_inner=True) if 0 < len(fields) == values.type.num_fields else None


def _lists(values: pa.Array) -> pa.Array | None:
    if (items := as_json(values.flatten())) is None:
        return None
    lists = pa.ListArray.from_arrays(arrow_layouts.offsets(values), items)
    return joined("[", pc.binary_join(lists, text(", ")), "]")
