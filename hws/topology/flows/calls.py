"""The steps that call a function: checks the call, and chooses the filter that makes it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hws.filter import Filter
from hws.support import signatures
from hws.topology.flows.steps import callers_line, mistake

#: A position after the record, or a keyword.
Place = int | str

FILTERS = {
    "map": "hws.filters.functions:Map",
    "flat_map": "hws.filters.functions:FlatMap",
    "filter": "hws.filters.functions:Keep",
    "map_batches": "hws.filters.functions:MapBatches",
    "map_groups": "hws.filters:MapGroups",
}
#: For a function with `@hws.compiled`: the filters that run it through `Apply`, with their params.
_COMPILING_FILTERS = {
    "map": ("hws.filters.functions:CompiledMap", {}),
    "flat_map": ("hws.filters:Apply", {"many": True}),
    "filter": ("hws.filters.functions:CompiledKeep", {}),
}


def checked_function(
    method: str, function: Any, positional: Sequence[Any], named: Mapping[str, Any], options: Collection[str]
) -> Any:
    """The function, which may have been given as "file.py:name", if it takes a record and these arguments."""
    if isinstance(function, str):
        function = _load(method, function)
    if isinstance(function, type) and issubclass(function, Filter):
        raise mistake(f"{method}() takes a function; for a filter, write through({function.__name__})")
    if not callable(function):
        raise mistake(f"{method}() takes a function, not {function!r:.80}")
    if method == "map_batches" and isinstance(function, type):  # The filter finds out what takes the arguments.
        return function
    try:
        signature = signatures.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-ins have none.
        return function
    try:
        bound = signature.bind_partial("record", *positional, **named).arguments.keys()
        for name in (signature.parameters.keys() & options) - bound - getattr(function, "keywords", {}).keys():
            remedy = f"give the function its own with functools.partial(function, {name}=...)"
            raise mistake(f'"{name}" is an option of {method}(), and a parameter of the function too; {remedy}')
        signature.bind("record", *positional, **named)
    except TypeError as error:
        raise mistake(f"{method}() calls its function with a record first, and it takes {signature}: {error}") from None
    return function


def check_merges_two(function: Any) -> None:
    """For `reduce`. The filter checks a function that is given by its name."""
    if isinstance(function, str):
        return
    if not callable(function):
        raise mistake(f"reduce() takes a function of two values, not {function!r:.80}")
    try:
        signature = signatures.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind("total", "value")
    except TypeError:
        raise mistake(f"reduce() calls its function with two values, and it takes {signature}") from None


def filter_for(
    method: str, function: Any, arguments: Mapping[Place, Any], sides: Collection[Place]
) -> tuple[str, dict[str, Any]]:
    """The filter and its params. The arguments at the places `sides` are flows."""
    params: dict[str, Any] = {"function": function}
    if getattr(function, "_hws_compiled", False):
        if method not in _COMPILING_FILTERS or sides:
            problem = "takes no side input; collect() that, and pass arrays" if sides else "takes one record at a time"
            raise mistake(f"a function with @hws.compiled {problem}")
        use, own = _COMPILING_FILTERS[method]
        return use, {**params, **own, "arguments": _by_keyword(function, arguments)}
    # A topology fills in "${param}" within lists and not within tuples, so only an argument that is text has it.
    if plain := [[at, it] if isinstance(it, str) else (at, it) for at, it in arguments.items() if at not in sides]:
        params["arguments"] = plain
    if sides:
        params["sides"] = {side_port(place): place for place in sides}
    return FILTERS[method], params


def side_port(place: Place) -> str:
    return f"side-{place}"


def _load(method: str, reference: str) -> Any:
    from hws.support.references import load_reference
    from hws.topology.blame import blame

    if not re.fullmatch(r"[^\s:]+:[\w.]+", reference):
        sql_method = "where" if method == "filter" else "select"
        raise mistake(f"{method}() takes a function; for SQL, write {sql_method}({reference!r})")
    with blame(callers_line()):
        return load_reference(reference)


def _by_keyword(function: Any, arguments: Mapping[Place, Any]) -> dict[str, Any]:
    _, *names = signatures.signature(function).parameters
    return {names[place] if isinstance(place, int) else place: value for place, value in arguments.items()}
