"""What a run's counters say: how each filter spent its time, what failed, and the short text that ends a run."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hws.report.wording import duration, plural, printable, shortened, size
from hws.scheduler.runtime.failures.tally import Tally

_MAX_STREAMS = 8
_ENDINGS = {"done": "done in", "stopped": "stopped with a checkpoint after", "failed": "failed after"}


@dataclass(frozen=True)
class Usage:
    """Of one filter, over its instances."""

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


def summarise(counters: dict[str, Any], run_dir: Path | None) -> str:
    """Whole lines of text. A workflow's own summary replaces the list of streams, which its author never named."""
    ending = _ENDINGS[counters["status"]]
    if counters["status"] == "stopped" and not counters["checkpoints"]:
        ending = "stopped after"
    if counters["resumed"]:
        ending = f"resumed and {ending}"
    if run_dir and (file := run_dir / "workflow.json").exists():
        lines = json.loads(file.read_bytes())["summary"].splitlines()
    else:
        lines = _stream_lines(counters["streams"])
    lines += [f"{name}: {text}" for name, text in counters.get("cuts", {}).items()]
    lines += describe_failures(counters)
    if slowest := find_bottleneck(counters):
        working = f"worked {duration(slowest.longest)} ({share(slowest.longest, counters['seconds']):.0%} of the run)"
        lines.append(f"busiest: {slowest.name}[{slowest.busiest['instance']}], which {working}")
    if run_dir:
        folder = run_dir.relative_to(Path.cwd()) if run_dir.is_relative_to(Path.cwd()) else run_dir
        lines.append(f"for more: hws report {shlex.quote(str(folder))}")
    first = f"hws: {counters['name']} {ending} {counters['seconds']:.2f} s on {plural(len(counters['ranks']), 'rank')}"
    return "".join(f"{printable(line)}\n" for line in [first, *(f"  {line}" for line in lines)])


def _stream_lines(every: dict[str, dict[str, Any]]) -> list[str]:
    """The largest streams between the user's own filters, which stand for the stages that hws has added to them."""
    streams = {}
    for name, stream in every.items():
        shown = re.sub(r"\+[\w+-]+(?=\.)", "", name)
        is_inner = shown != name and re.match(r"([\w-]+)\.\S+ -> \1\.", shown)
        if not (is_inner or name.endswith(" (file)")):
            streams[shown] = stream
    largest, lines = sorted(streams, key=lambda name: -streams[name]["records"])[:_MAX_STREAMS], []
    for name, stream in streams.items():
        if name in largest:
            volume = plural(stream["records"], "record") + (f", {size(stream['bytes'])}" if stream["bytes"] else "")
            ways = f" by {', '.join(stream['transports'])}" if stream["transports"] else ""
            lines.append(f"{name}: {volume}{ways}")
    if others := len(streams) - len(lines):
        lines.append(f"and {plural(others, 'smaller stream')}")
    return lines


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
