"""The consumer's end of a stream, whatever lies behind it: hands records through the decoders to the filter."""

import math
import traceback
from collections.abc import Callable
from functools import partial
from operator import length_hint
from typing import Any, Protocol

from hws import batches, pieces
from hws.errors import InputError
from hws.filter import Filter
from hws.io.writing.hints import Schema, names_in, schema_of
from hws.parts import Decoder
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime import in_hand
from hws.scheduler.runtime.clock import Pace
from hws.scheduler.runtime.context import Context, EndState, Owner
from hws.scheduler.runtime.stack import Stack
from hws.values import snapshot

_MOST_DECODED = 4096


class Receiver(Protocol):
    """The filter, or what stands before it to deal with failures."""

    def process(self, port: str, record: Any) -> None: ...

    def process_records(self, port: str, records: list[Any]) -> None: ...

    def process_batch(self, port: str, batch: Any) -> None: ...


class Feed:
    #: How many producers must have sent a watermark before the feed has one. A reader never sends one.
    marks_expected = 1

    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        assert stream.spec.target
        self.owner = owner
        self.receiver: Receiver = owner.filter
        self.fatal = context.fatal
        self._first_plan = context.plan
        self.stream = stream
        self.port = stream.spec.target.name
        self.state = EndState.NEW
        #: What its parts are told.
        self.names = {**stream.names, "instance": owner.instance, "instances": len(stream.consumers)}
        use = owner.spec.use
        self.takes_each = use.overrides(Filter, "process")
        self.takes_lists = use.overrides(Filter, "process_records") or owner.filter._hws_in_bulk
        self.takes_batches = use.overrides(Filter, "process_batch")
        exits = (self._to_filter, self._batch_to_filter)
        self.decoders = Stack(
            Decoder, stream.spec.decoders, self.names | {"memory": context.memory}, exits, stream.cycle is not None
        )
        #: The records being handed over, and how many of them have been.
        self.current_records: list[Any] = []
        self.position = 0
        #: While a stride is decoded for a filter that is slow with single records: what has come out.
        self._decoded: list[Any] | None = None
        self.pace = Pace(context.link.now)
        #: A port that its `after` names is still open.
        self.is_waiting_for_port = bool(stream.spec.after)
        self.record_count = 0
        #: That of its first batch, as a hint for the writers downstream.
        self.schema: Schema | None = None
        #: Each producer's watermark, or None if it is idle or has ended.
        self.marks: dict[int, Any] = {}
        #: The producers whose last word was that they are idle.
        self.idle_producers: set[int] = set()

    # What the kinds of feed differ in.

    def fetch(self) -> bool:
        """Passes the next piece of input to `take` or `take_batch`. False if there is none now."""
        raise NotImplementedError

    def is_exhausted(self) -> bool:
        """Nothing more will come."""
        raise NotImplementedError

    def is_empty(self) -> bool:
        return not self.current_records

    def may_be_endless(self) -> bool:
        return False

    def wakes_at(self) -> float:
        return math.inf

    def stream_counts(self) -> dict[str, int]:
        return {}

    def cut_off(self) -> None:
        """Its consumer is being removed. A feed with producers ends when they do; any other must end now."""

    def stop_producers(self) -> None:
        """Tells them that nothing more of theirs is wanted here."""

    def reset_lanes(self) -> None:
        """The producer was rescaled."""

    def release(self) -> None:
        """The feed is no longer needed, whether or not it has started."""

    def locate(self, record: Any, from_end: int) -> str | None:
        """After an error: the file and line of the record, which is at this negative index of what was last taken."""
        from hws.scheduler.runtime.in_hand import find_place

        return find_place(self._first_plan, self.stream, record)

    def replay(self, saved: dict[str, Any]) -> None:
        """On a resume, between `start` and `restore`."""

    # Its life.

    @property
    def has_ended(self) -> bool:
        return self.state is EndState.ENDED

    def can_run(self) -> bool:
        return self.state is EndState.OPEN and not self.is_waiting_for_port

    def follow_plan(self, stream: StreamPlan) -> None:
        """The same stream in a new plan."""
        self.stream = stream

    def hand_over_singly(self, receiver: Receiver) -> None:
        """The receiver takes the filter's place, and gets no lists."""
        self.receiver = receiver
        self.takes_each, self.takes_lists = self.takes_each or self.takes_lists, False

    def note_open_ports(self, ports: list[str]) -> None:
        self.is_waiting_for_port = any(port in ports for port in self.stream.spec.after)

    def start(self) -> None:
        self.state = EndState.OPEN
        self.decoders.start()

    def run(self, deadline: float) -> bool:
        """Hands over input until the deadline, or until there is no more. True if there was any."""
        owner, has_worked = self.owner, False
        now = self.pace.clock()
        while owner.takes_input and (self.current_records or self.fetch()):
            has_worked = True
            if self.current_records:
                self._hand_over()
            now = self.pace.lap(now)
            if now >= deadline:
                break
        return has_worked

    def on_idle(self) -> None:
        """A cycle can run dry only if its decoders hold nothing back."""
        if self.stream.cycle is not None and not self.has_ended:
            self.decoders.flush()

    def finish(self) -> None:
        self.state = EndState.ENDED
        self.current_records = []
        self.decoders.finish()

    def save(self) -> dict[str, Any]:
        return {
            "decoders": self.decoders.save(),
            "hand": self.current_records[self.position :],
            "finished": self.has_ended,
            "records": self.record_count,
            "marks": self.marks,
            "idle_producers": self.idle_producers,
            "schema": self.schema,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.decoders.restore(saved["decoders"])
        self.state = EndState.ENDED if saved["finished"] else EndState.OPEN
        self.current_records, self.record_count, self.schema = saved["hand"], saved["records"], saved["schema"]
        self.marks, self.idle_producers = saved["marks"], saved["idle_producers"]

    # The way to the filter.

    def count_handed_over(self) -> int:
        return self.record_count - max(0, len(self.current_records) - self.position)

    def take(self, records: list[Any]) -> None:
        self.record_count += len(records)
        if self.takes_lists and not (self.decoders.stages or pieces.among(records)):
            try:
                self.receiver.process_records(self.port, records)
            except BaseException as error:
                self._note_many(error, records)
                raise
        else:
            self.current_records, self.position = records, 0

    def note_schema(self, batch: Any) -> None:
        if self.schema is None and not batches.row_form(batch) and (schema := schema_of(batch)) is not None:
            # A plain array that is taken whole, such as a block of text, says nothing of any row.
            self.schema = schema if names_in(schema) or not self.takes_batches else None

    def take_batch(self, batch: Any) -> None:
        self.note_schema(batch)
        if self.decoders.stages or self._filter_takes(batch):
            self.record_count += len(batch)
            try:
                self.decoders.take_batch(batch)
            except BaseException as error:
                self._note_many(error, batch)
                raise
        else:
            self.take(batches.rows(batch))

    def _hand_over(self) -> None:
        owner, end = self.owner, min(len(self.current_records), self.position + self.pace.stride)
        records = iter(stride := self.current_records[self.position : end])
        try:
            if pieces.among(stride):
                for record in records:
                    with pieces.in_hand(owner.filter, record):
                        self.decoders.take(record)
                    if owner.must_yield:
                        break
            elif self.takes_each and not self.decoders.stages:
                process, port = self.receiver.process, self.port
                for record in records:
                    process(port, record)
                    if owner.must_yield:
                        break
            else:
                self._decoded = [] if owner.filter._hws_in_bulk else None
                for record in records:
                    self.decoders.take(record)
                    if owner.must_yield:
                        break
        except BaseException as error:
            self._note_record(error, end - length_hint(records) - 1)
            raise
        self._hand_over_decoded()
        self._decoded = None
        self.position = end - length_hint(records)
        if self.position == len(self.current_records):
            self.current_records, self.position = [], 0

    def _hand_over_decoded(self) -> None:
        if self._decoded and self.owner.takes_input:
            decoded, self._decoded = self._decoded, []
            try:
                self.receiver.process_records(self.port, decoded)
            except BaseException as error:
                self.fatal.note_in_hand(error, partial(in_hand.of_many, decoded, error, lambda *_: None))
                raise

    def _note_record(self, error: BaseException, position: int) -> None:
        """With decoders, this is the record as they got it."""
        records = self.current_records
        self.fatal.note_in_hand(
            error, lambda: in_hand.of_record(records[position], position - len(records), self.locate)
        )

    def _note_many(self, error: BaseException, records: Any) -> None:
        self.fatal.note_in_hand(error, lambda: in_hand.of_many(records, error, self.locate))

    def _to_filter(self, record: Any) -> None:
        if not self.owner.takes_input:
            return
        if self._decoded is not None:
            self._decoded.append(snapshot(record))  # The decoder may use it again.
            if len(self._decoded) >= _MOST_DECODED:
                self._hand_over_decoded()
        elif self.takes_lists:
            self.receiver.process_records(self.port, [record])
        elif self.takes_each:
            self.receiver.process(self.port, record)
        else:
            problem = f'"{self.stream.spec.name}" carries records, and the filter has only process_batch()'
            raise InputError(f"{problem}; add process(), or send batches")

    def _filter_takes(self, batch: Any) -> bool:
        return self.takes_batches and (self.owner.filter.takes_marked_batches or not batches.row_form(batch))

    def _batch_to_filter(self, batch: Any) -> None:
        self._hand_over_decoded()
        if not self._filter_takes(batch):
            for row in batches.rows(batch):
                self._to_filter(row)
        elif self.owner.takes_input:
            self.receiver.process_batch(self.port, batch)


def describe_current_record() -> str:
    """For a crash, which raises nothing: the lines that show what the running call has in hand, from the stack."""
    for frame, _ in traceback.walk_stack(None):
        names = frame.f_locals
        if frame.f_code is Feed._hand_over.__code__ and "record" in names:
            return in_hand.of_record(names["record"], 0, lambda *_: None).text
        if frame.f_code in (Feed.take.__code__, Feed.take_batch.__code__):
            found = in_hand.of_many(names.get("batch", names.get("records")), None, lambda *_: None)
            return found.text if found else ""
        # Beyond the task's own step are the calls of other tasks, which wait in `send()`.
        if frame.f_code.co_name == "step" and frame.f_globals["__package__"] == __package__:
            break
    return ""


class Watermark:
    """An instance's watermark: the least that any producer of any of its inputs has promised."""

    def __init__(self, on_growth: Callable[[Any], None], on_idle: Callable[[], None]) -> None:
        self.on_growth = on_growth
        self.on_idle = on_idle
        self.time: Any = None
        #: Some producer has sent a watermark. Until one does, an ended producer means nothing here.
        self.is_in_use = False
        self.is_idle = False

    def update(self, feeds: list[Feed], was_sent: bool) -> None:
        self.is_in_use = self.is_in_use or was_sent
        if not self.is_in_use:
            return
        # A cycle's own watermark would only come back to hold it up.
        feeds = [feed for feed in feeds if not (feed.has_ended or feed.stream.feedback)]
        if not feeds or any(len(feed.marks) < feed.marks_expected for feed in feeds):
            return
        least = min((mark for feed in feeds for mark in feed.marks.values() if mark is not None), default=None)
        # A filter whose producers have all ended is not idle: it may still send, as from finish().
        was_idle, self.is_idle = self.is_idle, least is None and any(feed.idle_producers for feed in feeds)
        has_grown = least is not None and (self.time is None or least > self.time)
        if not (has_grown or (self.is_idle and not was_idle)):
            return
        for feed in feeds:
            feed.decoders.flush()
        if has_grown:
            self.time = least
            self.on_growth(least)
        else:
            self.on_idle()

    def save(self) -> tuple[Any, bool, bool]:
        return self.time, self.is_in_use, self.is_idle

    def restore(self, saved: tuple[Any, bool, bool]) -> None:
        self.time, self.is_in_use, self.is_idle = saved
