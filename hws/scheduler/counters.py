"""A run's counters: each rank's own, and their sum as plain data."""

import resource
import sys
import time
from collections import Counter
from typing import Any

from hws.scheduler.feed import Feed
from hws.scheduler.inlet import Inlet
from hws.scheduler.outlet import Outlet
from hws.scheduler.plan import Plan
from hws.scheduler.rank import Rank

VERSION = 1
_AMOUNTS = ("records", "bytes", "bytes_before_codecs", "bytes_after_codecs", "spilled_bytes")


def of_rank(rank: Rank) -> dict[str, Any]:
    streams: dict[int, Counter[str]] = {}
    for task in rank.tasks:
        ends: list[Feed | Outlet] = [*task.feeds, *task.outlets]
        for end in ends:
            streams.setdefault(end.stream.index, Counter()).update(end.counts)
            if isinstance(end, Inlet):
                streams[end.stream.index]["spilled_bytes"] += end.inbox.spilled_bytes
    return {
        "rank": rank.number,
        "node": rank.plan.nodes[rank.number],
        "cpu_seconds": round(time.process_time(), 3),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        << (0 if sys.platform == "darwin" else 10),
        "frames_sent": rank.exchange.sent,
        "vote_rounds": rank.voter.rounds,
        "streams": streams,
        "instances": [(task.spec.name, task.instance, task.seconds) for task in rank.tasks],
    }


def of_job(plan: Plan, ranks: list[dict[str, Any]], seconds: float) -> dict[str, Any]:
    totals: list[Counter[str]] = [Counter() for _ in plan.streams]
    filters: dict[str, list[dict[str, Any]]] = {name: [] for name in plan.order}
    for rank in ranks:
        for index, counts in rank.pop("streams").items():
            totals[index].update(counts)
        for name, instance, times in rank.pop("instances"):
            spent = {
                "working_seconds": times["running"] - times["blocked"],
                "blocked_seconds": times["blocked"],
            }
            filters[name].append(
                {"instance": instance, "rank": rank["rank"], **{k: round(v, 4) for k, v in spent.items()}}
            )
    return {
        "version": VERSION,
        "name": plan.graph.name,
        "seconds": round(seconds, 3),
        "streams": {stream.spec.name: _stream(counts) for stream, counts in zip(plan.streams, totals, strict=True)},
        "filters": {name: sorted(items, key=lambda item: item["instance"]) for name, items in filters.items()},
        "ranks": ranks,
    }


def _stream(counts: Counter[str]) -> dict[str, Any]:
    """Whatever is not an amount is the number of frames that took some way."""
    amounts = {name: counts.pop(name, 0) for name in _AMOUNTS}
    transports: Counter[str] = Counter()
    for way, frames in counts.items():
        transports[way.removesuffix(" inline")] += frames
    return {**amounts, "transports": dict(transports), "inline_frames": counts["shm inline"]}
