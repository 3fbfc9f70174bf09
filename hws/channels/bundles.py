"""Routing by node, for streams from everyone to everyone on many nodes.

A small frame first goes to the rank on its own node that has the consumer's place on the other, and from there
across. Frames that take the same hop travel as one message. A rank so talks to its node's ranks and to one rank
on each other node, instead of to all. Lanes put their frames back in order, so large ones may go straight.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator

from hws.channels.frames import ALIGNMENT, BUNDLE, HEADER, Frame, Pieces
from hws.channels.link import Link

#: The rank that a frame is for, and its size. Padding keeps each frame's arrays aligned.
_LABEL = struct.Struct("<qq")


class Bundler:
    def __init__(self, link: Link, most_bytes: int, most_seconds: float) -> None:
        """A bundle leaves when it has that size, or that age."""
        self.link = link
        self.most_bytes = most_bytes
        self.most_seconds = most_seconds
        self.members: defaultdict[int, list[int]] = defaultdict(list)
        self.place = []
        for rank, node in enumerate(link.nodes):
            self.place.append(len(self.members[node]))
            self.members[node].append(rank)
        #: By next hop, oldest first: when the bundle was begun, and its bytes.
        self.open: dict[int, tuple[float, bytearray]] = {}

    def add(self, rank: int, pieces: Pieces, size: int) -> None:
        hop = self._next_hop(rank)
        if hop not in self.open:
            self.open[hop] = (self.link.now(), bytearray())
        bundle = self.open[hop][1]
        for piece in (_LABEL.pack(rank, size), *pieces, bytes(-size % ALIGNMENT)):
            bundle += piece
        if len(bundle) >= self.most_bytes:
            self._send(hop)

    def send_overdue(self) -> None:
        cutoff = self.link.now() - self.most_seconds
        while self.open and self.open[hop := next(iter(self.open))][0] <= cutoff:
            self._send(hop)

    def unwrap(self, bundle: memoryview) -> Iterator[memoryview]:
        """The frames for this rank. The others go on their way."""
        position, end = HEADER.size, HEADER.size + Frame.read(bundle).size
        while position < end:
            rank, size = _LABEL.unpack_from(bundle, position)
            frame = bundle[position + _LABEL.size : position + _LABEL.size + size]
            position += _LABEL.size + size + -size % ALIGNMENT
            if rank == self.link.rank:
                yield memoryview(bytearray(frame))  # Or it would keep the whole bundle in memory.
            else:
                self.add(rank, [frame], size)

    def _next_hop(self, rank: int) -> int:
        neighbours = self.members[self.link.nodes[self.link.rank]]
        hop = neighbours[self.place[rank] % len(neighbours)]
        return rank if hop == self.link.rank else hop

    def _send(self, hop: int) -> None:
        _, bundle = self.open.pop(hop)
        self.link.send(hop, Frame(BUNDLE, 0, 0, 0, 0, len(bundle), [bundle]).pieces(), HEADER.size + len(bundle), True)
