"""What the HDF5 and .npy writers share: rows of any kind are gathered into arrays of a useful size.

The numbers of records get the widths that the hints so far give them. Only at the end does a rank have the hints of
all ranks, so the file stays open until then, and is converted if those say otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hws import batches
from hws.io import options
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, widening
from hws.io.writing.writer import FileWriter


@dataclass(eq=False, kw_only=True)
class ArrayWriter(FileWriter):
    #: Names for the items of tuples.
    columns: Sequence[str] | None = None

    held_bytes = 1 << 20
    has_schema = changes_types = closes_last = True
    progress_names: ClassVar[Sequence[str]] = ("_held", "_held_bytes", "_empty", "_has_rows", "_schema", "_extremes")

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        self._held: list[np.ndarray] = []
        self._held_bytes = 0
        self._empty: np.ndarray | None = None
        self._has_rows = False
        #: An array without rows, of the type of all that were appended.
        self._schema: np.ndarray | None = None
        #: For each column of numbers, if all rows came as records: a few that fit no narrower type than all do.
        self._extremes: arrays.Columns = {}

    def append(self, rows: np.ndarray) -> None:
        """Adds rows to the file. It gets an array without rows only if that is all there is."""
        raise NotImplementedError

    def change_types(self, types: dict[str, np.dtype]) -> None:
        """Gives these columns of the open file other widths, which their numbers fit. A plain array is named ""."""

    def as_columns(self, rows: Any) -> arrays.Columns | np.ndarray:
        return arrays.as_columns(rows, self.columns)

    def write(self, rows: Any) -> None:
        columns = self.as_columns(rows)
        are_records = isinstance(rows, list) or batches.is_of_dicts(rows)
        if len(rows):
            self._note_extremes(columns if are_records else {})
        if are_records:
            columns = self._narrowed(columns)
        array = arrays.structured(columns) if isinstance(columns, dict) else columns
        if not len(array):
            self._empty = array
            return
        self._has_rows = True
        self._held.append(array)
        self._held_bytes += array.nbytes + 200 + _text_bytes(array)
        if self._held_bytes >= self.held_bytes * widening(len(array.dtype.names or ())):
            self._append_held()

    def close(self) -> None:
        self._extremes = {}
        if self._held:
            self._append_held()
        elif not self._has_rows:
            unknown = arrays.structured(dict.fromkeys(self.columns, np.empty(0))) if self.columns else np.empty(0)
            self.append(unknown if self._empty is None else self._empty)

    def part_schema(self) -> np.ndarray | None:
        if self._held:
            self._append_held()
        if self._extremes and self._schema is not None:
            extremes, stored = self._extremes, arrays.fields(self._schema, "")
            final = self._narrowed(extremes if self._schema.dtype.names else extremes[""])
            final = final if isinstance(final, dict) else {"": final}
            if types := {name: it.dtype for name, it in final.items() if it.dtype != stored[name].dtype}:
                self.change_types(types)
                stored |= {name: stored[name].astype(dtype) for name, dtype in types.items()}
                self._schema = arrays.structured(stored) if self._schema.dtype.names else stored[""]
        return self._schema

    def match_parts(self, schemas: Sequence[np.ndarray]) -> None:
        self._empty = schemas[0]
        with suppress(Unfit):  # Instances are free to write different tables.
            self._empty = arrays.join(schemas)

    def _note_extremes(self, columns: arrays.Columns | np.ndarray) -> None:
        earlier, self._extremes = self._extremes, {}
        for name, values in (columns if isinstance(columns, dict) else {"": columns}).items():
            if values.dtype.kind in "biuf" and values.size and (name in earlier or not self._has_rows):
                numbers = values.ravel()
                with suppress(Unfit):  # Appending them reports it.
                    self._extremes[name] = _extremes_of(arrays.join([earlier.get(name, numbers[:0]), numbers]))

    def _narrowed(self, columns: arrays.Columns | np.ndarray) -> arrays.Columns | np.ndarray:
        if not self.hints().by_distance:
            return columns
        from hws.io.columns.narrowing import narrowed_numbers

        types = self.hints().types
        if not isinstance(columns, dict):
            return narrowed_numbers(columns, types["column0"]) if "column0" in types else columns
        return {name: narrowed_numbers(it, types[name]) if name in types else it for name, it in columns.items()}

    def _append_held(self) -> None:
        self.append(arrays.join(self._held) if len(self._held) > 1 else self._held[0])
        earlier = [] if self._schema is None else [self._schema]
        self._schema = arrays.join([*earlier, *(rows[:0] for rows in self._held)])
        self._held, self._held_bytes = [], 0


def _extremes_of(numbers: np.ndarray) -> np.ndarray:
    """The least and the greatest, and one that each narrow type of floats would round."""
    with np.errstate(over="ignore"):
        rounded = [
            numbers[(numbers.astype(it) != numbers) & (numbers == numbers)][:1] for it in (np.float16, np.float32)
        ]
    return np.concatenate([numbers[[numbers.argmin(), numbers.argmax()]], *rounded])


def _text_bytes(array: np.ndarray) -> int:
    texts = [values for values in arrays.fields(array, "").values() if values.dtype.kind == "O"]
    return sum(sum(map(len, values.flat)) for values in texts)
