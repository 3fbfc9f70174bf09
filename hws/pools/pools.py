"""`hws.pool`: ranks that stay for one job after another, and the caches that they hold."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hws.channels.link import Link
from hws.channels.mpi.launcher import has_its_ranks, open_link
from hws.errors import TopologyError, expect_type
from hws.launching.ending import Ending
from hws.launching.in_place import run_here
from hws.launching.rank import Options, is_in_job, limits_from
from hws.launching.started_ranks import Ranks
from hws.pools import caches
from hws.pools.caches import Cache
from hws.scheduler.control.signals import StopRequests
from hws.scheduler.job import DONE, FAILED
from hws.shipping import parcels
from hws.support import returns
from hws.topology.flows.steps import Draft, Source, mistake
from hws.topology.launch import file_of_caller, loading

#: A pool keeps the directories of so many of its latest jobs.
KEPT_RUN_DIRECTORIES = 8
#: A run directory that has nothing else tells only how its job went. Any other may list rows that were skipped.
_OF_ANY_RUN = {"topology.json", "counters.json", "error.txt", "logs", "hws-control"}
#: A failed job may use up one of MPI's communicators, of which some libraries have only 2,048.
MOST_FAILURES = 900

#: The last one takes the jobs.
_open: list[Pool] = []
#: It is never closed, since that would have a rank that raises wait for the others.
_link_of_launcher = functools.cache(open_link)


@dataclass(frozen=True)
class Held:
    """A cache that a pool holds."""

    #: The file and line that called `cache`.
    origin: str
    records: int
    bytes_in_memory: int
    bytes_on_disk: int
    #: One for each rank.
    shares: list[caches.Summary]
    #: That of its inputs when it was computed.
    version: object

    def __repr__(self) -> str:
        sizes = f"{self.bytes_in_memory / 1e6:,.1f} MB in memory, {self.bytes_on_disk / 1e6:,.1f} MB on disk"
        return f"<cache at {self.origin}: {self.records:,} records, {sizes}>"


def pool(
    ranks: int | None = None,
    *,
    slurm: Mapping[str, Any] | None = None,
    memory: str | int | None = None,
    quiet: bool = False,
) -> Pool:
    """Starts ranks, which then run every job of this process until the pool is closed.

    `slurm` has srun's options, and asks for nodes. `memory` and `quiet` are the defaults for its jobs. Under a launcher
    the ranks that are there are the pool. An earlier pool is closed, unless a `with` block still has it.
    """
    refuse_in_job("hws.pool")
    check_ranks("hws.pool", ranks)
    expect_type("slurm", slurm, Mapping | None, "a dict of srun's options", TopologyError)
    if slurm is not None and has_its_ranks():
        raise TopologyError("hws.pool: slurm= asks for nodes, but a launcher has started this script on its ranks")
    memory_bytes = limits_from({}, memory).memory_bytes
    while (earlier := current()) and not earlier.is_in_block:
        earlier.close()
    _open.append(opened := Pool(ranks and int(ranks), slurm, memory_bytes, quiet))
    return opened


def current() -> Pool | None:
    return _open[-1] if _open else None


class Pool:
    """Made by `hws.pool`."""

    def __init__(self, ranks: int | None, slurm: Mapping[str, Any] | None, memory_bytes: int, quiet: bool) -> None:
        self.quiet = quiet
        self.is_in_block = False
        self._count, self._slurm, self._memory_bytes = ranks, None if slurm is None else dict(slurm), memory_bytes
        #: Held for a whole job. The garbage collector may free a cache at any time, and so never waits for it.
        self._lock = threading.Lock()
        self._held: dict[int, Held] = {}
        #: The keys of the caches that the ranks have yet to free.
        self._freed: deque[int] = deque()
        self._directories: deque[Path] = deque()
        self._failures = 0
        #: Under a launcher every rank has a pool, and they agree by this link. There are then no `_ranks` to start.
        self._link = _link_of_launcher() if has_its_ranks() else Link()
        self._ranks: Ranks | None = None
        #: How many ranks it has.
        self.ranks = self._link.size
        if not has_its_ranks():
            self._start()

    @property
    def caches(self) -> list[Held]:
        return [] if self._ranks and not self._ranks.are_alive() else list(self._held.values())

    def __repr__(self) -> str:
        title = f"<{'' if self in _open else 'closed '}pool of {self.ranks} rank{'s' * (self.ranks > 1)}>"
        return "\n  ".join([title, *map(repr, self.caches)])

    def __enter__(self) -> Pool:
        if self not in _open:
            raise TopologyError("the pool is closed; hws.pool() opens another")
        self.is_in_block = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the ranks, frees the caches, and gives back the nodes that it asked for."""
        if self not in _open:
            return
        _open.remove(self)
        keys, self._held = list(self._held), {}
        if self._ranks:
            self._ranks.close(at_once=self._lock.locked())
        else:
            for key in keys:  # This process has one store, which an outer pool may use too.
                free(key)
            returns.forget(keys)

    def run(self, job: Any, options: Options, stops: StopRequests, *, needs_new_process: bool) -> Ending:
        """For `hws.run`. `job` is a document or a workflow, or None if the options' file has it."""
        limits = replace(options.limits, memory_bytes=options.limits.memory_bytes or self._memory_bytes)
        options = replace(options, limits=limits, quiet=options.quiet or self.quiet)
        try:
            with self._lock:
                ending = self._run_with_caches(job, options, stops, needs_new_process)
                if ending.status == FAILED and self._ranks and not (self._ranks.has_begun_job or stops.received):
                    # A rank had died, and its launcher had not yet ended the others.
                    ending = self._run_with_caches(job, options, stops, needs_new_process)
                return ending
        finally:
            self._free_on_ranks()

    def free(self, key: int) -> None:
        if self._held.pop(key, None):
            self._freed.append(key)
            self._free_on_ranks()

    def _free_on_ranks(self) -> None:
        """While a job runs, that is left for its end."""
        if self._lock.acquire(blocking=False):
            try:
                self._send_freed()
            finally:
                self._lock.release()

    def _send_freed(self) -> None:
        if keys := [self._freed.popleft() for _ in range(len(self._freed))]:
            (self._ranks.free if self._ranks else returns.forget)(keys)

    def _start(self) -> None:
        ranks = Ranks(self._count, self._slurm)
        try:
            ranks.wait_for_start()
        except BaseException:
            ranks.close(at_once=True)
            raise
        self._ranks, self.ranks, self._failures = ranks, ranks.count, 0

    def _restart_if_lost(self) -> None:
        if self._ranks and (not self._ranks.are_alive() or self._failures >= MOST_FAILURES):
            cause = "have seen too many jobs fail" if self._ranks.are_alive() else "have ended"
            lost = ", and its caches will be computed again" if self._held else ""
            sys.stderr.write(f"hws: the pool's ranks {cause}, so it starts new ranks{lost}\n")
            self._ranks.close()
            self._held.clear()
            self._start()

    def _run_with_caches(self, job: Any, options: Options, stops: StopRequests, needs_new_process: bool) -> Ending:
        self._restart_if_lost()
        if needs_new_process and self._ranks:
            # Beside the pool's ranks, in the allocation that they have.
            slurm = self._slurm and {**self._slurm, "jobid": self._ranks.slurm_job, "overlap": True}
            return run_alone(job, options, stops, self.ranks, slurm)
        if isinstance(job, dict) and not options.checkpoints:  # A job that resumes may have no pool, or another.
            needed = caches.reading_caches(job)[1]
            holds = [cache.hold() for cache in needed]  # noqa: F841 (they last until the job is over)
            for cache in needed:
                if failure := self._compute(cache, options, stops):
                    return failure
            job = caches.reading_caches(job, {key: it.shares for key, it in self._held.copy().items()})[0]
        return self._run_job(job, options, stops)

    def _compute(self, wanted: Cache, options: Options, stops: StopRequests) -> Ending | None:
        """The cache, unless it is held and current, and first those that it needs. Gives the ending of a failure."""
        waiting, version_of = [wanted], functools.cache(lambda cache: self._version(cache, options))
        while waiting:
            cache = waiting[-1]
            if self._is_current(cache, version := version_of(cache)):
                waiting.pop()
                continue
            cache.hold().parents[:] = [parent.hold() for parent in cache.parents]
            if missing := [parent for parent in cache.parents if not self._is_current(parent, version_of(parent))]:
                waiting += missing
                continue
            self._held.pop(cache.key, None)
            self._freed.append(cache.key)
            ending = self._run_job(cache.packed.with_current_generators(), replace(options, run_dir=None), stops)
            if ending.status == DONE and stops.received:
                ending = Ending(FAILED, ending.directory, f"interrupted by {stops.received[0]}")
            if ending.status != DONE:
                self._freed.append(cache.key)
                return ending
            shares = [it for it in ending.returned if isinstance(it, caches.Summary)]
            records, in_memory, on_disk = map(sum, zip(*(share[:3] for share in shares), strict=True))
            self._held[cache.key] = Held(cache.origin, records, in_memory, on_disk, shares, version)
            cache.hold().parents.clear()
        return None

    def _version(self, cache: Cache, options: Options) -> object:
        return self._link.broadcast(cache.version(options.params, options.file) if self._link.rank == 0 else None)

    def _is_current(self, cache: Cache, version: object) -> bool:
        held = self._held.get(cache.key)
        return all(self._link.allgather(held is not None and held.version == version))

    def _run_job(self, job: Any, options: Options, stops: StopRequests) -> Ending:
        self._send_freed()
        own = sum(max(share.bytes_in_memory for share in it.shares) for it in self._held.copy().values())
        cached_bytes = max(self._link.allgather(own))
        options = replace(options, cached_bytes=cached_bytes)
        if self._ranks:
            ending = self._ranks.run(job if isinstance(job, parcels.Packed) else _pack(job, options), options, stops)
        else:
            ending = run_here(job, options, stops, joins_launcher=True)
        self._failures += ending.status != DONE
        if options.run_dir is None and self._link.rank == 0:
            self._directories.append(ending.directory)
            if len(self._directories) > KEPT_RUN_DIRECTORIES:
                with suppress(OSError):
                    if set(os.listdir(oldest := self._directories.popleft())) <= _OF_ANY_RUN:
                        shutil.rmtree(oldest)
        return ending


def run_alone(
    job: Any, options: Options, stops: StopRequests, count: int, slurm: Mapping[str, Any] | None = None
) -> Ending:
    """A pool of one job."""
    packed = _pack(job, options)
    with closing(Ranks(count, slurm)) as ranks:
        return ranks.run(packed, options, stops, is_last=True)


def _pack(job: Any, options: Options) -> parcels.Packed:
    return parcels.pack(job, options.file, has_checkpoint=options.checkpoints is not None)


def new_cache(draft: Draft, source: Source) -> Cache:
    """For `Flow.cache`."""
    if not current():
        raise mistake("cache() keeps records on the ranks of a pool, and none is open; call hws.pool() first")
    options = Options(file_of_caller(draft.document["name"]))
    return Cache(draft, source, parcels.pack if has_its_ranks() else lambda job: _pack(job, options), free)


def free(key: int) -> None:
    for opened in _open.copy():
        opened.free(key)


def check_ranks(caller: str, ranks: Any) -> None:
    if ranks is not None and (isinstance(ranks, bool) or not hasattr(ranks, "__index__") or ranks < 1):
        raise TopologyError(f"{caller}: ranks must be a whole number above 0, not {ranks!r}")


def refuse_in_job(caller: str) -> None:
    if is_in_job() or loading.get():
        raise TopologyError(
            f"{caller} was called while a job was loaded or running; start a script that calls it with `python`, "
            'and in a file that jobs import, put the call under `if __name__ == "__main__":`'
        )


@atexit.register
def _close_all() -> None:
    while last := current():
        last.close()


os.register_at_fork(after_in_child=_open.clear)
