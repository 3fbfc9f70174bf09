"""The errors that hws reports as one plain message, with no traceback."""

import difflib
import errno
from collections.abc import Callable, Iterable
from typing import Any

from hws.messages import secrets

__all__ = ["InputError", "JobError", "TopologyError", "suggest"]


class TopologyError(Exception):
    """The call or the topology is wrong. Found before any work; the exit status is 2. It may list several faults."""

    def __str__(self) -> str:
        return secrets.hide("\n".join(map(str, self.args)))


class InputError(Exception):
    """The data is wrong. The message names the file, the place and the cause."""


class JobError(Exception):
    """A job that was run from Python failed. Its cause is the exception that ended it."""

    def __init__(self, message: str = "", record: object = None) -> None:
        super().__init__(message)
        #: The record, the list or the batch that a filter had in hand, if its call failed.
        self.record = record


class Unstoppable(BaseException):
    """Its message ends the job, whatever `except Exception` or `on_failure = "collect"` is in the way."""

    #: For `JobError.record`. Its cause, if it has one, becomes that of the `JobError`.
    record: object = None


def is_out_of_memory(error: BaseException | None) -> bool:
    """Also if that is its cause. DuckDB's error is known by its text, since it may come through Arrow."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if any(isinstance(text, str) and "Out of Memory Error: " in text for text in error.args[:1]):
            return True
        error = error.__cause__
    return False


def expect_type(
    name: str, value: object, kinds: Any, description: str, error: Callable[[str], Exception] = ValueError
) -> None:
    """For an argument whose wrong type would otherwise show much later, and without its name."""
    if not isinstance(value, kinds):
        raise error(f"`{name}` must be {description}, not {value!r:.80}")


def suggest(name: object, choices: Iterable[object]) -> str:
    """The tail of an "unknown name" message: the nearest choice, or all of them."""
    known = {str(choice).lower(): str(choice) for choice in choices}
    for match in difflib.get_close_matches(str(name).lower(), known, n=1):
        return f'did you mean "{known[match]}"?'
    return f"known: {', '.join(sorted(known.values()))}" if known else "there are none"
