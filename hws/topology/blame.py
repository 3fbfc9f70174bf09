"""Turns an exception into one message that leads the user to their own file and line."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hws.errors import InputError, TopologyError

_HWS = f"{Path(__file__).parent.parent}/"
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@contextmanager
def blame(where: str) -> Iterator[None]:
    """Whatever goes wrong inside is the fault of this place in the topology."""
    try:
        yield
    except TopologyError:
        raise
    except (Exception, SystemExit) as error:
        raise TopologyError(f"{where}: {explain(error, brief=True)}") from error


def explain(error: BaseException, *, brief: bool = False) -> str:
    """The cause and the user's line. Unless brief, the calls that led there follow, less those of hws."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not frame.filename.startswith((_HWS, "<frozen", "<__array"))]
    users = [frame for frame in outside if not frame.filename.startswith(_LIBRARIES) and frame.line]
    plain = isinstance(error, InputError) or (brief and not users and isinstance(error, ValueError | OSError))
    cause = str(error) if plain else "".join(traceback.format_exception_only(error)).strip()
    if plain or brief:
        return cause + "".join(f"\n  at {_place(frame)}: {frame.line}" for frame in users[-1:])
    shown = outside if users else frames
    lead = "".join(f"{_place(frame)}: " for frame in users[-1:])
    calls = "".join(traceback.format_list(shown[-20:])).rstrip()
    origin = f"\n  caused by {error.__cause__!r}" if error.__cause__ else ""
    return f"{lead}{cause}\n{calls}{origin}"


def _place(frame: traceback.FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno}"
