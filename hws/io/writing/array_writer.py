"""What the HDF5 and .npy writers share: rows of any kind are gathered into arrays of a useful size.

The numbers of records get the widths that the hints so far give them. Only at the end does a rank have the hints of
all ranks, and the file is converted if those say otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from hws import batches
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, has_names, widening
from hws.io.writing.format import ColumnFormat

#: The name that the values of a plain array have among hints.
PLAIN = "column0"


class ArrayWriter(ColumnFormat):
    held_bytes = 1 << 20
    changes_types = True
    progress_names: ClassVar[Sequence[str]] = ("_held", "_held_bytes", "_empty", "_schema", "_extremes")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._held: list[np.ndarray] = []
        self._held_bytes = 0
        #: Arrays without rows: of the type for a file that gets none, and of the type of all that were appended.
        self._empty: np.ndarray | None = None
        self._schema: np.ndarray | None = None
        #: For each column of numbers, if all rows came as records: a few that fit no narrower type than all do.
        self._extremes: arrays.Columns = {}

    def append(self, rows: np.ndarray) -> None:
        """Adds rows to the file. It gets an array without rows only if that is all there is."""
        raise NotImplementedError

    def change_types(self, types: dict[str, np.dtype]) -> None:
        """Gives these columns of the open file other widths, which their numbers fit."""

    def as_array(self, rows: Any) -> np.ndarray:
        return arrays.from_rows(rows, self.columns)

    def write(self, rows: Any) -> None:
        array, are_records = self.as_array(rows), isinstance(rows, list) or batches.is_of_dicts(rows)
        if are_records and has_names(rows):
            array = self._with_earlier_columns(array)
        columns = arrays.fields(array, PLAIN)
        if are_records and self.hints().by_distance:
            array = _like(array, self._narrowed(columns))
        if not len(array):
            self._empty = array
            return
        if batches.NO_FIELDS in columns:  # An array has no nulls, so it would be read back as a column of NaN.
            raise Unfit("the rows have no columns; name some in `columns`")
        self._note_extremes(columns if are_records else {})
        self._held.append(array)
        texts = (values.flat for values in columns.values() if values.dtype.kind == "O")
        self._held_bytes += array.nbytes + 200 + sum(sum(map(len, values)) for values in texts)
        if self._held_bytes >= self.held_bytes * widening(len(columns)):
            self._append_held()

    def part_schema(self) -> np.ndarray | None:
        self._append_held()
        if self._extremes and self._schema is not None and self.hints().by_distance:
            stored, final = arrays.fields(self._schema, PLAIN), self._narrowed(self._extremes)
            if types := {name: it.dtype for name, it in final.items() if it.dtype != stored[name].dtype}:
                self.change_types(types)
                self._schema = _like(self._schema, stored | {name: stored[name].astype(types[name]) for name in types})
        return self._schema

    def match_parts(self, schemas: Sequence[np.ndarray]) -> None:
        self._empty = schemas[0]
        with suppress(Unfit):  # Instances are free to write different tables.
            self._empty = arrays.join(schemas)

    def close(self) -> None:
        if self._schema is None:
            unknown = arrays.structured(dict.fromkeys(self.columns, np.empty(0))) if self.columns else np.empty(0)
            self.append(unknown if self._empty is None else self._empty)

    def _with_earlier_columns(self, array: np.ndarray) -> np.ndarray:
        """A column that all of some dicts lack gets missing values of its own type, as it would among others."""
        earlier = self._held[0] if self._held else self._schema
        if earlier is None or not (earlier.dtype.names and array.dtype.names) or earlier.dtype == array.dtype:
            return array
        columns = dict.fromkeys(earlier.dtype.names, np.full(len(array), np.nan)) | arrays.fields(array, PLAIN)
        for name in earlier.dtype.names:
            if earlier.dtype[name].kind in "mM" and columns[name].dtype == float and np.isnan(columns[name]).all():
                columns[name] = np.full(len(array), "NaT", earlier.dtype[name])
        return arrays.structured(batches.with_fields(columns))

    def _note_extremes(self, columns: arrays.Columns) -> None:
        earlier, self._extremes = self._extremes, {}
        are_first = self._schema is None and not self._held
        for name, values in columns.items():
            if values.dtype.kind in "biuf" and values.size and (are_first or name in earlier):
                numbers = values.ravel()
                with suppress(Unfit):  # Appending them reports it.
                    self._extremes[name] = _extremes_of(arrays.join([earlier.get(name, numbers[:0]), numbers]))

    def _narrowed(self, columns: arrays.Columns) -> arrays.Columns:
        from hws.io.columns.narrowing import narrowed_numbers

        types = self.hints().types
        return {name: narrowed_numbers(it, types[name]) if name in types else it for name, it in columns.items()}

    def _append_held(self) -> None:
        if self._held:
            self.append(rows := arrays.join(self._held) if len(self._held) > 1 else self._held[0])
            self._schema = arrays.join([rows[:0]] if self._schema is None else [self._schema, rows[:0]])
            self._held, self._held_bytes = [], 0


def _like(model: np.ndarray, columns: arrays.Columns) -> np.ndarray:
    return arrays.structured(columns) if model.dtype.names else columns[PLAIN]


def _extremes_of(numbers: np.ndarray) -> np.ndarray:
    """The least and the greatest, and one that each narrow type of floats would round."""
    known = numbers[numbers == numbers]
    with np.errstate(over="ignore"):
        rounded = [known[known.astype(narrow) != known][:1] for narrow in (np.float16, np.float32)]
    return np.concatenate([numbers[[numbers.argmin(), numbers.argmax()]], *rounded])
