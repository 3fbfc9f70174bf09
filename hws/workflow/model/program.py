"""What every kind of program provides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hws.workflow.model.activation import Activation, ActivityContext
from hws.workflow.model.activity import Activity
from hws.workflow.model.params import Params

#: A filter's answer, or any other operator's pickled tuples.
Outcome = bool | list[bytes]


@dataclass
class ProgramFingerprint:
    """What a program's results depend on, besides the tuple."""

    digest: bytes
    #: Files of code, which count by their content at each call.
    code: list[str] = field(default_factory=list)
    #: Files that it may read.
    named: list[str] = field(default_factory=list)
    #: Params that it may read.
    params: list[str] = field(default_factory=list)
    #: True if the program may keep what one call has read for later calls.
    remembers: bool = False
    #: Describes each value that it refers to whose content cannot be compared.
    opaque: list[str] = field(default_factory=list)
    is_function: bool = False
    #: Of a function: the top-level packages, the names and the short texts that it refers to.
    libraries: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    #: A digest of the values in its caches, and in the user's modules that it imports when called, before any call.
    preloaded: bytes = b""
    #: Its command line and its files of code.
    text: str = ""


class Runner:
    """Calls one activity's program on one rank."""

    def call(self, activation: Activation) -> Outcome:
        raise NotImplementedError

    def run_ahead(self, activations: Sequence[Activation]) -> None:
        """May do the work of some of these now, and set their times. `call` follows for each, in order."""

    def close(self) -> None:
        """Ends any process that it has kept."""


class Runnable:
    """The base of the kinds of program. `here` is the folder of the workflow's file."""

    #: What its activity is called, unless the user says.
    name: str

    def check(self, here: Path) -> None:
        """Raises InputError if it could never run."""

    def scripts(self, here: Path) -> list[str]:
        """The files that hold its code, besides the workflow's own."""
        return []

    def keeps_process(self, activity: Activity) -> bool:
        """Whether one process, other than the rank, serves one activation after another."""
        return False

    def fingerprint(self, here: Path, params: Params) -> ProgramFingerprint:
        raise NotImplementedError

    def runner(self, context: ActivityContext) -> Runner:
        raise NotImplementedError
