"""The filters that merge the values of equal keys."""

from __future__ import annotations

from typing import Any

import hws
from hws import batches
from hws.filters.version1 import with_dict_keys
from hws.keys import PLAIN, dict_key, original_key
from hws.reducers import Function, add, field_summand, find_function
from hws.values import Fields, checked_fields, listed, pick, snapshot


class ReduceByKey(hws.Filter):
    """At the end it sends `(key, total)`, or a dict if the fields have names. None is no value, as in SQL."""

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False

    def __init__(self, function: str | Function, key: Fields = 0, value: int | str = 1) -> None:
        self.function = find_function(function)
        self.key = checked_fields("key", key)
        if type(value) not in (int, str) or value in listed(key):
            raise hws.InputError(f"value must be one field's name or position, apart from the key, not {value!r}")
        self.value = value
        self.totals: dict[Any, Any] = {}

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.key}

    def process(self, port: str, record: Any) -> None:
        if type(record) is tuple and len(record) == 2 and self.key == 0 and self.value == 1:
            self._merge(*record)
        else:
            self._merge(pick(record, self.key), pick(record, self.value))

    def process_batch(self, port: str, batch: Any) -> None:
        columns = [batches.raw_column(batch, field) for field in (*listed(self.key), self.value)]
        *keys, values = map(batches.values, self._merged_in_bulk(columns))
        row_keys = keys[0] if isinstance(self.key, int | str) else zip(*keys, strict=True)
        for key, value in zip(row_keys, values, strict=True):
            self._merge(key, value)

    def finish(self) -> None:
        names = [*listed(self.key), self.value]
        named = all(isinstance(name, str) for name in names)
        for key, total in zip(map(original_key, self.totals), self.totals.values(), strict=True):
            if named:
                parts = (key,) if isinstance(self.key, str) else key
                self.send(dict(zip(names, (*parts, total), strict=True)))
            else:
                self.send((key, total))

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self.totals = with_dict_keys(self.totals, self.function)

    def _merge(self, key: Any, value: Any) -> None:
        if type(key) not in PLAIN:
            key = dict_key(key)
        total = self.totals.get(key)
        if total is None:
            self.totals[key] = self._first_total(value)
        elif value is not None:
            self.totals[key] = self.function(total, value)

    def _first_total(self, value: Any) -> Any:
        # Records that came together may share a value, and the function may change the total in place.
        return snapshot(field_summand(self.value, value) if self.function is add else value)

    def _merged_in_bulk(self, columns: list[Any]) -> list[Any]:
        """The keys' columns and the values', with as much merged as can be in bulk."""
        return columns


class SumByKey(ReduceByKey):
    """Sums numbers or arrays. Integers and decimals are exact at any size."""

    def __init__(self, key: Fields = 0, value: int | str = 1) -> None:
        super().__init__(add, key, value)

    def _merged_in_bulk(self, columns: list[Any]) -> list[Any]:
        arrays = filter(batches.is_array, columns)
        if not all(it.ndim == 1 and it.dtype.kind in "biuf" and it.dtype.isnative for it in arrays):
            return columns
        import pyarrow as pa
        import pyarrow.compute as pc

        names = [str(position) for position in range(len(columns))]
        table = pa.table(columns, names)
        values = table[names[-1]]
        if pa.types.is_integer(values.type):
            # Arrow's sums wrap round.
            largest = max(abs(extreme or 0) for extreme in pc.min_max(values).as_py().values())
            in_bulk = largest * len(values) < 2**63
        else:
            in_bulk = values.type in (pa.float32(), pa.float64())
        if not in_bulk or any(pa.types.is_nested(kind) or kind == pa.float16() for kind in table.schema.types):
            return columns
        sums = table.group_by(names[:-1], use_threads=False).aggregate([(names[-1], "sum")])
        return [sums[name] for name in (*names[:-1], f"{names[-1]}_sum")]
