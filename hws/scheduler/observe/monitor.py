"""A run's counters, as plain data. Each rank reports its own without waiting, and rank 0 shows and stores the sum."""

import marshal
import resource
import socket
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime.failures import tally
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.settings import Settings
from hws.support import heap
from hws.support.staging import write_json

VERSION = 1
_AMOUNTS = ("records", "records_unsent", "bytes", "bytes_before_codecs", "bytes_after_codecs", "spilled_bytes")
_REPORT_SECONDS = 0.5
#: Rank 0 is spared more reports a second than this, however many ranks there are.
_MOST_REPORTS = 100
_FIRST_SAMPLE_SECONDS = 0.02
_MOST_SAMPLES = 100


class Monitor:
    def __init__(self, rank: Rank, settings: Settings, began: float, core_share: float, checkpointer: Any) -> None:
        """`core_share` is below 1 where ranks outnumber cores. `checkpointer` is None in a job without one."""
        self.rank = rank
        self.link = rank.link
        self.settings = settings
        self.began = began
        self.core_share = core_share
        self.checkpointer = checkpointer
        self.period = max(_REPORT_SECONDS, self.link.size / _MOST_REPORTS)
        self.report_at = self.link.now() + self.period
        self.shown = 0
        self.input_done = 0.0
        self.storing: threading.Thread | None = None
        self.latest: dict[int, dict[str, Any]] = {}
        #: The time, the memory, and each filter's working time so far. Thinned out as the job goes on.
        self.samples: list[tuple[float, int, Counter[str]]] = []
        self.sample_every = _FIRST_SAMPLE_SECONDS
        self.sample_at = 0.0
        rank.on_each_turn(self._watch)

    def publish(self, status: str) -> dict[str, Any] | None:
        """Collective. Stores the job's counters as they are now, and gives them on rank 0."""
        ranks = self.link.gather(self._own_counters() if status == "running" else self._final_counters())
        self.link.reports()  # They are older.
        self.latest = dict(enumerate(ranks))
        return self._store_now(status) if ranks else None

    def check_failures(self) -> None:
        """Collective. Once all input is through, and before any output is kept."""
        if tally.limited_filters(plan := self.rank.plan) and (ranks := self.link.gather(self._own_counters())):
            tally.check_job(plan, _add_up(plan, ranks), is_done=True)

    def report_failure(self) -> None:
        self.link.report(self._final_counters(), urgent=True)

    def publish_failure(self) -> None:
        """With whatever reports have come."""
        if self.link.rank == 0:
            self._store_now("failed")

    def write_profiles(self, folder: Path) -> None:
        """Collective. A file for each filter, as `pstats` reads it."""
        import pstats

        profilers, merged = self.rank.context.profilers or {}, defaultdict[str, Any](dict)
        for profiler in profilers.values():
            profiler.create_stats()
        for some in self.link.gather({name: profiler.stats for name, profiler in profilers.items()}):
            for name, stats in some.items():
                for function, figures in stats.items():
                    before = merged[name].get(function, (0, 0, 0, 0, {}))
                    merged[name][function] = pstats.add_func_stats(before, figures)  # type: ignore[attr-defined]
        for name, stats in merged.items():
            folder.mkdir(exist_ok=True)
            (folder / f"{quote(name, safe=' >#()')}.prof").write_bytes(marshal.dumps(stats))

    def _watch(self, now: float) -> None:
        if now >= self.sample_at:
            self._sample(now)
        if now < self.report_at:
            return
        self.report_at = now + self.period
        self.link.report(self._own_counters())
        if self.link.rank == 0:
            self.shown += 1
            summed = self._sum("running")
            tally.check_job(self.rank.plan, summed, is_done=False)
            # Less often once the job is under way, and in a thread, since a file system may be slow.
            if (self.shown < 10 or not self.shown % 4) and not (self.storing and self.storing.is_alive()):
                self.storing = threading.Thread(target=self._store, args=(summed,), name="hws counters", daemon=True)
                self.storing.start()
            if not self.shown % 2:
                self.settings.on_progress(summed)

    def _sample(self, now: float) -> None:
        working: Any = Counter()
        for task in self.rank.tasks:
            working[task.spec.name] += task.stopwatch.working
        self.samples.append((now - self.began, heap.resident_bytes(), working))
        if len(self.samples) >= _MOST_SAMPLES:
            self.samples, self.sample_every = self.samples[1::2], 2 * self.sample_every
        self.sample_at = now + self.sample_every

    def _own_counters(self) -> dict[str, Any]:
        rank, own = self.rank, self.link.rank
        streams = defaultdict(Counter, {name: counts.copy() for name, counts in rank.past_counts.items()})
        for end in (end for task in rank.tasks for end in task.ends):
            streams[end.name].update(end.stream_counts())
        for outlet in rank.outlets:
            streams[outlet.name]["records_unsent"] += outlet.count_unsent()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {
            "rank": own,
            "node": rank.plan.nodes[own],
            "host": socket.gethostname(),
            "cpu_seconds": round(time.process_time(), 3),
            "peak_memory_bytes": peak if sys.platform == "darwin" else peak << 10,
            "cores": round(self.core_share, 3),
            "frames_sent": rank.exchange.sent,
            "vote_rounds": rank.voter.rounds,
            "streams": {name: dict(counts) for name, counts in streams.items()},
            "instances": [(it.spec.name, {"instance": it.instance, "rank": own, **it.counts()}) for it in rank.tasks],
            "shares_read": [it.progress() for task in rank.tasks for it in task.feeds if isinstance(it, ReadFeed)],
        }

    def _final_counters(self) -> dict[str, Any]:
        self._sample(self.link.now())
        timeline, before = [], Counter[str]()
        for seconds, memory, working in self.samples:
            spent = {name: round(value, 4) for name, value in (working - before).items()}
            timeline.append({"seconds": round(seconds, 3), "memory_bytes": memory, "working": spent})
            before = working
        return {**self._own_counters(), "timeline": timeline}

    def _sum(self, status: str) -> dict[str, Any]:
        if status in ("running", "failed"):
            self.latest |= {report["rank"]: report for report in self.link.reports()}
        summed = _add_up(self.rank.plan, (self.latest[rank] for rank in sorted(self.latest)))
        if summed["input_done"] is not None:  # A filter that sends its totals at the end fills the queues anew.
            summed["input_done"] = self.input_done = max(self.input_done, summed["input_done"])
        return summed | {
            "status": status,
            "seconds": round(self.link.now() - self.began, 3),
            "checkpoints": self.checkpointer.taken if self.checkpointer else 0,
            "resumed": bool(self.checkpointer and self.checkpointer.manifest),
        }

    def _store_now(self, status: str) -> dict[str, Any]:
        if self.storing:
            self.storing.join()
        self._store(summed := self._sum(status))
        return summed

    def _store(self, summed: dict[str, Any]) -> None:
        if folder := self.settings.run_dir:
            with suppress(OSError):  # A job's results are worth more than its counters.
                write_json(folder / "counters.json", summed)


def _add_up(plan: Plan, ranks: Iterable[dict[str, Any]]) -> dict[str, Any]:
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
    input_done = sum(done for done, _ in shares) / total * _share_handled(plan, totals, filters) if total else None
    return {
        "version": VERSION,
        "name": plan.graph.name,
        "input_done": input_done,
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


def _stream(counts: Counter[str]) -> dict[str, Any]:
    """Whatever is not an amount is the number of frames that took some way."""
    amounts = {name: counts.pop(name, 0) for name in _AMOUNTS}
    transports: Counter[str] = Counter()
    for way, frames in counts.items():
        transports[way.removesuffix(" inline")] += frames
    return {**amounts, "transports": dict(transports), "inline_frames": counts["shm inline"]}
