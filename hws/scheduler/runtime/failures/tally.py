"""Counts the records that fail, and holds the counts against `max_failures`, which is for the whole job.

A share is one of all the records that the filter gets. A job is ended sooner only if it cannot be expected to recover.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hws.scheduler.coordination.failure import Failure
from hws.scheduler.plan.plan import Plan
from hws.topology.model import FilterSpec

#: If the number of records cannot be estimated, a share is judged only from this many on.
_FEWEST_TO_JUDGE = 1000
#: An estimate from the bytes that have been read is rough, so there may be this many times more records.
_ESTIMATE_MARGIN = 2


@dataclass
class Tally:
    """Of one instance, or of several together."""

    records_tried: int = 0
    failures: int = 0
    retries: int = 0
    first_error: str | None = None

    @classmethod
    def sum_of(cls, counts: Iterable[Mapping[str, Any]]) -> "Tally":
        total = cls()
        for some in counts:
            total.add(some)
        return total

    def add(self, counts: Mapping[str, Any]) -> None:
        self.records_tried += counts["records_tried"]
        self.failures += counts["failures"]
        self.retries += counts["retries"]
        self.first_error = self.first_error or counts["first_error"]

    def check(self, spec: FilterSpec, most_records: float) -> None:
        """Ends the job if too many have failed. A share is one of `most_records`, all that the filter may yet get."""
        limit = spec.failures.max_failures
        if limit is None:
            return
        # Rounded, since 0.29 * 100 is a little under 29.
        allowed = round(limit * most_records, 6) if isinstance(limit, float) and limit else limit
        if self.failures > allowed:
            shown = limit if isinstance(limit, int) else f"{100 * limit:g}%"
            raise Failure(
                f'filter "{spec.name}": {self.failures:,} of {self.records_tried:,} records failed, '
                f"and max_failures is {shown}; the first error was {self.first_error}"
            )


def limited_filters(plan: Plan) -> list[FilterSpec]:
    return [spec for spec in plan.graph.filters.values() if spec.failures.max_failures is not None]


def check_job(plan: Plan, counters: dict[str, Any], *, is_done: bool) -> None:
    for spec in limited_filters(plan):
        tally = Tally.sum_of(counters["filters"][spec.name])
        tally.check(spec, tally.records_tried if is_done else _most_records(plan, spec, tally, counters))


def _most_records(plan: Plan, spec: FilterSpec, tally: Tally, counters: dict[str, Any]) -> float:
    if len(counters["ranks"]) < len(plan.nodes):
        return math.inf
    streams = plan.into[spec.name]
    # With one stream, straight from the job's one reader, its progress is that reader's.
    reads = [it for it in streams if it.spec.read or (it.source and plan.graph.filters[it.source].hidden)]
    if counters["input_done"] and len(reads) == len(streams) == len(plan.scan.readers) == 1:
        return _ESTIMATE_MARGIN * tally.records_tried / counters["input_done"]
    sources: list[Any] = [*plan.scan.readers.values(), *(it.use.cls for it in plan.graph.filters.values())]
    is_hopeless = tally.failures == tally.records_tried or any(source.endless for source in sources)
    return tally.records_tried if is_hopeless and tally.records_tried >= _FEWEST_TO_JUDGE else math.inf
