"""Places say where rows belong in the order of their input, whichever instance they have gone to.

A place is a tuple of numbers, and places compare as tuples do. The share of instance 2 has the place (2,). If that
instance deals its rows out, the runs get (2, 0), (2, 40) and so on, by the count of rows before them.

A marker `(start, None)` says that the frames after it in its lane belong at `start`. A marker `(start, stop)` says
that they have all been sent, and that `stop` comes next. Each step passes both on, so the consumer that puts the frames
in order can go from place to place while the job runs.
"""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from hws.channels.lanes import OVERHEAD
from hws.support.spill import SpillFile

Place = tuple[int, ...]


@dataclass
class Numbering:
    """Of an outlet that deals rows out."""

    #: That of the rows being sent. None for what a filter sends between places, as from a timer.
    place: Place | None
    #: By place: how many of its rows have been dealt out.
    dealt: Counter[Place] = field(default_factory=Counter)

    def next_run(self, rows: int) -> tuple[Place, Place]:
        """Its start and its stop."""
        assert self.place is not None
        before = self.dealt[self.place]
        self.dealt[self.place] = after = before + max(1, rows)
        return (*self.place, before), (*self.place, after)

    def end(self, place: Place) -> Place:
        """Returns the stop of its last run."""
        if place == self.place:
            self.place = None
        return (*place, self.dealt.pop(place, 0))


class FrameOrder:
    """Of an inlet: holds frames until their place has its turn, in memory and then on disk.

    Without `has_places`, all that a producer sends has the place of its share, which stops where its lane ends.
    """

    def __init__(self, has_places: bool, memory_bytes: int) -> None:
        self.has_places = has_places
        self.memory_bytes = memory_bytes
        self.turn: Place = (0,)
        #: By producer, the last place that it has begun.
        self.places: dict[int, Place] = {}
        #: By the places whose frames have all come: the next one.
        self.stops: dict[Place, Place] = {}
        #: By place: frames, or their offsets in the file.
        self.waiting: dict[Place, deque[memoryview | int]] = {}
        self.in_memory = 0
        self.spilled_bytes = 0
        self._file: SpillFile | None = None

    def note_marker(self, producer: int, start: Place, stop: Place | None) -> None:
        if stop is None:
            self.places[producer] = _shortest(start)
        else:
            self.stops[_shortest(start)] = _shortest(stop)
            self._advance()

    def note_end(self, producer: int) -> None:
        if not self.has_places:
            self.note_marker(producer, (producer,), (producer + 1,))

    def must_wait(self, producer: int) -> bool:
        place = self._place_of(producer)
        return place > self.turn or place in self.waiting

    def keep(self, producer: int, frame: memoryview) -> None:
        self._keep(self._place_of(producer), frame)

    def take(self, is_closed: bool) -> memoryview | None:
        """The next frame, if its turn has come. Once no more can come, a place that never stopped is passed over."""
        if is_closed and self.waiting and self.turn not in self.waiting:
            self.turn = min(self.waiting)
        if self.turn not in self.waiting:
            return None
        entry = self.waiting[self.turn].popleft()
        frame = self._read(entry)
        if not isinstance(entry, int):
            self.in_memory -= len(frame) + OVERHEAD
        if not self.waiting[self.turn]:
            del self.waiting[self.turn]
            self._advance()
        if not self.waiting:
            self.clear()
        return frame

    def clear(self) -> None:
        self.waiting.clear()
        if self._file:
            self._file.close()
            self._file = None

    # Checkpoints.

    def count(self) -> int:
        return sum(map(len, self.waiting.values()))

    def save(self) -> tuple[Any, ...]:
        return self.turn, self.places, self.stops, {place: len(entries) for place, entries in self.waiting.items()}

    def frames(self) -> Iterator[memoryview]:
        return (self._read(entry) for entries in self.waiting.values() for entry in entries)

    def restore(self, saved: tuple[Any, ...], frames: Iterator[memoryview]) -> None:
        """Takes as many of the frames as were waiting."""
        self.turn, self.places, self.stops, counts = saved
        for place, count in counts.items():
            for frame in islice(frames, count):
                self._keep(place, frame)

    def _place_of(self, producer: int) -> Place:
        return self.places.get(producer, () if self.has_places else (producer,))

    def _advance(self) -> None:
        while self.turn not in self.waiting and self.turn in self.stops:
            self.turn = self.stops.pop(self.turn)

    def _keep(self, place: Place, frame: memoryview) -> None:
        entries = self.waiting.setdefault(place, deque())
        if self.in_memory + len(frame) <= self.memory_bytes:
            entries.append(frame)
            self.in_memory += len(frame) + OVERHEAD
        else:
            self._file = self._file or SpillFile()
            entries.append(self._file.append(frame))
            self.spilled_bytes += len(frame)

    def _read(self, entry: memoryview | int) -> memoryview:
        if not isinstance(entry, int):
            return entry
        assert self._file
        return self._file.read(entry)[0]


def _shortest(place: Place) -> Place:
    """The first run of a place begins where the place does."""
    while len(place) > 1 and place[-1] == 0:
        place = place[:-1]
    return place
