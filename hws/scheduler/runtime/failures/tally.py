"""Counts the records that fail, and holds the counts against `max_failures`, which is for the whole job."""

from collections.abc import Iterable, Mapping
from typing import Any

from hws.scheduler.coordination.failure import Failure
from hws.topology.model import FilterSpec


class Tally:
    """Of one instance, or of several together."""

    def __init__(self) -> None:
        self.records_tried = 0
        self.failures = 0
        self.retries = 0
        self.first_error: str | None = None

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

    def counts(self) -> dict[str, Any]:
        return dict(vars(self))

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
