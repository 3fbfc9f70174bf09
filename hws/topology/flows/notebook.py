"""How a notebook shows a flow, and the table that it gives."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import Any

from hws import batches
from hws.topology.flows.steps import notebook_shell

_MOST_ROWS_SHOWN, _MOST_COLUMNS_SHOWN, _MOST_CHARACTERS_SHOWN = 50, 100, 80


def show_tables_as_html(result: Any) -> None:
    """Arrow's tables have no HTML of their own."""
    if batches.is_table(result) and (shell := notebook_shell()):
        formatter = shell.display_formatter.formatters["text/html"]
        if type(result) not in formatter:
            formatter.for_type(type(result), _table_as_html)


def describe(lines: list[str], schema: Any) -> dict[str, str]:
    """The lines and then the columns, if they are known, as text and as HTML."""
    columns = [(field.name, str(field.type)) for field in schema or ()]
    table = _html_table([("column", "type")], columns) if columns else ""
    return {
        "text/plain": "\n".join([*lines, *map(": ".join, columns)]),
        "text/html": "".join(f"<p>{_as_html(line)}</p>" for line in lines) + table,
    }


def _table_as_html(table: Any) -> str:
    shown = table.select(range(min(table.num_columns, _MOST_COLUMNS_SHOWN))).slice(0, _MOST_ROWS_SHOWN)
    texts = ([_shortened(str(value)) for value in batches.values(column)] for column in shown.columns)
    heads = [shown.schema.names, [_shortened(str(kind)) for kind in shown.schema.types]]
    return f"{_html_table(heads, zip(*texts, strict=True))}<p>{len(table):,} rows, {table.num_columns:,} columns</p>"


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS_SHOWN else f"{text[:_MOST_CHARACTERS_SHOWN]}..."


def _html_table(heads: Iterable[Sequence[str]], rows: Iterable[Sequence[str]]) -> str:
    def lines(tag: str, some: Iterable[Sequence[str]]) -> str:
        return "".join(f"<tr>{''.join(f'<{tag}>{_as_html(text)}</{tag}>' for text in row)}</tr>" for row in some)

    return f"<table><thead>{lines('th', heads)}</thead><tbody>{lines('td', rows)}</tbody></table>"


def _as_html(text: str) -> str:
    """A notebook would typeset what lies between two dollar signs, unless each is in an element of its own."""
    return html.escape(text).replace("$", "<span>$</span>")
