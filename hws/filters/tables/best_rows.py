"""Narrows a batch down to the rows that may be among a `TopK`'s best, so that only those need become records."""

from __future__ import annotations

from typing import Any

import numpy as np

from hws import batches
from hws.values import Fields, listed


def best_rows(batch: Any, key: Fields | None, k: int, smallest: bool, bar: Any) -> Any:
    """`bar` is the k-th best score so far, or None."""
    is_array = batches.is_array(batch)
    width = len(batches.column_names(batch)) or (batch.shape[1] if batch.ndim > 1 else 1)
    if key is None and not is_array and not batches.row_form(batch):
        return batch  # Dicts have no order, which is for the filter to say.
    scores = [batches.raw_column(batch, field) for field in (range(width) if key is None else listed(key))]
    if not all(map(_has_order, scores)):
        return batch
    rows = np.flatnonzero(np.logical_and.reduce([_is_present(column) for column in scores]))
    rows = _not_worse(scores[0], rows, bar[0] if isinstance(bar, tuple) else bar, smallest)
    # Among equal scores, the smaller record wins.
    criteria = [(column, smallest) for column in scores]
    for column in (batches.raw_column(batch, at) for at in range(width)):
        if not (_is_number_or_text(column) and _is_present(column).all()):
            break
        criteria.append((column, True))
    chosen = []
    for column, is_ascending in criteria:
        if len(rows) <= k:
            break
        values = _as_numbers(column, rows)
        place = k - 1 if is_ascending else -k
        kth = np.partition(values, place)[place]
        chosen.append(rows[values < kth if is_ascending else values > kth])
        rows, k = rows[values == kth], k - len(chosen[-1])
    are_alike = len(criteria) == len(scores) + width
    return batches.take(batch, np.concatenate([*chosen, rows[:k] if are_alike else rows]))


def _not_worse(column: Any, rows: np.ndarray, bar: Any, smallest: bool) -> np.ndarray:
    if type(bar) not in (int, float) or abs(bar) >= 2**53 or _kind(column) not in "iuf":
        return rows
    values = _as_numbers(column, rows).astype(np.float64)
    return rows[values <= bar if smallest else values >= bar]


def _kind(column: Any) -> str:
    """As NumPy's kinds, with "D" for decimals and "?" for all that has no order here."""
    if batches.is_array(column):
        return column.dtype.kind if column.ndim == 1 and type(column) is np.ndarray else "?"
    import pyarrow as pa

    types = pa.types
    kinds = {
        types.is_integer: "i",
        types.is_float32: "f",
        types.is_float64: "f",
        types.is_boolean: "b",
        types.is_string: "U",
        types.is_large_string: "U",
        types.is_timestamp: "M",
        types.is_date: "M",
        types.is_duration: "m",
        types.is_decimal: "D",
    }
    return next((kind for test, kind in kinds.items() if test(column.type)), "?")


def _has_order(column: Any) -> bool:
    return _kind(column) in "biufUmMD"


def _is_number_or_text(column: Any) -> bool:
    return _kind(column) in "biufU"


def _is_present(column: Any) -> np.ndarray:
    if batches.is_array(column):
        return column == column
    return ~column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def _as_numbers(column: Any, rows: np.ndarray) -> np.ndarray:
    """An array in the order of these rows' values."""
    if batches.is_array(column):
        return np.unique(column[rows], return_inverse=True)[1] if column.dtype.kind == "U" else column[rows]
    import pyarrow.compute as pc

    values = column.take(rows)
    return (pc.rank(values, tiebreaker="dense") if _kind(column) in "UD" else values).to_numpy(zero_copy_only=False)
