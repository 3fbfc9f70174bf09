"""What each activity cost and let through when it last ran. A missing or damaged record only costs speed."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hws.support.staging import write_json

VERSION = 1


@dataclass(slots=True)
class ActivityTally:
    #: Calls of the program, retries among them. Reused results are not.
    activations: int = 0
    reused: int = 0
    failed: int = 0
    seconds: float = 0.0
    tuples_in: int = 0
    tuples_out: int = 0
    bytes_out: int = 0
    longest: float = 0.0

    @property
    def cost(self) -> float:
        return self.seconds / self.activations

    @property
    def selectivity(self) -> float:
        """Outputs for each input."""
        return self.tuples_out / self.tuples_in

    def add(self, other: ActivityTally) -> None:
        for name, value in asdict(other).items():
            setattr(self, name, max(self.longest, value) if name == "longest" else getattr(self, name) + value)


History = dict[str, ActivityTally]


def read(path: Path) -> History:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(path.read_bytes())
        if stored["version"] == VERSION:
            return {name: ActivityTally(**figures) for name, figures in stored["activities"].items()}
    return {}


def update(path: Path, tallies: History) -> None:
    """An activity that was not called keeps its older record."""
    known = read(path) | {name: tally for name, tally in tallies.items() if tally.activations and tally.tuples_in}
    activities = {name: asdict(tally) for name, tally in known.items()}
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"version": VERSION, "activities": activities})
