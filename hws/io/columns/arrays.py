"""Records and batches as NumPy columns. A value keeps its meaning, in a wider type if need be, or is refused."""

from __future__ import annotations

import datetime
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hws import batches, nanoseconds
from hws.io.columns import records
from hws.io.columns.records import Unfit

Columns = dict[str, np.ndarray]

_NUMBERS = (int, float, complex, np.number, np.bool_, type(None))


def fields(array: np.ndarray, plain_name: str) -> Columns:
    return {name: array[name] for name in array.dtype.names} if array.dtype.names else {plain_name: array}


def record_type(types: dict[str, np.dtype]) -> np.dtype:
    """From a list of pairs, NumPy would rename the field "" to "f0"."""
    return np.dtype({"names": list(types), "formats": list(types.values())})


def row_type(item: np.dtype, shape: tuple[int, ...]) -> np.dtype:
    """The items may be arrays themselves."""
    return np.dtype((item.base, shape + item.shape))


def ragged_item(dtype: np.dtype) -> np.dtype | None:
    """For h5py's type of arrays that differ in length, the type of their items."""
    item = dtype.base.metadata.get("vlen") if dtype.base.metadata else None
    return None if item is None or item is str or item is bytes else np.dtype(item)


def structured(columns: Columns, ndim: int = 1) -> np.ndarray:
    dtype = record_type({name: row_type(values.dtype, values.shape[ndim:]) for name, values in columns.items()})
    library: Any = np.ma if any(map(batches.is_masked, columns.values())) else np
    array = library.empty(next(iter(columns.values())).shape[:ndim], dtype)
    for name, values in columns.items():
        array[name] = values
    return array


def with_fields(array: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return structured({name: change(array[name]) for name in array.dtype.names or ()}, array.ndim)


def with_item_types(dtype: np.dtype, change: Callable[[np.dtype], np.dtype]) -> np.dtype:
    """With `change` applied to each type in it that has neither fields nor a shape."""
    if dtype.names:
        return record_type({name: with_item_types(dtype[name], change) for name in dtype.names})
    return row_type(with_item_types(dtype.base, change), dtype.shape) if dtype.shape else change(dtype)


def grown(chunk: Sequence[int], shape: Sequence[int], most: int) -> tuple[int, ...]:
    """The shape of as many whole chunks as have about `most` values, taken along the last dimensions first."""
    shape = [max(1, size) for size in shape]
    block = [max(1, length) for length in map(min, chunk, shape)]
    for dim in reversed(range(len(block))):
        block[dim] = min(shape[dim], block[dim] * max(1, most // math.prod(block)))
    return tuple(block)


def boxes(shape: Sequence[int], lengths: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """An array of this shape, cut into boxes of these lengths, in order."""
    axes = zip(shape, lengths, strict=True)
    return itertools.product(*([slice(at, min(at + n, size)) for at in range(0, size, n)] for size, n in axes))


def common_type(first: np.dtype, second: np.dtype) -> np.dtype:
    """NumPy's promotion, short of turning numbers into text. `cast` checks that the values fit."""
    if str(ragged_item(first)) != str(ragged_item(second)):  # NumPy compares objects' types without this.
        raise Unfit("variable-length arrays go only with others of their type")
    if first == second and not (first.names and first.hasobject):
        return first
    if first.names and set(first.names) == set(second.names or ()):
        return record_type({name: _common_field(name, first, second) for name in first.names})
    if first.names or second.names:
        raise Unfit(f"the columns {list(second.names or ())} do not go with {list(first.names or ())}")
    if first.shape != second.shape:
        raise Unfit(f"values of shape {second.shape} do not go with those of shape {first.shape}")
    kinds = {first.base.kind, second.base.kind}
    if not any(kinds <= set(family) for family in ("biufc", "UO", "S", "M", "m")):
        raise Unfit(f"values of type {_type_name(second)} do not go with those of type {_type_name(first)}")
    return np.dtype((np.promote_types(first.base, second.base), first.shape))


def _common_field(name: str, first: np.dtype, second: np.dtype) -> np.dtype:
    try:
        return common_type(first[name], second[name])
    except Unfit as error:
        raise Unfit(f'column "{name}": {error}') from None


def _type_name(dtype: np.dtype) -> str:
    return "text" if dtype.kind in "UO" else str(dtype)


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """To a type that `common_type` gave."""
    if array.dtype == dtype:
        return array
    if dtype.names:
        result = np.empty(array.shape, dtype)
        for name in dtype.names:
            result[name] = cast(array[name], dtype[name].base)
        return result
    result = array.astype(dtype)
    if array.dtype.kind in "iu" and dtype.kind in "fc":
        large = np.abs(result) >= 2**53
        _check_exact(array[large].tolist(), result[large].tolist())
    elif dtype.kind in "Mm" and not np.array_equal(result.astype(array.dtype), array, equal_nan=True):
        raise Unfit(f"some times do not fit in {dtype}, which other rows need")
    return result


def _check_exact(values: Sequence[Any], stored: list[Any]) -> None:
    for value, kept in zip(values, stored, strict=True):
        if isinstance(value, int | np.integer) and int(value) != kept:
            raise Unfit(f"{value} would be rounded, since other values beside it need a floating-point type")


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    if any(map(batches.is_masked, parts)):
        return np.ma.array(join(list(map(np.asarray, parts))), mask=join(list(map(np.ma.getmaskarray, parts))))
    dtype = parts[0].dtype
    for part in parts:
        if part.shape[1:] != parts[0].shape[1:]:
            raise Unfit(f"rows of shape {part.shape[1:]} do not go with those of shape {parts[0].shape[1:]}")
        dtype = common_type(dtype, part.dtype)
    return np.concatenate([cast(part, dtype) for part in parts], dtype=dtype)


def _without_mask(array: Any) -> np.ndarray:
    """What is masked becomes NaN or NaT, as None does, so masked integers and booleans become floats."""
    if not batches.is_masked(array):
        records.refuse_loss(array)
        return np.asarray(array)
    data, is_missing = np.asarray(array), np.ma.getmaskarray(array)
    if data.dtype.names:
        return with_fields(array, _without_mask)
    if not is_missing.any():
        return data
    if data.dtype.kind not in "biufcmM":
        raise Unfit(f"masked {_type_name(data.dtype)} values do not fit in an array; call filled(), or write Parquet")
    result = np.full(
        data.shape, "NaT" if data.dtype.kind in "mM" else np.nan, float if data.dtype.kind in "biu" else data.dtype
    )
    result[~is_missing] = cast(data[~is_missing], result.dtype)
    return result


def as_array(values: list[Any]) -> np.ndarray:
    """One row for each value. Text becomes str objects, and a missing number NaN."""
    values = batches.each_unmasked(values)
    kinds = set(map(type, values))

    def all_are(*wanted: type) -> bool:
        return all(issubclass(kind, wanted) for kind in kinds)

    if all_are(*_NUMBERS):
        return _numbers(values, kinds)
    if all_are(str):
        return np.array(list(map(str.__str__, values)), object)
    if all_are(bytes):
        if any(value.endswith(b"\0") for value in values):
            raise Unfit("bytes that end in NUL would lose it; send them as a uint8 array")
        return np.array(values)
    if all_are(list, tuple):
        if len(widths := set(map(len, values))) > 1:
            raise Unfit(f"rows of {min(widths)} and of {max(widths)} items do not fit in one array")
        items = as_array(list(itertools.chain.from_iterable(values)))
        return items.reshape(len(values), len(values[0]), *items.shape[1:])
    if all_are(np.ndarray, np.generic, list, tuple):
        return join([as_array([v]) if isinstance(v, list | tuple) else _without_mask(v)[None] for v in values])
    if all_are(np.datetime64, type(None)) or all_are(np.timedelta64, type(None)):
        missing = np.array("NaT", next(value for value in values if value is not None).dtype)
        return as_array([missing if value is None else value for value in values])
    if any(getattr(value, "nanosecond", 0) for value in values) and all_are(datetime.datetime, type(None)):
        return _exact_times(values, "M8[us]")
    if all_are(datetime.timedelta, nanoseconds.Timedelta, type(None)):
        return _exact_times(values, "m8[us]")
    if all_are(datetime.date, type(None)):
        return np.array(list(map(_in_utc, values)), "M8[D]" if kinds <= {datetime.date, type(None)} else "M8[us]")
    names = " and ".join(sorted(kind.__name__.replace("NoneType", "missing") for kind in kinds))
    raise Unfit(f"{names} values do not fit in one array")


def _numbers(values: Sequence[Any], kinds: set[type]) -> np.ndarray:
    array = np.array([np.nan if value is None else value for value in values] if type(None) in kinds else values)
    if array.dtype.kind == "O":
        raise Unfit(f"{max(filter(None, values), key=abs)} does not fit in 64 bits")
    if array.dtype.kind in "fc" and any(issubclass(kind, int | np.integer) for kind in kinds):
        if kinds == {int} and min(values) >= 0:
            return np.array(values, np.uint64)
        _check_exact(values, array.tolist())
    return array


def _exact_times(values: Sequence[Any], dtype: str) -> np.ndarray:
    return join([np.array(["NaT"], dtype) if v is None else nanoseconds.to_numpy(v)[None] for v in values])


def _in_utc(time: Any) -> Any:
    return time.astimezone(datetime.timezone.utc).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time


def from_rows(rows: Any, names: Sequence[str] | None) -> np.ndarray:
    """A structured array if the rows have columns, or else a plain one. Tuples of numbers are rows of a plain array."""
    if not names and not records.has_names(rows) and not batches.is_table(rows):
        is_tuple = isinstance(rows, list) and isinstance(rows[0], tuple)
        if not is_tuple or all(isinstance(item, _NUMBERS) for item in rows[0]):
            return _column("", rows)
    return structured({name: _column(name, values) for name, values in records.columns_of(rows, names).items()})


def _column(name: str, values: Any) -> np.ndarray:
    try:
        if isinstance(values, list):
            return as_array(values)
        array = _without_mask(values) if batches.is_array(values) else _from_arrow(values)
        if array.dtype.kind == "O" and array.size and ragged_item(array.dtype) is None:
            items = as_array(array.ravel().tolist())
            return items.reshape(array.shape + items.shape[1:])
        return array
    except Unfit as error:
        raise Unfit(f'column "{name}": {error}' if name else str(error)) from None


def _from_arrow(values: Any) -> np.ndarray:
    import pyarrow as pa

    from hws.batches import arrow_layouts

    values = arrow_layouts.plain(values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_fixed_size_list(values.type) and not values.null_count:
        items = _from_arrow(values.flatten())
        return items.reshape(len(values), values.type.list_size, *items.shape[1:])
    if pa.types.is_decimal(values.type) and not values.type.scale:  # Such as SQL's sum of integers.
        return as_array([None if value is None else int(value) for value in values.to_pylist()])
    lacks_integers = values.null_count and pa.types.is_integer(values.type)
    if lacks_integers or pa.types.is_nested(values.type) or pa.types.is_dictionary(values.type):
        return as_array(batches.values(values))
    return values.to_numpy(zero_copy_only=False)
