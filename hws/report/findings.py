"""Why a run took as long as it did, in a few sentences."""

from collections.abc import Iterator
from typing import Any

from hws.report.advice import NO_ROUTE, SKEWED, SPLIT_FILE, Advice, rank_loads, routes_into
from hws.report.run import Run
from hws.report.usage import Usage, find_bottleneck, share
from hws.report.wording import duration, plural, size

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
