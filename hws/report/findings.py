"""Why a run took as long as it did, and the instance counts that would take work off the busiest rank.

The model: a job lasts as long as its busiest rank works, and a filter's work divides evenly among a new number
of instances. Counts are judged by where the scheduler's own placement would put them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hws.filter import Filter
from hws.report.picture import PAIRED, part_name
from hws.report.run import Run
from hws.report.summary import Usage, find_bottleneck, share
from hws.report.wording import duration, plural, size
from hws.scheduler.plan.placement import place
from hws.topology.model import FilterSpec, Graph, Use

#: What `routes_into` gives for a file that the instances divide among them, and for a stream without a route.
SPLIT_FILE, NO_ROUTE = "file", ""
#: The skew from which uneven shares are the trouble, and more instances would not help.
SKEWED = 1.5
#: The share of the run that a change must save to be worth making.
_MIN_SAVING = 0.15
_SKEW_REMEDIES = {
    "labeled": "A few keys may hold most of the records: combine them before sending, or choose a finer key.",
    "round-robin": 'With route = "demand", each record goes to an instance that has room.',
    "local": 'With route = "demand", each record goes to an instance that has room.',
    SPLIT_FILE: 'The files did not split evenly: a compressed one is read whole. Give the stream route = "demand".',
}
#: Ranks count as busy if they work for the first share of the run, and as idle below the second.
_BUSY_SHARE, _IDLE_SHARE = 0.75, 0.5
_POOR_COMPRESSION_RATIO = 1.1
#: Compiling pays for many records that each take little. A longer call spends its time in libraries.
_MANY_RECORDS, _SHORT_CALL_SECONDS = 100_000, 0.0001


@dataclass(frozen=True)
class Advice:
    #: The new instance counts, of only those filters whose count changes.
    counts: dict[str, int]
    #: The busiest rank's work, as it was and as it would be.
    seconds_before: float
    seconds_after: float


def find(run: Run, advice: Advice | None) -> list[str]:
    """The report's findings. The first names the bottleneck."""
    if not run.counters or not (slowest := find_bottleneck(run.counters)):
        return []
    seconds, busiest = run.counters["seconds"], slowest.busiest
    which = "Its busiest instance" if len(slowest.instances) > 1 else "Its one instance"
    return [
        f"The bottleneck is “{slowest.name}”. {which}, on rank {busiest['rank']}, worked for "
        f"{duration(slowest.longest)}: {share(slowest.longest, seconds):.0%} of the run.",
        *_remedies(run, slowest, seconds, advice),
        *_compiling_findings(run, slowest),
        *_core_findings(run.counters["ranks"]),
        *_stream_findings(run.counters["streams"]),
    ]


def condition_for(run: Run, name: str) -> str:
    """What must hold for more instances to give the same result. The counters cannot tell."""
    if len(run.topology["filters"][name]["ranks"]) > 1:
        return ""
    routes = routes_into(run, name)
    if NO_ROUTE in routes:
        return 'Its input then needs a route: "demand" if records are independent, "labeled" if it keeps state by key.'
    return "" if "labeled" in routes else "Each instance will see only a share of the records."


def _remedies(run: Run, slowest: Usage, seconds: float, advice: Advice | None) -> Iterator[str]:
    loads, ranks = rank_loads(run), len(run.topology["nodes"])
    spec = run.topology["filters"].get(slowest.name)
    tunable = spec is not None and not run.topology["workflow"]
    routes = routes_into(run, slowest.name) if tunable else set()
    if share(max(loads.values()), seconds) < _IDLE_SHARE:
        yield "No rank worked for even half of the run. The rest went to starting up, or to waiting for others."
    elif slowest.skew >= SKEWED:
        remedies = dict.fromkeys(_SKEW_REMEDIES[route] for route in sorted(routes & _SKEW_REMEDIES.keys()))
        yield " ".join(
            [f"Its instances are uneven: the busiest worked {slowest.skew:.1f} times their mean.", *remedies]
        )
    elif advice:
        return
    elif tunable and spec["hidden"] and not routes - {NO_ROUTE}:
        yield 'One rank writes the whole file. With "{instance}" in its path, each instance writes a part.'
    elif tunable and not routes and len(slowest.instances) < ranks:
        yield "It is a source. More instances help only if generate() divides the work by self.instance."
    elif (used := share(sum(loads.values()), ranks * seconds)) >= _BUSY_SHARE:
        yield (
            f"The job kept {plural(ranks, 'rank')} busy for {used:.0%} of the run, so other instance counts would not "
            "help. It needs more cores or faster code; --profile shows where the time goes."
        )


def _compiling_findings(run: Run, slowest: Usage) -> Iterator[str]:
    records = slowest.total("records_in")
    is_plain = run.topology["filters"].get(slowest.name, {}).get("plain_python")
    if is_plain and records >= _MANY_RECORDS and slowest.total("working_seconds") < records * _SHORT_CALL_SECONDS:
        yield (
            "Its process() is plain Python, called for each of many records. If it computes with numbers and text, "
            "@hws.compiled on the class turns it into a loop in machine code."
        )
    for usage in run.usages.values():
        if lines := max((instance.get("interpreted", "") for instance in usage.instances), key=len):
            yield f"“{usage.name}” is compiled, but {lines}."


def _core_findings(ranks: list[dict[str, Any]]) -> Iterator[str]:
    if (least := min((rank["cores"] for rank in ranks), default=1)) < 1:
        yield f"Ranks outnumber cores: one had only {least:.0%} of a core, so working time includes waiting for one."


def _stream_findings(streams: dict[str, dict[str, int]]) -> Iterator[str]:
    for name, stream in streams.items():
        if stream["spilled_bytes"]:
            yield f"The stream {name} put {size(stream['spilled_bytes'])} on disk while its consumer was not ready."
        if (
            stream["bytes_after_codecs"]
            and stream["bytes_before_codecs"] < _POOR_COMPRESSION_RATIO * stream["bytes_after_codecs"]
        ):
            yield f"The codecs of {name} saved less than a tenth of its bytes."


def advise(run: Run) -> Advice | None:
    """None if no counts would help, if a workflow's planner chose them, or if filters were removed on the way."""
    ranks, filters = len(run.topology["nodes"]), run.topology["filters"]
    if not run.counters or run.topology["workflow"] or run.usages.keys() - filters.keys():
        return None
    counts = {name: len(spec["ranks"]) for name, spec in filters.items() if not spec["hidden"]}
    work = {name: run.usages[name].total("working_seconds") for name in counts if name in run.usages}
    max_counts = {name: max(1, ranks // filters[name]["cores"]) for name in counts}
    growing = {
        name: seconds for name, seconds in work.items() if counts[name] < max_counts[name] and _can_grow(run, name)
    }
    if not growing:
        return None
    heavy_seconds = sum(work.values()) / ranks / 4  # A quarter of a rank's even share of the work.
    heavy_on_every_rank = {name: max_counts[name] for name in growing if run.usages[name].longest > heavy_seconds}
    before = max(rank_loads(run).values())
    options = []
    for option in (_one_rank_each(run, counts, growing), heavy_on_every_rank):
        changes = {name: count for name, count in option.items() if count != counts[name]}
        options.append(Advice(changes, before, _predicted_seconds(run, changes) if changes else before))
    best = min(options, key=lambda option: option.seconds_after)
    return best if before - best.seconds_after > _MIN_SAVING * run.counters["seconds"] else None


def rank_loads(run: Run) -> dict[int, float]:
    """The seconds that each rank worked."""
    loads: defaultdict[int, float] = defaultdict(float)
    for usage in run.usages.values():
        for instance in usage.instances:
            loads[instance["rank"]] += instance["working_seconds"]
    return loads


def routes_into(run: Run, name: str) -> set[str]:
    """The names of the routes by which a filter gets its input, with SPLIT_FILE and NO_ROUTE among them."""
    routes = set()
    for stream in run.streams_into(name):
        if "subscribe" in stream:
            continue
        if "route" in stream:
            route = part_name("route", stream["route"])
            routes.add(SPLIT_FILE if route == PAIRED else route)
        else:
            routes.add(SPLIT_FILE if "read" in stream else NO_ROUTE)
    return routes


def _can_grow(run: Run, name: str) -> bool:
    """More instances of a source, or of a filter that gets only broadcasts, would each repeat the work."""
    return bool(routes_into(run, name) - {"broadcast"}) and run.usages[name].skew < SKEWED


def _one_rank_each(run: Run, counts: dict[str, int], growing: dict[str, float]) -> dict[str, int]:
    """A rank for each instance. Every spare one goes to the filter whose instances have the most to do."""
    ranks = len(run.topology["nodes"])
    fixed = [name for name in counts if name not in growing and counts[name] < ranks]
    slowest_fixed = max((run.usages[name].longest for name in fixed if name in run.usages), default=0.0)
    new_counts = dict.fromkeys(growing, 1)
    cores = {name: 0 if spec["beside"] else spec["cores"] for name, spec in run.topology["filters"].items()}
    spare = ranks - sum(cores[name] * new_counts.get(name, counts[name]) for name in (*new_counts, *fixed))
    while True:
        busiest = max(growing, key=lambda name: growing[name] / new_counts[name])
        if growing[busiest] / new_counts[busiest] <= slowest_fixed or not 0 < cores[busiest] <= spare:
            return new_counts
        new_counts[busiest] += 1
        spare -= cores[busiest]


def _predicted_seconds(run: Run, changes: dict[str, int]) -> float:
    """How long the busiest rank would work with these instance counts."""
    nodes, filters = run.topology["nodes"], run.topology["filters"]
    specs = {}
    for name, spec in filters.items():
        instances = changes.get(spec["beside"] if _follows_count_of_neighbour(run, name) else name, spec["instances"])
        specs[name] = FilterSpec(name, Use(Filter, {}, ""), "", instances, spec["place"], spec["beside"], spec["cores"])
    loads: defaultdict[int, float] = defaultdict(float)
    for name, placed in place(Graph("", "", filters=specs), list(specs), nodes).ranks.items():
        if usage := run.usages.get(name):
            measured = [instance["working_seconds"] for instance in usage.instances]
            shares = measured if len(measured) == len(placed) else [sum(measured) / len(placed)] * len(placed)
            for rank, seconds in zip(placed, shares, strict=True):
                loads[rank] += seconds
    return max(loads.values())


def _follows_count_of_neighbour(run: Run, name: str) -> bool:
    """Whether it is a file's reader or writer with an instance for each of the filter that it runs beside."""
    spec = run.topology["filters"][name]
    gathers = any("write" in stream and "route" not in stream for stream in run.streams_into(name))
    return spec["hidden"] and spec["beside"] is not None and not gathers
