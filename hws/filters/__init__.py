"""The standard filters. Each one's module is imported on first use, so this package loads nothing heavy."""

import importlib
from typing import Any

_MODULES = {
    "Apply": "functions",
    "AsOfJoin": "tables.join_as_of",
    "Compare": "knn",
    "CountWindow": "windows.counted",
    "CountWords": "words.filters",
    "Distinct": "tables.grouping",
    "GroupBy": "tables.grouping",
    "Histogram": "histogram",
    "Join": "join",
    "Limit": "limit",
    "MapBatches": "functions",
    "MapGroups": "regrouping",
    "Merge": "knn",
    "Neighbours": "knn",
    "Points": "knn",
    "Rechunk": "rechunk",
    "Reduce": "reduce",
    "ReduceByKey": "totals",
    "Sample": "sample",
    "SampleInOrder": "sample",
    "Select": "tables.select",
    "SlidingWindow": "windows.timed",
    "Sort": "tables.sort",
    "SumByKey": "totals",
    "SumWords": "words.filters",
    "TopK": "top",
    "TumblingWindow": "windows.timed",
    "Union": "union",
    "ValueCounts": "totals",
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
