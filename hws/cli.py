"""The command line. Each command's module is loaded only when it is asked for."""

import importlib
import os
import sys
from collections.abc import Sequence

from hws.errors import TopologyError
from hws.support import secrets

COMMANDS = {
    "check": "validate a topology and show its placement",
    "graph": "draw a topology",
    "new": "copy an example to start from",
    "report": "write a run's report as one HTML file",
    "slurm": "print a batch script",
    "doctor": "check MPI, the launcher and the nodes",
    "ctl": "watch, change or stop a running job",
    "provenance": "query or export a workflow's provenance",
}


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = words.pop(0) if words and words[0] in ("run", *COMMANDS) else "run"
    # Before a complaint about the arguments can repeat them.
    secrets.note_within([dict([word.removeprefix("--set=").partition("=")[::2]]) for word in words])
    try:
        return importlib.import_module(f"hws.commands.{name}").main(words)
    except TopologyError as error:
        if str(error):
            sys.stderr.write(f"hws: {secrets.hide(str(error))}\n")
        return 2
    except BrokenPipeError:  # As in `hws ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
