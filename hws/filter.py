"""The base class of filters, and what it can declare about its inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from hws import keys
from hws.objects.signatures import signature
from hws.resumable import Resumable

if TYPE_CHECKING:
    import logging


class Partition(NamedTuple):
    """Which records of a port must meet at one instance. In `partitioned_by`, a bare key is short for this."""

    #: As a stream's `key`. With no fields, `()`, all records must meet.
    key: int | str | Sequence[int | str] | None
    #: The answer is the same if every instance gets all of this port, and a share of the others.
    may_broadcast: bool = False
    #: A filter downstream can merge the instances' results, so the key counts only if they reach a file unmerged.
    mergeable: bool = False
    #: The key counts only if this input port of the producer is broadcast, so that its instances send the same keys.
    only_if_producer_broadcasts: str | None = None


class Planning:
    """What hws asks of a filter before any work. A filter answers with a subclass, nested in it under this name:

        class Total(hws.Filter):
            class Planning(hws.Planning):
                takes_tables = True

    So the filter's own attributes cannot collide with these names. As a short form, the four methods may stand on the
    filter itself, where they count only if they have the parameters shown here.
    """

    #: Records are to come as tables, with the same columns and types at all instances.
    takes_tables: Any = False
    #: With `takes_tables`: records that fit no table come as they are, and are no error.
    keeps_misfits: Any = False
    #: With `takes_tables`: its answer depends on the order of a flow's rows.
    needs_order: Any = False
    #: Its output has the same types at all instances already.
    sends_tables: Any = False
    #: It sends nothing until its input has ended, so it loses nothing if that is held back.
    answers_at_end: Any = False
    #: It holds rows back, so each instance must get a flow's rows in their order. Read from the class.
    takes_rows_in_order = False
    #: Every instance must get a batch, if only an empty one, from each producer that sends any. Read from the class.
    needs_schema = False
    #: It never changes the memory of an Arrow batch that it sends, so none need be copied. Read from hws's classes.
    gives_batches_away = False
    #: Its answer depends on the order of its input, so all streams that lead to it keep theirs. Read from the class.
    sees_order = False
    #: Its output is all of the first port's rows, then the second's, and it says so by places. Read from the class.
    chains_ports = False
    #: Once it has halted, the filters that lead only to it stop too, without their `finish()`. Read from the class.
    stops_producers = False

    def __init__(self, cls: type, build: Callable[[], Any]) -> None:
        self._cls, self._build = cls, build

    @staticmethod
    def of(cls: type | None) -> type[Planning]:
        """The planning class of a filter's class."""
        nested = (vars(base).get("Planning") for base in (cls or object).__mro__)
        return next((it for it in nested if isinstance(it, type) and issubclass(it, Planning)), Planning)

    @cached_property
    def filter(self) -> Any:
        """An instance that has its params and never starts. It is built when it is first needed."""
        return self._build()

    def stages(self) -> dict[str, Any] | None:
        """The "filters" and "streams" to put before it; see `hws.topology.stages`."""
        return self._ask_filter("stages")

    def input_parts(self, port: str) -> dict[str, Any] | None:
        """The "encoder" and the "route" for a keyed stream that has no route."""
        return self._ask_filter("input_parts", port)

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        """That of its port "out", or None. It gets the schemas that are known, by port, and raises if they do not suit.

        A schema is Arrow's or a NumPy dtype. The instances of a filter that has this find them in `input_schemas`.
        """
        return self._ask_filter("output_schema", schemas)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]] | None:
        """By port, the columns that it needs if only those `wanted` of its output are used. None stands for all."""
        return self._ask_filter("columns_used", schemas, wanted)

    def conditions_needed(self, schemas: Mapping[str, Any], met: list[str]) -> dict[str, list[str]]:
        """By port, SQL conditions without which a row makes no difference, if only output that has `met` these does."""
        return {}

    def can_fail(self, schema: Any) -> bool:
        """Whether one of its SQL expressions may fail for some row that has these columns, and perhaps others."""
        return False

    def query_step(self, wanted: set[str] | None) -> Any:
        """The `fusing.Step` that an earlier filter or a reader may compute for it, if any. For hws's own filters."""

    def has(self, method: str) -> bool:
        """Whether one of the four methods is written, here or on the filter."""
        return getattr(type(self), method) is not getattr(Planning, method) or self._is_on_filter(method)

    def _ask_filter(self, method: str, *arguments: Any) -> Any:
        if not self._is_on_filter(method):
            return None
        return inspect.getattr_static(self._cls, method).__get__(self.filter, self._cls)(*arguments)

    def _is_on_filter(self, method: str) -> bool:
        found: Any = inspect.getattr_static(self._cls, method, None)
        if not isinstance(found, FunctionType | staticmethod | classmethod):
            return False
        parameters = range(getattr(Planning, method).__code__.co_argcount - isinstance(found, staticmethod))
        try:
            signature(found if isinstance(found, FunctionType) else found.__func__).bind(*parameters)
        except TypeError:
            return False
        return True


class Filter(Resumable):
    """One step of a job. Override what you need; one instance's methods never run at the same time.

    `__init__` takes the topology's `params`, and need not call `super()`. A class may declare its ports,
    as in `inputs = ("train", "samples")`, and the topology is then checked against them.
    """

    name: str
    instance: int = 0
    instances: int = 1
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    log: logging.Logger

    #: Of a source: True if it has no end, False if it is finite. `hws ctl stop` ends all that are not finite.
    endless: bool | None = None
    #: By port, as in the topology's keys of these names, which take precedence.
    carries: Mapping[str, Any] = {}
    needs: Mapping[str, Iterable[str]] = {}
    #: False if its rows are not those that it got, so that writers take no types or columns from further upstream.
    keeps_columns: bool = True
    #: True if any instance may get any record, so that a stream into it needs no route.
    any_instance: bool = False
    #: True if its output is all of instance 0's records, then instance 1's, and so on.
    ordered: bool = False
    #: True has JSON Lines read as batches, though the filter takes records too.
    prefers_batches: bool = False
    #: True if `process_batch` copes with the batches that `batches.as_tuples` or `as_values` has marked.
    takes_marked_batches: bool = False
    #: By port, the schemas that are known before any work, if it has `Planning.output_schema`.
    input_schemas: Mapping[str, Any] = {}

    _hws_send: dict[str, Callable[[Any], None]]
    _hws_ports: Any
    _hws_task: Any
    # These two and `_hws_check` are for what runs `process` in a way of its own, as `@hws.compiled` does.
    #: It has `process_records`, is slow with one record at a time, and gives `batch_row` to each error of a record's.
    _hws_in_bulk: bool = False
    #: For the report: which of its lines are slow after all.
    _hws_interpreted: str = ""

    def _hws_check(self) -> str:
        """Called once it is built. Raises if it could not run, and may give a note for `hws check`."""
        return ""

    @property
    def partitioned_by(self) -> Mapping[str, Any]:
        """By port, the key whose records must meet at one instance. hws routes and checks the streams by it.

        Override it with a dict, or with a property if it depends on the params.
        """
        return {}

    def start(self) -> None:
        """Called once, before anything else."""

    def generate(self) -> Iterable[Any] | None:
        """Makes the filter a source: what it yields goes to the port "out"."""
        return None

    def process(self, port: str, record: Any) -> None:
        """Called for each record, and for each row of a batch if there is no `process_batch`."""
        raise NotImplementedError

    def process_records(self, port: str, records: list[Any]) -> None:
        """Instead of `process`, for a filter that is faster with many records at a time."""
        raise NotImplementedError

    def process_batch(self, port: str, batch: Any) -> None:
        """Called for each NumPy array or Arrow record batch that was sent as a batch."""
        raise NotImplementedError

    def on_input_halt(self, port: str) -> None:
        """Nothing more will come to `port`."""

    def on_inputs_halt(self) -> None:
        """Nothing more will come to any port."""

    def on_cycle_dry(self) -> None:
        """The cycle that this filter is in ran dry. Send into it for another round; if none does, it ends."""

    def on_idle_in_cycle(self) -> None:
        """It must send what it has put off: it is in a cycle and has no input, or a run of a flow's order ends."""

    def on_timer(self, tag: Any) -> None:
        """A timer of `set_timer` is due."""

    def on_watermark(self, time: Any) -> None:
        """No producer will send records before this event time. An override passes it on itself."""
        self._hws_ports.send_watermark_everywhere(time)

    def rescale(self, states: list[Any]) -> None:
        """Called on each new, started instance with every old one's `save_state()`. Keep the keys that it `owns`."""
        raise NotImplementedError

    def on_abort(self) -> None:
        """Called instead of `finish()` when the job fails or stops early. What it sends is dropped."""

    def finish(self) -> None:
        """Called once, last. It may still send."""

    def cross_check_facts(self) -> Any:
        """Something small that this instance has learnt, for `cross_check`."""

    def cross_check(self, facts: list[Any]) -> None:
        """Called on instance 0 with every instance's facts, when all are done. If it raises, no output is kept."""

    def send(self, record: Any, port: str = "out") -> None:
        """Sends the record as it is now. Waits while the consumers are behind."""
        try:
            send = self._hws_send[port]
        except (KeyError, TypeError):  # The record and the port may have changed places.
            raise self._hws_ports.unknown(port) from None
        send(record)

    def send_batch(self, batch: Any, port: str = "out") -> None:
        """Sends the rows of a NumPy array or an Arrow record batch, as they are now."""
        self._hws_ports.send_batch(batch, port)

    def halt(self) -> None:
        """Ends this instance once the current call returns: `finish()` runs, and later input is dropped."""
        self._hws_task.request_halt()

    def send_watermark(self, time: Any, port: str = "out") -> None:
        """Promises every consumer instance that no earlier record follows. None says that this instance is idle."""
        self._hws_ports.send_watermark(time, port)

    def set_timer(self, seconds: float, tag: Hashable = None, repeat: bool = False) -> None:
        """Has `on_timer(tag)` called between two records. It replaces a timer of the same tag."""
        self._hws_task.timers.set(seconds, tag, repeat)

    def cancel_timer(self, tag: Hashable = None) -> None:
        self._hws_task.timers.cancel(tag)

    def owns(self, key: Any) -> bool:
        """Whether a labeled stream brings this key to this instance."""
        return keys.hash_key(key) % self.instances == self.instance

    def hold(self, producer: int) -> None:
        """Takes no new frames from this instance of the producers, which slows it, until `release`.

        A hold gives way if the job would otherwise stand still.
        """
        self._hws_task.hold(producer, True)

    def release(self, producer: int) -> None:
        self._hws_task.hold(producer, False)


_SERVICES = ("send", "send_batch", "halt", "send_watermark", "set_timer", "cancel_timer", "owns", "hold", "release")
_METHODS = [name for name, it in vars(Filter).items() if isinstance(it, FunctionType) and not name.startswith("_")]
#: The methods that hws calls on a running filter: all but those which the filter calls itself.
HOOKS = tuple(name for name in _METHODS if name not in _SERVICES)
#: Those that bring it input.
INPUT_HOOKS = tuple(name for name in HOOKS if name.startswith("process"))
