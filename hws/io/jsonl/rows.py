"""Objects that Python has parsed, as the rows of a table: its types, and the rows that do not fit them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.columns.json_text import to_json
from hws.io.columns.records import Unfit
from hws.io.reading import skipping
from hws.io.reading.text import TextBlocks


class JsonlLayout(NamedTuple):
    #: None if the values are read as records.
    schema: Any
    #: For each column, the key as the file spells it.
    spelling: dict[str, str]
    #: The types that the user named.
    given: dict[str, Any]
    #: For each file, the values that its folders name.
    folders: dict[str, dict[str, Any]]


class JsonlChunk(NamedTuple):
    """A block's rows, and where they came from."""

    rows: list[dict[str, Any]]
    lines: list[str]
    blocks: TextBlocks

    def line_numbers(self) -> list[int]:
        return [number for number, line in enumerate(self.lines) if line.strip()]

    def place(self, row: int) -> str:
        return self.blocks.place(later=self.line_numbers()[row])

    def apply(self, convert: Callable[[list[dict[str, Any]]], Any]) -> Any:
        """If the rows do not fit, the error names the first row at which they stop fitting."""
        try:
            return convert(self.rows)
        except Unfit as error:
            problem = error
        low, high = 0, len(self.rows)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                convert(self.rows[:middle])
                low = middle
            except Unfit as error:
                high, problem = middle, error
        raise InputError(
            f"{self.place(low)}: {problem}, in {self.rows[low]!r:.80}; give the column a type in `types`, "
            "list a word for no value in `missing`, leave the column out with `columns`, or read records"
        )


class StrayWords:
    """Finds text in a column of numbers, whichever of the two comes first."""

    def __init__(self) -> None:
        self._numbers: set[str] = set()
        #: The first text of each column, and its place.
        self._words: dict[str, tuple[str, Callable[[], str]]] = {}

    def problem(self, row: dict[str, Any], place: Callable[[], str]) -> str | None:
        """A row with a problem is not noted."""
        words = {key: (value, place) for key, value in row.items() if type(value) is str}
        numbers = {key for key, value in row.items() if type(value) in (int, float)}
        for key in sorted((words.keys() & self._numbers) | (numbers & self._words.keys())):
            word, where = words.get(key) or self._words[key]
            return (
                f'{where()}: {word!r:.80} is in column "{key}", of whose values some are str and some numbers; '
                "list it in `missing` if it means no value"
            )
        self._numbers |= numbers
        self._words = words | self._words
        return None


def refuse_stray_words(sample: list[JsonlChunk], keys: list[str]) -> None:
    strays = StrayWords()
    for chunk in sample:
        for number, row in enumerate(chunk.rows):
            if problem := strays.problem({key: row.get(key) for key in keys}, partial(chunk.place, number)):
                raise InputError(f"{problem}, or give the column a type in `types`") from None


def layout_of_most(layout: JsonlLayout, sample: list[JsonlChunk]) -> JsonlLayout | None:
    """With the types that at least half of the rows fit, if there are such."""
    rows = [row for chunk in sample for row in chunk.rows]
    # The first rows to fit set the types, so rows whose values are of the usual kinds go first.
    kinds = [tuple(type(row.get(key)) is str for key in layout.spelling.values()) for row in rows]
    counts = Counter(kinds)
    rows = [rows[at] for at in sorted(range(len(rows)), key=lambda at: -counts[kinds[at]])]
    layout = layout._replace(schema=table_of([], layout).schema)

    def fits(start: int, stop: int) -> bool:
        nonlocal layout
        try:
            layout = layout._replace(schema=widened(layout, rows[start:stop]))
        except Unfit:
            return False
        return True

    unfit = sum(1 for _ in skipping.misfits(fits, 0, len(rows)))
    return layout if 2 * unfit <= len(rows) else None


def table_of(rows: list[dict[str, Any]], layout: JsonlLayout) -> Any:
    import pyarrow as pa

    from hws.io.columns import tables

    columns = {}
    for name, key in layout.spelling.items():
        values = [row.get(key) for row in rows]
        if name in layout.given:  # By way of text, so that 1 and "1" may share a column.
            values = [
                value if isinstance(value, str | None) else _as_text(value, layout.given[name]) for value in values
            ]
        columns[name] = tables.as_column(name, values)
    table = pa.table(columns)
    return tables.conform(table, pa.schema({name: layout.given.get(name, table[name].type) for name in columns}))


def widened(layout: JsonlLayout, rows: list[dict[str, Any]]) -> Any:
    from hws.io.columns import tables

    return tables.common_schema(layout.schema, table_of(rows, layout).schema)


def _as_text(value: Any, wanted: Any) -> str:
    return to_json(int(value) if "int" in str(wanted) and isinstance(value, float) and value.is_integer() else value)
