"""How a column of an Arrow table remembers that its values were NumPy arrays, so that they become arrays again.

Such a column has an ordinary list type, with one level for each dimension, and the name of each level's field is its
mark. Arrow ignores that name when it compares types, and keeps it when it takes, joins or sends rows. So every kernel
and library works on the column as on any list. A masked item is a null.
"""

from __future__ import annotations

import copyreg
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from hws.batches.arrow_layouts import is_list, list_like, with_inner_types

#: The marks. The last is for the innermost level of arrays whose items are Python objects.
ARRAY, MASKED, OBJECTS = "ndarray", "masked_array", "object_array"

# Arrow's own pickle of this type drops the name of its field.
copyreg.pickle(pa.FixedSizeListType, lambda kind: (pa.list_, (kind.value_field, kind.list_size)))


def mark_of(kind: pa.DataType) -> str | None:
    name = kind.value_field.name if is_list(kind) else None
    return name if name in (ARRAY, MASKED, OBJECTS) else None


def like(column: Any, sources: Iterable[pa.DataType]) -> Any:
    """For a column that SQL computed from others of these types: its lists are arrays if those of their type were."""
    if not column.type.num_fields:
        return column
    lists = [kind for source in sources for kind in _lists_in(source)]

    def marked(kind: pa.DataType) -> pa.DataType:
        alike = [other for other in lists if other == kind]
        return alike[0] if alike and all(map(mark_of, alike)) else with_inner_types(kind, marked)

    return column.cast(marked(column.type)) if any(map(mark_of, lists)) else column


def as_lists(column: Any) -> Any:
    """Without any mark."""

    def unmarked(kind: pa.DataType) -> pa.DataType:
        return list_like(kind, unmarked(kind.value_type)) if mark_of(kind) else with_inner_types(kind, unmarked)

    return column.cast(unmarked(column.type)) if any(map(mark_of, _lists_in(column.type))) else column


def _lists_in(kind: pa.DataType) -> Iterator[pa.DataType]:
    if is_list(kind):
        yield kind
    for number in range(kind.num_fields):
        yield from _lists_in(kind.field(number).type)
