"""What the readers of earlier releases stored: positions that count other files than today's, and parsers."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from hws.errors import InputError


def files_counted(position: Any, plan: Any) -> list[Any] | None:
    """The files from which an old `Position`'s pieces were cut, or None if today's `ReadPlan` has the same pieces.

    Version 1 sorted names as text, and cut at other places. hws 0.2 put t0.5 before t0.25.
    """
    if position.in_text_order:
        return list(plan.everything)
    return list(plan.in_old_order) if position.is_old and plan.in_old_order else None


def no_longer_read(counted: list[Any], wanted: list[Any]) -> set[str]:
    """Version 1 also made pieces of a table's bookkeeping, and of the second names of linked files."""
    names = Counter(source.identity for source in wanted)  # A file has one in each of its partitions.
    first_names = {
        (source.identity, names[source.identity] > 1 and source.partition): source.path
        for source in reversed(counted)
        if source.identity in names
    }
    return {source.path for source in counted if source.size != 0} - set(first_names.values())


def refuse_counted(counted: Iterable[Any], left_out: set[str]) -> None:
    if source := next((source for source in counted if source.path in left_out), None):
        raise InputError(
            f"{source}: the checkpoint counts this file's rows, but it is a link to another input or a table's "
            "bookkeeping, which hws now leaves out; remove the checkpoint to start again"
        )


def csv_parser_state(state: dict[str, Any]) -> dict[str, Any]:
    """Up to hws 0.2, a `CsvParser` held its lines one by one."""
    if "wishes" not in state:
        return state
    options, held, open_row, _ = (state.pop(name, None) for name in ("wishes", "held", "open_row", "_body"))
    waiting = bytearray("".join(f"{text}\n" for _, text in held or filter(None, [open_row])), "utf-8")
    return state | {"options": options, "waiting": waiting, "last_line": state["lines"], "is_below_top": held is None}
