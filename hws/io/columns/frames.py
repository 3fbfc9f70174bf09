"""What a user's function returns, or `items` is given, as a table: a data frame, a Series or a dict of columns."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from hws import batches
from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.columns.tables import as_column


def from_frame(frame: Any) -> pa.Table:
    """Takes a data frame of any library, or a Series of pandas."""
    if batches.is_pandas(frame, "Series"):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    try:
        return _from_pandas(frame) if batches.is_pandas(frame, "DataFrame") else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError, Unfit) as error:
        raise InputError(f"the data frame is no table: {'; '.join(map(str, error.args))}") from None


def from_columns(columns: Mapping[str, Any]) -> pa.Table:
    try:
        is_own = {name: isinstance(values, list) or batches.is_array(values) for name, values in columns.items()}
        return pa.table({name: as_column(name, values) if is_own[name] else values for name, values in columns.items()})
    except (pa.ArrowException, TypeError, ValueError, Unfit) as error:
        raise InputError(f"the dict is not the columns of a table: {error}") from None


def _from_pandas(frame: Any) -> pa.Table:
    frame = with_index_as_columns(frame)
    # Arrow knows neither complex numbers, nor paths, nor most of what a NumPy array in a cell may be.
    own = {at: values.to_numpy() for at, (_, values) in enumerate(frame.items()) if _is_unknown_to_arrow(values)}
    for at in own:
        frame.isetitem(at, None)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for at, values in own.items():
        table = table.set_column(at, table.field(at).name, as_column(table.field(at).name, values))
    return table


def with_index_as_columns(frame: Any) -> Any:
    """A new frame. An index of integers with no name only numbers the rows, and becomes no column."""
    index, result = frame.index, frame.copy(deep=False)
    if index.names == [None] and (index.dtype.kind in "iu" or (index.empty and index.dtype == object)):
        return result
    result.columns = list(map(str, frame.columns))
    for level in reversed(range(index.nlevels)):
        default = "index" if index.nlevels == 1 and "index" not in result.columns else f"level_{level}"
        name, labels = default if index.names[level] is None else str(index.names[level]), index.get_level_values(level)
        if name not in result.columns:
            result.insert(0, name, labels)
        elif not labels.equals(result.set_index(name).index):
            raise ValueError(f'its index and a column are both called "{name}", and differ; rename one of them')
    return result


def _is_unknown_to_arrow(values: Any) -> bool:
    kinds = set(map(type, values.to_numpy())) if values.dtype == object else ()
    return values.dtype.kind == "c" or any(issubclass(kind, np.ndarray | PurePath) for kind in kinds)
