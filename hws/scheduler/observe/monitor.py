"""Watches a job as it runs. Each rank reports to rank 0 without waiting for it, and rank 0 shows and stores the sum."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from mmap import PAGESIZE
from typing import Any

from hws.scheduler.observe import counters
from hws.scheduler.runtime.failures import tally
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.settings import Settings
from hws.support.json_files import write_json

_REPORT_SECONDS = 0.5
#: Rank 0 is spared more reports a second than this, however many ranks there are.
_MOST_REPORTS = 100
_FIRST_SAMPLE_SECONDS = 0.02
_MOST_SAMPLES = 100


class Monitor:
    def __init__(
        self, rank: Rank, settings: Settings, began: float, core_share: float, of_job: Callable[[], dict[str, Any]]
    ) -> None:
        """`core_share` is below 1 where ranks outnumber cores. `of_job` gives further figures for the sum."""
        self.rank = rank
        self.link = rank.link
        self.settings = settings
        self.began = began
        self.core_share = core_share
        self.of_job = of_job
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

    def conclude(self, status: str) -> dict[str, Any] | None:
        """Collective. The job's counters, on rank 0."""
        self.latest = dict(enumerate(self.link.gather(self._final())))
        return self._publish(status) if self.link.rank == 0 else None

    def check_failures(self) -> None:
        """Collective. Once all input is through, and before any output is kept."""
        if tally.limited_filters(plan := self.rank.plan):
            ranks = self.link.gather(counters.of_rank(self.rank, self.core_share))
            if self.link.rank == 0:
                tally.check_at_end(plan, counters.of_job(plan, ranks))

    def report_failure(self) -> None:
        self.link.report(self._final(), urgent=True)

    def conclude_failure(self) -> None:
        """With whatever reports have come."""
        if self.link.rank == 0:
            self._publish("failed")

    def refresh(self) -> None:
        """Collective. after a change, so that `ctl status` shows it at once."""
        self.link.reports()
        self.latest = dict(enumerate(self.link.gather(counters.of_rank(self.rank, self.core_share))))
        if self.link.rank == 0:
            self._publish("running")

    def _watch(self, now: float) -> None:
        if now >= self.sample_at:
            self._sample(now)
        if now < self.report_at:
            return
        self.report_at = now + self.period
        self.link.report(counters.of_rank(self.rank, self.core_share))
        if self.link.rank == 0:
            self.shown += 1
            summed = self._sum("running")
            tally.check_so_far(self.rank.plan, summed)
            # Less often once the job is under way, and in a thread, since a file system may be slow.
            if (self.shown < 10 or not self.shown % 4) and not (self.storing and self.storing.is_alive()):
                self.storing = threading.Thread(target=self._store, args=(summed,), name="hws counters", daemon=True)
                self.storing.start()
            if not self.shown % 2:
                self.settings.on_progress(summed)

    def _sample(self, now: float) -> None:
        working: Counter[str] = Counter()
        for task in self.rank.tasks:
            working[task.spec.name] += task.stopwatch.working  # type: ignore[assignment]
        self.samples.append((now - self.began, _resident_bytes(), working))
        if len(self.samples) >= _MOST_SAMPLES:
            self.samples, self.sample_every = self.samples[1::2], 2 * self.sample_every
        self.sample_at = now + self.sample_every

    def _final(self) -> dict[str, Any]:
        self._sample(self.link.now())
        timeline, before = [], Counter[str]()
        for seconds, memory, working in self.samples:
            spent = {name: round(value, 4) for name, value in (working - before).items()}
            timeline.append({"seconds": round(seconds, 3), "memory_bytes": memory, "working": spent})
            before = working
        return {**counters.of_rank(self.rank, self.core_share), "timeline": timeline}

    def _sum(self, status: str) -> dict[str, Any]:
        reports = self.link.reports()
        if status in ("running", "failed"):
            self.latest |= {report["rank"]: report for report in reports}
        summed = counters.of_job(self.rank.plan, (self.latest[rank] for rank in sorted(self.latest)))
        if summed["input_done"] is not None:
            # A filter that sends its totals at the end fills the queues anew.
            summed["input_done"] = self.input_done = max(self.input_done, summed["input_done"])
        return {
            **summed,
            "status": status,
            "seconds": round(self.link.now() - self.began, 3),
            **self.of_job(),
        }

    def _publish(self, status: str) -> dict[str, Any]:
        summed = self._sum(status)
        if self.storing:
            self.storing.join()
        self._store(summed)
        return summed

    def _store(self, summed: dict[str, Any]) -> None:
        if folder := self.settings.run_dir:
            with suppress(OSError):  # A job's results are worth more than its counters.
                write_json(folder / "counters.json", summed)


def _resident_bytes() -> int:
    """0 on a system with no /proc."""
    with suppress(OSError), open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * PAGESIZE
    return 0
