"""How each filter spent its time, summed over its instances."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Usage:
    name: str
    #: The counters of each instance that reported. There is at least one.
    instances: list[dict[str, Any]]

    def total(self, counter: str) -> float:
        return sum(instance.get(counter, 0) for instance in self.instances)

    def mean(self, counter: str) -> float:
        return self.total(counter) / len(self.instances)

    @property
    def busiest(self) -> dict[str, Any]:
        return max(self.instances, key=lambda instance: instance["working_seconds"])

    @property
    def longest(self) -> float:
        """The working time of the busiest instance. The job cannot be shorter."""
        return self.busiest["working_seconds"]

    @property
    def skew(self) -> float:
        """The busiest instance's work over the mean: 1 if they are even."""
        return self.longest / self.mean("working_seconds") if self.longest > 0 else 1.0


def usages_of(counters: dict[str, Any]) -> dict[str, Usage]:
    return {name: Usage(name, instances) for name, instances in counters["filters"].items() if instances}


def find_bottleneck(counters: dict[str, Any]) -> Usage | None:
    working = [usage for usage in usages_of(counters).values() if usage.longest > 0]
    return max(working, key=lambda usage: usage.longest, default=None)


def share(part: float, whole: float) -> float:
    """`part / whole`, kept within 0 and 1, since ranks report at different moments."""
    return min(1.0, max(0.0, part / whole)) if whole > 0 else 0.0
