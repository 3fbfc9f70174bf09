"""The keys of totals that hws 0.1 saved."""

from typing import Any

from hws.keys import PLAIN, dict_key
from hws.reducers import Function


def with_dict_keys(totals: dict[Any, Any], merge: Function) -> dict[Any, Any]:
    """A keyed filter's state has the keys as they came. The totals of those that are equal by value are merged."""
    if PLAIN.issuperset(map(type, totals)):
        return totals
    merged = type(totals)()
    for key, total in zip(map(dict_key, totals), totals.values(), strict=True):
        if merged.get(key) is None:
            merged[key] = total
        elif total is not None:
            merged[key] = merge(merged[key], total)
    return merged
