"""What a rank gives to the instances and stream ends that it builds, and what an end knows of its instance."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Protocol

from hws.channels.link import Link
from hws.filter import Filter
from hws.parts import Sender
from hws.scheduler.coordination.failure import FatalError, Guard
from hws.scheduler.coordination.pause import Pause
from hws.scheduler.coordination.voter import EndlessSources
from hws.scheduler.plan.memory import share_of_instance
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.exchange import Exchange
from hws.scheduler.runtime.logs import Logs
from hws.scheduler.runtime.places import Place
from hws.scheduler.runtime.profiles import Profiles
from hws.scheduler.runtime.upstream import SeenSchemas
from hws.scheduler.state.scopes import Scope, Scopes
from hws.topology.blame import blame
from hws.topology.model import FilterSpec

#: A filter's name and an instance's number.
InstanceKey = tuple[str, int]


@dataclass(frozen=True)
class Context:
    """A change of the topology makes a new one, with another plan and the same services."""

    plan: Plan
    link: Link
    logs: Logs
    exchange: Exchange
    fatal: FatalError
    pause: Pause
    sources: EndlessSources
    scopes: Scopes
    #: Keeps the rank's loop turning for the instances after the named filter, until the function says yes.
    turn_until: Callable[[str, Callable[[], bool]], None]
    #: The schemas of the batches that the rank has seen so far.
    seen_schemas: Callable[[], SeenSchemas]
    profiles: Profiles | None = None
    #: In a job with checkpoints: gives what is to stand before a writer.
    journal: Callable[[InstanceKey, Sender], Sender] | None = None
    #: The instances that go on from a checkpoint.
    resuming: Collection[InstanceKey] = ()

    @cached_property
    def memory(self) -> int | None:
        """For each filter or part that spills."""
        return share_of_instance(self.plan, self.link.rank)

    def enter_new_scope(self, name: str, instance: int) -> Scope:
        """Puts in place the variables that are to be this instance's own."""
        with blame(self.plan.graph.filters[name].where):
            scope = self.scopes.new_scope(self.plan, name, instance, is_resumed=(name, instance) in self.resuming)
            scope.enter()
        return scope

    def is_read_last(self, name: str) -> bool:
        """Whether the plan wants all of the filter's input read only while the rank has nothing else to do."""
        reads = {stream.spec.read and stream.spec.read.where for stream in self.plan.into[name]}
        return bool(reads) and reads <= self.plan.scan.joins.read_last

    def names_for(self, name: str, instance: int) -> dict[str, Any]:
        """The attributes that an instance of the filter has before its `__init__` runs."""
        names = {"name": name, "instance": instance, "instances": len(self.plan.ranks[name]), "memory": self.memory}
        schemas = self.plan.scan.schemas
        names |= {"input_schemas": schemas[name]} if name in schemas else {}
        return names | {"log": self.logs.for_instance(name, instance)}


class EndState(Enum):
    """Of a feed or an outlet."""

    NEW = auto()
    OPEN = auto()
    ENDED = auto()


class Owner(Protocol):
    """A task, as the ends of its streams see it. They only read its attributes."""

    spec: FilterSpec
    instance: int
    filter: Filter
    scope: Scope
    lane_guard: Guard
    #: The producer instances that the filter takes no frames from for now.
    held_producers: set[int]
    #: False once the filter is halting.
    takes_input: bool
    #: It is to end its stride after the record in hand: it is halting, or its records have suddenly turned slow.
    must_yield: bool
    #: What it sends is dropped, as while it is brought back to where a checkpoint left it.
    is_muted: bool
    #: It must not send, while its consumer is rescaled.
    is_suspended: bool

    def wait_for_room(self, stream: StreamPlan, consumer: int | None, has_room: Callable[[], bool]) -> None: ...

    def update_watermark(self, *, was_sent: bool = False) -> None: ...

    def pass_place(self, start: Place, stop: Place | None) -> None: ...
