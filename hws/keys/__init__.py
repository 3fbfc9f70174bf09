"""Keys: where a record has its key, which keys are equal, and their 32-bit hash.

Equal keys hash alike in every process, in a record or in a column.
A checkpoint holds each key's state at the instance that its hash chose, so no hash may ever change.
"""

from __future__ import annotations

import datetime
import decimal
import numbers
import os
import struct
import sys
from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any
from zlib import crc32

from hws import batches, nanoseconds
from hws.errors import InputError
from hws.values import Fields, pick, pick_each

if TYPE_CHECKING:
    import numpy as np

#: 2**64 divided by the golden ratio. Multiplying by it spreads neighbouring integers far apart.
_INTEGER_FACTOR = 0x9E3779B97F4A7C15
_LOW_64_BITS = (1 << 64) - 1
#: Weighs the hash of a tuple's earlier items against the next one.
_TUPLE_FACTOR = 0x01000193
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
#: A float holds every whole number of so many digits.
_FLOAT_DIGITS = 15
#: The hash of None, NaN and NaT.
_MISSING_HASH = 0
#: Marks a batch that may have more columns than it shows, all of them null. A function that gives no rows shows no
#: columns, so those that it would have added to a join are known only by the keys and expressions that name them.
OPEN = b"hws:open"

#: The types whose values `comparable` and `dict_key` return as they are, so that a hot loop can skip the call.
PLAIN = frozenset({str, int, bool, bytes, type(None), datetime.date, datetime.timedelta})


class _Nan(float):
    """NaN equals nothing, but a dict finds the very same object. This one is the same after pickling too."""

    def __reduce__(self) -> str:
        return "NAN"


NAN = _Nan("nan")


def key_of(record: Any, key: Fields | None) -> Any:
    """The record's key, as a labeled stream finds it. With no `key`, that is its first field, or all of a scalar."""
    if key is not None:
        return pick(record, key)
    if isinstance(record, dict):
        raise InputError(f"a labeled stream of dicts needs a key; the fields are {list(record)!r:.200}")
    return pick(record, 0) if _has_fields(record) else record


def keys_of(records: list[Any], key: Fields | None) -> list[Any]:
    """`key_of` for many records, and faster."""
    if key is not None:
        return pick_each(records, key)
    if set(map(type, records)) == {tuple}:
        try:
            return list(map(itemgetter(0), records))
        except IndexError:
            pass  # `key_of` says which record is empty.
    return [key_of(record, None) for record in records]


def _has_fields(record: Any) -> bool:
    if isinstance(record, tuple | list):
        return True
    if batches.is_array(record):
        return record.ndim > 0
    dtype = getattr(record, "dtype", None)
    return bool(getattr(dtype, "names", None))


def comparable(key: Any) -> Any:
    """What stands for the key in a dict or a sort, so that keys compare by value.

    Python compares times of one zone by their clocks, which show the same twice when summer time ends, and NumPy's
    scalars do not always hash as the Python values that they equal. All NaNs are one key, and NaT is None.
    """
    kind = type(key)
    if kind in PLAIN:
        return key
    if kind is float:
        return key if key == key else NAN
    if isinstance(key, tuple):
        return key if PLAIN.issuperset(map(type, key)) else tuple(map(comparable, key))
    if isinstance(key, datetime.datetime | datetime.time | datetime.timedelta):
        return _comparable_time(key)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(key, numpy.generic):
        return _comparable_scalar(key)
    if isinstance(key, numbers.Number) and key != key:
        return NAN
    return bytes(key) if kind is bytearray else batches.unmasked(key)


def equal_float(number: decimal.Decimal) -> float | None:
    """The float that a join takes a decimal to equal, if any: 0.1 for 0.10, but no rounded whole number."""
    nearest = float(number)
    return nearest if number == decimal.Decimal(repr(nearest) if abs(nearest) < 2**53 else nearest) else None


def _comparable_time(key: Any) -> Any:
    if type(key) is not datetime.datetime:
        if key != key:
            return None
        key = nanoseconds.extend(*nanoseconds.split(key))
    zone = getattr(key, "tzinfo", None)
    if zone is None or type(zone) is datetime.timezone or (offset := key.utcoffset()) is None:
        return key
    return key.replace(tzinfo=datetime.timezone(offset), fold=0)


def _comparable_scalar(key: Any) -> Any:
    if key.dtype.kind in "mM":
        return nanoseconds.from_numpy(key)
    if key.dtype.names:
        return tuple(map(comparable, key))
    return key.item() if key == key else NAN


class KeyWithOriginal:
    """Stands for a key whose comparable form has lost something that users see: a zone, or the names of fields."""

    __slots__ = ("original", "value")

    def __init__(self, original: Any) -> None:
        self.original = original
        self.value = comparable(original)

    def __eq__(self, other: object) -> bool:
        return self.value == (other.value if isinstance(other, KeyWithOriginal) else other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyWithOriginal, (self.original,)


def dict_key(key: Any) -> Any:
    """What to keep a key's state under: equal by value, as `comparable` is, but `original_key` can undo it."""
    if type(key) in PLAIN or type(key) is KeyWithOriginal:
        return key
    value = comparable(key)
    try:
        hash(value)
    except TypeError:
        raise InputError(f"{key!r:.80} cannot be a key, since it is or holds a list or a dict") from None
    return value if value is key or not _loses_detail(key) else KeyWithOriginal(key)


def original_key(key: Any) -> Any:
    """The key to send for a `dict_key`."""
    return key.original if type(key) is KeyWithOriginal else key


def _loses_detail(key: Any) -> bool:
    if type(key) is tuple:
        return any(map(_loses_detail, key))
    if isinstance(key, datetime.datetime | datetime.time):
        return key.tzinfo is not None
    return isinstance(key, tuple)


def hash_key(key: Any) -> int:
    """A labeled stream takes the key to the instance `hash_key(key) % instances`."""
    if isinstance(key, str):
        return crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, int):
        return (key * _INTEGER_FACTOR & _LOW_64_BITS) >> 32
    if isinstance(key, tuple):
        combined = len(key)
        for item in key:
            combined = hash_key(combined * _TUPLE_FACTOR + hash_key(item))
        return combined
    if isinstance(key, float):
        if key.is_integer():
            return hash_key(int(key))
        return crc32(struct.pack("<d", key)) if key == key else _MISSING_HASH
    if isinstance(key, bytes | bytearray):
        return crc32(key)
    return _MISSING_HASH if key is None else hash_key(_simplify(key))


def hash_keys(keys: list[Any]) -> list[int]:
    """`hash_key` of each key, and faster."""
    try:
        return list(map(crc32, map(str.encode, keys)))
    except (TypeError, UnicodeEncodeError):
        return [(key * _INTEGER_FACTOR & _LOW_64_BITS) >> 32 if type(key) is int else hash_key(key) for key in keys]


def is_open(batch: Any) -> bool:
    """Whether the batch has the mark `OPEN`."""
    return batches.is_table(batch) and OPEN in (batch.schema.metadata or ())


def hash_columns(batch: Any, key: int | str | Sequence[int | str]) -> np.ndarray:
    """`hash_key` of each row's key."""
    import numpy as np

    if isinstance(key, str) and is_open(batch) and key not in batch.schema.names:
        return np.full(len(batch), _MISSING_HASH, np.uint64)
    if isinstance(key, int | str):
        return hash_column(batches.raw_column(batch, key))
    return combined_hashes([hash_columns(batch, column) for column in key]) if key else np.zeros(len(batch), np.uint64)


def combined_hashes(of_items: list[np.ndarray]) -> np.ndarray:
    """The hashes of tuples."""
    import numpy as np

    combined = np.full(len(of_items[0]), len(of_items), np.uint64)
    for hashes in of_items:
        combined = _hash_integers(combined * np.uint64(_TUPLE_FACTOR) + hashes)
    return combined


def _simplify(key: Any) -> Any:
    """The number, string or tuple that stands for a key and for all that equal it."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(key, numpy.datetime64 | numpy.timedelta64):
        return None if numpy.isnat(key) else int(key.astype(f"{key.dtype.kind}8[us]").astype("i8"))
    if numpy and isinstance(key, numpy.bool_ | numpy.integer | numpy.void):
        return key.item()
    if isinstance(key, datetime.date | datetime.timedelta) and key != key:
        return None
    if isinstance(key, datetime.datetime):
        return key.replace(tzinfo=None) - _EPOCH - (key.utcoffset() or datetime.timedelta())
    if isinstance(key, datetime.date):
        return key - _EPOCH.date()
    if isinstance(key, datetime.time):
        return datetime.datetime.combine(_EPOCH, key)
    if isinstance(key, datetime.timedelta):
        return key // _MICROSECOND
    if isinstance(key, numbers.Number):
        return _simplify_number(key)
    if (uuid := sys.modules.get("uuid")) and isinstance(key, uuid.UUID):
        return key.bytes
    if isinstance(key, os.PathLike):
        return os.fspath(key)
    if batches.unmasked(key) is None:
        return None
    raise InputError(
        f"the key {key!r:.80} is of type {type(key).__name__}; "
        "keys are numbers, strings, bytes, None, dates, UUIDs, paths, and tuples of them"
    )


def _simplify_number(key: Any) -> Any:
    if key.imag:
        return (key.real, key.imag)
    try:
        numerator, denominator = key.real.as_integer_ratio()
    except (OverflowError, ValueError):
        return float(key.real)
    return numerator if denominator == 1 else numerator / denominator


def _hash_integers(values: np.ndarray) -> np.ndarray:
    import numpy as np

    hashes = np.multiply(values, np.uint64(_INTEGER_FACTOR), dtype=np.uint64, casting="unsafe")
    hashes >>= np.uint64(32)
    return hashes


def hash_column(values: Any) -> np.ndarray:
    """`hash_key` of each value in a NumPy or an Arrow column."""
    import numpy as np

    if not batches.is_array(values):
        return _hash_arrow_column(values)
    if values.ndim != 1:
        raise InputError(f"a key column must have one value in each row, not the shape {values.shape[1:]}")
    if batches.is_masked(values):
        return np.array(hash_keys(batches.values(values)), np.uint64)
    if values.dtype.kind in "mM":
        ticks = values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
        return np.where(np.isnat(values), np.uint64(_MISSING_HASH), _hash_integers(ticks))
    if values.dtype.kind in "biu":
        return _hash_integers(values)
    if values.dtype.kind == "f" and values.dtype.itemsize <= 8:
        return _hash_floats(values.astype("<f8", copy=False))
    if values.dtype.kind in "SU" and values.dtype.isnative and values.dtype.itemsize:
        units = np.ascontiguousarray(values).view(np.uint8 if values.dtype.kind == "S" else np.uint32)
        if values.dtype.kind == "S" or units.max(initial=0) < 128:
            starts = np.arange(len(values)) * (len(units) // max(1, len(values)))
            return _hash_ranges(units.astype(np.uint8, copy=False), starts, starts + np.char.str_len(values))
    return np.array(hash_keys(values.tolist()), np.uint64)


def _hash_floats(values: np.ndarray) -> np.ndarray:
    import numpy as np

    is_whole = values == np.floor(values)
    is_small = np.abs(values) < np.float64(2**63)
    hashes = _hash_integers(np.where(is_whole & is_small, values, 0).astype(np.int64))
    has_fraction = (~is_whole & ~np.isnan(values)) | np.isinf(values)
    if count := np.count_nonzero(has_fraction):
        starts = np.arange(count) * 8
        hashes[has_fraction] = _hash_ranges(values[has_fraction].view(np.uint8), starts, starts + 8)
    is_huge = is_whole & ~is_small & ~has_fraction
    hashes[is_huge] = hash_keys(values[is_huge].tolist())
    return hashes


def _hash_ranges(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    from hws.keys import crc_columns

    return crc_columns.of_ranges(data, starts, ends).astype("u8")


def _hash_arrow_column(values: Any) -> np.ndarray:
    import numpy as np
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        return np.concatenate([np.empty(0, np.uint64), *map(_hash_arrow_column, values.chunks)])
    kind, types = values.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _hash_arrow_column(values.storage)
    if types.is_dictionary(kind):
        distinct = np.append(_hash_arrow_column(values.dictionary), np.uint64(_MISSING_HASH))
        return distinct[values.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind) or types.is_floating(kind):
        return hash_column(values.to_numpy(zero_copy_only=False))
    if types.is_integer(kind) or types.is_boolean(kind):
        # NumPy would turn integers with gaps into floats, which lose digits. A missing key hashes as 0 does.
        filled = values.fill_null(pa.scalar(0).cast(kind)) if values.null_count else values
        return _hash_integers(filled.to_numpy(zero_copy_only=False))
    if types.is_string_view(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return _hash_arrow_column(values.cast(pa.large_string() if types.is_string_view(kind) else pa.large_binary()))
    is_large = types.is_large_string(kind) or types.is_large_binary(kind)
    if len(values) and (is_large or types.is_string(kind) or types.is_binary(kind)):
        _, offsets, data = values.buffers()
        ends = np.frombuffer(offsets, "i8" if is_large else "i4", values.offset + len(values) + 1)[values.offset :]
        hashes = _hash_ranges(np.frombuffer(data or b"", np.uint8), ends[:-1], ends[1:])
        if values.null_count:
            hashes[values.is_null().to_numpy(zero_copy_only=False)] = _MISSING_HASH
        return hashes
    if len(values) and types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision <= _FLOAT_DIGITS:
        # Both numbers are exact as floats, so their quotient is the float that `_simplify_number` gives.
        unscaled = np.frombuffer(values.buffers()[1], np.int64, 2 * len(values), 16 * values.offset)[::2]
        return _hash_floats(np.where(values.is_valid().to_numpy(zero_copy_only=False), unscaled / 10**kind.scale, 0))
    if types.is_decimal(kind) or types.is_time(kind):
        is_narrow = types.is_decimal(kind) and kind.bit_width < 128  # Arrow cannot encode those.
        encoded = (values.cast(pa.decimal128(38, kind.scale)) if is_narrow else values).dictionary_encode()
        distinct = np.array([*hash_keys(batches.values(encoded.dictionary)), _MISSING_HASH], np.uint64)
        return distinct[encoded.indices.fill_null(-1).to_numpy()]
    return np.array(hash_keys(list(map(_flattened, batches.values(values)))), np.uint64)


def _flattened(value: Any) -> Any:
    """A value of a nested column as tuples. Neither the order of a struct's fields counts, nor one that is null."""
    if isinstance(value, dict):
        return tuple((name, _flattened(value[name])) for name in sorted(value) if value[name] is not None)
    if batches.is_array(value):
        return _flattened(batches.rows(value))
    if hasattr(value, "months"):  # An interval. As in SQL, a month has 30 days and a day 24 hours.
        days, rest = divmod(value.nanoseconds, 86_400 * 10**9)
        return (*divmod(30 * value.months + value.days + days, 30), rest)
    return tuple(map(_flattened, value)) if isinstance(value, list | tuple) else value
