"""The consumer's end of a stream, whatever lies behind it: hands records through the decoders to the filter."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import length_hint
from typing import Any, NamedTuple

from hws import batches
from hws.errors import InputError
from hws.messages import secrets
from hws.messages.previews import preview
from hws.parts import Decoder
from hws.scheduler.coordination.failure import InHand
from hws.scheduler.intake import around_calls, row_at_fault
from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.clock import Pace
from hws.scheduler.runtime.context import Context, End, EndState, Owner
from hws.scheduler.runtime.stack import Stack
from hws.values import snapshot

_MOST_DECODED = 4096


class Feed(End):
    #: How many producers must have sent a watermark before the feed has one. A reader never sends one.
    marks_expected = 1
    #: Its consumer is being removed. A feed with producers ends when they do; any other must end now.
    is_cut_off = False

    def __init__(self, context: Context, owner: Owner, stream: StreamPlan) -> None:
        super().__init__(owner, stream, len(stream.consumers))
        assert stream.spec.target
        self.port = stream.spec.target.name
        self.receiver, self.intake = owner.receiver, owner.intake
        names, exits = self.names | {"memory": context.memory}, (self._to_filter, self._batch_to_filter)
        self.decoders = Stack(Decoder, stream.spec.decoders, names, exits, stream.cycle is not None)
        #: The records being handed over one by one, and how many of them have been.
        self.current_records: list[Any] = []
        self.position = 0
        #: During a call: the list or the batch that it got, or else the rest of the stride that its record is from.
        self._given: Any = None
        self._stride: Iterator[Any] | None = None
        #: While a stride is decoded for a filter that is slow with single records: what has come out.
        self._decoded: list[Any] | None = None
        self.pace = Pace(context.link)
        #: A port that its `after` names is still open.
        self.is_waiting_for_port = bool(stream.spec.after)
        self.record_count = 0
        #: Each producer's watermark, or None if it is idle or has ended.
        self.marks: dict[int, Any] = {}
        #: The producers whose last word was that they are idle.
        self.idle_producers: set[int] = set()

    # What the kinds of feed differ in.

    def fetch(self) -> bool:
        """Passes the next piece of input to `take` or `take_batch`. False if there is none now."""
        return False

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

    def stop_producers(self) -> None:
        """Tells them that nothing more of theirs is wanted here."""

    def locate(self, record: Any, from_end: int) -> str | None:
        """After an error: the file and line of the record, which is at this negative index of what was last taken."""

    def replay(self, saved: dict[str, Any]) -> None:
        """On a resume, between `start` and `restore`."""

    # Its life.

    def can_run(self) -> bool:
        return self.state is EndState.OPEN and not self.is_waiting_for_port

    def start(self) -> None:
        self.state = EndState.OPEN
        self.decoders.start()

    def run(self, deadline: float) -> bool:
        """Hands over input until the deadline, or until there is no more. True if there was any."""
        owner, has_worked, now = self.owner, False, self.clock()
        try:
            while owner.takes_input and (self.current_records or self.fetch()):
                has_worked = True
                if self.current_records:
                    self._hand_over()
                if (now := self.pace.lap(now)) >= deadline:
                    break
        except BaseException as error:
            self.fatal.note_in_hand(error, self.describe_in_hand)
            raise
        return has_worked

    def finish(self) -> None:
        self.state, self.current_records = EndState.ENDED, []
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
        self.current_records, self.record_count = saved["hand"], saved["records"]
        self.note_schema(saved["schema"])
        self.marks, self.idle_producers = saved["marks"], saved["idle_producers"]

    def count_handed_over(self) -> int:
        return self.record_count - max(0, len(self.current_records) - self.position)

    def describe_in_hand(self, error: BaseException | None) -> InHand | None:
        """What the call that raised was given, as the decoders got it. A crash has no error, and no place is sought."""
        if self._given is not None and len(records := self._given):
            row = 0 if len(records) == 1 else row_at_fault(error, len(records))
        elif self._stride is not None:
            records, row = self.current_records, self.position - length_hint(self._stride) - 1
        else:
            return None
        one = records[row or 0 : (row or 0) + 1]
        (record,) = one if isinstance(one, list) else batches.rows(one)
        whole = f"a list of {len(records):,} records" if isinstance(one, list) else f"a batch of {len(records):,} rows"
        text = f"\n  in hand: {f'{whole}, of which the first is' if row is None else 'the record'} {preview(record)}"
        is_as_read = self._decoded is None or self._given is None
        with suppress(Exception):  # The filter's error is the one to report.
            if error and is_as_read and (place := self.locate(record, (row or 0) - len(records))):
                text += f"\n  read from {secrets.hide(place)}"
        return InHand(records if row is None else record, text)

    # The way to the filter.

    def take(self, records: list[Any]) -> None:
        self.record_count += len(records)
        if self.intake.takes_lists and not (self.decoders.stages or around_calls(self.owner.filter, records)):
            self._give(self._list_to_filter, records)
        else:
            self.current_records, self.position = records, 0

    def take_batch(self, batch: Any, *, at_once: bool = False) -> None:
        """Unless `at_once`, rows for a filter that takes no such batch wait in `current_records`."""
        self.note_batch(batch, is_taken_whole=self.intake.takes_batches)
        if at_once or self.decoders.stages or self.intake.takes_whole(batch):
            self.record_count += len(batch)
            self._give(self.decoders.take_batch, batch)
        else:
            self.take(batches.rows(batch))

    def _give(self, take: Callable[[Any], None], many: Any) -> None:
        self._given = many
        take(many)
        self._given = None

    def _hand_over(self) -> None:
        owner, stride = self.owner, self.current_records[self.position : self.position + self.pace.stride]
        self._stride = records = iter(stride)
        self.position += len(stride)
        around = around_calls(owner.filter, stride)
        if self.intake.takes_each and not (self.decoders.stages or around):
            process, port = self.receiver.process, self.port
            for record in records:
                process(port, record)
                if owner.must_yield:
                    break
        else:
            self._decoded = [] if self.intake.is_in_bulk and not around else None
            for record in records:
                if around:
                    with around(record):
                        self.decoders.take(record)
                else:
                    self.decoders.take(record)
                if owner.must_yield:
                    break
            self._hand_over_decoded()
        self._stride = self._decoded = None
        self.position -= length_hint(records)
        if self.position == len(self.current_records):
            self.current_records, self.position = [], 0

    def _hand_over_decoded(self) -> None:
        if self._decoded and self.owner.takes_input:
            decoded, self._decoded = self._decoded, []
            self._give(self._list_to_filter, decoded)

    def _list_to_filter(self, records: list[Any]) -> None:
        self.receiver.process_records(self.port, records)

    def _to_filter(self, record: Any) -> None:
        if not self.owner.takes_input:
            return
        if self._decoded is not None:
            self._decoded.append(snapshot(record))  # The decoder may use it again.
            if len(self._decoded) >= _MOST_DECODED:
                self._hand_over_decoded()
        elif self.intake.takes_lists:
            self.receiver.process_records(self.port, [record])
        elif self.intake.takes_each:
            self.receiver.process(self.port, record)
        else:
            problem = f'"{self.name}" carries records, and the filter has only process_batch()'
            raise InputError(f"{problem}; add process(), or send batches")

    def _batch_to_filter(self, batch: Any) -> None:
        self._hand_over_decoded()
        if not self.intake.takes_whole(batch):
            for row in batches.rows(batch):
                self._to_filter(row)
        elif self.owner.takes_input:
            self.receiver.process_batch(self.port, batch)


class Watermark(NamedTuple):
    """An instance's watermark: the least that any producer of any of its inputs has promised."""

    time: Any = None
    #: Some producer has sent a watermark. Until one does, an ended producer means nothing here.
    is_in_use: bool = False
    is_idle: bool = False

    def following(self, feeds: list[Feed]) -> "Watermark":
        """Once it is in use. `time` is the same object unless it has grown."""
        if not feeds or any(len(feed.marks) < feed.marks_expected for feed in feeds):
            return self._replace(is_in_use=True)
        least = min((mark for feed in feeds for mark in feed.marks.values() if mark is not None), default=None)
        has_grown = least is not None and (self.time is None or least > self.time)
        # A filter whose producers have all ended is not idle: it may still send, as from finish().
        is_idle = least is None and any(feed.idle_producers for feed in feeds)
        return Watermark(least if has_grown else self.time, True, is_idle)
