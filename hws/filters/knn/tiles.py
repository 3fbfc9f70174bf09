"""A float32 matrix product of 6 samples by 16 points that stays in registers and only reports who is close.

It is written in LLVM's portable vectors, because no compiler finds this shape in plain loops. The 96 sums
fill 24 of NEON's 32 registers, or 12 of AVX2's 16.
"""

from typing import Any

from llvmlite import ir

from hws.filters.compiling import intrinsic

ROWS = 6
LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MASK = ir.IntType(LANES)


@intrinsic
def screen(_context: Any, samples: Any, limits: Any, panel: Any, masks: Any) -> Any:
    """Whether any `panel[-1] + samples[row] @ panel[:-1]` is not above `limits[row]`. NaN is not above.

    If so, the bits of `masks[row]` tell in which lanes. All are contiguous: `samples` is float32[ROWS, d],
    `limits` float32[ROWS], `panel` float32[d + 1, LANES] and `masks` uint16[ROWS].
    """
    from numba import types

    return types.boolean(samples, limits, panel, masks), _emit


def _emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    from numba.core import cgutils

    samples, limits, panel, masks = (
        context.make_array(kind)(context, builder, value) for kind, value in zip(signature.args, arguments, strict=True)
    )
    dimensions = builder.extract_value(samples.shape, 1)
    number = dimensions.type
    lines = builder.bitcast(panel.data, _VECTOR.as_pointer())
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
    )

    def line(index: ir.Value) -> ir.Value:
        return builder.load(builder.gep(lines, [index]), align=4)

    def spread(floats: ir.Value, index: ir.Value) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), builder.load(builder.gep(floats, [index])), number(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    sums = [cgutils.alloca_once_value(builder, line(dimensions)) for _ in range(ROWS)]
    rows = [builder.gep(samples.data, [builder.mul(dimensions, number(row))]) for row in range(ROWS)]
    with cgutils.for_range(builder, dimensions) as loop:
        points = line(loop.index)
        for row, total in zip(rows, sums, strict=True):
            operands = [points, spread(row, loop.index), builder.load(total)]
            builder.store(builder.call(multiply_add, operands), total)

    close = [
        builder.fcmp_unordered("<=", builder.load(total), spread(limits.data, number(row)))
        for row, total in enumerate(sums)
    ]
    in_any_row = close[0]
    for lanes in close[1:]:
        in_any_row = builder.or_(in_any_row, lanes)
    found = builder.icmp_unsigned("!=", builder.bitcast(in_any_row, _MASK), _MASK(0))
    with builder.if_then(found, likely=False):
        for row, lanes in enumerate(close):
            builder.store(builder.bitcast(lanes, _MASK), builder.gep(masks.data, [number(row)]))
    return found
