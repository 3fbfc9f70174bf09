"""Progress on standard error: one live line on a terminal, and plain lines, ever rarer, anywhere else.

Under mpiexec a rank's standard error is a pipe, wherever the launcher sends it, so the launcher's own is asked whether
it is a terminal. That is also written to directly, since Open MPI forwards only finished lines. If the launcher is out
of reach, as under srun, on another host or without /proc, there is no terminal.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from hws.report.pace import START, Snapshot, describe_pace, take_snapshot

_FIRST_GAP_SECONDS = 2.0
_LONGEST_GAP_SECONDS = 60.0
_BAR_COLUMNS = 20
#: The columns kept for the text. A bar is drawn only in those that are left.
_TEXT_COLUMNS = 72
_ERASE_LINE = "\r\x1b[2K"
_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")
_PROXY = "hydra_pmi_proxy"


class Progress:
    def __init__(self) -> None:
        terminal = open_terminal()
        self.screen = _LiveLine(terminal) if terminal else _PlainLines()
        self.is_live = terminal is not None
        self.first: Snapshot | None = None
        self.previous = START

    def update(self, counters: dict[str, Any]) -> None:
        if not self.screen.is_due(counters["seconds"] - self.previous.seconds):
            return
        now = take_snapshot(counters)
        if self.first is None:
            # What an earlier run did says nothing of this one's pace.
            self.first = self.previous = now if counters["resumed"] else START
        self.screen.show(now.input_done, describe_pace(self.first, self.previous, now))
        self.previous = now

    def log(self, line: str) -> None:
        self.screen.log(line.removesuffix("\n"))

    def close(self) -> None:
        """Lines that are logged afterwards still come out."""
        self.screen.close()
        self.screen = _PlainLines()


def log_over_live_line(line: str) -> None:
    """For the other ranks, while rank 0's display is live. Its next update draws the line again."""
    _write(sys.stderr, _ERASE_LINE + line.removesuffix("\n") + "\n")


class _PlainLines:
    def __init__(self) -> None:
        self.gap = 0.0

    def is_due(self, seconds_since_shown: float) -> bool:
        return seconds_since_shown >= self.gap

    def show(self, done: float | None, text: str) -> None:
        self.gap = min(max(2 * self.gap, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
        self.log(f"progress: {text}")

    def log(self, line: str) -> None:
        _write(sys.stderr, f"{line}\n")

    def close(self) -> None:
        pass


class _LiveLine:
    """Never moves the cursor up or hides it, so it cannot erase others' output, and a killed job leaves no harm.

    The line fills the terminal's width: whatever else is printed then wraps, and begins on a line of its own.
    """

    def __init__(self, terminal: TextIO) -> None:
        self.terminal = terminal
        self.line = ""

    def is_due(self, seconds_since_shown: float) -> bool:
        return True

    def show(self, done: float | None, text: str) -> None:
        with suppress(OSError):
            self._replace("", self._render(done, text))

    def log(self, line: str) -> None:
        self._replace(f"{line}\n", self.line)

    def close(self) -> None:
        self._replace("", "")
        with suppress(OSError):
            self.terminal.close()

    def _replace(self, above: str, line: str) -> None:
        erase = _ERASE_LINE if self.line else ""
        _write(self.terminal, erase + above + line)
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


def _write(stream: TextIO, text: str) -> None:
    """A job outlives the terminal or the pipe that it was watched through."""
    with suppress(OSError):
        stream.write(text)
        stream.flush()


def open_terminal() -> TextIO | None:
    """A new stream to the terminal, which the caller closes, or None if there is no terminal."""
    if os.environ.get("TERM") in ("dumb", "unknown"):
        return None
    try:
        descriptor = os.dup(2) if os.isatty(2) else _open_launcher_stderr()
    except OSError:
        return None
    if descriptor is None:
        return None
    if not os.isatty(descriptor):
        os.close(descriptor)
        return None
    return open(descriptor, "w", errors="backslashreplace")


def _open_launcher_stderr() -> int | None:
    if not stat.S_ISFIFO(os.fstat(2).st_mode):
        return None
    process = os.getppid()
    name, parent = _name_and_parent(process)
    if name == _PROXY:
        process = parent
        name, _ = _name_and_parent(process)
    errors = Path(f"/proc/{process}/fd/2")
    if not (name.startswith(_LAUNCHERS) and errors.is_char_device()):
        return None
    return os.open(errors, os.O_WRONLY | os.O_NOCTTY)


def _name_and_parent(process: int) -> tuple[str, int]:
    head, _, tail = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")
    return head.partition("(")[2], int(tail.split()[1])
