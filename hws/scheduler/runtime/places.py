"""Places say where rows belong in the order of their input, whichever instance they have gone to.

A place is a tuple of numbers, and places compare as tuples do. The share of instance 2 has the place (2,). If that
instance deals its rows out, the runs get (2, 0), (2, 40) and so on, by the count of rows before them.

A marker `(start, None)` says that the frames after it in its lane belong at `start`. A marker `(start, stop)` says
that they have all been sent, and that `stop` comes next. Each step passes both on, so the consumer that puts the frames
in order can go from place to place while the job runs.
"""

from typing import Any

from hws.batch_store import BatchStore
from hws.channels.frames import ALIGNMENT, HEADER, OVERHEAD, Frame

Place = tuple[int, ...]

#: Places that follow each other are joined once there are so many more, so that their count stays bounded.
_STOPS_BEFORE_JOINING = 256
#: Frames are joined up to this size. A block is copied on its way to disk and back.
_BLOCK_BYTES = 1 << 20


class FrameOrder:
    """Of an inlet: holds frames until their place has its turn, in memory and then in a file in `folder`.

    Without `has_places`, all that a producer sends has the place of its share, which stops where its lane ends.
    """

    def __init__(self, has_places: bool, memory_bytes: int, folder: str | None) -> None:
        self.has_places = has_places
        self.memory_bytes = memory_bytes
        self.turn: Place = (0,)
        #: By producer, the last place that it has begun.
        self.places: dict[int, Place] = {}
        #: By the places whose frames have all come: the next one.
        self.stops: dict[Place, Place] = {}
        #: Blocks of consecutive frames, as aligned bytes. A number stands for the block in that partition of `store`.
        self.waiting: dict[Place, list[bytearray | int]] = {}
        #: Most of an output may wait. A checkpoint writes each block of a store only once.
        self.store = BatchStore(0, folder)
        self._stored = self._in_memory = self._stops_after_joining = 0

    def note_marker(self, producer: int, start: Place, stop: Place | None) -> None:
        if stop is None:
            self.places[producer] = _shortest(start)
        else:
            self.stops[_shortest(start)] = _shortest(stop)
            self._advance()
            if len(self.stops) > 2 * self._stops_after_joining + _STOPS_BEFORE_JOINING:
                self._join_places()

    def must_wait(self, producer: int) -> bool:
        place = self._place_of(producer)
        return place > self.turn or place in self.waiting

    def keep(self, frame: Frame) -> None:
        block = bytearray().join(frame.pieces())
        block += bytes(-len(block) % ALIGNMENT)
        self._in_memory += len(block) + OVERHEAD
        self._add(self._place_of(frame.producer), block)
        if self._in_memory > self.memory_bytes:
            self._join_places()
            for blocks in self.waiting.values():
                blocks[-1] = self._spilled(blocks[-1])
            self._in_memory = 0

    def take(self, is_closed: bool) -> list[Frame]:
        """The next frames, if their turn has come. Once no more can come, a place that never stopped is passed over."""
        if is_closed and self.waiting and self.turn not in self.waiting:
            self.turn = min(self.waiting)
        if self.turn not in self.waiting:
            return []
        block = self.waiting[self.turn].pop(0)
        (data,) = self.store.take(block) if isinstance(block, int) else [block]
        rest, taken = memoryview(data), []
        while rest:
            taken.append(frame := Frame.read(rest))
            rest = rest[HEADER.size + frame.size + -frame.size % ALIGNMENT :]
        self._in_memory -= 0 if isinstance(block, int) else len(block) + OVERHEAD * len(taken)
        if not self.waiting[self.turn]:
            del self.waiting[self.turn]
            self._advance()
        return taken

    def clear(self) -> None:
        self.waiting, self._in_memory = {}, 0
        for partition in self.store.partitions():
            self.store.drop(partition)

    def save(self) -> tuple[Any, ...]:
        return self.turn, self.places, self.stops, self.waiting, self.store, self._stored, self._in_memory

    def restore(self, saved: tuple[Any, ...]) -> None:
        self.turn, self.places, self.stops, self.waiting, self.store, self._stored, self._in_memory = saved

    def _place_of(self, producer: int) -> Place:
        return self.places.get(producer, () if self.has_places else (producer,))

    def _advance(self) -> None:
        while self.turn not in self.waiting and self.turn in self.stops:
            self.turn = self.stops.pop(self.turn)

    def _add(self, place: Place, block: bytearray | int) -> None:
        """Only a place's last block is in memory, so that a spill need not go through all that is on disk."""
        blocks = self.waiting.setdefault(place, [])
        last = blocks[-1] if blocks else None
        if isinstance(last, bytearray) and isinstance(block, bytearray) and len(last) + len(block) <= _BLOCK_BYTES:
            last.extend(block)
        else:
            blocks[-1:] = [*map(self._spilled, blocks[-1:]), block]

    def _join_places(self) -> None:
        """A place whose frames have all come takes in the next one, if all of that one's have too."""
        joined_to: dict[Place, Place] = {}
        for start in sorted(self.stops):
            while start not in joined_to and (following := self.stops[start]) in self.stops:
                self.stops[start], joined_to[following] = self.stops.pop(following), start
                for block in self.waiting.pop(following, ()):
                    self._add(start, block)
        self.places = {producer: joined_to.get(place, place) for producer, place in self.places.items()}
        self._stops_after_joining = len(self.stops)

    def _spilled(self, block: bytearray | int) -> int:
        if isinstance(block, int):
            return block
        self._stored += 1
        self.store.add_value(block, self._stored)
        return self._stored


def _shortest(place: Place) -> Place:
    """The first run of a place begins where the place does."""
    while len(place) > 1 and place[-1] == 0:
        place = place[:-1]
    return place
