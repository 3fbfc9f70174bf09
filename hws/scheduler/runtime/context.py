"""What a rank gives to its instances, and what an instance shares with the ends of its streams."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from hws import batches
from hws.channels.link import Link
from hws.filter import Filter
from hws.io.writing.hints import Hints, Schema, names_in, schema_of
from hws.parts import Sender
from hws.scheduler.coordination.failure import FatalError, Guard
from hws.scheduler.coordination.pause import Pause
from hws.scheduler.coordination.voter import EndlessSources
from hws.scheduler.intake import Intake
from hws.scheduler.plan.memory import share_of_instance
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.clock import Stopwatch
from hws.scheduler.runtime.exchange import EndKey, Exchange
from hws.scheduler.runtime.logs import Logs
from hws.scheduler.runtime.places import Place
from hws.scheduler.scopes.scopes import Scope, Scopes
from hws.topology.blame import blame

#: A filter's name and an instance's number.
InstanceKey = tuple[str, int]


class SeenSchemas:
    """The schema of the first batch at each end of a stream, for the writers downstream.

    While the job runs, a rank knows only what it has seen itself. At the end the ranks pool what they saw.
    """

    def __init__(self) -> None:
        #: Each with the name of its stream.
        self.pairs: list[tuple[str, Schema]] = []
        self._hints: dict[tuple[Plan, str, bool], Hints] = {}

    def add(self, stream: str, schema: Schema) -> None:
        self.replace([*self.pairs, (stream, schema)])

    def replace(self, pairs: list[tuple[str, Schema]]) -> None:
        self.pairs, self._hints = pairs, {}

    def hints(self, plan: Plan, stream: str, only_planned: bool = False) -> Hints:
        if (key := (plan, stream, only_planned)) not in self._hints:
            self._hints[key] = plan.hints(plan.by_name[stream], [] if only_planned else self.pairs)
        return self._hints[key]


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
    seen_schemas: SeenSchemas = field(default_factory=SeenSchemas)
    #: For `--profile`: each filter's `cProfile.Profile`.
    profilers: Mapping[str, Any] | None = None
    #: In a job with checkpoints: gives what is to stand before a writer.
    journal: Callable[[InstanceKey, Sender], Sender] | None = None
    #: The instances that go on from a checkpoint.
    resuming: Collection[InstanceKey] = ()

    @cached_property
    def memory(self) -> int | None:
        """For each filter or part that spills."""
        return share_of_instance(self.plan, self.link.rank)

    def enter_new_scope(self, name: str, instance: int) -> Scope:
        with blame(self.plan.graph.filters[name].where):
            scope = self.scopes.new_scope(self.plan, name, instance, is_resumed=(name, instance) in self.resuming)
            scope.enter()
        return scope


class Owner:
    """The part of a `Task` that the ends of its streams use."""

    filter: Filter
    intake: Intake
    #: What the feeds call: the filter, or something that stands before it and has its three `process` methods.
    receiver: Any

    def __init__(self, context: Context, name: str, instance: int) -> None:
        self.context = context
        self.spec = spec = context.plan.graph.filters[name]
        self.instance = instance
        self.key = (name, instance)
        origin = f" ({spec.origin})" if spec.origin else ""
        self.title = spec.where if spec.hidden else f'filter "{name}"{origin}, instance {instance}'
        #: The variables that are this instance's own.
        self.scope = context.enter_new_scope(name, instance)
        #: Around every call of the user's code. The other is for its lanes, which another thread may be serving.
        self.guard = Guard(context.fatal, self.title, self.scope.enter)
        self.lane_guard = Guard(context.fatal, self.title)
        self.stopwatch = Stopwatch(context.link.now, None if context.profilers is None else context.profilers[name])
        #: False once the filter is halting.
        self.takes_input = True
        #: It is to end its stride after the record in hand: it is halting, or its records have suddenly turned slow.
        self.must_yield = False
        #: What it sends is dropped, as while it is brought back to where a checkpoint left it.
        self.is_muted = False
        #: The loop passes it by. A frame for it turns this off, and so does each round of the vote.
        self.is_asleep = False
        #: The producer instances that the filter takes no frames from for now.
        self.held_producers: set[int] = set()
        #: While it is blocked: the stream, and the consumer instance if it waits for a certain one.
        self.blocked_on: tuple[StreamPlan, int | None] | None = None

    def wait_for_room(self, stream: StreamPlan, consumer: int | None, has_room: Callable[[], bool]) -> None:
        """Returns when the lane has room; or sooner for a pause, which waits for this call to return."""
        self.blocked_on = (stream, consumer)
        self.stopwatch.block()
        try:
            self.context.turn_until(self.spec.name, has_room)
        finally:
            self.stopwatch.start()
            self.blocked_on = None
            self.scope.enter()

    def update_watermark(self, *, was_sent: bool = False) -> None:
        raise NotImplementedError

    def pass_place(self, start: Place, stop: Place | None) -> None:
        raise NotImplementedError


class EndState(Enum):
    NEW = auto()
    OPEN = auto()
    ENDED = auto()


class End:
    """One instance's end of a stream: a feed or an outlet."""

    def __init__(self, owner: Owner, stream: StreamPlan, instances: int) -> None:
        self.owner = owner
        self.stream = stream
        self.name = stream.spec.name
        self.state = EndState.NEW
        self.fatal, self.exchange, self.clock = owner.context.fatal, owner.context.exchange, owner.context.link.now
        #: What its parts are told.
        self.names = {**stream.names, "instance": owner.instance, "instances": instances}
        #: That of its first batch.
        self.schema: Schema | None = None

    @property
    def has_ended(self) -> bool:
        return self.state is EndState.ENDED

    @property
    def key(self) -> EndKey:
        return self.stream.index, self.owner.instance

    def note_batch(self, batch: Any, *, is_taken_whole: bool) -> None:
        """A plain array that is taken whole, such as a block of text, says nothing of any row."""
        if self.schema is None and not batches.row_form(batch) and (schema := schema_of(batch)) is not None:
            self.note_schema(schema if names_in(schema) or not is_taken_whole else None)

    def note_schema(self, schema: Schema | None) -> None:
        self.schema = schema
        if schema is not None:
            self.owner.context.seen_schemas.add(self.name, schema)

    def release(self) -> None:
        """It is no longer needed, whether or not it has started."""

    def follow_plan(self, plan: Plan, replaced: str | None) -> None:
        """A change has made this plan. `replaced` names a filter that has new instances in it."""
        self.stream = plan.by_name[self.name]
