"""The errors that hws reports as one plain message, with no traceback."""

import difflib
from collections.abc import Iterable

from hws.support import secrets


class TopologyError(Exception):
    """The call or the topology is wrong. Found before any work; the exit status is 2. It may list several faults."""

    def __str__(self) -> str:
        return secrets.hide("\n".join(map(str, self.args)))


class InputError(Exception):
    """The data is wrong. The message names the file, the place and the cause."""


class JobError(Exception):
    """A job that was run from Python failed. Its cause is the exception that ended it."""


def suggest(name: object, choices: Iterable[object]) -> str:
    """The tail of an "unknown name" message: the nearest choice, or all of them."""
    known = {str(choice).lower(): str(choice) for choice in choices}
    for match in difflib.get_close_matches(str(name).lower(), known, n=1):
        return f'did you mean "{known[match]}"?'
    return f"known: {', '.join(sorted(known.values()))}" if known else "there are none"
