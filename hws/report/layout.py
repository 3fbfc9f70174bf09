"""Lays a directed graph out in layers, from top to bottom, so that no two boxes overlap.

Nodes take the even layers. An edge has a box of its own in each layer that it crosses: one for its label, and
thin ones that keep its way clear.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

Size = tuple[float, float]

_GAP_ACROSS = 26
_GAP_DOWN = 20
_SWEEPS = 12


@dataclass(eq=False)
class Box:
    width: float = 0.0
    height: float = 0.0
    layer: int = 0
    #: The centre.
    x: float = 0.0
    y: float = 0.0
    #: Half the height of its layer. Lines run straight down there, and bend only between layers.
    reach: float = 0.0
    above: list[Box] = field(default_factory=list, repr=False)
    below: list[Box] = field(default_factory=list, repr=False)


@dataclass
class Way:
    #: From top to bottom, with the nodes at its ends. An edge from a node to itself ends at its label.
    boxes: list[Box]
    label: Box
    upward: bool


@dataclass
class Layout:
    nodes: dict[str, Box]
    ways: list[Way]
    width: float
    height: float


def lay_out(nodes: Mapping[str, Size], edges: Sequence[tuple[str, str, Size]]) -> Layout:
    """An edge that goes against the order of `nodes` points upward. Each edge comes with its label's size."""
    boxes = {name: Box(*size) for name, size in nodes.items()}
    position = {name: index for index, name in enumerate(nodes)}
    ends = [sorted(edge[:2], key=position.__getitem__) for edge in edges]
    _assign_layers(boxes, sorted((pair for pair in ends if pair[0] != pair[1]), key=lambda pair: position[pair[0]]))
    ways = [
        _make_way(boxes[upper], boxes[lower], label, upward=source != upper)
        for (upper, lower), (source, _, label) in zip(ends, edges, strict=True)
    ]
    everything = list(dict.fromkeys([*boxes.values(), *(box for way in ways for box in way.boxes)]))
    layers: list[list[Box]] = [[] for _ in range(max((box.layer + 1 for box in everything), default=0))]
    for box in everything:
        layers[box.layer].append(box)
    _untangle(layers)
    return Layout(boxes, ways, _place_across(layers), _place_down(layers))


def _assign_layers(boxes: Mapping[str, Box], downward: Sequence[Sequence[str]]) -> None:
    """Each node is below all that feed it, and a source is just above its first consumer."""
    consumers: dict[str, list[Box]] = {}
    for upper, lower in downward:
        boxes[lower].layer = max(boxes[lower].layer, boxes[upper].layer + 2)
        consumers.setdefault(upper, []).append(boxes[lower])
    for name, fed in consumers.items():
        if boxes[name].layer == 0:
            boxes[name].layer = min(box.layer for box in fed) - 2


def _make_way(upper: Box, lower: Box, label_size: Size, upward: bool) -> Way:
    label = Box(*label_size, upper.layer + 1)
    boxes = [upper, label]
    if lower is not upper:
        boxes += [*(Box(layer=layer) for layer in range(upper.layer + 2, lower.layer)), lower]
    for one, other in pairwise(boxes):
        one.below.append(other)
        other.above.append(one)
    return Way(boxes, label, upward)


def _untangle(layers: list[list[Box]]) -> None:
    """Sorts each layer by where its neighbours are, downward and upward in turn."""
    for sweep in range(_SWEEPS + 1):
        for layer in layers[::-1] if sweep % 2 else layers:
            layer.sort(key=lambda box: _mean_x(box.below if sweep % 2 else box.above, box))
            for index, box in enumerate(layer):
                box.x = index - len(layer) / 2


def _place_across(layers: list[list[Box]]) -> float:
    for sweep in range(3 * _SWEEPS):
        for layer in layers[::-1] if sweep % 2 else layers:
            _spread(layer, [_mean_x(box.above + box.below, box) for box in layer])
    boxes = [box for layer in layers for box in layer]
    left = min((box.x - box.width / 2 for box in boxes), default=0.0)
    for box in boxes:
        box.x -= left
    return max((box.x + box.width / 2 for box in boxes), default=0.0)


def _spread(layer: list[Box], wanted: list[float]) -> None:
    """As near to `wanted` as their order and widths allow: boxes that would overlap move as one block."""
    offsets = [0.0, *accumulate((one.width + other.width) / 2 + _GAP_ACROSS for one, other in pairwise(layer))]
    blocks: list[tuple[float, int]] = []
    for x, offset in zip(wanted, offsets, strict=False):
        total, count = x - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            before = blocks.pop()
            total, count = total + before[0], count + before[1]
        blocks.append((total, count))
    origins = [total / count for total, count in blocks for _ in range(count)]
    for box, origin, offset in zip(layer, origins, offsets, strict=False):
        box.x = origin + offset


def _place_down(layers: list[list[Box]]) -> float:
    """Where lines have far to go sideways, the layers are further apart."""
    top = 0.0
    for layer in layers:
        reach = max((box.height / 2 for box in layer), default=0.0)
        for box in layer:
            box.y, box.reach = top + reach, reach
        sideways = [abs(box.x - other.x) for box in layer for other in box.below]
        top += 2 * reach + (_GAP_DOWN + min(60, max(sideways) / 6) if sideways else 0)
    return top


def _mean_x(boxes: list[Box], alone: Box) -> float:
    return fmean(box.x for box in boxes) if boxes else alone.x
