"""A run's counters: each rank's own, and their sum as plain data."""

import resource
import socket
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.runtime.task import Phase, Task

VERSION = 1
_AMOUNTS = ("records", "records_unsent", "bytes", "bytes_before_codecs", "bytes_after_codecs", "spilled_bytes")


def of_rank(rank: Rank, core_share: float) -> dict[str, Any]:
    streams = defaultdict(Counter, {name: counts.copy() for name, counts in rank.past_counts.items()})
    shares_read = []
    for task in rank.tasks:
        for outlet in task.outlets:
            streams[outlet.stream.spec.name].update(outlet.stream_counts(), records_unsent=outlet.count_unsent())
        for feed in task.feeds:
            streams[feed.stream.spec.name].update(feed.stream_counts())
            if isinstance(feed, ReadFeed):
                shares_read.append(feed.progress())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "rank": rank.link.rank,
        "node": rank.plan.nodes[rank.link.rank],
        "host": socket.gethostname(),
        "cpu_seconds": round(time.process_time(), 3),
        "peak_memory_bytes": peak if sys.platform == "darwin" else peak << 10,
        "cores": round(core_share, 3),
        "frames_sent": rank.exchange.sent,
        "vote_rounds": rank.voter.rounds,
        "streams": streams,
        "instances": [(task.spec.name, _instance(task, rank.link.rank)) for task in rank.tasks],
        "shares_read": shares_read,
    }


def of_job(plan: Plan, ranks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter, {it.spec.name: Counter() for it in plan.streams})
    filters: defaultdict[str, list[dict[str, Any]]] = defaultdict(list, {name: [] for name in plan.order})
    shares, rest = [], []
    for rank in map(dict, ranks):
        for name, counts in rank.pop("streams").items():
            totals[name].update(counts)
        for name, instance in rank.pop("instances"):
            filters[name].append(instance)
        shares += rank.pop("shares_read")
        rest.append(rank)
    total = 0 if None in shares else sum(size for _, size in shares)
    return {
        "version": VERSION,
        "name": plan.graph.name,
        "input_done": sum(done for done, _ in shares) / total * _share_handled(plan, totals, filters)
        if total
        else None,
        "streams": {name: _stream(counts) for name, counts in totals.items()},
        "filters": {name: sorted(items, key=lambda item: item["instance"]) for name, items in filters.items()},
        "ranks": rest,
        **({"cuts": plan.cuts} if plan.cuts else {}),
    }


def _share_handled(plan: Plan, streams: dict[str, Counter[str]], filters: dict[str, list[dict[str, Any]]]) -> float:
    """Of what has been read, about how much is through the whole graph. Queues may hold all of a small input."""
    reached: dict[str, float] = {}
    for name in plan.order:
        counts = [streams[stream.spec.name] for stream in plan.into[name]]
        offered = sum(count["records"] + count["records_unsent"] for count in counts)
        reached[name] = min((reached.get(stream.source, 1.0) for stream in plan.into[name]), default=1.0)
        # What a halted instance drops is not counted.
        if offered and not any(instance["halted"] for instance in filters[name]):
            reached[name] *= min(1.0, sum(instance["records_in"] for instance in filters[name]) / offered)
    return min(reached.values(), default=1.0)


def _instance(task: Task, rank: int) -> dict[str, Any]:
    has_halted = task.status().phase is Phase.HALTED
    return {
        "instance": task.instance,
        "rank": rank,
        "records_in": sum(feed.count_handed_over() for feed in task.feeds),
        "records_out": sum(outlet.counts["records"] for outlet in task.outlets),
        **task.stopwatch.read(halted=has_halted),
        "halted": has_halted,
        **({"interpreted": lines} if (lines := task.filter._hws_interpreted) else {}),
        **(task.attempts.tally.counts() if task.attempts else {}),
    }


def _stream(counts: Counter[str]) -> dict[str, Any]:
    """Whatever is not an amount is the number of frames that took some way."""
    amounts = {name: counts.pop(name, 0) for name in _AMOUNTS}
    transports: Counter[str] = Counter()
    for way, frames in counts.items():
        transports[way.removesuffix(" inline")] += frames
    return {**amounts, "transports": dict(transports), "inline_frames": counts["shm inline"]}
