"""The reader that turns a file of any format into `Block`s of points."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hws import InputError
from hws.errors import suggest
from hws.filters.knn.columns import (
    LABEL_NAMES,
    BadColumns,
    BadValue,
    Columns,
    check_on_sphere,
    columns_of,
    interpret,
    sphere_columns,
)
from hws.filters.knn.records import Block, is_great_circle
from hws.io import FORMATS, FileReader, Position, format_of, path_name, reader_class
from hws.parts import BuiltInReader

#: The column in which the file reader numbers the rows.
_ROW = "_hws_row"
_FORMATS = [name for name in FORMATS if name not in ("lines", "fastq", "fasta", "zarr")]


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
            found = columns_of(item.data)
            rows = np.array(found.pop(_ROW))
            try:
                content = self._interpret(found)
            except BadColumns as error:
                raise InputError(f"{self.source}: {error}") from None
            except BadValue as error:
                raise InputError(f"{reader.place_of_row(int(rows[error.at]))}: {error.problem}") from None
            self.position = reader.position
            yield Block(self.source, self.instances, rows, *content)

    def _interpret(self, found: Columns) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
        if not self.on_sphere:
            return interpret(found, self.labeled, self.label, self.columns)
        named = sphere_columns([*(self.columns or found)], is_chosen=bool(self.columns))
        points, labels, _ = interpret(found, self.labeled, self.label, named or self.columns)
        check_on_sphere(points)
        return points, labels, None  # The order is fixed, so the two inputs may use different names.

    def _datasets_to_try(self) -> list[dict[str, Any]]:
        """The datasets to try, since a file may hold others, of other lengths. The last try is all of them."""
        if self.reader_options.keys() & {"dataset", "datasets"}:
            return [{}]
        points = list(self.columns or ["points"])
        labels = [self.label] if self.label else LABEL_NAMES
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
