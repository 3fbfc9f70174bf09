"""The functions in which a filter spent most of its time, from a file that --profile left."""

import pstats
from pathlib import Path
from typing import NamedTuple

from hws.errors import TopologyError

_SHOWN = 12


class Function(NamedTuple):
    name: str
    place: str
    calls: int
    own_seconds: float
    total_seconds: float


def top_functions(file: Path) -> list[Function]:
    try:
        # get_stats_profile() would merge functions of one name, such as every process().
        stats = pstats.Stats(str(file)).stats  # type: ignore[attr-defined]
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise TopologyError(f"{file}: cannot read this profile: {error}") from None
    functions = [
        Function(name, f"{Path(path).name}:{line}" if line else "", calls, own, total)
        for (path, line, name), (_, calls, own, total, _) in stats.items()
    ]
    return sorted(functions, key=lambda function: -function.own_seconds)[:_SHOWN]
