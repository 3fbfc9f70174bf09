"""Progress on standard error: one live line on a terminal, and plain lines, ever rarer, anywhere else.

Under mpiexec a rank's standard error is a pipe, wherever the launcher sends it, so the launcher's own is asked whether
it is a terminal. That is also written to directly, since Open MPI forwards only finished lines. If the launcher is out
of reach, as under srun, on another host or without /proc, there is no terminal.
"""

import html
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from hws.report.summary import share, usages_of
from hws.report.wording import amount, duration, printable, size
from hws.topology.flows.steps import notebook_shell

_FIRST_GAP_SECONDS = 2.0
_LONGEST_GAP_SECONDS = 60.0
_BAR_COLUMNS = 20
#: The columns kept for the text. A bar is drawn only in those that are left.
_TEXT_COLUMNS = 72
_ERASE_LINE = "\r\x1b[2K"
_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")
_PROXY = "hydra_pmi_proxy"


class _Snapshot(NamedTuple):
    seconds: float = 0.0
    input_done: float | None = 0.0
    #: The records and bytes that have entered the job.
    records: int = 0
    bytes: int = 0
    #: The seconds worked, by filter and instance, and the records that each filter has taken.
    working: dict[tuple[str, int], float] = {}
    records_in: dict[str, float] = {}


class Progress:
    """Where rank 0 shows progress and its log. This base class writes plain lines."""

    is_live = False
    #: The seconds from one display to the next.
    gap = 0.0
    first: _Snapshot | None = None
    previous = _Snapshot()

    def update(self, counters: dict[str, Any]) -> None:
        if counters["seconds"] - self.previous.seconds >= self.gap:
            now = _take_snapshot(counters)
            if self.first is None:
                # What an earlier run did says nothing of this one's pace.
                self.first = self.previous = now if counters["resumed"] else _Snapshot()
            self.show(now.input_done, _describe_pace(self.first, self.previous, now))
            self.previous = now

    def show(self, done: float | None, text: str) -> None:
        self.gap = min(max(2 * self.gap, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
        self.log(f"progress: {text}")

    def log(self, line: str) -> None:
        _write(sys.stderr, line.removesuffix("\n") + "\n")

    def close(self) -> None:
        """Lines that are logged afterwards still come out."""


class _LiveLine(Progress):
    """Never moves the cursor up or hides it, so it cannot erase others' output, and a killed job leaves no harm.

    The line fills the terminal's width: whatever else is printed then wraps, and begins on a line of its own.
    """

    is_live = True

    def __init__(self, terminal: TextIO) -> None:
        self.terminal = terminal
        self.line = ""

    def show(self, done: float | None, text: str) -> None:
        with suppress(OSError):
            self._replace("", "" if self.terminal.closed else self._render(done, text))

    def log(self, line: str) -> None:
        self._replace(line.removesuffix("\n") + "\n", self.line)

    def close(self) -> None:
        self._replace("", "")
        with suppress(OSError):
            self.terminal.close()

    def _replace(self, above: str, line: str) -> None:
        _write(sys.stderr if self.terminal.closed else self.terminal, (_ERASE_LINE if self.line else "") + above + line)
        self.line = line

    def _render(self, done: float | None, text: str) -> str:
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        columns = os.get_terminal_size(self.terminal.fileno()).columns or 80
        row = Table.grid(padding=(0, 1), expand=True)
        cells: list[Text | ProgressBar] = [Text(text)]
        if done is not None and (room := min(_BAR_COLUMNS, columns - _TEXT_COLUMNS)) > 0:
            row.add_column(width=room)
            cells.insert(0, ProgressBar(1, done, complete_style="cyan"))
        row.add_column(no_wrap=True, ratio=1)
        row.add_row(*cells)
        console = Console(file=self.terminal, width=columns)
        with console.capture() as captured:
            console.print(row)
        return captured.get().removesuffix("\n")


class _CellOutput(Progress):
    """One output of a notebook's cell, which is replaced as the job goes on."""

    output: Any = None

    def show(self, done: float | None, text: str) -> None:
        value = "" if done is None else f' value="{done:.3f}"'
        forms = {"text/plain": f"progress: {text}", "text/html": f"<progress{value}></progress> {html.escape(text)}"}
        if self.output:
            self.output.update(forms, raw=True)
        else:
            self.output = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)

    def close(self) -> None:
        if self.output:
            self.output.update({"text/plain": "", "text/html": ""}, raw=True)


def open_display() -> Progress:
    if hasattr(notebook_shell(), "kernel"):
        return _CellOutput()
    return _LiveLine(terminal) if (terminal := _open_terminal()) else Progress()


def log_over_live_line(line: str) -> None:
    """For the other ranks, while rank 0's display is live. Its next update draws the line again."""
    _write(sys.stderr, _ERASE_LINE + line.removesuffix("\n") + "\n")


def _take_snapshot(counters: dict[str, Any]) -> _Snapshot:
    usages = usages_of(counters).values()
    # A stream that reads through a hidden filter is counted on both sides of it.
    read = [
        stream
        for name, stream in counters["streams"].items()
        if name.startswith("read -> ") and f"{name} (file)" not in counters["streams"]
    ]
    generated = sum(usage.total("records_out") for usage in usages if not usage.total("records_in"))
    return _Snapshot(
        counters["seconds"],
        counters["input_done"],
        sum(stream["records"] for stream in read) or int(generated),
        sum(stream["bytes"] for stream in read),
        {(usage.name, one["instance"]): one["working_seconds"] for usage in usages for one in usage.instances},
        {usage.name: usage.total("records_in") for usage in usages},
    )


def _describe_pace(first: _Snapshot, previous: _Snapshot, now: _Snapshot) -> str:
    """The time left goes by the pace since `first`, and the rate and the busiest filter by that since `previous`."""
    phrases = [duration(now.seconds)]
    if now.input_done is not None:
        phrases.insert(0, f"{int(now.input_done * 100)}% of input")
        gained = now.input_done - (first.input_done or 0)
        if gained > 0 and now.input_done < 1:
            phrases.append(f"about {duration((1 - now.input_done) / gained * (now.seconds - first.seconds))} left")
    if (interval := now.seconds - previous.seconds) > 0:
        worked = {key: seconds - previous.working.get(key, 0) for key, seconds in now.working.items()}
        (name, _), seconds = max(worked.items(), key=lambda pair: pair[1], default=(("", 0), 0))
        # While nothing enters, the job goes at the pace of its busiest filter.
        records = now.records - previous.records or now.records_in.get(name, 0) - previous.records_in.get(name, 0)
        phrases.append(f"{amount(max(0, records) / interval)} records/s")
        if now.bytes > previous.bytes:
            phrases.append(f"{size((now.bytes - previous.bytes) / interval)}/s")
        if seconds > 0:
            phrases.append(f"busiest: {printable(name)} ({share(seconds, interval):.0%})")
    return ", ".join(phrases)


def _write(stream: TextIO, text: str) -> None:
    """A job outlives the terminal or the pipe that it was watched through."""
    with suppress(OSError):
        stream.write(text)
        stream.flush()


def _open_terminal() -> TextIO | None:
    """A new stream, which the caller closes."""
    if os.environ.get("TERM") in ("dumb", "unknown"):
        return None
    with suppress(OSError):
        if os.isatty(2):
            return open(os.dup(2), "w", errors="backslashreplace")
        name, parent = _name_and_parent(process := os.getppid())
        if name == _PROXY:
            name, _ = _name_and_parent(process := parent)
        errors = Path(f"/proc/{process}/fd/2")
        if stat.S_ISFIFO(os.fstat(2).st_mode) and name.startswith(_LAUNCHERS) and errors.is_char_device():
            if os.isatty(descriptor := os.open(errors, os.O_WRONLY | os.O_NOCTTY)):
                return open(descriptor, "w", errors="backslashreplace")
            os.close(descriptor)
    return None


def _name_and_parent(process: int) -> tuple[str, int]:
    head, _, tail = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")
    return head.partition("(")[2], int(tail.split()[1])
