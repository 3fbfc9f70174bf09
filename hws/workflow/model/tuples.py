"""The form in which a workflow's tuples travel.

A tuple travels pickled, so no program can change what another sees, however the activities are grouped. Its
place says where it stands in its relation: a source numbers its rows, a SplitMap appends the number of each
output, and the rest keep the place that they got. Places order the results and lead back to the inputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from hws import batches

Row = dict[str, Any]
Place = tuple[int, ...]
#: Each column's type, or None for any.
Schema = Mapping[str, type | None]


def place_text(place: Place) -> str:
    return str(place[0]) if len(place) == 1 else ".".join(map(str, place))


def as_rows(value: Any) -> Iterable[Any]:
    """The rows of an Arrow table or a data frame. Anything else is taken to be rows already."""
    if batches.is_table(value):
        return batches.rows(value)
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if hasattr(value, "to_dicts"):
        return value.to_dicts()
    if not batches.is_pandas(value, "DataFrame"):
        return value
    from hws.io.columns.frames import with_index_as_columns

    return with_index_as_columns(value).to_dict("records")
