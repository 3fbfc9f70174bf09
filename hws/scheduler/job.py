"""A job from start to end, as each rank goes through it.

Setting up goes in steps that all ranks agree on, so that a fault there is one message and no work is done.
After that a failing rank alarms the others, all discard their outputs, and one speaks for them.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hws.channels.link import Alarm, Link
from hws.errors import TopologyError
from hws.messages import secrets
from hws.scheduler.control import signals
from hws.scheduler.control.changes import ControlServer, Editor
from hws.scheduler.control.crashes import reporting_crashes
from hws.scheduler.control.mailbox import Mailbox
from hws.scheduler.control.watchdog import Watchdog
from hws.scheduler.coordination import debugger
from hws.scheduler.coordination.agreement import Agreement, Refusal
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.coordination.pause import Reason
from hws.scheduler.observe import run_dir
from hws.scheduler.observe.monitor import Monitor
from hws.scheduler.plan import memory
from hws.scheduler.plan.cores import Cores
from hws.scheduler.plan.file_scan import FileScan, scan_files
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime import ending
from hws.scheduler.runtime.logs import Logs
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.scopes.scopes import Scopes
from hws.scheduler.settings import Settings
from hws.topology.amendments import Amendments
from hws.topology.blame import explain
from hws.topology.launch import Steps
from hws.topology.model import Graph

if TYPE_CHECKING:
    from hws.scheduler.checkpoint.checkpointer import Checkpointer

DONE, FAILED, REFUSED, STOPPED = 0, 1, 2, 75


@dataclass
class Outcome:
    """Only the rank that speaks for the job has the message, and only rank 0 the counters."""

    status: int
    message: str | None = None
    error: BaseException | None = None
    counters: dict[str, Any] | None = None
    #: Other ranks are still in the job, so after the message `link.abort` must end them.
    must_abort: bool = False


class Job:
    rank: Rank
    editor: Editor

    def __init__(self, link: Link, settings: Settings, stop_wanted: Callable[[], bool] = lambda: False) -> None:
        """Once `stop_wanted()` is true on any rank, a job with checkpoints takes a last one and stops."""
        self.link = link
        self.settings = settings
        self.stop_wanted = stop_wanted
        self.steps = Agreement(link)
        self.began = link.now()
        self.checkpointer: Checkpointer | None = None
        self.server: ControlServer | None = None
        #: There is one from when the job is set up.
        self.monitor: Monitor | None = None
        self.cleanup = ExitStack()

    def run(self, load: Callable[[Steps], Graph]) -> Outcome:
        """`load` is called on every rank."""
        with self.cleanup:
            if self.settings.owns_process:
                self.cleanup.enter_context(reporting_crashes(self._crash))
                self.cleanup.enter_context(debugger.guarding_breakpoints())
            try:
                self.set_up(load)
                outcome = self._run()
                self.link.close()
                return outcome
            except Refusal as refusal:
                self.link.close()
                return Outcome(REFUSED, str(refusal) if self.link.rank == 0 else None)
            except BaseException as error:
                debugger.stop_at(error)
                return self._fail(error)

    def set_up(self, load: Callable[[Steps], Graph]) -> None:
        link, settings, steps = self.link, self.settings, self.steps
        cores = Cores(link) if settings.owns_process else None
        graph, amendments = self._recall(load(steps))
        plan = Plan(graph, steps.from_first(lambda: self._scan_files(graph)), link.nodes, self._limits())
        if cores and (borrowed := plan.scan.placement.borrowed.get(link.rank)):
            cores.borrow(borrowed)
        self.rank = self._new_rank(plan)
        wiring = steps.agree(self._wire)
        if self.checkpointer:
            steps.from_first(self.checkpointer.claim)
        self.editor = Editor(self.rank, graph, amendments, self.checkpointer)
        if folder := settings.run_dir:
            mailbox = Mailbox(folder)
            steps.from_first(lambda: run_dir.create(folder, plan, mailbox.open))
            self.server = ControlServer(self.editor, mailbox, self._show_change)
        self.rank.adopt(wiring)
        self.monitor = Monitor(self.rank, settings, self.began, cores.share if cores else 1.0, self.checkpointer)
        self.rank.on_each_turn(self._on_turn)
        if settings.owns_process:
            self.cleanup.enter_context(Watchdog(self.rank))

    def _limits(self) -> Limits:
        limits = self.settings.limits
        if self.settings.owns_process:
            limits = replace(limits, memory_bytes=limits.memory_bytes or memory.default_budget(self.link))
            memory.choose_allocator(limits.memory_bytes)
        if limits.memory_bytes:
            # Caches that were made under a larger budget may take more than all of this one.
            left = max(limits.memory_bytes - self.settings.cached_bytes, limits.memory_bytes // 8, 1)
            limits = replace(limits, memory_bytes=left)
        return memory.fit_queues(limits)

    def _recall(self, graph: Graph) -> tuple[Graph, Amendments]:
        """The graph as the checkpoint has it, if there is one. A workflow resumes by itself."""
        options = self.settings.checkpoints
        if not options or graph.workflow:
            return graph, Amendments()
        from hws.scheduler.checkpoint.checkpointer import class_for, open_store

        store, manifest = self.steps.from_first(lambda: open_store(options.folder))
        self.checkpointer = class_for(manifest)(self.link, options, store, manifest, graph)
        return self.steps.agree(self.checkpointer.recall)

    def _scan_files(self, graph: Graph) -> FileScan:
        counts = manifest["counts"] if (manifest := self.checkpointer and self.checkpointer.manifest) else None
        stamped = self.checkpointer is not None
        is_old = manifest["first_version"] <= 2 if manifest else False
        scan = scan_files(graph, self.link.nodes, stamped=stamped, stored_counts=counts, began_earlier=is_old)
        if self.checkpointer:
            self.checkpointer.check_inputs(graph, scan)
        return scan

    def _new_rank(self, plan: Plan) -> Rank:
        settings, checkpointer = self.settings, self.checkpointer
        logs = Logs(settings.run_dir, self.link.rank, settings.quiet, settings.on_log)
        self.cleanup.callback(logs.close)
        owns_modules = settings.owns_process and not plan.graph.workflow
        scopes = Scopes(self.link.rank, owns_modules, checkpointer.saved_groups() if checkpointer else {})
        self.cleanup.callback(scopes.close)
        options: dict[str, Any] = {}
        if settings.profile and settings.run_dir:
            import cProfile

            options["profilers"] = defaultdict(cProfile.Profile)
        if checkpointer:
            options |= {"journal": checkpointer.journal, "resuming": checkpointer.started_instances()}
        return Rank(self.link, plan, logs, scopes, **options)

    def _wire(self) -> Wiring:
        wiring = Wiring(self.rank.context)
        if self.checkpointer:
            self.checkpointer.admit(wiring)
            self.checkpointer.check_stored(wiring.new_tasks)
        return wiring

    def _run(self) -> Outcome:
        rank = self.rank
        assert self.monitor
        if self.checkpointer:
            self.checkpointer.begin(rank)
        is_done = rank.run(self._at_rest)
        if is_done:
            self.monitor.check_failures()
            self._commit_outputs()
        else:
            ending.abort(rank.tasks)
        counters = self.monitor.publish("done" if is_done else "stopped")
        if self.settings.profile and self.settings.run_dir:
            self.monitor.write_profiles(self.settings.run_dir / "profiles")
        if is_done and self.checkpointer:
            self.checkpointer.clear()
        elif is_done:
            ending.clean_up(rank.tasks)
        if self.link.rank == 0 and self.server:
            self.server.close(is_done=is_done)
        return Outcome(DONE if is_done else STOPPED, counters=counters)

    def _commit_outputs(self) -> None:
        context, tasks = self.rank.context, self.rank.tasks
        ending.cross_check(context, tasks)
        context.scopes.conclude(context.plan, self.link)
        if self.checkpointer:
            self.link.allgather(None)  # What follows cannot be undone.
            self.checkpointer.complete(tasks)
        ending.settle_schemas(context, tasks)
        self.link.allgather(None)  # No output takes its name while any rank could still fail.
        ending.commit(tasks)

    def _on_turn(self, now: float) -> None:
        with self.rank.fatal:  # This turn may be inside a filter's send().
            self.rank.context.scopes.check_now_and_then(now)
        if self.settings.checkpoints and self.stop_wanted():
            self.rank.pause.request(Reason.STOP)

    def _at_rest(self, stop: bool) -> bool:
        """Half of a change cannot be saved, so a checkpoint or a stop waits for the other half."""
        if self.server:
            self.server.at_rest(is_stopping=stop)
            if self.server.change:
                return False
        if self.checkpointer:
            self.checkpointer.snapshot(self.editor.amendments)
        if self.server:
            self.server.answer()
        return stop

    def _show_change(self) -> None:
        assert self.monitor and self.settings.run_dir
        if self.link.rank == 0:
            with suppress(OSError):
                run_dir.write_topology(self.settings.run_dir, self.rank.plan)
        self.monitor.publish("running")

    def _fail(self, error: BaseException) -> Outcome:
        if self.settings.owns_process:
            signals.ignore_stop_signals()
        is_explained = isinstance(error, Failure | TopologyError)
        message = secrets.hide(str(error)) if is_explained else f"rank {self.link.rank}: {explain(error)}"
        has_failed = not isinstance(error, Alarm) and self.link.raise_alarm()
        if self.monitor:
            ending.abort(self.rank.tasks)
            self.monitor.report_failure()
        is_elected = self.link.elect(has_failed)
        self._record_failure(message if is_elected else None)
        status = REFUSED if isinstance(error, TopologyError) else FAILED
        return Outcome(status, message if is_elected else None, error, must_abort=True)

    def _crash(self, cause: str) -> None:
        """This process cannot be trusted with more than the message, so there is no election."""
        task = next((it for it in self.rank.tasks if it.stopwatch.is_running), None) if self.monitor else None
        message = secrets.hide_in_code(f"{task.title if task else f'rank {self.link.rank}'}: {cause}")
        with suppress(Exception):
            for in_hand in filter(None, (feed.describe_in_hand(None) for feed in (task.feeds if task else ()))):
                remedy = 'With isolate = true and on_failure = "collect", a crash costs only its record.'
                message += f"{in_hand.text}\n  {remedy}"
        sys.stderr.write(f"hws: {message}\n")
        sys.stderr.flush()
        self._record_failure(message)
        self.link.abort(FAILED, elected=True)

    def _record_failure(self, message: str | None) -> None:
        """In the run directory. Only the rank that speaks for the job has a message."""
        if not (self.monitor and self.server and self.settings.run_dir):
            return
        self.monitor.publish_failure()
        if message:
            with suppress(OSError):
                (self.settings.run_dir / "error.txt").write_text(message + "\n", encoding="utf-8")
            self.server.close(is_done=False)
