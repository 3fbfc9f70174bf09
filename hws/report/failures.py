"""Says how many records of each filter failed or were tried again."""

from typing import Any

from hws.report.wording import plural, shortened
from hws.scheduler.runtime.failures.tally import Tally


def describe_failures(counters: dict[str, Any]) -> list[str]:
    """A line for each filter that has something to tell."""
    lines = []
    for name, instances in counters["filters"].items():
        tally = Tally.sum_of(instance for instance in instances if "failures" in instance)
        facts = []
        if tally.failures:
            facts.append(f"{plural(tally.failures, 'failure')} among {plural(tally.records_tried, 'record')}")
        if tally.retries:
            facts.append(f"{plural(tally.retries, 'call')} tried again")
        if tally.first_error:
            facts.append(f"the first failed with {shortened(' '.join(tally.first_error.split()), 200)}")
        if facts:
            lines.append(f"{name}: {'; '.join(facts)}")
    return lines
