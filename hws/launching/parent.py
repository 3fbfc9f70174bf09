"""Runs a job on ranks that it starts, and passes on what they print, their progress, and the caller's signals."""

from __future__ import annotations

import codecs
import io
import os
import pickle
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hws.launching import folder as messages
from hws.launching import guard, launchers, packing, parcels
from hws.launching.displays import Display, open_display
from hws.launching.ending import Ending
from hws.launching.module_settings import ModuleSettings, digests_for_checkpoint
from hws.launching.options import Options
from hws.scheduler.control import signals
from hws.scheduler.job import DONE, FAILED
from hws.support import secrets

#: The caller's path comes first, since that may be how it has found hws.
_RANK_PROGRAM = """\
import sys
folder, has_checkpoint, *sys.path[:] = sys.argv[1:]
import pathlib, hws.launching.child
sys.exit(hws.launching.child.main(pathlib.Path(folder), has_checkpoint == "True"))
"""
_LOOK_SECONDS = 0.1
#: How long output is still awaited after the launcher's end. A process that a filter started may keep the pipes.
_LAST_OUTPUT_SECONDS = 1.0
_LINES_IN_MESSAGE = 12


def run_on_new_ranks(job: Any, options: Options, ranks: int, stops: signals.StopRequests) -> Ending:
    """`job` is None if the options' file has it."""
    directory = options.choose_run_dir()
    # A workflow seeds its activations in its own way, and a .py file may have one.
    is_topology = not options.file.endswith(".py") if job is None else isinstance(job, dict)
    settings = ModuleSettings(job, options.file, with_generators=is_topology)
    digests = digests_for_checkpoint(job) if options.checkpoints else None
    packed = packing.pack(job, digests=digests, settings=settings, with_global_generators=is_topology)
    parcel, originals, _ = packed
    order = messages.Order(replace(options, run_dir=directory), parcel, sys.argv, secrets.export())
    with messages.private_folder(for_other_nodes=ranks > 1 and launchers.in_allocation()) as folder:
        messages.post(folder, messages.ORDER, order)
        arguments = map(str, [folder, options.checkpoints is not None, *sys.path])
        command = launchers.command_for(ranks, [sys.executable, "-c", _RANK_PROGRAM, *arguments])
        launcher = _Launcher(command, folder, options, stops)
        status = launcher.follow()
        ending: Ending | None = messages.take(folder, messages.UNSENT) or messages.take(folder, messages.ENDING)
        if ending is None or (ending.status == DONE and status):
            return Ending(FAILED, directory, _unreported_failure(directory, status, launcher))
        ending = ending.arrived(originals)
        for rank in range(ranks):
            with suppress(FileNotFoundError), open(folder / messages.returned_by(rank), "rb") as file:
                ending.returned += parcels.load_result(file, originals)
        if states := messages.take(folder, messages.GENERATORS):
            packed.move_generators_on(states)
        return ending


class _Launcher:
    def __init__(self, command: launchers.Command, folder: Path, options: Options, stops: signals.StopRequests) -> None:
        self.command = command
        self.folder = folder
        self.stops = stops
        self.can_stop = bool(options.checkpoints)
        self.display: Display | None = None if options.quiet else open_display()
        self.began = time.time()
        self.helpers = ExitStack()
        self.output_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.errors_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        #: The end of what came on standard error.
        self.last_lines: deque[str] = deque(maxlen=_LINES_IN_MESSAGE)

    def follow(self) -> int:
        """Starts the launcher, and gives its exit status. No rank is left, however this returns."""
        words = [sys.executable, "-I", "-S", guard.__file__, str(os.getpid()), str(self.folder), *self.command.words]
        # A session of its own keeps the terminal's Ctrl-C from reaching the ranks twice.
        with (
            signals.on_stop_signals(self.stops.received.append),
            subprocess.Popen(
                words,
                env=self.command.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process,
            self.helpers,
        ):
            try:
                self._relay(process)
            except BaseException:
                process.send_signal(signal.SIGHUP)
                raise
            finally:
                if self.display:
                    self.display.close()
        return process.returncode

    def _relay(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout and process.stderr
        passed_on, give_up_at = 0, float("inf")
        with selectors.DefaultSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ, self._show_output)
            pipes.register(process.stderr, selectors.EVENT_READ, self._show_errors)
            while pipes.get_map() and time.monotonic() < give_up_at:
                for ready, _ in pipes.select(_LOOK_SECONDS):
                    if data := os.read(ready.fd, 1 << 16):
                        ready.data(data)
                    else:
                        pipes.unregister(ready.fileobj)
                while passed_on < len(self.stops.received):
                    passed_on += 1
                    process.send_signal(self._signal_for(self.stops.received[:passed_on]))
                if messages.take(self.folder, messages.WANTS_INPUT):
                    self._pass_input_on(process)
                self._show_progress()
                if process.poll() is not None:
                    give_up_at = min(give_up_at, time.monotonic() + _LAST_OUTPUT_SECONDS)

    def _show_progress(self) -> None:
        """A report that cannot be read, as when NFS has replaced the file meanwhile, is followed by another."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if self.display and (counters := messages.take(self.folder, messages.PROGRESS)):
                self.display.update(counters)

    def _pass_input_on(self, process: subprocess.Popen[bytes]) -> None:
        """By a process, since a thread that waits for input could not be ended with the job."""
        assert process.stdin
        copier = self.helpers.enter_context(subprocess.Popen(["cat"], stdout=process.stdin))
        self.helpers.callback(copier.kill)
        process.stdin.close()

    def _signal_for(self, received: list[str]) -> signal.Signals:
        """Launchers differ in what they make of SIGINT and SIGTERM, but all pass SIGUSR1 on to the ranks."""
        if not self.can_stop or received.count("SIGINT") > 1:
            return signal.SIGHUP
        if received[-1] == "SIGINT":
            self._show_errors(b"hws: stopping once the calls in progress return; a second interrupt ends the job now\n")
        return signal.SIGUSR1

    def _show_output(self, data: bytes) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A job may write bytes that are no text.
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
        else:
            sys.stdout.write(self.output_decoder.decode(data))
        sys.stdout.flush()

    def _show_errors(self, data: bytes) -> None:
        text = self.errors_decoder.decode(data)
        self.last_lines += text.splitlines()
        if self.display and self.display.is_live and text.endswith("\n"):
            self.display.log(text)
        else:
            sys.stderr.write(text)
            sys.stderr.flush()


def _unreported_failure(directory: Path, status: int, launcher: _Launcher) -> str:
    """A rank that crashes leaves its message in the run directory, and one that is killed leaves none."""
    with suppress(OSError):
        if (directory / "error.txt").stat().st_mtime >= launcher.began:
            return (directory / "error.txt").read_text(encoding="utf-8").strip()
    said = "".join(f"\n  {line}" for line in launcher.last_lines if line.strip("-= "))
    cause = "a rank was killed, perhaps for lack of memory, or could not start"
    return secrets.hide(f"{Path(launcher.command.words[0]).name} ended with status {status}: {cause}{said}")
