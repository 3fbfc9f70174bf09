"""A job from start to end, as each rank goes through it.

Setting up goes in steps that all ranks agree on, so that a fault there is one message and no work is done.
After that a failing rank alarms the others, all discard their outputs, and one speaks for them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hws.channels.link import Alarm, Link
from hws.errors import TopologyError
from hws.scheduler import counters, run_dir
from hws.scheduler.cores import Cores
from hws.scheduler.failure import Failure
from hws.scheduler.logs import Logs
from hws.scheduler.outputs import Outputs
from hws.scheduler.plan import Plan
from hws.scheduler.rank import Rank
from hws.scheduler.settings import Settings
from hws.scheduler.survey import Survey, survey
from hws.topology.blame import explain
from hws.topology.model import Graph

if TYPE_CHECKING:
    from hws.scheduler.checkpoint.keeper import Keeper

Result = TypeVar("Result")

DONE, FAILED, REFUSED, STOPPED = 0, 1, 2, 75

_AGREEMENT_SECONDS = 5.0


@dataclass
class Outcome:
    """Only the rank that speaks for the job has the message, and only rank 0 the counters."""

    status: int
    message: str | None = None
    error: BaseException | None = None
    counters: dict[str, Any] | None = None
    run_dir: Path | None = None
    #: Other ranks are still in the job, so after the message `link.abort` must end them.
    must_abort: bool = False


class _Refusal(Exception):
    """All ranks know that setting up failed."""


class Job:
    def __init__(self, link: Link, settings: Settings, stop_wanted: Callable[[], bool] = lambda: False) -> None:
        """Once `stop_wanted()` is true on any rank, a job with checkpoints takes a last one and stops."""
        self.link = link
        self.settings = settings
        self.outputs: Outputs | None = None
        self.run_dir: Path | None = None
        self.keeper: Keeper | None = None
        self.stop_wanted = stop_wanted
        self.cleanup = ExitStack()

    def run(self, load: Callable[[Job], Graph]) -> Outcome:
        """`load` is called on every rank, and may use `agree` and `from_first`."""
        try:
            with self.cleanup:
                outcome = self._run(self._set_up(load))
                self.link.close()
                return outcome
        except _Refusal as refusal:
            self.link.close()
            return Outcome(REFUSED, str(refusal) if self.link.rank == 0 else None)
        except BaseException as error:
            return self._fail(error)

    def agree(self, step: Callable[[], Result]) -> Result:
        """Runs a step on every rank. If it is refused on any, it is refused on all."""
        try:
            result = step()
        except TopologyError as error:
            try:
                problems = self.link.share(str(error), _AGREEMENT_SECONDS)
            except TimeoutError:
                raise error from None
        else:
            problems = self.link.share(None)
        if any(problems):
            raise _Refusal(next(filter(None, problems)))
        return result

    def from_first(self, step: Callable[[], Result]) -> Result:
        """Runs a step on rank 0 alone, for all."""
        result, problem = None, None
        if self.link.rank == 0:
            try:
                result = step()
            except TopologyError as error:
                problem = str(error)
        result, problem = self.link.broadcast((result, problem))
        if problem:
            raise _Refusal(problem)
        return result  # type: ignore[return-value]

    def _set_up(self, load: Callable[[Job], Graph]) -> Rank:
        link, settings = self.link, self.settings
        self.began = link.now()
        cores = Cores(link) if settings.owns_process else None
        graph = load(self)
        if options := settings.checkpoints:
            from hws.scheduler.checkpoint.keeper import Keeper, open_store

            self.keeper = Keeper(link, options, self.from_first(lambda: open_store(options.folder)), graph)
            graph = self.keeper.pin_instances()
        found, folder = self.from_first(lambda: (self._survey(graph), run_dir.choose(settings.run_dir, graph.name)))
        plan = Plan(graph, found, link.nodes, settings.limits)
        if cores and (borrowed := found.placement.borrowed.get(link.rank)):
            cores.borrow(borrowed)
        self.run_dir = folder if settings.owns_process or settings.run_dir else None
        rank = self.agree(lambda: self._build(plan))
        if self.run_dir:
            self.from_first(lambda: run_dir.create(folder, plan))
        if plan.uses_own_transports():
            rank.exchange.share_addresses()
        if plan.uses_shared_memory():
            link.share_memory(settings.limits.shm_bytes)
        return rank

    def _survey(self, graph: Graph) -> Survey:
        found = survey(graph, self.link.nodes, stamped=self.keeper is not None)
        if self.keeper:
            self.keeper.claim(found)
        return found

    def _build(self, plan: Plan) -> Rank:
        logs = Logs(self.run_dir, self.link.rank, self.settings.quiet)
        self.cleanup.callback(logs.close)
        rank = Rank(self.link, plan, logs)
        self.outputs = Outputs(rank)
        if self.keeper:
            self.keeper.attach(rank)
            rank.on_turn.append(lambda _: rank.stop() if self.stop_wanted() else None)
        return rank

    def _run(self, rank: Rank) -> Outcome:
        assert self.outputs
        if self.keeper:
            self.keeper.resume()
        rank.run()
        rank.conclude()
        if rank.stopped:
            self.outputs.discard()
        else:
            if self.keeper:
                self.keeper.complete()
            self.link.share(None)  # No output takes its name while any rank could still fail.
            self.outputs.commit()
        ranks = self.link.gather(counters.of_rank(rank))
        outcome = Outcome(STOPPED if rank.stopped else DONE, run_dir=self.run_dir)
        if ranks:
            if self.keeper and not rank.stopped:
                self.keeper.clear()
            outcome.counters = counters.of_job(rank.plan, ranks, self.link.now() - self.began)
            outcome.counters["checkpoints"] = self.keeper.taken if self.keeper else 0
            outcome.counters["resumed"] = bool(self.keeper and self.keeper.manifest)
            if self.run_dir:
                run_dir.write_json(self.run_dir / "counters.json", outcome.counters)
        return outcome

    def _fail(self, error: BaseException) -> Outcome:
        if self.outputs:
            self.outputs.discard()
        message = (
            str(error) if isinstance(error, Failure | TopologyError) else f"rank {self.link.rank}: {explain(error)}"
        )
        elected = self.link.elect(failed=not isinstance(error, Alarm))
        if elected and self.run_dir:
            with suppress(OSError):
                (self.run_dir / "error.txt").write_text(message + "\n", encoding="utf-8")
        status = REFUSED if isinstance(error, TopologyError) else FAILED
        return Outcome(status, message if elected else None, error, run_dir=self.run_dir, must_abort=True)
