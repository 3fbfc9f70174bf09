"""The standard filters. Each one's module is imported on first use, so this package loads nothing heavy."""

import importlib
from typing import Any

_MODULES = {
    "Apply": "apply",
    "Compare": "knn",
    "CountWindow": "windows.counted",
    "CountWords": "words.filters",
    "Distinct": "tables.grouping",
    "GroupBy": "tables.grouping",
    "Histogram": "histogram",
    "Join": "join",
    "Merge": "knn",
    "Neighbours": "knn",
    "Points": "knn",
    "ReduceByKey": "reduce",
    "Select": "tables.select",
    "SlidingWindow": "windows.timed",
    "Sort": "tables.sort",
    "SumByKey": "reduce",
    "SumWords": "words.filters",
    "TopK": "top",
    "TumblingWindow": "windows.timed",
    "Watermarks": "windows.watermarks",
    "kernel": "compiling",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
