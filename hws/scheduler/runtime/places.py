"""Places say where rows belong in the order of their input, whichever instance they have gone to.

A place is a tuple of numbers, and places compare as tuples do. The share of instance 2 has the place (2,). If that
instance deals its rows out, the runs get (2, 0), (2, 40) and so on, by the count of rows before them.

A marker `(start, None)` says that the frames after it in its lane belong at `start`. A marker `(start, stop)` says
that they have all been sent, and that `stop` comes next. Each step passes both on, so the consumer that puts the frames
in order can go from place to place while the job runs.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from hws.batch_store import Archive
from hws.channels.frames import ALIGNMENT, HEADER, OVERHEAD, Frame, Pieces, join
from hws.support.spill import SpillFile

Place = tuple[int, ...]

#: Places that follow each other are joined once there are so many more, so that their count stays bounded.
_STOPS_BEFORE_JOINING = 256


@dataclass(eq=False)
class _Block:
    """Consecutive frames of one place, as aligned bytes. They are here, or else at an offset in the spill file."""

    pieces: Pieces
    size: int
    offset: int | None = None
    #: Where a checkpoint has it.
    archived: Any = None


class FrameOrder:
    """Of an inlet: holds frames until their place has its turn, in memory and then in a file in `folder`.

    Without `has_places`, all that a producer sends has the place of its share, which stops where its lane ends.
    """

    def __init__(self, has_places: bool, memory_bytes: int, folder: str | None) -> None:
        self.has_places = has_places
        self.memory_bytes = memory_bytes
        self.folder = folder
        self.turn: Place = (0,)
        #: By producer, the last place that it has begun.
        self.places: dict[int, Place] = {}
        #: By the places whose frames have all come: the next one.
        self.stops: dict[Place, Place] = {}
        self.waiting: dict[Place, list[_Block]] = {}
        self.spilled_bytes = 0
        #: The blocks that are in memory, and what they take.
        self._unspilled: set[_Block] = set()
        self._in_memory = 0
        self._stops_after_joining = 0
        self._file: SpillFile | None = None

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
        pieces = frame.pieces()
        size = sum(map(len, pieces))
        self._add(self._place_of(frame.producer), _Block([*pieces, bytes(-size % ALIGNMENT)], size + OVERHEAD))
        if self._in_memory > self.memory_bytes:
            self._join_places()
            self._spill()

    def take(self, is_closed: bool) -> list[Frame]:
        """The next frames, if their turn has come. Once no more can come, a place that never stopped is passed over."""
        if is_closed and self.waiting and self.turn not in self.waiting:
            self.turn = min(self.waiting)
        if self.turn not in self.waiting:
            return []
        block = self.waiting[self.turn].pop(0)
        rest, taken = memoryview(self._bytes_of(block)), []
        self._forget(block)
        while rest:
            taken.append(frame := Frame.read(rest))
            rest = rest[HEADER.size + frame.size + -frame.size % ALIGNMENT :]
        if not self.waiting[self.turn]:
            del self.waiting[self.turn]
            self._advance()
        if not self.waiting:
            self.clear()
        return taken

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self.waiting, self._unspilled, self._in_memory, self._file = {}, set(), 0, None

    def save(self, archive: Archive) -> tuple[Any, ...]:
        """Most of an output may be waiting, so each block is written once, and later snapshots only refer to it."""
        for block in chain.from_iterable(self.waiting.values()):
            block.archived = block.archived or archive.write(self._bytes_of(block))
            archive.keep(block.archived)
        waiting = {place: [block.archived for block in blocks] for place, blocks in self.waiting.items()}
        return self.turn, self.places, self.stops, waiting

    def restore(self, saved: tuple[Any, ...], archive: Archive) -> None:
        self.turn, self.places, self.stops, waiting = saved
        for place, blocks in waiting.items():
            for archived in blocks:
                self._add(place, _Block([data := archive.read(archived)], len(data), archived=archived))
                if self._in_memory > self.memory_bytes:
                    self._spill()

    def _place_of(self, producer: int) -> Place:
        return self.places.get(producer, () if self.has_places else (producer,))

    def _advance(self) -> None:
        while self.turn not in self.waiting and self.turn in self.stops:
            self.turn = self.stops.pop(self.turn)

    def _add(self, place: Place, block: _Block) -> None:
        blocks = self.waiting.setdefault(place, [])
        self._in_memory += block.size
        if blocks and all(it.offset is None and it.archived is None for it in (blocks[-1], block)):
            blocks[-1].pieces += block.pieces
            blocks[-1].size += block.size
        else:
            blocks.append(block)
            if block.offset is None:
                self._unspilled.add(block)

    def _forget(self, block: _Block) -> None:
        self._unspilled.discard(block)
        self._in_memory -= block.size

    def _join_places(self) -> None:
        """A place whose frames have all come takes in the next one, if all of that one's have too."""
        joined_to: dict[Place, Place] = {}
        for start in sorted(self.stops):
            while start not in joined_to and (following := self.stops[start]) in self.stops:
                self.stops[start], joined_to[following] = self.stops.pop(following), start
                for block in self.waiting.pop(following, ()):
                    self._forget(block)
                    self._add(start, block)
        self.places = {producer: joined_to.get(place, place) for producer, place in self.places.items()}
        self._stops_after_joining = len(self.stops)

    def _spill(self) -> None:
        self._file = self._file or SpillFile(self.folder)
        for block in self._unspilled:
            block.offset, block.pieces, block.size = self._file.append(*block.pieces), [], 0
        self.spilled_bytes += self._in_memory
        self._unspilled, self._in_memory = set(), 0

    def _bytes_of(self, block: _Block) -> Any:
        return self._file.read(block.offset)[0] if self._file and block.offset is not None else join(block.pieces)


def _shortest(place: Place) -> Place:
    """The first run of a place begins where the place does."""
    while len(place) > 1 and place[-1] == 0:
        place = place[:-1]
    return place
