"""Cuts a workflow into fragments and chooses how each runs. No choice changes a relation.

Filters move earlier in a chain where recorded costs say that it pays. A moved filter may meet tuples that the steps
before it would have dropped. If it fails on one, the worker takes that tuple through the rest as it was written.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hws.workflow.history import History
from hws.workflow.model import FILTER, QUERY, SPLIT_MAP, Activity, Definition, WorkflowFragment
from hws.workflow.spool import MEMORY_BYTES

TUPLE_FIRST, ACTIVITY_FIRST = STRATEGIES = ("first-tuple-first", "first-activity-first")
STATIC, ON_DEMAND = DISPATCHES = ("static", "on-demand")

#: Below this for each tuple, asking for work costs more than it evens out.
_QUICK_SECONDS = 20e-6
#: An activation under this share of a rank's work leaves the other ranks waiting for no time that matters.
_SMALL_SHARE = 0.02
#: Less than this is within the noise of the record.
_LEAST_GAIN = 0.05


@dataclass
class Optimiser:
    definition: Definition
    ranks: int
    history: History
    #: The record that filters are ordered by.
    ordering: History

    def fragments(self) -> list[WorkflowFragment]:
        return [fragment for chain, ending in self._chains() for fragment in self._cut(chain, ending)]

    def _chains(self) -> Iterator[tuple[list[Activity], str]]:
        """The longest runs of activities that could be one fragment, each with why it ends."""
        taken = set()
        for first in self.definition.activities.values():
            if first.name not in taken:
                chain = [first]
                while not (ending := self._ending(chain[-1])):
                    chain += self._consumers(chain[-1].name)
                taken |= {activity.name for activity in chain}
                yield chain, ending

    def _consumers(self, relation: str) -> list[Activity]:
        return [activity for activity in self.definition.activities.values() if relation in activity.inputs]

    def _ending(self, activity: Activity) -> str | None:
        name, consumers = activity.name, self._consumers(activity.name)
        if activity.is_blocking:
            return f"a {activity.operator} needs all of its input before it begins"
        if any(save.relation == name for save in self.definition.saves):
            return f"ends at {name}, which is saved"
        if name in self.definition.stored:
            return f"ends at {name}, which the workflow asks to store"
        if len(consumers) != 1:
            return f"ends at {name}, which feeds {len(consumers) or 'no other'} activities"
        return f"ends at {name}, as {consumers[0].name} needs all of it" if consumers[0].is_blocking else None

    def _cut(self, chain: list[Activity], ending: str) -> Iterator[WorkflowFragment]:
        order = chain if self.definition.strategy == ACTIVITY_FIRST else _reorder(chain, self.ordering)
        start = 0
        for stop in range(1, len(chain) + 1):
            if {activity.name for activity in chain[:stop]} != {activity.name for activity in order[:stop]}:
                continue  # A moved filter stays in one fragment with what it passed.
            reason = ending if stop == len(chain) else self._why_share_out(order[start:stop], order[stop:])
            if reason:
                yield self._fragment(chain[start:stop], order[start:stop], reason)
                start = stop

    def _why_share_out(self, before: list[Activity], after: list[Activity]) -> str | None:
        """What follows a SplitMap in its fragment runs on the rank that made the split."""
        split = next((activity for activity in reversed(before) if activity.operator == SPLIT_MAP), None)
        if split is None or self.ranks == 1:
            return None
        reason = f"ends after {split.name}, so that all ranks share its outputs"
        if not self._knows([split, *after]):
            return reason
        work = sum(self.history[activity.name].cost * self.history[activity.name].tuples_in for activity in after)
        tally = self.history[split.name]
        is_cheap = work <= _QUICK_SECONDS * tally.tuples_out / self.ranks
        is_spread = tally.tuples_in * _SMALL_SHARE >= self.ranks
        reason += f": its {tally.tuples_in:,} inputs led to {_time(work)} of work"
        return None if is_cheap or is_spread else reason

    def _fragment(self, written: list[Activity], order: list[Activity], ending: str) -> WorkflowFragment:
        names, moved = [activity.name for activity in written], [activity.name for activity in order]
        reasons = [ending]
        for at, name in enumerate(moved):
            if passed := [other for other in moved[at:] if names.index(other) < names.index(name)]:
                tally = self.ordering[name]
                record = f"it kept {tally.selectivity:.1%} of its tuples, at {_time(tally.cost)} each"
                reasons.append(f"{name} moves before {', '.join(passed)}: {record}")
        choices = self._strategy(written, moved != names), self._dispatch(order), self._storage(names[-1])
        reasons += [why for _, why in choices if why]
        return WorkflowFragment(names, moved, reasons, *(choice for choice, _ in choices))

    def _strategy(self, activities: list[Activity], has_moves: bool) -> tuple[str, str | None]:
        if activities[0].is_blocking:
            return ACTIVITY_FIRST, None
        if self.definition.strategy:
            return self.definition.strategy, f"{self.definition.strategy}, as the workflow asks"
        resident = [one for one in activities if one.program and one.program.keeps_process(one)]
        if len(resident) > 1 and not has_moves and all(self._is_fine_grained([one]) for one in activities):
            return ACTIVITY_FIRST, f"one activity at a time, so that a rank keeps 1 interpreter and not {len(resident)}"
        if len(activities) == 1:
            return TUPLE_FIRST, None
        return TUPLE_FIRST, "each tuple flows through, so that no rank waits between activities"

    def _dispatch(self, order: list[Activity]) -> tuple[str, str | None]:
        if order[0].operator == QUERY:
            return STATIC, None
        if self.definition.dispatch:
            return self.definition.dispatch, f"{self.definition.dispatch}, as the workflow asks"
        if self.ranks == 1:
            return STATIC, "static, as there is one rank"
        if not self._knows(order):
            return ON_DEMAND, "on demand, as its costs are not known yet"
        tallies = [self.history[activity.name] for activity in order]
        each = sum(tally.cost * tally.tuples_in for tally in tallies) / tallies[0].tuples_in
        if each < _QUICK_SECONDS and self._is_fine_grained(order):
            return STATIC, f"static, as a tuple took only {_time(each)}"
        longest = max(tally.longest for tally in tallies)
        return ON_DEMAND, f"on demand: a tuple took {_time(each)}, and one activation {_time(longest)}"

    def _storage(self, relation: str) -> tuple[str, str | None]:
        if where := self.definition.stored.get(relation):
            return where, f"in {where}, as the workflow asks" if where == "memory" else "on disk, as the workflow asks"
        if relation in self.history and (size := self.history[relation].bytes_out) > MEMORY_BYTES:
            return "disk", f"on disk, as it was {size / 1e6:,.0f} MB"
        return "memory", None

    def _knows(self, activities: list[Activity]) -> bool:
        return all(activity.name in self.history for activity in activities)

    def _is_fine_grained(self, activities: list[Activity]) -> bool:
        if not self._knows(activities):
            return False
        tallies = [self.history[activity.name] for activity in activities]
        work = sum(tally.seconds for tally in tallies)
        return max(tally.longest for tally in tallies) <= max(0.01, _SMALL_SHARE * work / self.ranks)


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:,.1f} {unit}"


def _may_pass(mover: Activity, earlier: Activity) -> bool:
    """Collected failures are a relation too, so an activity that has them must see the same tuples."""
    if mover.operator != FILTER or mover.failures or earlier.failures:
        return False
    if earlier.operator == FILTER:
        return True
    return mover.reads is not None and earlier.writes is not None and not set(mover.reads) & set(earlier.writes)


def _expected_cost(order: Sequence[Activity], history: History) -> float:
    """Seconds for each tuple that enters."""
    cost, share = 0.0, 1.0
    for activity in order:
        cost += share * history[activity.name].cost
        share *= history[activity.name].selectivity
    return cost


def _reorder(chain: Sequence[Activity], history: History) -> list[Activity]:
    """Gives each filter in turn the best of the positions that it may reach."""
    order: list[Activity] = []
    for activity in chain:
        first = len(order)
        while first and {activity.name, order[first - 1].name} <= history.keys():
            if not _may_pass(activity, order[first - 1]):
                break
            first -= 1
        passed = order[first:]
        tails = [[*passed[:at], activity, *passed[at:]] for at in range(len(passed) + 1)]
        best = min(tails, key=lambda tail: _expected_cost(tail, history)) if passed else tails[-1]
        pays = passed and _expected_cost(best, history) < (1 - _LEAST_GAIN) * _expected_cost(tails[-1], history)
        order[first:] = best if pays else tails[-1]
    return order
