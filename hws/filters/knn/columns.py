"""Tells which of a file's columns are coordinates and which is the label, and checks their values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hws import batches
from hws.errors import suggest

#: In the order in which they are looked for.
LABEL_NAMES = ("labels", "label", "class", "target")
_POINT_NAMES = ("points", "point")
#: Ids, and the row numbers that pandas and R write.
_ID = re.compile(r"(?i:|id|idx|index|row|name|.*[ _.-]id|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]")
_LONGITUDE = re.compile(r"(?i)(.*[ _.-]|decimal|[ges])?(ra|lon|lng|long|longitude)([ _.-].*|deg|j2000|icrs)?|l")
_LATITUDE = re.compile(
    r"(?i)(.*[ _.-]|decimal|[ges])?(de|dec|decl|declination|lat|latitude)([ _.-].*|deg|j2000|icrs)?|b"
)
#: These win over longer names, such as `ra_error`.
_PLAIN_ANGLES = ("ra", "lon", "lng", "long", "longitude", "dec", "lat", "latitude")
_UNNAMED = re.compile(r"column\d+")
#: What readers call an array that has no fields.
_ARRAY_COLUMN = "values"

Columns = dict[str, Any]


class BadColumns(Exception):
    """The file's columns do not describe points."""


class BadValue(Exception):
    """The row `at` of a batch is wrong."""

    def __init__(self, at: int, problem: str) -> None:
        self.at, self.problem = int(at), problem


def columns_of(batch: Any) -> Columns:
    return {name: batches.raw_column(batch, name) for name in batches.column_names(batch)}


def interpret(
    columns: Columns, labeled: bool, label: str | None, wanted: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
    """The points, their labels if `labeled`, and the names of their axes if they have any."""
    label_name = _find([label] if label else LABEL_NAMES, columns)
    is_unnamed = list(columns) == [_ARRAY_COLUMN] or all(map(_UNNAMED.fullmatch, columns))
    if is_unnamed and not (label or wanted):
        return (*_by_position(columns, labeled), None)
    if labeled and label_name is None:
        advice = suggest(label, columns) if label else 'if it has another name, give that as label = "..."'
        raise BadColumns(f'there is no "{label or "labels"}" among {", ".join(columns)}; {advice}')
    names = _coordinate_names(columns, label_name, wanted)
    values = [_coordinates(name, columns[name]) for name in names]
    has_axes = all(axis.ndim == 1 for axis in values) and not is_unnamed and not _find(_POINT_NAMES, names)
    labels = _labels(label_name, columns[label_name]) if labeled and label_name else None
    return _points(values), labels, tuple(name.strip() for name in names) if has_axes else None


def sphere_columns(columns: list[str], is_chosen: bool) -> list[str] | None:
    """The longitude's name and the latitude's, or None if their order must tell."""
    found = [[name for name in columns if pattern.fullmatch(name.strip())] for pattern in (_LONGITUDE, _LATITUDE)]
    if not any(found):
        return None
    plain = [[name for name in names if name.strip().casefold() in _PLAIN_ANGLES] or names for names in found]
    if [len(names) for names in plain] != [1, 1] or plain[0] == plain[1]:
        if is_chosen:
            return None
        advice = "name them with columns = [LONGITUDE, LATITUDE]"
        raise BadColumns(f"it is not clear which of {', '.join(columns)} are the longitude and the latitude; {advice}")
    return [names[0] for names in plain]


def check_on_sphere(points: np.ndarray) -> None:
    if points.shape[1] != 2:
        advice = "name them with columns = [LONGITUDE, LATITUDE]"
        raise BadColumns(f"great circles need a longitude and a latitude, not {points.shape[1]} coordinates; {advice}")
    at = _first_true(abs(points[:, 1]) > 90)
    if at is not None:
        raise BadValue(at, f"the latitude {points[at, 1]} is not from -90 to 90; the longitude comes first, in degrees")


def _find(choices: Sequence[str], names: Sequence[str] | Columns) -> str | None:
    for choice in choices:
        alike = [name for name in names if name.strip().casefold() == choice.casefold()]
        if len(alike) > 1 and choice not in alike:
            raise BadColumns(f'"{alike[0]}" and "{alike[1]}" could both be "{choice}"')
        if alike:
            return choice if choice in alike else alike[0]
    return None


def _coordinate_names(columns: Columns, label_name: str | None, wanted: Sequence[str] | None) -> list[str]:
    if wanted:
        for name in wanted:
            if _find([name], columns) is None:
                raise BadColumns(f'there is no column "{name}"; {suggest(name, columns)}')
        return [_find([name], columns) or name for name in wanted]
    if points := _find(_POINT_NAMES, columns):
        return [points]
    names = [name for name in columns if name != label_name and name.strip().casefold() not in LABEL_NAMES]
    grid_row = _find(["row"], names) if _find(["col", "column"], names) else None
    names = [name for name in names if name == grid_row or not _ID.fullmatch(name.strip())]
    if names and _UNNAMED.fullmatch(names[0]) and not any(map(_UNNAMED.fullmatch, names[1:])):
        names = names[1:] or names  # Row numbers, under an empty heading.
    if not names:
        raise BadColumns(f"none of {', '.join(columns)} is a coordinate; name some with columns = [...]")
    return names


def _by_position(columns: Columns, labeled: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """With no names to go by, the label comes last."""
    if (
        _ARRAY_COLUMN in columns
        and labeled
        and columns[_ARRAY_COLUMN].ndim == 2
        and columns[_ARRAY_COLUMN].shape[1] > 1
    ):
        columns = {_ARRAY_COLUMN: columns[_ARRAY_COLUMN][:, :-1], "last column": columns[_ARRAY_COLUMN][:, -1]}
    names, labels = list(columns), None
    if labeled:
        if len(names) < 2:
            raise BadColumns("training points need coordinates, and a label in the last column")
        last = names.pop()
        labels = _labels(last, columns[last])
    if labels is not None and labels.dtype.kind == "f":
        at = _first_true((labels != np.floor(labels)) | (abs(labels) > 2**53))
        if at is not None:
            raise BadValue(at, f"the last column must hold the labels, but {labels[at]} is no whole number")
        labels = labels.astype(np.int64)
    return _points([_coordinates(name, columns[name]) for name in names]), labels


def _points(values: list[np.ndarray]) -> np.ndarray:
    points = np.column_stack(values) if len(values) > 1 or values[0].ndim == 1 else values[0]
    if not points.shape[1]:
        raise BadColumns("the points have no coordinates")
    return np.ascontiguousarray(points)


def _coordinates(name: str, column: Any) -> np.ndarray:
    values = _as_array(name, column)
    if values.ndim > 2:
        raise BadColumns(f'each row of "{name}" has the shape {values.shape[1:]}, but a point is one vector')
    if values.dtype.kind not in "biufOUS":
        raise BadColumns(f'"{name}" holds {values.dtype}, which is no coordinate; see the `columns` option')
    try:
        with np.errstate(over="ignore"):
            numbers = values.astype(np.float64)
    except (TypeError, ValueError):
        (at, *_), value = next(item for item in np.ndenumerate(values) if not _is_number(item[1]))
        advice = "if that is no coordinate, see the `columns` and `label` options"
        raise BadValue(at, f'"{name}" holds "{value!s:.40}", which is not a number; {advice}') from None
    if not np.isfinite(numbers).all():
        place = tuple(np.argwhere(~np.isfinite(numbers))[0])
        what = "missing or NaN" if np.isnan(numbers[place]) else "infinite"
        raise BadValue(place[0], f'a coordinate in "{name}" is {what}')
    return numbers


def _is_number(value: Any) -> bool:
    try:
        np.float64(value)
    except (TypeError, ValueError):
        return False
    return True


def _labels(name: str, column: Any) -> np.ndarray:
    labels = _as_array(name, column)
    if labels.size != len(labels) or labels.dtype.kind in "cV":
        raise BadColumns(f'"{name}" must hold one number or text for each point')
    labels = np.array(labels).reshape(-1)
    is_missing = labels != labels
    if labels.dtype.hasobject:
        is_missing |= np.isin(labels, np.array([None, ""], object))
    at = _first_true(is_missing)
    if at is not None:
        raise BadValue(at, "the label is missing or NaN")
    return labels


def _as_array(name: str, column: Any) -> np.ndarray:
    """An Arrow column of lists becomes a matrix."""
    if batches.is_masked(column) and (places := np.argwhere(np.ma.getmaskarray(column))).size:
        raise BadValue(places[0][0], f'a value in "{name}" is masked')
    if batches.is_array(column):
        return np.asarray(column)
    from hws.batches import arrow_layouts

    column = arrow_layouts.decoded(column)
    if not hasattr(column, "value_lengths"):
        return column.to_numpy(zero_copy_only=False)
    lengths = column.value_lengths().fill_null(0).to_numpy()
    at = _first_true((lengths != lengths[0]) | (lengths == 0))
    if at is not None:
        comparison = f", and the row before {lengths[0]}" if at else ""
        raise BadValue(at, f'"{name}" has {lengths[at]} values{comparison}')
    items = _as_array(name, column.flatten())
    return items.reshape(len(column), lengths[0], *items.shape[1:])


def _first_true(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None
