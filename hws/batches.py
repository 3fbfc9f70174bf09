"""Batches, which are NumPy arrays or Arrow record batches, seen as rows and as columns."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hws.errors import InputError, suggest

if TYPE_CHECKING:
    import numpy as np


@dataclass(slots=True)
class Batch:
    """Yielded by `generate()` to hand over a batch, as opposed to one record that is an array."""

    data: Any


@dataclass(slots=True)
class Records:
    """Yielded by `generate()` to hand over many records in one step. The list is given away."""

    items: list[Any]


@dataclass(slots=True)
class Wait:
    """Yielded by `generate()` when it has nothing for now. The rank does other work, or sleeps, meanwhile."""

    seconds: float = 0.002


def is_array(value: object) -> bool:
    """Like `is_table`, this imports nothing: no value can be of a library that is not loaded."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def is_table(value: object) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(value, pyarrow.RecordBatch | pyarrow.Table)


def pieces(batch: Any) -> list[Any]:
    """What `send_batch` sends: the batch itself, or the record batches of an Arrow table."""
    if is_table(batch):
        return batch.to_batches() if hasattr(batch, "to_batches") else [batch]
    if is_array(batch) and batch.ndim:
        return [batch]
    raise InputError(f"a batch is a NumPy array of rows or an Arrow record batch, not {batch!r:.80}")


def rows(batch: Any) -> list[Any]:
    """A table's rows are dicts, a flat array's are Python values, and any other array's are its items."""
    if not is_array(batch):
        from hws import _arrow_values

        return _arrow_values.rows(batch)
    # tolist() would turn times into bare integers, and drop the names of fields.
    return batch.tolist() if batch.ndim == 1 and batch.dtype.kind not in "mMV" else list(batch)


def values(column: Any) -> list[Any]:
    """The values of an Arrow or NumPy column, as `rows` gives them."""
    if is_array(column):
        return rows(column)
    from hws import _arrow_values

    return _arrow_values.values(column)


def column_names(batch: Any) -> list[str]:
    """Empty for an array without fields."""
    return list(batch.dtype.names or ()) if is_array(batch) else batch.schema.names


def raw_column(batch: Any, column: int | str) -> Any:
    """One column, by name or position, in the batch's own library. A flat array is its own column 0."""
    names = column_names(batch)
    width = len(names) or (batch.shape[1] if len(batch.shape) > 1 else 1)
    if isinstance(column, str):
        if column not in names:
            raise InputError(f'the batch has no column "{column}"; {suggest(column, names)}')
        return batch[column]
    if not -width <= column < width:
        raise InputError(f"the batch has no column {column}: it has {width}")
    if names:
        return batch[names[column]] if is_array(batch) else batch.column(column % width)
    return batch[:, column] if batch.ndim > 1 else batch


def column(batch: Any, name: int | str) -> np.ndarray:
    """One column, by name or position, as a NumPy array."""
    found = raw_column(batch, name)
    return found if is_array(found) else found.to_numpy(zero_copy_only=False)


def take(batch: Any, positions: np.ndarray) -> Any:
    """A batch of the rows at these positions."""
    return batch[positions] if is_array(batch) else batch.take(positions)
