"""The base classes of a stream's parts, in the order that a record meets them.

    filter -> encoders -> route -> batching -> codecs -> sender ~~> deliverer -> codecs -> decoders -> filter

A part's `__init__` takes its options from the topology, and need not call `super()`. It only checks and
stores them: hws also builds a part just to validate it. Work belongs in `start()`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.resumable import Resumable

_PROMISES = ("keyed", "broadcast", "arbitrary", "local", "scheduled", "paired", "keyed_only_if_several", "verifies_key")


class Part(Resumable):
    """What every part knows. `instance` and `instances` count the filter at whose end the part runs."""

    stream: str = ""
    producer: str | None = None
    consumer: str | None = None
    instance: int = 0
    instances: int = 1

    def start(self) -> None:
        """Called once, before the part sees anything."""

    def finish(self) -> None:
        """Called once, last. What the part passes on here still arrives."""


class RecordPart(Part):
    """What encoders and decoders have in common."""

    #: True if its method for batches copes with those that `batches.as_tuples` or `as_values` has marked.
    takes_marked_batches: bool = False

    def flush(self) -> None:
        """Passes on what is held back, so that a cycle can run dry."""

    def hand_over(self) -> Any:
        """When its filter is rescaled: what the parts that replace it must know, or None."""

    def take_over(self, handed: list[Any]) -> None:
        """Before `start()`: gets what each of the replaced parts handed over, if any did."""


class Encoder(RecordPart):
    """Changes, drops or merges records at the producer."""

    send: Callable[[Any], None]
    send_batch: Callable[[Any], None]

    #: True if what it sends holds records of several keys, which no labeled route could keep together.
    mixes_keys: bool = False
    #: True if it neither keeps nor changes what it gets, which then need not be copied for it.
    borrows: bool = False

    def encode(self, record: Any) -> None:
        raise NotImplementedError

    def encode_batch(self, batch: Any) -> None:
        for row in batches.rows(batch):
            self.encode(row)


class Decoder(RecordPart):
    """Changes, drops or splits records at the consumer."""

    deliver: Callable[[Any], None]
    deliver_batch: Callable[[Any], None]

    def decode(self, record: Any) -> None:
        raise NotImplementedError

    def decode_batch(self, batch: Any) -> None:
        for row in batches.rows(batch):
            self.decode(row)


class Route(Part):
    """Chooses among the consumer's instances. Write `pick`; the `split` methods do the same in bulk.

    hws tells routes apart by the promises below. A subclass that changes how its parent chooses inherits none of them.
    """

    consumers: int = 1
    #: The consumer instances on the producer's rank, or else those on its node, or else all.
    nearest: Sequence[int] = (0,)
    #: The stream's `key`.
    key: int | str | Sequence[int | str] | None = None

    #: Equal values of the stream's `key` reach the same instance, the one that `Filter.owns` names.
    keyed: bool = False
    #: Every instance gets every record.
    broadcast: bool = False
    #: Any one instance may get any record, so no state of the consumer's can depend on the choice.
    arbitrary: bool = False
    #: A record stays on the producer's rank if it can, so a reader's share needs no routing.
    local: bool = False
    #: The scheduler chooses, by which instance has room. `pick` is not asked.
    scheduled: bool = False
    #: Each producer instance has one consumer, of its own number.
    paired: bool = False
    #: The route is `keyed`, but while the consumer has one instance it takes records that have no key too.
    keyed_only_if_several: bool = False
    #: The route checks in the records that its key is among the fields of its option `allowed`.
    verifies_key: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for promise in _PROMISES:
            promiser = _defining_class(cls, promise)
            if getattr(cls, promise) and _chooses_differently(cls, promiser):
                setattr(cls, promise, False)
        # The bulk methods of a parent that makes a promise rely on its own `pick`, and would not ask a new one.
        for name in ("split", "split_batch"):
            owner = _defining_class(cls, name)
            if any(getattr(owner, promise, False) for promise in _PROMISES) and cls.pick is not owner.pick:
                setattr(cls, name, getattr(Route, name))

    def pick(self, record: Any) -> int | Iterable[int]:
        raise NotImplementedError

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        """Each consumer with its share of the records, in their order."""
        return [(to, [records[at] for at in positions]) for to, positions in self._positions(records).items()]

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        """Each consumer with its share of the rows, in their order."""
        import numpy as np

        shares = self._positions(batches.rows(batch))
        return [(to, batches.take(batch, np.array(positions))) for to, positions in shares.items()]

    def _positions(self, records: list[Any]) -> dict[int, list[int]]:
        shares: dict[int, list[int]] = {}
        for position, record in enumerate(records):
            picked = self.pick(record)
            for consumer in picked if isinstance(picked, Iterable) else (picked,):
                if not (hasattr(consumer, "__index__") and 0 <= consumer < self.consumers):
                    wanted = f"an instance from 0 to {self.consumers - 1}"
                    raise InputError(f"{type(self).__name__}.pick() gave {consumer!r}, not {wanted}")
                shares.setdefault(int(consumer), []).append(position)
        return shares


def _defining_class(cls: type, attribute: str) -> Any:
    return next(base for base in cls.__mro__ if attribute in vars(base))


def _chooses_differently(route: type[Route], parent: type) -> bool:
    """Whether the route overrides a method of the parent, other than those that every part has."""
    methods = [name for name in dir(parent) if isinstance(getattr(parent, name), FunctionType)]
    return any(getattr(route, name) is not getattr(parent, name) for name in methods if not hasattr(Part, name))


class Codec(Part):
    """Changes the bytes of a frame, after the route has chosen where it goes."""

    def encode(self, data: bytes) -> bytes:
        raise NotImplementedError

    def decode(self, data: bytes) -> bytes:
        raise NotImplementedError


class Sender(Part):
    """Alone, it ends a `write` stream and gets records. In a `Transport`, its records are frames of bytes."""

    #: True asks for one sender that gets the records of all instances, instead of one for each.
    gather: bool = False
    #: True if its records say where they belong, so that a flow need not bring them in order.
    takes_any_order: bool = False
    #: True if `discard()` undoes all. In a job with checkpoints, any other writer runs only once the job is done.
    undoable: bool = False
    #: True if a source upstream has no end.
    endless: bool = False
    #: True if `restore_state` will follow `start()`.
    resuming: bool = False
    #: In a transport: the `address` of the deliverer to send to.
    address: Any = None
    #: Of a writer: gives the `hws.io.writing.hints.Hints` of the schemas that were seen on the way.
    upstream: Callable[[], Any] | None = None

    def send(self, record: Any) -> None:
        raise NotImplementedError

    def send_records(self, records: list[Any]) -> None:
        for record in records:
            self.send(record)

    def send_batch(self, batch: Any) -> None:
        self.send_records(batches.rows(batch))

    def flush(self) -> None:
        """Called when the sender has had records and is idle, and every few milliseconds while it is busy."""

    def files(self) -> Iterable[str]:
        """The files that all instances together will write or remove, and folders that they replace whole."""
        return ()

    def claimed_paths(self) -> Iterable[str]:
        """Regular expressions for the real paths of further files that it would remove, or be read together with."""
        return ()

    def written_schema(self) -> Any:
        """Once the whole job is done: the columns that it wrote, in any form that can be pickled, or None."""

    def settle(self, schemas: Sequence[Any]) -> None:
        """Before any writer commits: gets each distinct `written_schema()` of the stream's writers."""

    def commit(self) -> None:
        """The whole job is done: give the output its final name."""

    def clean_up(self) -> None:
        """After `commit`, once no checkpoint can bring the writer back: remove what only a resume would need."""

    def discard(self) -> None:
        """The job failed: remove what was written."""


class Deliverer(Part):
    """Alone, it begins a `read` stream and yields its instance's share of the records.

    In a `Transport`, it yields the frames that reach it, or None while there are none, in a thread of its
    own, so it may block.
    """

    #: True if it has no end, False if it is finite. `hws ctl stop` ends all that are not finite: an endless one
    #: sees `stopping`, and may go on until it next waits.
    endless: bool | None = None
    #: True once `hws ctl stop` has asked the reader to end.
    stopping: bool = False
    #: True asks for one reader, on rank 0, whose records then take the stream's route.
    scatter: bool = False
    #: With `scatter`: its records are uneven work, so a stream that names no route takes "demand".
    on_demand: bool = False
    log: logging.Logger
    #: What `plan()` returned.
    planned: Any = None
    #: Other instances read the same input too, as the stream's route is "broadcast". Known in `plan()`.
    is_one_of_several: bool = False
    #: This instance's number among those on its node, and their count.
    on_node: tuple[int, int] = (0, 1)
    #: In a transport: where senders find this deliverer. Set it in `start()` to any picklable value.
    address: Any = None
    #: True once `halt()` was called.
    halted: bool = False

    def plan(self) -> Any:
        """Looks at the input once for all instances, before any work. Every one gets the result."""

    def files(self) -> Iterable[str]:
        """The files that all instances together will read. Called after `plan()`."""
        return ()

    def planned_schema(self) -> Any:
        """The Arrow schema or NumPy dtype of its rows, if `plan()` found one. Writers downstream keep to it."""

    def stamps(self) -> dict[str, str]:
        """For each input, a text that changes when it does. A job does not resume on changed inputs."""
        found = {file: os.stat(file) for file in self.files() if os.path.exists(file)}
        return {file: f"{status.st_size} bytes at {status.st_mtime_ns}" for file, status in found.items()}

    def generate(self) -> Iterable[Any]:
        """Yields records, or `Records` and `Batch` for many at a time."""
        raise NotImplementedError

    def progress(self) -> tuple[float, float] | None:
        """How many bytes of its share it has read, and of how many, if it can tell."""
        return None

    def on_producers_halt(self) -> None:
        """In a transport: every frame has come, and no more will be sent."""
        self.halt()

    def halt(self) -> None:
        """Nothing more is taken from `generate()`."""
        self.halted = True


class BuiltInReader(Deliverer):
    """What hws tells and asks its own readers besides. They can so give their records in the form that suits."""

    #: The job's run directory, if it has one.
    run_dir: Path | None = None
    #: False if the consumer has only `process_batch`.
    takes_records: bool = True
    #: The consumer is a compiled filter, which is quicker with a marked batch than with its records.
    is_for_compiled: bool = False
    #: A flow will keep the order of its records.
    is_for_order: bool = False
    #: That of the format of the one file that its records go straight to, if they do.
    tabled_dicts: str | None = None
    #: The address of a subclass that takes a `query` for the table steps after it, and has DuckDB read the files.
    as_scan: str | None = None

    def patterns(self) -> Iterable[str]:
        """`fnmatch` patterns of absolute paths that it will read if they come to exist. No output may match one."""
        return ()

    def place_of_record(self, number: int) -> str | None:
        """The file and the line of this record of the last item that it yielded."""


class Transport:
    """A pair that carries a stream's frames. Its options in the topology go to both constructors."""

    sender: type[Sender]
    deliverer: type[Deliverer]
