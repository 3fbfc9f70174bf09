"""The reader that turns a file of any format into `Block`s: it finds coordinates and labels, and checks them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hws import InputError, batches
from hws.errors import suggest
from hws.filters.knn.records import Block, is_great_circle
from hws.io import FORMATS, FileReader, Position, format_of, path_name, reader_class
from hws.parts import BuiltInReader

#: The column in which the file reader numbers the rows.
_ROW = "_hws_row"
_FORMATS = [name for name in FORMATS if name not in ("lines", "fastq", "fasta", "zarr")]
#: In the order in which they are looked for.
_LABEL_NAMES = ("labels", "label", "class", "target")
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
_ADVICE = "name them with columns = [LONGITUDE, LATITUDE]"

Columns = dict[str, Any]


class BadPoints(Exception):
    """The columns of a batch do not describe points, or its row `at` is wrong."""

    def __init__(self, problem: str, at: int | np.integer | None = None) -> None:
        self.problem, self.at = problem, at


class _ReaderPlan(NamedTuple):
    """The file reader that was chosen, and what its own `plan()` gave."""

    format: str
    options: dict[str, Any]
    planned: Any


class Points(BuiltInReader):
    """Reads samples or, if `labeled`, training points. Unknown options go to the format's own reader.

    `label` and `columns` name the label and the coordinates where the usual names do not. With
    `metric = "great_circle"`, the points are a longitude and a latitude.
    """

    endless = False
    resume = "attributes"
    on_sphere = False

    def __init__(
        self,
        path: str | Sequence[str],
        labeled: bool = False,
        label: str | None = None,
        columns: Sequence[str] | None = None,
        format: str | None = None,
        metric: str = "euclidean",
        **reader_options: Any,
    ) -> None:
        self.path, self.labeled, self.label, self.columns = path, labeled, label, columns
        self.format, self.reader_options = format, reader_options
        self.source = path_name(path)
        self.position = Position()
        self.on_sphere = is_great_circle(metric)
        if not isinstance(labeled, bool | None):
            raise ValueError(f"`labeled` must be true or false, not {labeled!r}")
        if not isinstance(label, str | None):
            raise ValueError(f"`label` must be a column's name, not {label!r}")
        if columns is not None and not _are_different_names(columns):
            raise ValueError(f"`columns` must be a list of different names, not {columns!r}")
        if format is not None and format not in _FORMATS:
            raise ValueError(f'unknown format "{format}"; {suggest(format, _FORMATS)}')

    def plan(self) -> _ReaderPlan:
        name = self.format or format_of(self.path, self.reader_options.get("storage"))
        name = {"lines": "csv", "netcdf": "hdf5"}.get(name, name)
        failures = []
        for extra in self._datasets_to_try() if name == "hdf5" else [{}]:
            try:
                return _ReaderPlan(name, extra, self._reader(name, extra).plan())
            except InputError as error:
                failures.append(error)
        raise failures[0]

    def files(self) -> list[str]:
        return self._planned_reader().files()

    def stamps(self) -> dict[str, str]:
        return self._planned_reader().stamps()

    def progress(self) -> tuple[float, float] | None:
        reader = self._planned_reader()
        reader.position = self.position
        return reader.progress()

    def generate(self) -> Iterator[Block]:
        reader = self._planned_reader()
        reader.position = self.position
        # An instance whose share is empty must still learn how the file is split.
        yield Block(self.source, self.instances, np.empty(0, np.int64), np.empty((0, 0)))
        for item in reader.generate():
            found = {name: batches.raw_column(item.data, name) for name in batches.column_names(item.data)}
            rows = np.array(found.pop(_ROW))
            try:
                content = self._interpret(found)
            except BadPoints as error:
                place = self.source if error.at is None else reader.place_of_row(int(rows[error.at]))
                raise InputError(f"{place}: {error.problem}") from None
            self.position = reader.position
            yield Block(self.source, self.instances, rows, *content)

    def _interpret(self, found: Columns) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
        if not self.on_sphere:
            return _points_and_labels(found, self.labeled, self.label, self.columns)
        named = _sphere_columns([*(self.columns or found)], is_chosen=bool(self.columns))
        points, labels, _ = _points_and_labels(found, self.labeled, self.label, named or self.columns)
        check_on_sphere(points)
        return points, labels, None  # The order is fixed, so the two inputs may use different names.

    def _datasets_to_try(self) -> list[dict[str, Any]]:
        """The datasets to try, since a file may hold others, of other lengths. The last try is all of them."""
        if self.reader_options.keys() & {"dataset", "datasets"}:
            return [{}]
        points = list(self.columns or ["points"])
        labels = [self.label] if self.label else _LABEL_NAMES
        tries = [[*points, label] for label in labels] if self.labeled else [points]
        return [*({"datasets": names} for names in tries), {}]

    def _planned_reader(self) -> FileReader:
        self.planned = self.planned or self.plan()
        reader = self._reader(self.planned.format, self.planned.options)
        reader.planned = self.planned.planned
        return reader

    def _reader(self, name: str, extra: dict[str, Any]) -> FileReader:
        reader = reader_class(name)(self.path, batches=True, index=_ROW, **extra, **self.reader_options)
        reader.share_like(self)
        return reader


def _are_different_names(names: Any) -> bool:
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return is_list and 0 < len(names) == len(set(names))


def _points_and_labels(
    columns: Columns, labeled: bool, label: str | None, wanted: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
    """The points, their labels if `labeled`, and the names of their axes if they have any."""
    label_name = _find([label] if label else _LABEL_NAMES, columns)
    is_unnamed = list(columns) == [_ARRAY_COLUMN] or all(map(_UNNAMED.fullmatch, columns))
    if is_unnamed and not (label or wanted):
        return (*_by_position(columns, labeled), None)
    if labeled and label_name is None:
        advice = suggest(label, columns) if label else 'if it has another name, give that as label = "..."'
        raise BadPoints(f'there is no "{label or "labels"}" among {", ".join(columns)}; {advice}')
    names = _coordinate_names(columns, label_name, wanted)
    values = [_coordinates(name, columns[name]) for name in names]
    has_axes = all(axis.ndim == 1 for axis in values) and not is_unnamed and not _find(_POINT_NAMES, names)
    labels = _labels(label_name, columns[label_name]) if labeled and label_name else None
    return _points(values), labels, tuple(name.strip() for name in names) if has_axes else None


def _sphere_columns(columns: list[str], is_chosen: bool) -> list[str] | None:
    """The longitude's name and the latitude's, or None if their order must tell."""
    found = [[name for name in columns if pattern.fullmatch(name.strip())] for pattern in (_LONGITUDE, _LATITUDE)]
    if not any(found):
        return None
    plain = [[name for name in names if name.strip().casefold() in _PLAIN_ANGLES] or names for names in found]
    if [len(names) for names in plain] != [1, 1] or plain[0] == plain[1]:
        if is_chosen:
            return None
        raise BadPoints(f"it is not clear which of {', '.join(columns)} are the longitude and the latitude; {_ADVICE}")
    return [names[0] for names in plain]


def check_on_sphere(points: np.ndarray) -> None:
    if points.shape[1] != 2:
        raise BadPoints(f"great circles need a longitude and a latitude, not {points.shape[1]} coordinates; {_ADVICE}")
    for at in np.flatnonzero(abs(points[:, 1]) > 90):
        advice = "the longitude comes first, in degrees"
        raise BadPoints(f"the latitude {points[at, 1]} is not from -90 to 90; {advice}", at)


def _find(choices: Sequence[str], names: Sequence[str] | Columns) -> str | None:
    for choice in choices:
        alike = [name for name in names if name.strip().casefold() == choice.casefold()]
        if len(alike) > 1 and choice not in alike:
            raise BadPoints(f'"{alike[0]}" and "{alike[1]}" could both be "{choice}"')
        if alike:
            return choice if choice in alike else alike[0]
    return None


def _coordinate_names(columns: Columns, label_name: str | None, wanted: Sequence[str] | None) -> list[str]:
    if wanted:
        for name in wanted:
            if _find([name], columns) is None:
                raise BadPoints(f'there is no column "{name}"; {suggest(name, columns)}')
        return [_find([name], columns) or name for name in wanted]
    if points := _find(_POINT_NAMES, columns):
        return [points]
    names = [name for name in columns if name != label_name and name.strip().casefold() not in _LABEL_NAMES]
    grid_row = _find(["row"], names) if _find(["col", "column"], names) else None
    names = [name for name in names if name == grid_row or not _ID.fullmatch(name.strip())]
    if names and _UNNAMED.fullmatch(names[0]) and not any(map(_UNNAMED.fullmatch, names[1:])):
        names = names[1:] or names  # Row numbers, under an empty heading.
    if not names:
        raise BadPoints(f"none of {', '.join(columns)} is a coordinate; name some with columns = [...]")
    return names


def _by_position(columns: Columns, labeled: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """With no names to go by, the label comes last."""
    if labeled and (array := columns.get(_ARRAY_COLUMN)) is not None and array.ndim == 2 and array.shape[1] > 1:
        columns = {_ARRAY_COLUMN: array[:, :-1], "last column": array[:, -1]}
    names, labels = list(columns), None
    if labeled:
        if len(names) < 2:
            raise BadPoints("training points need coordinates, and a label in the last column")
        last = names.pop()
        labels = _labels(last, columns[last])
    if labels is not None and labels.dtype.kind == "f":
        for at in np.flatnonzero((labels != np.floor(labels)) | (abs(labels) > 2**53)):
            raise BadPoints(f"the last column must hold the labels, but {labels[at]} is no whole number", at)
        labels = labels.astype(np.int64)
    return _points([_coordinates(name, columns[name]) for name in names]), labels


def _points(values: list[np.ndarray]) -> np.ndarray:
    points = np.column_stack(values) if len(values) > 1 or values[0].ndim == 1 else values[0]
    if not points.shape[1]:
        raise BadPoints("the points have no coordinates")
    return np.ascontiguousarray(points)


def _coordinates(name: str, column: Any) -> np.ndarray:
    values = _as_array(name, column)
    if values.ndim > 2:
        raise BadPoints(f'each row of "{name}" has the shape {values.shape[1:]}, but a point is one vector')
    if values.dtype.kind not in "biufOUS":
        raise BadPoints(f'"{name}" holds {values.dtype}, which is no coordinate; see the `columns` option')
    try:
        with np.errstate(over="ignore"):
            numbers = values.astype(np.float64)
    except (TypeError, ValueError):
        (at, *_), value = next(item for item in np.ndenumerate(values) if not _is_number(item[1]))
        advice = "if that is no coordinate, see the `columns` and `label` options"
        raise BadPoints(f'"{name}" holds "{value!s:.40}", which is not a number; {advice}', at) from None
    if not np.isfinite(numbers).all():
        place = tuple(np.argwhere(~np.isfinite(numbers))[0])
        what = "missing or NaN" if np.isnan(numbers[place]) else "infinite"
        raise BadPoints(f'a coordinate in "{name}" is {what}', place[0])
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
        raise BadPoints(f'"{name}" must hold one number or text for each point')
    labels = np.array(labels).reshape(-1)
    is_missing = labels != labels
    if labels.dtype.hasobject:
        is_missing |= np.isin(labels, np.array([None, ""], object))
    if is_missing.any():
        raise BadPoints("the label is missing or NaN", is_missing.argmax())
    return labels


def _as_array(name: str, column: Any) -> np.ndarray:
    """An Arrow column of lists becomes a matrix."""
    if batches.is_masked(column) and (places := np.argwhere(np.ma.getmaskarray(column))).size:
        raise BadPoints(f'a value in "{name}" is masked', places[0][0])
    if batches.is_array(column):
        return np.asarray(column)
    from hws.batches import arrow_layouts

    column = arrow_layouts.decoded(column)
    if not hasattr(column, "value_lengths"):
        return column.to_numpy(zero_copy_only=False)
    lengths = column.value_lengths().fill_null(0).to_numpy()
    for at in np.flatnonzero((lengths != lengths[0]) | (lengths == 0)):
        comparison = f", and the row before {lengths[0]}" if at else ""
        raise BadPoints(f'"{name}" has {lengths[at]} values{comparison}', at)
    items = _as_array(name, column.flatten())
    return items.reshape(len(column), lengths[0], *items.shape[1:])
