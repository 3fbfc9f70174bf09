"""The command line. Each command's module is loaded only when it is asked for."""

import importlib
import sys
from collections.abc import Sequence

from hws.errors import TopologyError

COMMANDS = {
    "check": "validate a topology and show its placement",
}


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = words.pop(0) if words and words[0] in COMMANDS else "run"
    command = importlib.import_module(f"hws.commands.{name}")
    try:
        return command.main(words)
    except TopologyError as error:
        if str(error):
            sys.stderr.write(f"hws: {error}\n")
        return 2
