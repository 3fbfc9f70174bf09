"""Brings the state of keyed filters up to date when it comes from a checkpoint of version 1."""

from __future__ import annotations

from typing import Any

from hws.keys import PLAIN, dict_key
from hws.reducers import Function


def with_dict_keys(totals: dict[Any, Any], merge: Function) -> dict[Any, Any]:
    """Version 1 has the keys as they came. The totals of those that are equal by value are merged."""
    if PLAIN.issuperset(map(type, totals)):
        return totals
    merged = type(totals)()
    for key, total in zip(map(dict_key, totals), totals.values(), strict=True):
        if merged.get(key) is None:
            merged[key] = total
        elif total is not None:
            merged[key] = merge(merged[key], total)
    return merged
