"""Machine instructions that numba does not offer, as LLVM IR that compiles on x86-64 and ARM alike.

None checks its bounds. Numbers are int64, and bytes are read in little-endian order.
"""

from typing import Any

from llvmlite import ir

from hws.filters.compiling.intrinsics import intrinsic

#: How many bytes `bytes_between` looks at.
WINDOW = 64

_BIT, _BYTE, _INT32, _INT64, _INT128 = map(ir.IntType, (1, 8, 32, 64, 128))


def _pointer(builder: ir.IRBuilder, array: Any, at: ir.Value, to: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(array.data, [at]), to.as_pointer())


@intrinsic("int64")
def load(builder: ir.IRBuilder, array: Any, at: ir.Value) -> ir.Value:
    """The eight bytes from `array[at]` on."""
    return builder.load(_pointer(builder, array, at, _INT64), align=1)


@intrinsic("void")
def store(builder: ir.IRBuilder, array: Any, at: ir.Value, value: ir.Value) -> None:
    """Writes eight bytes from `array[at]` on."""
    builder.store(value, _pointer(builder, array, at, _INT64), align=1)


@intrinsic("void")
def prefetch(builder: ir.IRBuilder, array: Any, at: ir.Value) -> None:
    """Starts to bring `array[at]` into the cache, to be written."""
    address = _pointer(builder, array, at, _BYTE)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    for_writing, keep_near, is_data = _INT32(1), _INT32(3), _INT32(1)
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [address, for_writing, keep_near, is_data])


@intrinsic("int64")
def bytes_between(builder: ir.IRBuilder, array: Any, at: ir.Value, ranges: ir.Value) -> ir.Value:
    """Bit i tells whether `array[at + i]` lies in one of the ranges, a tuple of low, high, low, high..."""
    vector = ir.VectorType(_BYTE, WINDOW)
    window = builder.load(_pointer(builder, array, at, vector), align=1)

    def repeated(number: ir.Value) -> ir.Value:
        first = builder.insert_element(vector(None), builder.trunc(number, _BYTE), _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WINDOW)(None))

    bounds = [repeated(builder.extract_value(ranges, number)) for number in range(len(ranges.type))]
    found = ir.VectorType(_BIT, WINDOW)(None)
    for low, high in zip(bounds[::2], bounds[1::2], strict=True):
        found = builder.or_(found, builder.icmp_unsigned("<=", builder.sub(window, low), builder.sub(high, low)))
    return builder.bitcast(found, _INT64)


@intrinsic("int64")
def trailing_zeros(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.cttz(bits, _BIT(0))


@intrinsic("int64")
def count_ones(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.ctpop(bits)


@intrinsic("int64")
def folded_product(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """The two halves of the 128-bit product, joined by exclusive or: a cheap and thorough mix."""
    product = builder.mul(builder.zext(left, _INT128), builder.zext(right, _INT128))
    return builder.trunc(builder.xor(product, builder.lshr(product, _INT128(64))), _INT64)
