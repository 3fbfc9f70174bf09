"""The command line. Each command's module is loaded only when it is asked for."""

import importlib
import os
import sys
from collections.abc import Sequence

from hws.commands import COMMANDS
from hws.errors import TopologyError
from hws.messages import secrets


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = words.pop(0) if words and words[0] in ("run", *COMMANDS) else "run"
    _note_secrets(words)
    try:
        return importlib.import_module(f"hws.commands.{name}").main(words)
    except TopologyError as error:
        if str(error):
            sys.stderr.write(f"hws: {secrets.hide(str(error))}\n")
        return 2
    except BrokenPipeError:  # As in `hws ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        from hws.topology.blame import explain

        sys.stderr.write(f"hws {name}: {explain(error, brief=isinstance(error, OSError))}\n")
        return 1


def _note_secrets(words: list[str]) -> None:
    """Takes every word for a NAME=VALUE, since a complaint about the arguments may repeat one before it is parsed."""
    for word in words:
        name, _, value = word.removeprefix("--set=").partition("=")
        secrets.note_within({name: value})
