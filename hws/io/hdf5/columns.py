"""Which of an HDF5 file's datasets are the columns of its rows: those that are named, or else the top-level ones."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import h5py

from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.hdf5 import pandas_frames
from hws.io.hdf5.files import Hdf5Input
from hws.io.hdf5.names import marked_column_name
from hws.io.hdf5.values import is_netcdf, scales_of, text_attribute

#: What netCDF-4 puts before the name of a variable if an unrelated dimension has that name too.
_NOT_A_COORDINATE = "_nc4_non_coord_"


def named_items(file: Hdf5Input, names: Sequence[str], allows_frame: bool = True) -> dict[str, Any]:
    """Datasets, or the group of one pandas frame."""
    found = {name: _find(file, name) for name in names}
    for name, item in found.items():
        if allows_frame and len(found) == 1 and pandas_frames.is_frame(item):
            break
        if not _is_array(item):
            inside = f"; {_hint(paths_in(item, name.rstrip('/') + '/'))}" if isinstance(item, h5py.Group) else ""
            raise Unfit(f'"{name}" has no rows: it is a group or a single value{inside}')
        if _is_bare_dimension(item):
            raise Unfit(f'"{name}" is a netCDF dimension, which has no values; {_hint(paths_in(file.root))}')
    return found


def top_level_items(file: Hdf5Input) -> tuple[dict[str, Any], bool]:
    """The arrays, or the group of the file's one pandas frame. Also, whether any array was left out."""
    root, items = file.root, {}
    for name in map(os.fsdecode, root):
        try:
            items[name] = file.get(name)
        except Unfit as error:
            raise Unfit(f"{error}; to do without it, name the others in `datasets`") from None
    arrays = {name: item for name, item in items.items() if _is_array(item)}
    if pandas_frames.is_frame(root):
        return {"": root}, True
    own = {item for name, item in arrays.items() if not _is_soft_link(root, name)}
    distinct = {
        name: item
        for name, item in arrays.items()
        if not _is_bare_dimension(item) and not (_is_soft_link(root, name) and item in own)
    }
    chosen = {_column_name(item, name): item for name, item in _along_rows(distinct).items()}
    if not chosen and (deeper := paths_in(root)):
        if len(deeper) == 1 and pandas_frames.is_frame(frame := file.get(deeper[0])):
            return {deeper[0]: frame}, False
        raise Unfit(f"no array at the top level; {_hint(deeper)}")
    return chosen, len(chosen) < len(arrays)


def _find(file: Hdf5Input, name: str) -> Any:
    item = None if "\0" in name else file.get(name)
    if item is not None and name not in ("", ".") and not (_is_array(item) and _is_bare_dimension(item)):
        return item
    *group, last = name.split("/")
    if (variable := None if "\0" in name else file.get("/".join([*group, _NOT_A_COORDINATE + last]))) is not None:
        return variable
    if _is_array(item):
        return item
    paths = {_column_name(file.root[path], path): path for path in paths_in(file.root)}
    return file.get(paths[options.match(name, list(paths), file.source, "dataset")])


def _is_array(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and bool(item.shape)


def _is_soft_link(group: h5py.Group, name: str) -> bool:
    return group.id.links.get_info(os.fsencode(name)).type == h5py.h5l.TYPE_SOFT


def _is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return text_attribute(dataset, "NAME").startswith("This is a netCDF dimension but not a netCDF variable")


def _column_name(item: Any, name: str) -> str:
    if name.startswith(_NOT_A_COORDINATE) and is_netcdf(item):
        return name.removeprefix(_NOT_A_COORDINATE)
    return marked_column_name(item, name)


def paths_in(group: h5py.Group, prefix: str = "") -> list[str]:
    """What a user could name below `group`, the longest first. PyTables hides its indexes behind "_i_"."""
    lengths: dict[str, float] = {}
    frames: list[str] = []

    def visit(name: str | bytes, item: Any) -> None:
        path = os.fsdecode(name)
        if "/_i_" in f"/{path}" or path.startswith(tuple(frames)):
            return
        if pandas_frames.is_frame(item):
            frames.append(f"{path}/")
            lengths[path] = float("inf")
        elif _is_array(item) and not _is_bare_dimension(item):
            lengths[path] = item.size

    group.visititems(visit)
    return [prefix + path for path in sorted(lengths, key=lambda path: -lengths[path])]


def _hint(paths: list[str]) -> str:
    if not paths:
        return "there is no array in it"
    others = ", ".join(f'"{path}"' for path in paths[1:8]) + (" and more" if paths[8:] else "")
    return f'name one, as in dataset = "{paths[0]}"' + (f"; there are also {others}" if others else "")


def _along_rows(arrays: dict[str, h5py.Dataset]) -> dict[str, h5py.Dataset]:
    """Without the coordinates of other axes, such as the latitudes of a series of maps, even if they are as long."""
    scales = {name: scales_of(dataset) for name, dataset in arrays.items()}
    bounds = {text_attribute(dataset, "bounds") for name, dataset in arrays.items() if dataset in scales[name][0]}
    variables = [axes for name, axes in scales.items() if arrays[name] not in axes[0] and name not in bounds]
    of_rows = set().union(*(axes[0] for axes in variables))
    of_others = set().union(*(axis for axes in variables for axis in axes[1:])) - of_rows
    kept = {
        name: dataset
        for name, dataset in arrays.items()
        if not (dataset in of_others or (name in bounds and scales[name][0] & of_others))
    }
    # The variable with the most scales on its first axis shows which scales are of one dimension.
    scaled = sorted((name for name in kept if scales[name][0]), key=lambda name: -len(scales[name][0]))
    for name in scaled[1:]:
        if not scales[name][0] & scales[scaled[0]][0]:
            raise Unfit(
                f'the rows of "{scaled[0]}" and of "{name}" lie along different dimensions; '
                f"choose among {', '.join(kept)} with `dataset` or `datasets`"
            )
    return kept
