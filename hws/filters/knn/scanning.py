"""The search for any number of dimensions: groups of samples go down the tree together.

At each node, the samples that are too far from its box drop out. At a leaf, the rest meet its points in a float32
matrix product. So this is a tree search where boxes prune and a blocked product where they do not. Boxes
and product only rule points out, with a margin for their rounding. Exact distances decide.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

from hws.filters.compiling.intrinsics import intrinsic
from hws.filters.knn import point_tree
from hws.filters.knn.point_tree import AXIS, CHILD, START, STOP
from hws.filters.knn.selection import NO_ID, SUM_DEPTH, distance, entry, inner, precedes, replace_worst

#: `KdTree.nodes` has this column after those of `PointTree.nodes`: a leaf's first panel.
PANEL = 4
#: A tile is ROWS samples by one or two panels of points. Its sums stay in registers: those of one panel fill 24 of
#: NEON's 32, or 12 of AVX2's 16. In AVX-512 they are only 6, too few to keep two FMA units busy, so there it has two.
ROWS = 6
#: The points of a panel. It is the same on every processor, since old checkpoints hold panels.
LANES = 16
PANELS = 2 if binding.get_host_cpu_features().get("avx512f") else 1
_GROUP_SIZE = 64 * ROWS
#: More than underflow can take from a float64 distance, or from a float32 one in a leaf's frame.
_TINY_64 = 1e-300
_TINY_32 = 1e-30

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PANEL_MASK = ir.IntType(LANES)
_ROW_MASK = ir.IntType(32)


class KdTree(NamedTuple):
    """Its leaves are laid out for the product, each in a frame centred on its points and scaled to their spread.

    So float32 loses little, however large or small the data is, and however far from the origin.
    """

    points: np.ndarray
    order: np.ndarray  # A node holds the points order[START:STOP].
    nodes: np.ndarray
    boxes: np.ndarray  # [node, low or high, axis]
    frames: np.ndarray  # [node, the centre's axes and then the scale]
    panels: np.ndarray  # [panel, the axes and then the squared length, lane]


def build(points: np.ndarray, leaf_size: int) -> KdTree:
    order, nodes, _, boxes = point_tree.build(points.copy(), leaf_size)[1:]
    panels = np.where(nodes[:, CHILD] == 0, -((nodes[:, START] - nodes[:, STOP]) // LANES), 0)
    nodes, width = np.column_stack([nodes, panels.cumsum() - panels]), points.shape[1] + 1
    frames = np.zeros((len(nodes), width))
    tree = KdTree(points, order, nodes, boxes, frames, np.zeros((panels.sum(), width, LANES), np.float32))
    _pack(tree)
    return tree


@inner
def _shrink_factor(dimensions: int) -> float:
    """With squared lengths shrunk by this, float32's |x|² - 2xy + |y|² never exceeds the distance.

    Its roundings add up to less than (2d + 8) / 2²⁴ of |x|² + |y|². This allows twice as much.
    """
    return 1.0 - (dimensions + 8) / 2.0**22


@entry
def _pack(tree: KdTree) -> None:
    dimensions = tree.points.shape[1]
    for node in range(len(tree.nodes)):
        if tree.nodes[node, CHILD]:
            continue
        members, frame = tree.order[tree.nodes[node, START] : tree.nodes[node, STOP]], tree.frames[node]
        for at in range(len(members)):
            for axis in range(dimensions):
                frame[axis] += tree.points[members[at], axis] * (1 / len(members))
        spread = 0.0
        for axis in range(dimensions):
            spread = max(spread, tree.boxes[node, 1, axis] - frame[axis], frame[axis] - tree.boxes[node, 0, axis])
        scale = frame[dimensions] = 1 / spread if spread > 1e-150 else 1.0
        for at in range(len(members)):
            panel, length = tree.panels[tree.nodes[node, PANEL] + at // LANES], 0.0
            for axis in range(dimensions):
                value = (tree.points[members[at], axis] - frame[axis]) * scale
                panel[axis, at % LANES] = -2 * value
                length += value * value
            panel[dimensions, at % LANES] = length * _shrink_factor(dimensions)
        for at in range(len(members), -(-len(members) // LANES) * LANES):
            panel[dimensions, at % LANES] = np.inf


class _SampleGroup(NamedTuple):
    samples: np.ndarray
    homes: np.ndarray  # The leaf that each sample falls in.
    keys: np.ndarray  # For each sample, a heap of the best distances so far.
    ids: np.ndarray  # The points at those distances.
    active: np.ndarray
    framed: np.ndarray  # The active samples in a leaf's frame.
    lengths: np.ndarray  # Their squared lengths in that frame.
    limits: np.ndarray  # For each of them, the product above which a point is too far.
    masks: np.ndarray
    left_sums: np.ndarray
    stack: np.ndarray


def search(tree: KdTree, samples: np.ndarray, k: int) -> np.ndarray:
    """The k nearest points of each sample, in no order."""
    homes = np.empty(len(samples), np.int64)
    _find_homes(tree, samples, homes)
    by_home = np.argsort(tree.nodes[homes, START])
    nearest = np.empty((len(samples), k), np.uint32)
    scratch = (
        np.empty(_GROUP_SIZE, np.int64),
        np.zeros((_GROUP_SIZE, samples.shape[1]), np.float32),
        np.empty(_GROUP_SIZE),
        np.empty(_GROUP_SIZE, np.float32),
        np.empty(ROWS, np.uint32),
        np.empty(SUM_DEPTH),
        np.empty((len(tree.nodes), 2), np.int64),
    )
    for first in range(0, len(samples), _GROUP_SIZE):
        members = by_home[first : first + _GROUP_SIZE]
        keys, ids = np.full((len(members), k), np.inf), np.full((len(members), k), NO_ID)
        _search(tree, _SampleGroup(samples[members], homes[members], keys, ids, *scratch))
        nearest[members] = ids
    return nearest


@entry
def _find_homes(tree: KdTree, samples: np.ndarray, homes: np.ndarray) -> None:
    for sample in range(len(samples)):
        node = 0
        while tree.nodes[node, CHILD]:
            node = tree.nodes[node, CHILD] + _is_right(tree, node, samples[sample])
        homes[sample] = node


@inner
def _is_right(tree: KdTree, node: int, sample: np.ndarray) -> bool:
    left, axis = tree.nodes[node, CHILD], tree.nodes[node, AXIS]
    return sample[axis] - tree.boxes[left, 1, axis] > tree.boxes[left + 1, 0, axis] - sample[axis]


@entry
def _search(tree: KdTree, group: _SampleGroup) -> None:
    homes, active, stack = group.homes, group.active, group.stack
    # Home leaves come first, so that every sample has a tight bound when the walk begins.
    count = 0
    for sample in range(len(homes)):
        active[count] = sample
        count += 1
        if sample + 1 == len(homes) or homes[sample + 1] != homes[sample]:
            _scan(tree, homes[sample], group, active[:count])
            count = 0
    for sample in range(len(homes)):
        active[sample] = sample
    stack[0, 0], stack[0, 1] = 0, len(homes)
    depth = 1
    while depth:
        depth -= 1
        node, count = stack[depth, 0], 0
        # A node reorders only the samples that its parent kept, so its sibling finds the same ones.
        for at in range(stack[depth, 1]):
            sample = active[at]
            active[at], active[count] = active[count], sample
            gap = _box_distance(tree.boxes[node], group.samples[sample])
            count += (gap <= group.keys[sample, 0] * (1 + 1e-9) + _TINY_64) & (homes[sample] != node)
        if count == 0:
            continue
        left = tree.nodes[node, CHILD]
        if left:
            right_first = _is_right(tree, node, group.samples[active[count // 2]])
            stack[depth, 0], stack[depth, 1] = left + 1 - right_first, count
            stack[depth + 1, 0], stack[depth + 1, 1] = left + right_first, count
            depth += 2
        else:
            _scan(tree, node, group, active[:count])


@inner(fastmath={"reassoc", "contract", "nsz", "nnan"})
def _box_distance(box: np.ndarray, sample: np.ndarray) -> float:
    total = 0.0
    for axis in range(len(sample)):
        gap = sample[axis] - min(max(sample[axis], box[0, axis]), box[1, axis])
        total += gap * gap
    return total


@inner
def _scan(tree: KdTree, leaf: int, group: _SampleGroup, active: np.ndarray) -> None:
    """Compares the leaf's points with the active samples."""
    members, frame = tree.order[tree.nodes[leaf, START] : tree.nodes[leaf, STOP]], tree.frames[leaf]
    framed, lengths, limits, scale = group.framed, group.lengths, group.limits, frame[-1]
    for at in range(len(active)):
        lengths[at] = _reframe(group.samples[active[at]], frame, framed[at]) * _shrink_factor(framed.shape[1])
        limits[at] = _limit(group.keys[active[at], 0], scale, lengths[at])
    for at in range(len(active), -(-len(active) // ROWS) * ROWS):
        limits[at] = -np.inf
    leaf_panels = tree.panels[tree.nodes[leaf, PANEL] :][: -(-len(members) // LANES)]
    for first_point in range(0, len(members), PANELS * LANES):
        panels = leaf_panels[first_point // LANES :]
        for first in range(0, len(active), ROWS):
            if not screen(framed[first:], limits[first:], panels, group.masks):
                continue
            for at in range(first, min(first + ROWS, len(active))):
                if group.masks[at - first]:
                    points = members[first_point : first_point + PANELS * LANES]
                    _keep_if_nearer(tree.points, points, group.masks[at - first], group, active[at])
                    limits[at] = _limit(group.keys[active[at], 0], scale, lengths[at])


@inner
def _reframe(sample: np.ndarray, frame: np.ndarray, out: np.ndarray) -> float:
    scale = frame[-1]
    for axis in range(len(sample)):
        out[axis] = (sample[axis] - frame[axis]) * scale
    return _squared_length(out)


@inner(fastmath={"reassoc", "contract"})
def _squared_length(vector: np.ndarray) -> np.float32:
    total = np.float32(0)
    for axis in range(len(vector)):
        total += vector[axis] * vector[axis]
    return total


@inner
def _limit(bound: float, scale: float, length: float) -> float:
    if length < 1e30:
        return (bound + _TINY_64) * scale * scale - length + _TINY_32
    return np.inf  # The product may overflow, so it rules nothing out.


@inner
def _keep_if_nearer(points: np.ndarray, members: np.ndarray, mask: int, group: _SampleGroup, sample: int) -> None:
    keys, ids = group.keys[sample], group.ids[sample]
    for lane in range(len(members)):
        if mask >> lane & 1:
            key = distance(points[members[lane]], group.samples[sample], group.left_sums)
            if precedes(key, members[lane], keys[0], ids[0]):
                replace_worst(keys, ids, key, members[lane])


@intrinsic("boolean")
def screen(builder: ir.IRBuilder, samples: Any, limits: Any, panels: Any, masks: Any) -> ir.Value:
    """Whether any `panel[-1] + samples[row] @ panel[:-1]` is not above `limits[row]`. NaN is not above.

    That is asked of the first PANELS panels. If there are fewer, the last is repeated. If so, the bits of `masks[row]`
    tell for which points. All are contiguous: `samples` is float32[ROWS, d], `limits` float32[ROWS],
    `panels` float32[n, d + 1, LANES] and `masks` uint32[ROWS].
    It is written in LLVM's portable vectors, because no compiler finds this shape in plain loops.
    """
    from numba.core import cgutils

    dimensions = builder.extract_value(samples.shape, 1)
    number = dimensions.type
    panel_lines = [builder.bitcast(panels.data, _VECTOR.as_pointer())]
    for panel in range(1, PANELS):
        exists = builder.icmp_signed("<", number(panel), builder.extract_value(panels.shape, 0))
        step = builder.select(exists, builder.extract_value(panels.shape, 1), number(0))
        panel_lines.append(builder.gep(panel_lines[-1], [step]))
    of_three = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    multiply_add = builder.module.declare_intrinsic(f"llvm.fmuladd.v{LANES}f32", fnty=of_three)

    def lines_at(index: ir.Value) -> list[ir.Value]:
        return [builder.load(builder.gep(lines, [index]), align=4) for lines in panel_lines]

    def spread(floats: ir.Value, index: ir.Value) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), builder.load(builder.gep(floats, [index])), number(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    sums = [[cgutils.alloca_once_value(builder, line) for line in lines_at(dimensions)] for _ in range(ROWS)]
    rows = [builder.gep(samples.data, [builder.mul(dimensions, number(row))]) for row in range(ROWS)]
    with cgutils.for_range(builder, dimensions) as loop:
        lines = lines_at(loop.index)
        for row, totals in zip(rows, sums, strict=True):
            coordinate = spread(row, loop.index)
            for points, total in zip(lines, totals, strict=True):
                builder.store(builder.call(multiply_add, [points, coordinate, builder.load(total)]), total)

    close = [
        [builder.fcmp_unordered("<=", builder.load(total), spread(limits.data, number(row))) for total in totals]
        for row, totals in enumerate(sums)
    ]
    in_any_row = functools.reduce(builder.or_, itertools.chain(*close))
    found = builder.icmp_unsigned("!=", builder.bitcast(in_any_row, _PANEL_MASK), _PANEL_MASK(0))
    with builder.if_then(found, likely=False):
        for row, by_panel in enumerate(close):
            mask = _ROW_MASK(0)
            for panel, lanes in enumerate(by_panel):
                bits = builder.zext(builder.bitcast(lanes, _PANEL_MASK), _ROW_MASK)
                mask = builder.or_(mask, builder.shl(bits, _ROW_MASK(panel * LANES)))
            builder.store(mask, builder.gep(masks.data, [number(row)]))
    return found
