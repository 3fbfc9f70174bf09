"""Places say where rows belong in the order of their input, whichever instance they have gone to.

A place is a tuple of numbers, and places compare as tuples do. The share of instance 2 has the place (2,). If that
instance deals its rows out, the runs get (2, 0), (2, 40) and so on, by the count of rows before them.

A marker `(start, None)` says that the frames after it in its lane belong at `start`. A marker `(start, stop)` says
that they have all been sent, and that `stop` comes next. Each step passes both on, so the consumer that puts the frames
in order can go from place to place while the job runs.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from hws.batch_store import Archive
from hws.channels import frames
from hws.channels.lanes import OVERHEAD
from hws.support.spill import SpillFile

Place = tuple[int, ...]

_ALIGNMENT = 16
#: Places that follow each other are joined once there are so many more, so that their count stays bounded.
_STOPS_BEFORE_JOINING = 256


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


@dataclass(eq=False)
class _Block:
    """Consecutive frames of one place."""

    #: They are here, or else at an offset in the spill file.
    frames: list[memoryview] = field(default_factory=list)
    offset: int | None = None
    #: Where a checkpoint has it.
    archived: Any = None

    @property
    def can_grow(self) -> bool:
        return self.offset is None and self.archived is None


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
        #: The size of each block that is in memory, and their sum.
        self._sizes: Counter[_Block] = Counter()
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

    def note_end(self, producer: int) -> None:
        if not self.has_places:
            self.note_marker(producer, (producer,), (producer + 1,))

    def must_wait(self, producer: int) -> bool:
        place = self._place_of(producer)
        return place > self.turn or place in self.waiting

    def keep(self, producer: int, frame: memoryview) -> None:
        blocks = self.waiting.setdefault(self._place_of(producer), [])
        if not (blocks and blocks[-1].can_grow):
            blocks.append(_Block())
        self._add(blocks[-1], [frame])
        if self._in_memory > self.memory_bytes:
            self._join_places()
            self._spill()

    def take(self, is_closed: bool) -> list[memoryview]:
        """The next frames, if their turn has come. Once no more can come, a place that never stopped is passed over."""
        if is_closed and self.waiting and self.turn not in self.waiting:
            self.turn = min(self.waiting)
        if self.turn not in self.waiting:
            return []
        block = self.waiting[self.turn].pop(0)
        taken = block.frames or _unpacked(self._packed(block))
        self._in_memory -= self._sizes.pop(block, 0)
        if not self.waiting[self.turn]:
            del self.waiting[self.turn]
            self._advance()
        if not self.waiting:
            self.clear()
        return taken

    def clear(self) -> None:
        self.waiting.clear()
        self._sizes.clear()
        if self._file:
            self._file.close()
            self._file = None

    def save(self, archive: Archive) -> tuple[Any, ...]:
        """Most of an output may be waiting, so each block is written once, and later snapshots only refer to it."""
        for block in chain.from_iterable(self.waiting.values()):
            block.archived = block.archived or archive.write(self._packed(block))
            archive.keep(block.archived)
        waiting = {place: [block.archived for block in blocks] for place, blocks in self.waiting.items()}
        return self.turn, self.places, self.stops, waiting

    def restore(self, saved: tuple[Any, ...], archive: Archive) -> None:
        self.turn, self.places, self.stops, waiting = saved
        for place, blocks in waiting.items():
            self.waiting[place] = [_Block(archived=archived) for archived in blocks]
            for block in self.waiting[place]:
                self._add(block, _unpacked(archive.read(block.archived)))
                if self._in_memory > self.memory_bytes:
                    self._spill()

    def _place_of(self, producer: int) -> Place:
        return self.places.get(producer, () if self.has_places else (producer,))

    def _advance(self) -> None:
        while self.turn not in self.waiting and self.turn in self.stops:
            self.turn = self.stops.pop(self.turn)

    def _add(self, block: _Block, added: list[memoryview]) -> None:
        size = sum(len(frame) + OVERHEAD for frame in added)
        block.frames += added
        self._sizes[block] += size
        self._in_memory += size

    def _join_places(self) -> None:
        """A place whose frames have all come takes in the next one, if all of that one's have too."""
        joined_to: dict[Place, Place] = {}
        for start in sorted(self.stops):
            while start not in joined_to and (following := self.stops[start]) in self.stops:
                self.stops[start], joined_to[following] = self.stops.pop(following), start
                for block in self.waiting.pop(following, ()):
                    blocks = self.waiting.setdefault(start, [])
                    if blocks and blocks[-1].can_grow and block.can_grow:
                        blocks[-1].frames += block.frames
                        self._sizes[blocks[-1]] += self._sizes.pop(block)
                    else:
                        blocks.append(block)
        self.places = {producer: joined_to.get(place, place) for producer, place in self.places.items()}
        self._stops_after_joining = len(self.stops)

    def _spill(self) -> None:
        self._file = self._file or SpillFile(self.folder)
        for block in self._sizes:
            block.offset, block.frames = self._file.append(*_pieces(block.frames)), []
        self.spilled_bytes += self._in_memory
        self._sizes, self._in_memory = Counter(), 0

    def _packed(self, block: _Block) -> Any:
        if block.offset is None:
            return frames.join(_pieces(block.frames))
        assert self._file
        return self._file.read(block.offset)[0]


def _pieces(block: list[memoryview]) -> frames.Pieces:
    """Each frame is padded, so that the arrays in the next one are aligned."""
    return [piece for frame in block for piece in (frame[: _length(frame)], bytes(-_length(frame) % _ALIGNMENT))]


def _unpacked(data: Any) -> list[memoryview]:
    rest, found = memoryview(data), []
    while rest:
        length = _length(rest)
        found.append(rest[:length])
        rest = rest[length + -length % _ALIGNMENT :]
    return found


def _length(frame: memoryview) -> int:
    return int(frames.HEADER.size + frames.HEADER.unpack_from(frame)[5])


def _shortest(place: Place) -> Place:
    """The first run of a place begins where the place does."""
    while len(place) > 1 and place[-1] == 0:
        place = place[:-1]
    return place
