"""The columns of a frame or a series that pandas has saved in an HDF5 group, in its "table" or "fixed" format.

pandas keeps columns of one type side by side in blocks, and their names in pickles. Nothing is unpickled.
"""

from __future__ import annotations

import pickletools
import re
from typing import Any

import h5py
import numpy as np

from hws.io.columns.records import Unfit
from hws.io.hdf5.values import Column, text_attribute, with_text

NamedColumns = list[tuple[str, Column]]


def is_frame(item: Any) -> bool:
    if not isinstance(item, h5py.Group):
        return False
    return text_attribute(item, "pandas_type") in ("frame", "series", "frame_table", "series_table")


def columns_of(group: h5py.Group) -> dict[str, Column]:
    """The index, and then the others in their order. Times with a zone are in UTC."""
    (index_name, index), *others = _of_table(group) if "table" in group else _of_fixed(group)
    columns = dict(others)
    if len(columns) < len(others):
        raise _unreadable(group, "two columns of one name")
    while index_name in columns:
        index_name += "_"
    return {index_name: index, **columns}


def _unreadable(group: h5py.Group, what: str) -> Unfit:
    return Unfit(f'the pandas frame "{group.name}" has {what}, which only pandas reads; save it with to_parquet()')


def _literals(item: Any, attribute: str) -> list[str]:
    """The strings and numbers that stand in a pickle, in their order."""
    pickled = item.attrs.get(attribute)
    if not isinstance(pickled, bytes):
        return []
    kinds = ("UNICODE", "STRING", "INT", "LONG", "FLOAT")
    return [str(value) for code, value, _ in pickletools.genops(bytes(pickled)) if code.name in kinds]


def _of_table(group: h5py.Group) -> NamedColumns:
    table, columns = group["table"], []
    for field in table.dtype.names[1:]:
        names, shape = _literals(table, f"{field}_kind"), table.dtype[field].shape
        if len(names) != (shape[0] if shape else 1):
            raise _unreadable(group, "column names that are neither text nor numbers")
        kind = text_attribute(table, f"{field}_dtype")
        for number, name in enumerate(names):
            columns.append((name, _column(group, table, kind, field, number if shape else None)))
    order = {name: number for number, name in enumerate(_literals(group, "non_index_axes")[1:])}
    columns.sort(key=lambda column: order.get(column[0], -1))
    about = _literals(group, "info")
    named = about[about.index("index_name") + 1 :] if "index_name" in about else []
    index_name = named[0] if named and named[0] not in table.dtype.names else "index"
    return [(index_name, _column(group, table, text_attribute(table, "index_kind"), "index")), *columns]


def _of_fixed(group: h5py.Group) -> NamedColumns:
    if any(text_attribute(group, name) != "regular" for name in group.attrs if name.endswith("_variety")):
        raise _unreadable(group, "several levels of names")
    if any("PSEUDOATOM" in item.attrs for item in group.values()):
        raise _unreadable(group, "pickled text or objects")

    def column(name: str, number: int | None = None) -> Column:
        kind = text_attribute(group[name], "value_type") or text_attribute(group[name], "kind")
        return _column(group, group[name], kind, "", number)

    def own_name(item: Any, default: str) -> str:
        name = text_attribute(item, "name")
        return default if name in ("", "N.") else name

    index = "index" if "index" in group else "axis1"
    if "shape" in group[index].attrs:  # What stands for an empty array has an item all the same.
        raise _unreadable(group, "no rows")
    first = (own_name(group[index], "index"), column(index))
    if index == "index":
        return [first, (own_name(group, "values"), column("values"))]

    def names(name: str) -> list[str]:
        return list(map(str, column(name).decode(group[name][:])))

    columns = [
        (name, column(f"block{block}_values", number))
        for block in range(group.attrs["nblocks"])
        for number, name in enumerate(names(f"block{block}_items"))
    ]
    order = {name: number for number, name in enumerate(names("axis0"))}
    return [first, *sorted(columns, key=lambda column: order[column[0]])]


def _column(group: h5py.Group, dataset: h5py.Dataset, kind: str, field: str, number: int | None = None) -> Column:
    """The item `number` of a block, which is the `field` of a table or a whole dataset. `kind` is pandas' type."""
    if kind in ("date", "object") or text_attribute(dataset, "index_class") == "period":
        raise _unreadable(group, "dates, periods or objects")
    encoding = text_attribute(group, "encoding") or "utf-8"
    no_text = text_attribute(dataset, f"{field}_nan_rep") or text_attribute(group, "nan_rep")
    categories = _categories(group, field) if text_attribute(dataset, f"{field}_meta") == "category" else None
    time = re.match(r"(datetime64|timedelta64)(?:\[(\w+))?", kind)
    stored_type = dataset.id.get_type()
    if field:
        stored_type = stored_type.get_member_type(dataset.dtype.names.index(field))
    is_bool = kind == "bool" or stored_type.get_class() == h5py.h5t.BITFIELD

    def decode(stored: np.ndarray) -> np.ndarray:
        values = stored[field] if field else stored
        values = values if number is None else values[:, number]
        if categories is not None:
            return categories[values]
        if time:
            return values.astype(np.int64).view(f"{time[1]}[{time[2] or 'ns'}]")
        if values.dtype.kind == "S":
            values = with_text(values, encoding)
            return np.where(values == no_text, None, values) if field and no_text != "N." else values  # type: ignore[call-overload]
        return values.astype(bool if is_bool else values.dtype.newbyteorder("="))

    return Column(dataset, decode(np.empty((0, *dataset.shape[1:]), dataset.dtype)).dtype, decode)


def _categories(group: h5py.Group, field: str) -> np.ndarray:
    """The last stands for a missing value, whose code is -1."""
    if f"meta/{field}/meta" not in group:
        return np.array([None])
    _, (_, column) = _of_table(group[f"meta/{field}/meta"])
    values = column.decode(column.dataset[:])
    if values.dtype.kind in "Mm":
        return np.append(values, np.array("NaT", values.dtype))
    return np.append(values.astype(object), [None])  # type: ignore[arg-type]
