"""Turns exceptions into messages that lead the user to their own file and line, and collects those of a topology."""

import dis
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from hws.errors import InputError, TopologyError, Unstoppable, is_out_of_memory
from hws.messages import secrets
from hws.objects import user_code

#: Frames that a traceback leaves out: ours, the importer's and NumPy's dispatch.
_NOT_SHOWN = (f"{user_code.HWS_FOLDER}/", "<frozen", "<__array")
#: What these call is the user's choice, even if it is a library's function, such as `int`.
_CALL_GIVEN_FUNCTIONS = (
    *("filters/functions.py", "filters/regrouping.py", "filters/totals.py"),
    "workflow/programs/function.py",
)


class ExplainedError(InputError):
    """An error of another process: what `explain` and `cause_and_place` gave for it there."""

    def __init__(self, explanation: str, cause: str, place: str | None, lacks_memory: bool) -> None:
        super().__init__(explanation)
        self.__cause__ = MemoryError() if lacks_memory else None
        self.cause_and_place = cause, place


class Faults:
    """Notes each TopologyError raised inside it and goes on, so that all can be reported at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, TopologyError):
            self.found += [fault for fault in error.args if fault not in self.found]
        return isinstance(error, TopologyError)

    def raise_if_any(self) -> None:
        if self.found:
            raise TopologyError(*self.found)


@contextmanager
def blame(where: str) -> Iterator[None]:
    """Whatever goes wrong inside is the fault of this place in the topology."""
    try:
        yield
    except TopologyError:
        raise
    except (Exception, SystemExit) as error:
        raise TopologyError(f"{where}: {explain(error, brief=True)}") from error


def cause_and_place(error: BaseException) -> tuple[str, str | None]:
    """The error's class and message, and the user's file and line if it came through one."""
    if isinstance(error, ExplainedError):
        return error.cause_and_place
    users = users_frames(traceback.extract_tb(error.__traceback__))
    cause = _text(error) if isinstance(error, InputError) else _class_and_text(error)
    return secrets.hide(cause), _place(users[-1]) if users else None


def explain(error: BaseException, *, brief: bool = False) -> str:
    """The cause and the user's line. Unless brief, the calls that led there follow, less those of hws."""
    frames = traceback.extract_tb(error.__traceback__)
    users = users_frames(frames)
    # Such errors of hws or of a library speak for themselves, without the name of their class.
    surprise = _surprise(error)
    is_ours = isinstance(error, InputError | Unstoppable)
    is_plain = is_ours or (brief and not (users or surprise) and isinstance(error, ValueError | OSError))
    cause = (_text(error) if is_plain else _class_and_text(error)) + surprise
    cause = secrets.hide_in_code(cause) if isinstance(error, SyntaxError) else secrets.hide(cause)
    if is_plain or brief:
        return cause + secrets.hide_in_code(f"\n  at {_place(users[-1])}: {users[-1].line}") if users else cause
    shown = [frame for frame in frames if not frame.filename.startswith(_NOT_SHOWN)] if users else frames
    lead = f"{_place(users[-1])}: " if users else ""
    calls = "".join(traceback.format_list(shown[-20:])).rstrip()
    origin = f"\n  caused by {error.__cause__!r}" if error.__cause__ else ""
    return f"{lead}{cause}\n{secrets.hide_in_code(calls)}{secrets.hide(origin)}"


def _class_and_text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _text(error: BaseException) -> str:
    """A message may end with the text or the `strerror` of the error that led to it, and that error may have none."""
    if (unfinished := re.fullmatch(r"(?s)(.*: )(None)?", str(error))) and error.__context__:
        return unfinished[1] + _class_and_text(error.__context__)
    return str(error) or _class_and_text(error)


def _surprise(error: BaseException) -> str:
    """A further line for an error that hws did not foresee, in its own code or in a library that it called.

    It foresees those that it raises itself with a message, and the system's, such as a full disk.
    """
    if isinstance(error, InputError | TopologyError | SyntaxError | ImportError) or not isinstance(error, Exception):
        return ""
    if is_out_of_memory(error) or (isinstance(error, OSError) and str(error)):
        return ""
    last, step = None, error.__traceback__
    while step:
        file = step.tb_frame.f_code.co_filename
        if file.startswith(f"{user_code.HWS_FOLDER}/"):
            last = step
        elif not user_code.is_library_file(file):
            last = None  # Only what the user's code has called in its turn can be to blame.
        step = step.tb_next
    if not last or (code := last.tb_frame.f_code).co_filename.endswith(_CALL_GIVEN_FUNCTIONS):
        return ""
    is_raised = not last.tb_next and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    if is_raised and str(error) and not isinstance(error, AssertionError):
        return ""
    place = f"hws{code.co_filename.removeprefix(user_code.HWS_FOLDER)}:{last.tb_lineno}"
    return (
        f"\n  hws did not expect this in {code.co_name}() at {place}."
        " Check this step's options and input. If they are right, it may be a fault of hws; please report it."
    )


def users_frames(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    in_files = (frame for frame in frames if frame.line and not frame.filename.startswith("<"))
    return [frame for frame in in_files if not user_code.is_library_file(frame.filename)]


def _place(frame: traceback.FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno}"
