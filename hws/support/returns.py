"""The values that outlast a job: for the Python code that ran it, as `Run.returned`, or on the rank for later jobs."""

from collections.abc import Iterable
from typing import Any

_values: list[Any] = []
#: This rank's share of each cache, by its key.
kept: dict[int, Any] = {}


def hand_back(value: Any) -> None:
    """On any rank. The caller gets the value once the job is done."""
    _values.append(value)


def take() -> list[Any]:
    """What this process has handed back since the last call."""
    taken = _values.copy()
    _values.clear()
    return taken


def forget(keys: Iterable[int]) -> None:
    for key in keys:
        kept.pop(key, None)
