"""The functions in which a filter spent most of its time, from a file that --profile left."""

import pstats
from heapq import nlargest
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from hws.errors import TopologyError

#: How many functions are shown for their own time, and how many for the time with their calls.
_BY_OWN_TIME, _BY_TOTAL_TIME = 8, 6
#: The frames that are above every call of a filter, and those of imports.
_FRAMEWORK_PATHS = ("/hws/scheduler/", "<frozen ")


class Function(NamedTuple):
    name: str
    place: str
    calls: int
    own_seconds: float
    total_seconds: float


def top_functions(file: Path) -> list[Function]:
    """The functions that took most time themselves, and those that took most with their calls."""
    try:
        # get_stats_profile() would merge functions of one name, such as every process().
        stats = pstats.Stats(str(file)).stats  # type: ignore[attr-defined]
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise TopologyError(f"{file}: cannot read this profile: {error}") from None
    functions = {
        Function(name, f"{Path(path).name}:{line}" if line else "", calls, own, total): path
        for (path, line, name), (_, calls, own, total, _) in stats.items()
    }
    callers = [function for function, path in functions.items() if not any(part in path for part in _FRAMEWORK_PATHS)]
    own, total = attrgetter("own_seconds"), attrgetter("total_seconds")
    shown = {*nlargest(_BY_OWN_TIME, functions, key=own), *nlargest(_BY_TOTAL_TIME, callers, key=total)}
    return sorted(shown, key=lambda function: (-function.total_seconds, function))
