"""Instance counts that would take work off the busiest rank.

The model: a job lasts as long as its busiest rank works, and a filter's work divides evenly among a new number
of instances. Counts are judged by where the scheduler's own placement would put them.
"""

from collections import defaultdict
from dataclasses import dataclass

from hws.filter import Filter
from hws.report.picture import part_name
from hws.report.run import Run
from hws.scheduler.plan.placement import place
from hws.topology.model import FilterSpec, Graph, Use

#: From here on, uneven shares are the trouble, and more instances would not mend it.
SKEWED = 1.5
#: The share of the run that a change must save to be worth making.
_WORTHWHILE = 0.15


@dataclass(frozen=True)
class Advice:
    #: Only those that change.
    counts: dict[str, int]
    #: The busiest rank's work, as it was and as it would be.
    seconds_before: float
    seconds_after: float


def advise(run: Run) -> Advice | None:
    """None if no counts would help, if a workflow's planner chose them, or if filters were removed on the way."""
    ranks, filters = len(run.topology["nodes"]), run.topology["filters"]
    if not run.counters or run.topology["workflow"] or run.usages.keys() - filters.keys():
        return None
    counts = {name: len(spec["ranks"]) for name, spec in filters.items() if not spec["hidden"]}
    work = {name: run.usages[name].total("working_seconds") for name in counts if name in run.usages}
    most = {name: max(1, ranks // filters[name]["cores"]) for name in counts}
    growing = {name: seconds for name, seconds in work.items() if counts[name] < most[name] and _can_grow(run, name)}
    if not growing:
        return None
    everywhere = {name: most[name] for name in growing if run.usages[name].longest > sum(work.values()) / ranks / 4}
    before = max(rank_loads(run).values())
    options = []
    for option in (_apart(run, counts, growing), everywhere):
        changes = {name: count for name, count in option.items() if count != counts[name]}
        options.append(Advice(changes, before, _busiest_rank(run, changes) if changes else before))
    best = min(options, key=lambda option: option.seconds_after)
    return best if before - best.seconds_after > _WORTHWHILE * run.counters["seconds"] else None


def rank_loads(run: Run) -> dict[int, float]:
    """The seconds that each rank worked."""
    loads: defaultdict[int, float] = defaultdict(float)
    for usage in run.usages.values():
        for instance in usage.instances:
            loads[instance["rank"]] += instance["working_seconds"]
    return loads


def routes_into(run: Run, name: str) -> set[str]:
    """With "file" for a file that is split, and "" for a stream without a route."""
    routes = [
        part_name("route", stream["route"]) if "route" in stream else "file" if "read" in stream else ""
        for stream in run.into(name)
        if "subscribe" not in stream
    ]
    return {"file" if route == "Paired" else route for route in routes}


def _can_grow(run: Run, name: str) -> bool:
    """More instances of a source, or of a filter that only hears broadcasts, would each repeat the work."""
    return bool(routes_into(run, name) - {"broadcast"}) and run.usages[name].skew < SKEWED


def _apart(run: Run, counts: dict[str, int], growing: dict[str, float]) -> dict[str, int]:
    """A rank for each instance. Every spare one goes to the filter whose instances have the most to do."""
    ranks = len(run.topology["nodes"])
    fixed = [name for name in counts if name not in growing and counts[name] < ranks]
    floor = max((run.usages[name].longest for name in fixed if name in run.usages), default=0.0)
    dealt = dict.fromkeys(growing, 1)
    cores = {name: 0 if spec["beside"] else spec["cores"] for name, spec in run.topology["filters"].items()}
    spare = ranks - sum(cores[name] * dealt.get(name, counts[name]) for name in (*dealt, *fixed))
    while True:
        neediest = max(growing, key=lambda name: growing[name] / dealt[name])
        if growing[neediest] / dealt[neediest] <= floor or not 0 < cores[neediest] <= spare:
            return dealt
        dealt[neediest] += 1
        spare -= cores[neediest]


def _busiest_rank(run: Run, changes: dict[str, int]) -> float:
    nodes, filters = run.topology["nodes"], run.topology["filters"]
    specs = {}
    for name, spec in filters.items():
        instances = changes.get(spec["beside"] if _is_in_step(run, name) else name, spec["instances"])
        specs[name] = FilterSpec(name, Use(Filter, {}, ""), "", instances, spec["place"], spec["beside"], spec["cores"])
    loads: defaultdict[int, float] = defaultdict(float)
    for name, placed in place(Graph("", "", filters=specs), list(specs), nodes).ranks.items():
        if usage := run.usages.get(name):
            measured = [instance["working_seconds"] for instance in usage.instances]
            shares = measured if len(measured) == len(placed) else [sum(measured) / len(placed)] * len(placed)
            for rank, seconds in zip(placed, shares, strict=True):
                loads[rank] += seconds
    return max(loads.values())


def _is_in_step(run: Run, name: str) -> bool:
    """It is a file's reader or writer, with an instance for each of the filter that it runs beside."""
    spec = run.topology["filters"][name]
    gathers = any("write" in stream and "route" not in stream for stream in run.into(name))
    return spec["hidden"] and spec["beside"] is not None and not gathers
