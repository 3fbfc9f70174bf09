"""Holds the groups of a file in one Dataset, by paths, so that they pass through any function of Datasets.

The variable `no2` of the group `/PRODUCT` is named "PRODUCT/no2", and a dimension that the group does not share with
one above it is named likewise. The group's attributes are a dict, in the attribute "PRODUCT/".
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr


def flattened(groups: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """`groups` are by their paths below the top one, whose path is empty. No values are loaded."""
    top = groups[""]
    variables, coordinates, attrs, sizes = dict(top.variables), set(top.coords), dict(top.attrs), dict(top.sizes)
    for path in sorted(groups.keys() - {""}):
        group = groups[path]
        names = {name: f"{path}/{name}" for name in (*group.variables, *group.dims)}
        for dim in set(group.dims) - set(group.variables):
            above = next((name for name in seen_from(path, str(dim)) if name in sizes), None)
            if above and sizes[above] == group.sizes[dim]:
                names[dim] = above
        for name, variable in group.variables.items():
            renamed = variables[names[name]] = variable.to_base_variable()
            renamed.dims = tuple(names[dim] for dim in variable.dims)
            chunks = variable.encoding.get("preferred_chunks", {})
            renamed.encoding["preferred_chunks"] = {names[dim]: chunks[dim] for dim in variable.dims if dim in chunks}
        sizes |= {names[dim]: size for dim, size in group.sizes.items()}
        coordinates |= {names[name] for name in group.coords}
        attrs[f"{path}/"] = group.attrs
    whole = xr.Dataset(variables, attrs=attrs).set_coords(coordinates)
    whole.encoding = top.encoding
    return whole


def separated(whole: xr.Dataset, paths: Iterable[str]) -> dict[str, xr.Dataset]:
    """The reverse. Each group comes after those above it, and those of `paths` come even if they are empty."""
    is_group = {key for key, value in whole.attrs.items() if key.endswith("/") and isinstance(value, dict)}
    variables: dict[str, dict[str, xr.Variable]] = {path: {} for path in ("", *paths, *(key[:-1] for key in is_group))}
    for name, variable in whole.variables.items():
        own = variables.setdefault(group_of(str(name)), {})[leaf(str(name))] = variable.to_base_variable()
        own.dims = tuple(leaf(str(dim)) for dim in variable.dims)
    top_attrs = {key: value for key, value in whole.attrs.items() if key not in is_group}
    return {
        path: xr.Dataset(variables[path], attrs=whole.attrs.get(f"{path}/") if path else top_attrs)
        for path in sorted(variables)
    }


def group_of(name: str) -> str:
    return posixpath.dirname(name)


def leaf(name: str) -> str:
    return posixpath.basename(name)


def seen_from(path: str, name: str) -> list[str]:
    """What a name may stand for within a group, the nearest first."""
    return [f"{path}/{name}", *seen_from(group_of(path), name)] if path.strip("/") else [name]


def bounds_of(whole: xr.Dataset, name: str) -> str | None:
    variable = whole.variables[name]
    bounds: Any = variable.attrs.get("bounds", variable.encoding.get("bounds"))
    return posixpath.join(group_of(name), bounds) if isinstance(bounds, str) else None
