"""How values get from the ranks of a job to the Python code that ran it, as `Run.returned`."""

from typing import Any

_values: list[Any] = []


def hand_back(value: Any) -> None:
    """On any rank. The caller gets the value once the job is done."""
    _values.append(value)


def take() -> list[Any]:
    """What this process has handed back since the last call."""
    taken = _values.copy()
    _values.clear()
    return taken
