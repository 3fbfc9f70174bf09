"""A float32 matrix product of 6 samples by 16 or 32 points that stays in registers and only reports who is close.

It is written in LLVM's portable vectors, because no compiler finds this shape in plain loops. The 96 sums
of one panel fill 24 of NEON's 32 registers, or 12 of AVX2's 16. In AVX-512 they are only 6 registers, too few to keep
two FMA units busy, so there a tile is two panels wide.
"""

import functools
import itertools
from typing import Any

from llvmlite import binding, ir

from hws.filters.compiling import intrinsic

ROWS = 6
#: The points of a panel. It is the same on every processor, since checkpoints hold panels.
LANES = 16
PANELS = 2 if binding.get_host_cpu_features().get("avx512f") else 1

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PANEL_MASK = ir.IntType(LANES)
_ROW_MASK = ir.IntType(32)


@intrinsic
def screen(_context: Any, samples: Any, limits: Any, panels: Any, masks: Any) -> Any:
    """Whether any `panel[-1] + samples[row] @ panel[:-1]` is not above `limits[row]`. NaN is not above.

    That is asked of the first PANELS panels. If there are fewer, the last is repeated. If so, the bits of `masks[row]`
    tell for which points. All are contiguous: `samples` is float32[ROWS, d], `limits` float32[ROWS],
    `panels` float32[n, d + 1, LANES] and `masks` uint32[ROWS].
    """
    from numba import types

    return types.boolean(samples, limits, panels, masks), _emit


def _emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    from numba.core import cgutils

    samples, limits, panels, masks = (
        context.make_array(kind)(context, builder, value) for kind, value in zip(signature.args, arguments, strict=True)
    )
    dimensions = builder.extract_value(samples.shape, 1)
    number = dimensions.type
    panel_lines = [builder.bitcast(panels.data, _VECTOR.as_pointer())]
    for panel in range(1, PANELS):
        exists = builder.icmp_signed("<", number(panel), builder.extract_value(panels.shape, 0))
        step = builder.select(exists, builder.extract_value(panels.shape, 1), number(0))
        panel_lines.append(builder.gep(panel_lines[-1], [step]))
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
    )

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
