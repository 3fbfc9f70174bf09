"""Moves filters earlier in a chain, where that cannot change the result and recorded costs say that it pays.

A moved filter may meet tuples that the steps before it would have dropped. If it fails on one, the worker
takes that tuple through the rest of the chain as it was written.
"""

from collections.abc import Sequence

from hws.workflow.model.activity import FILTER, Activity
from hws.workflow.model.history import History

#: Less than this is within the noise of the record.
_LEAST_GAIN = 0.05


def may_pass(mover: Activity, earlier: Activity) -> bool:
    """Collected failures are a relation too, so an activity that has them must see the same tuples."""
    if mover.operator != FILTER or mover.failures or earlier.failures:
        return False
    if earlier.operator == FILTER:
        return True
    return mover.reads is not None and earlier.writes is not None and not set(mover.reads) & set(earlier.writes)


def expected_cost(order: Sequence[Activity], history: History) -> float:
    """Seconds for each tuple that enters."""
    cost, share = 0.0, 1.0
    for activity in order:
        cost += share * history[activity.name].cost
        share *= history[activity.name].selectivity
    return cost


def reorder(chain: Sequence[Activity], history: History) -> list[Activity]:
    """Gives each filter in turn the best of the positions that it may reach."""
    order: list[Activity] = []
    for activity in chain:
        first = len(order)
        while first and {activity.name, order[first - 1].name} <= history.keys():
            if not may_pass(activity, order[first - 1]):
                break
            first -= 1
        passed = order[first:]
        tails = [[*passed[:at], activity, *passed[at:]] for at in range(len(passed) + 1)]
        best = min(tails, key=lambda tail: expected_cost(tail, history)) if passed else tails[-1]
        pays = passed and expected_cost(best, history) < (1 - _LEAST_GAIN) * expected_cost(tails[-1], history)
        order[first:] = best if pays else tails[-1]
    return order
