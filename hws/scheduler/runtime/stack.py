"""A chain of encoders or of decoders. It starts from its far end and finishes from its near one."""

from collections.abc import Callable, Sequence
from typing import Any

from hws import batches
from hws.parts import Decoder, Encoder, Part
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.state import pickling
from hws.topology.construct import construct
from hws.topology.model import Use

Take = Callable[[Any], None]

_VERBS: dict[type, tuple[str, str]] = {Encoder: ("encode", "send"), Decoder: ("decode", "deliver")}


class Stack:
    """`take` and `take_batch` are its entry, and stay the same objects for as long as it lives."""

    def __init__(
        self,
        base: type,
        uses: Sequence[Use],
        names: dict[str, Any],
        exits: tuple[Take, Take],
        in_cycle: bool,
    ) -> None:
        self.stages: list[_Stage] = []
        for use in reversed(uses):
            # A cycle can only run dry if all is flushed, and such a part flushes only when it finishes.
            renewed = in_cycle and use.overrides(Part, "finish") and not use.overrides(base, "flush")
            stage = (_RenewedStage if renewed else _Stage)(use, _VERBS[base], names, exits)
            self.stages.insert(0, stage)
            exits = stage.entries()
            take = exits[0]
            if base is Encoder and not stage.part.borrows:
                exits = (_copying(exits[0]), _copying(exits[1]))
            if not stage.part.takes_marked_batches:
                exits = (exits[0], _unmarking(take, exits[1]))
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
        for stage, part in zip(self.stages, saved, strict=False):
            stage.restore(part)


def _unmarking(take: Take, take_batch: Take) -> Take:
    def take_either(batch: Any) -> None:
        if batches.row_form(batch):
            for record in batches.rows(batch):
                take(record)
        else:
            take_batch(batch)

    return take_either


def _copying(take: Take) -> Take:
    """The filter may reuse what it sent, and may have sent it to other streams too."""
    return lambda value: take(copy_of(value))


class _Stage:
    #: Its part may hold records.
    used = False

    def __init__(self, use: Use, verbs: tuple[str, str], names: dict[str, Any], exits: tuple[Take, Take]) -> None:
        self.use = use
        self.verb, passing = verbs
        self.names = {**names, passing: exits[0], f"{passing}_batch": exits[1]}
        self.part = construct(use, **self.names)

    def entries(self) -> tuple[Take, Take]:
        return getattr(self.part, self.verb), getattr(self.part, f"{self.verb}_batch")

    def flush(self) -> None:
        self.part.flush()

    def restore(self, saved: pickling.Saved) -> None:
        pickling.restore(self.part, saved)
        self.used = True


class _RenewedStage(_Stage):
    """Flushes its part by finishing it and starting a new one."""

    def entries(self) -> tuple[Take, Take]:
        return self._entry(self.verb), self._entry(f"{self.verb}_batch")

    def flush(self) -> None:
        if self.used:
            self.used = False
            self.part.finish()
            self.part = construct(self.use, **self.names)
            self.part.start()

    def _entry(self, method: str) -> Take:
        def take(value: Any) -> None:
            self.used = True
            getattr(self.part, method)(value)

        return take
