"""Steps that all ranks take together, so that a fault on any is one message, and nothing is half done."""

from collections.abc import Callable
from typing import TypeVar

from hws.channels.link import Link
from hws.errors import TopologyError
from hws.topology.launch import Steps

Result = TypeVar("Result")

_WAIT_SECONDS = 5.0


class Refusal(Exception):
    """All ranks know that a step was refused, and why."""


class Agreement(Steps):
    """Both methods are collective."""

    def __init__(self, link: Link, *, is_patient: bool = False) -> None:
        self.link = link
        #: Unless patient, a rank that is refused ends the job rather than wait long for the others.
        self.timeout = None if is_patient else _WAIT_SECONDS

    def agree(self, step: Callable[[], Result]) -> Result:
        try:
            result = step()
        except TopologyError as error:
            try:
                problems = self.link.allgather(str(error), self.timeout)
            except TimeoutError:
                raise error from None
        else:
            problems = self.link.allgather(None)
        if any(problems):
            raise Refusal(next(filter(None, problems)))
        return result

    def from_first(self, step: Callable[[], Result]) -> Result:
        result, problem = None, None
        if self.link.rank == 0:
            try:
                result = step()
            except TopologyError as error:
                problem = str(error)
        result, problem = self.link.broadcast((result, problem))
        if problem:
            raise Refusal(problem)
        return result  # type: ignore[return-value]
