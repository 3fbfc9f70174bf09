"""A job from start to end, as each rank goes through it.

Setting up goes in steps that all ranks agree on, so that a fault there is one message and no work is done.
After that a failing rank alarms the others, all discard their outputs, and one speaks for them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from hws.channels.link import Alarm, Link
from hws.errors import TopologyError
from hws.scheduler.control import signals
from hws.scheduler.control.crashes import reporting_crashes
from hws.scheduler.control.server import Desk
from hws.scheduler.coordination.failure import Failure, Refusal
from hws.scheduler.observe import run_dir
from hws.scheduler.observe.monitor import Monitor
from hws.scheduler.plan.cores import Cores
from hws.scheduler.plan.file_scan import FileScan, scan_files
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime import outputs
from hws.scheduler.runtime.cross_check import cross_check
from hws.scheduler.runtime.logs import Logs
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.settings import Settings
from hws.scheduler.state.variables import ModuleVersions
from hws.support import secrets
from hws.topology.amendments import Amendments
from hws.topology.blame import explain
from hws.topology.launch import Steps
from hws.topology.model import Graph

if TYPE_CHECKING:
    from hws.scheduler.checkpoint.checkpointer import Keeper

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
    #: Other ranks are still in the job, so after the message `link.abort` must end them.
    must_abort: bool = False


class Job(Steps):
    rank: Rank

    def __init__(self, link: Link, settings: Settings, stop_wanted: Callable[[], bool] = bool) -> None:
        """Once `stop_wanted()` is true on any rank, a job with checkpoints takes a last one and stops."""
        self.link = link
        self.settings = settings
        self.stop_wanted = stop_wanted
        self.began = link.now()
        self.keeper: Keeper | None = None
        self.desk: Desk | None = None
        self.monitor: Monitor | None = None
        self.cleanup = ExitStack()

    def run(self, load: Callable[[Job], Graph]) -> Outcome:
        """`load` is called on every rank, and may take steps with this job."""
        with self.cleanup:
            if self.settings.owns_process:
                self.cleanup.enter_context(reporting_crashes(self._crash))
            try:
                self._set_up(load)
                outcome = self._run()
                self.link.close()
                return outcome
            except Refusal as refusal:
                self.link.close()
                return Outcome(REFUSED, str(refusal) if self.link.rank == 0 else None)
            except BaseException as error:
                return self._fail(error)

    def agree(self, step: Callable[[], Result], *, patient: bool = False) -> Result:
        """Unless patient, a rank that is refused ends the job rather than wait long for the others."""
        try:
            result = step()
        except TopologyError as error:
            try:
                problems = self.link.allgather(str(error), None if patient else _AGREEMENT_SECONDS)
            except TimeoutError:
                raise error from None
        else:
            problems = self.link.allgather(None)
        if any(problems):
            raise Refusal(next(filter(None, problems)))
        return result

    def from_first(self, step: Callable[[], Result]) -> Result:
        result, problem = None, None
        if self.link.rank == 0:
            try:
                result = step()
            except TopologyError as error:
                problem = str(error)
        result, problem = self.link.broadcast((result, problem))
        if problem:
            raise Refusal(problem)
        return result  # type: ignore[return-value]

    def put_in_place(self, wiring: Wiring) -> None:
        """Collective. The plan's streams go live."""
        wiring.apply()
        if wiring.plan.uses_own_transports():
            self.rank.exchange.share_addresses()
        if wiring.plan.uses_shared_memory():
            self.link.share_memory(self.settings.limits.shm_bytes)
        if self.monitor and (folder := self.settings.run_dir):
            if self.link.rank == 0:
                with suppress(OSError):
                    run_dir.write_topology(folder, wiring.plan)
            self.monitor.refresh()

    def _set_up(self, load: Callable[[Job], Graph]) -> None:
        link, settings = self.link, self.settings
        cores = Cores(link) if settings.owns_process else None
        graph, amendments = load(self), Amendments()
        if (options := settings.checkpoints) and not graph.workflow:
            from hws.scheduler.checkpoint.checkpointer import Keeper, open_store

            self.keeper = Keeper(link, options, self.from_first(lambda: open_store(options.folder)), graph)
            graph, amendments = self.agree(self.keeper.recall)
        plan = Plan(graph, self.from_first(lambda: self._survey(graph)), link.nodes, settings.limits)
        if cores and (borrowed := plan.survey.placement.borrowed.get(link.rank)):
            cores.borrow(borrowed)
        logs = Logs(settings.run_dir, link.rank, settings.quiet, settings.on_log)
        self.cleanup.callback(logs.close)
        self.rank = Rank(link, plan, logs)
        self.rank.core_share = cores.share if cores else 1.0
        self.rank.modules = ModuleVersions() if settings.owns_process and not graph.workflow else None
        self.cleanup.callback(self.rank.close_scopes)
        if settings.profile and settings.run_dir:
            from hws.scheduler.runtime.profiles import Profiles

            self.rank.profiles = Profiles(settings.run_dir / "profiles")
        wiring = self.agree(lambda: self._wire(plan))
        if self.keeper:
            self.from_first(self.keeper.claim)
        if folder := settings.run_dir:
            self.desk = desk = Desk(self, folder, graph, amendments)
            self.from_first(lambda: run_dir.create(folder, plan, desk.mailbox.open))
        self.put_in_place(wiring)
        self.monitor = Monitor(self)
        self.rank.on_rest = self._at_rest
        if settings.checkpoints:
            self.rank.on_turn.append(self._watch_for_stop)
        if settings.owns_process:
            from hws.scheduler.control.watchdog import Watchdog

            self.cleanup.enter_context(Watchdog(self.rank))

    def _survey(self, graph: Graph) -> FileScan:
        found = scan_files(graph, self.link.nodes, stamped=self.keeper is not None)
        if self.keeper:
            self.keeper.check_inputs(graph, found)
        return found

    def _wire(self, plan: Plan) -> Wiring:
        if self.keeper:
            self.keeper.attach(self.rank)
        wiring = Wiring(self.rank, plan)
        if self.keeper:
            self.keeper.admit(wiring)
        return wiring

    def _run(self) -> Outcome:
        rank = self.rank
        assert self.monitor
        if self.keeper:
            self.keeper.resume()
        rank.run()
        if rank.stopped:
            outputs.abort(rank.tasks)
        else:
            cross_check(self.link, rank.tasks)
            if self.keeper:
                self.link.allgather(None)  # What follows cannot be undone.
                self.keeper.complete(rank.tasks)
            outputs.settle(rank, rank.tasks)
            self.link.allgather(None)  # No output takes its name while any rank could still fail.
            outputs.commit(rank.tasks)
        counters = self.monitor.conclude("stopped" if rank.stopped else "done")
        if rank.profiles:
            rank.profiles.write(self.link)
        if self.link.rank == 0:
            if self.keeper and not rank.stopped:
                self.keeper.clear()
            if self.desk:
                self.desk.close(done=not rank.stopped)
        return Outcome(STOPPED if rank.stopped else DONE, counters=counters)

    def _watch_for_stop(self, now: float) -> None:
        if self.stop_wanted() and not self.rank.change_left:
            self.rank.pausing = self.rank.stopping = True

    def _at_rest(self, stop: bool) -> bool:
        """Half of a change cannot be saved, so a checkpoint or a stop waits for the other half."""
        if self.desk:
            self.desk.at_rest(stopping=stop)
        if self.rank.change_left:
            return False
        if self.keeper:
            self.keeper.snapshot(self.desk.amendments if self.desk else Amendments())
        if self.desk:
            self.desk.answer()
        return stop

    def _crash(self, cause: str) -> None:
        """This process cannot be trusted with more than the message, so there is no election."""
        tasks = self.rank.tasks if self.monitor else []
        running = (task.title for task in tasks if task.running and task not in self.rank.blocked)
        message = secrets.hide_in_code(f"{next(running, f'rank {self.link.rank}')}: {cause}")
        sys.stderr.write(f"hws: {message}\n")
        sys.stderr.flush()
        if self.monitor and (folder := self.settings.run_dir):
            with suppress(OSError):
                (folder / "error.txt").write_text(message + "\n", encoding="utf-8")
            self.monitor.conclude_failure()
        self.link.abort(FAILED, elected=True)

    def _fail(self, error: BaseException) -> Outcome:
        if self.settings.owns_process:
            signals.ignore_stop_signals()
        known = isinstance(error, Failure | TopologyError)
        message = secrets.hide(str(error)) if known else f"rank {self.link.rank}: {explain(error)}"
        failed = not isinstance(error, Alarm) and self.link.raise_alarm()
        if self.monitor:
            outputs.abort(self.rank.tasks)
            self.monitor.report_failure()
        elected = self.link.elect(failed)
        if self.monitor and (folder := self.settings.run_dir):
            self.monitor.conclude_failure()
            if elected:
                with suppress(OSError):
                    (folder / "error.txt").write_text(message + "\n", encoding="utf-8")
                if self.desk:
                    self.desk.mailbox.close()
        status = REFUSED if isinstance(error, TopologyError) else FAILED
        return Outcome(status, message if elected else None, error, must_abort=True)
