"""Where the caller of `hws.run` sees progress: in its notebook's cell, or else where the command shows it."""

import html
import sys
from typing import Any, Protocol

from hws.report.pace import START, Snapshot, describe_pace, take_snapshot
from hws.report.progress import Progress


class Display(Protocol):
    """Where rank 0 shows progress and its log."""

    is_live: bool

    def update(self, counters: dict[str, Any]) -> None: ...

    def log(self, line: str) -> None: ...

    def close(self) -> None: ...


def open_display() -> Display:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return _CellProgress() if hasattr(shell, "kernel") else Progress()


class _CellProgress:
    """One output of the cell, which is replaced as the job goes on."""

    is_live = False

    def __init__(self) -> None:
        self.output: Any = None
        self.first: Snapshot | None = None
        self.previous = START

    def update(self, counters: dict[str, Any]) -> None:
        now = take_snapshot(counters)
        if self.first is None:
            self.first = self.previous = now if counters["resumed"] else START
        text = describe_pace(self.first, self.previous, now)
        self.previous = now
        value = "" if now.input_done is None else f' value="{now.input_done:.3f}"'
        self._show(
            {"text/plain": f"progress: {text}", "text/html": f"<progress{value}></progress> {html.escape(text)}"}
        )

    def log(self, line: str) -> None:
        sys.stderr.write(line.removesuffix("\n") + "\n")

    def close(self) -> None:
        if self.output:
            self._show({"text/plain": "", "text/html": ""})

    def _show(self, forms: dict[str, str]) -> None:
        if self.output:
            self.output.update(forms, raw=True)
        else:
            self.output = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)
