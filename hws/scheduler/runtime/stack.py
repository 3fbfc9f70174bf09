"""A chain of encoders or of decoders. It starts from its far end and finishes from its near one."""

from collections.abc import Callable, Sequence
from typing import Any

from hws import batches
from hws.parts import Encoder, Part
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.state import pickling
from hws.topology.construct import construct
from hws.topology.model import Use

#: What takes a record, and what takes a batch.
Takers = tuple[Callable[[Any], None], Callable[[Any], None]]


class Stack:
    """`take` and `take_batch` are its entry, and stay the same objects for as long as it lives."""

    def __init__(self, base: type, uses: Sequence[Use], names: dict[str, Any], exits: Takers, in_cycle: bool) -> None:
        self.stages: list[_Stage] = []
        for use in reversed(uses):
            self.stages.insert(0, _Stage(base, use, names, exits, in_cycle))
            exits = self.stages[0].entries()
        self.take, self.take_batch = exits

    def start(self) -> None:
        for stage in reversed(self.stages):
            stage.part.start()

    def flush(self) -> None:
        for stage in self.stages:
            stage.flush()

    def finish(self) -> None:
        for stage in self.stages:
            stage.part.finish()

    def save(self) -> list[pickling.Saved]:
        return [pickling.capture(stage.part) for stage in self.stages]

    def restore(self, saved: list[pickling.Saved]) -> None:
        # The decoder that guards keys is last and has no state, so it may be missing from a checkpoint.
        for stage, state in zip(self.stages, saved, strict=False):
            pickling.restore(stage.part, state)
            stage.may_hold_records = True


class _Stage:
    def __init__(self, base: type, use: Use, names: dict[str, Any], exits: Takers, in_cycle: bool) -> None:
        self.use = use
        self.verb, passing = ("encode", "send") if base is Encoder else ("decode", "deliver")
        self.names = {**names, passing: exits[0], f"{passing}_batch": exits[1]}
        self.part = construct(use, **self.names)
        #: The filter may reuse what it sent, and may have sent it to other streams too.
        self.gets_copies = base is Encoder and not self.part.borrows
        #: A cycle can only run dry if all is flushed, so a part that flushes only as it finishes is made anew for that.
        self.is_renewed = in_cycle and use.overrides(Part, "finish") and not use.overrides(base, "flush")
        self.may_hold_records = False

    def entries(self) -> Takers:
        take, take_batch = self._entry(self.verb), self._entry(f"{self.verb}_batch")

        def take_unmarked(batch: Any) -> None:
            if batches.row_form(batch):
                for record in batches.rows(batch):
                    take(record)
            else:
                take_batch(batch)

        return take, take_batch if self.part.takes_marked_batches else take_unmarked

    def flush(self) -> None:
        if not self.is_renewed:
            self.part.flush()
        elif self.may_hold_records:
            self.may_hold_records = False
            self.part.finish()
            self.part = construct(self.use, **self.names)
            self.part.start()

    def _entry(self, name: str) -> Callable[[Any], None]:
        def take_in_latest(value: Any) -> None:
            self.may_hold_records = True
            getattr(self.part, name)(value)

        take = take_in_latest if self.is_renewed else getattr(self.part, name)
        return (lambda value: take(copy_of(value))) if self.gets_copies else take
