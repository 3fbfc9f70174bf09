"""The methods that run a flow or look at it, and how a notebook shows what they give."""

from __future__ import annotations

import html
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hws import batches
from hws.errors import InputError, TopologyError
from hws.topology.flows import hints, steps, wiring
from hws.topology.flows.parts import Collector, Discard, SchemaCollector, Share, assemble
from hws.topology.flows.steps import Draft, End, Output, Read, Source, Step, callers_line, mistake

_LAUNCHING = "hws.launching.collecting"
_MOST_ROWS_SHOWN, _MOST_COLUMNS_SHOWN, _MOST_CHARACTERS_SHOWN = 50, 100, 80


def collect(draft: Draft, source: Source, options: Mapping[str, Any], verb: str, sender: type = Collector) -> Any:
    returned = _run(draft, [End(callers_line(), source, {"write": {"use": sender}})], options, verb).returned
    result = assemble((it for it in returned if isinstance(it, Share)), hints.named_columns(source))
    if batches.is_table(result) and (shell := steps.notebook_shell()):
        formatter = shell.display_formatter.formatters["text/html"]
        if type(result) not in formatter:  # Arrow's tables have no HTML of their own.
            formatter.for_type(type(result), _table_as_html)
    return result


def run(draft: Draft, source: Source, options: Mapping[str, Any]) -> Any:
    """Of the flow's writes, those that have not run yet, or else all."""
    writes = [end for end in draft.ends if end.source == source and "write" in end.table]
    step = steps.step_behind(source)
    if not (writes or (step and step.may_have_effects)):
        raise mistake("this flow writes nothing, so there is nothing to run; end it with write(), or call collect()")
    ends = [end for end in writes if not end.has_run] or writes
    return _run(draft, ends or [End(callers_line(), source, {"write": {"use": Discard}})], options, "run")


def _run(draft: Draft, ends: list[End], options: Mapping[str, Any], verb: str) -> Any:
    document = wiring.document_for(draft, *ends)
    for end in ends:
        draft.note_use(end.source)
    for part in (*ends, *draft.upstream(ends)):
        if not isinstance(part, str):
            part.has_run = True
    return pkgutil.resolve_name(f"{_LAUNCHING}:run_part")(document, options, verb)


def planned_schema(draft: Draft, source: Source) -> Any:
    """None if only a run could tell."""
    origin, name = callers_line(), "flow-schema"
    last = Step("schema", origin, name, "hws.filters.functions:Pass", {}, {"in": source}, stream_keys={"in": {}})
    document = wiring.document_for(draft, End(origin, Output(last), {"write": {"use": Discard}}))
    found = pkgutil.resolve_name(f"{_LAUNCHING}:planned_schema")(document, name)
    if found is None and not _are_lines(source):
        return None
    import numpy as np
    import pyarrow as pa

    from hws.io import as_table

    if found is None:
        return pa.schema({"line": pa.string()})
    return found.remove_metadata() if isinstance(found, pa.Schema) else as_table(np.empty(0, found)).schema


def _are_lines(source: Source) -> bool:
    """They are strings to `collect`, and the column "line" to a table step."""
    if not isinstance(source, Read) or source.reader.keys() - {"path", "use", "encoding", "errors"}:
        return False
    from hws.io import format_of

    with suppress(InputError):
        return (source.reader.get("use") or format_of(source.reader["path"])) == "lines"
    return False


def schema(draft: Draft, source: Source) -> Any:
    import pyarrow as pa

    if (planned := planned_schema(draft, source)) is not None:
        return planned
    result = collect(draft, source, {"quiet": True}, "schema", SchemaCollector)
    return result.schema if batches.is_table(result) else pa.schema([])


def describe(draft: Draft, source: Source, title: str) -> dict[str, str]:
    """For a notebook, as text and as HTML. It runs nothing."""
    try:
        found = planned_schema(draft, source)
        note = "" if found is not None else "Its columns are not known until it runs; see head() and schema."
    except TopologyError as error:
        found, note = None, str(error)
    columns = [(field.name, str(field.type)) for field in found or ()]
    lines = [title, *filter(None, [note])]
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
