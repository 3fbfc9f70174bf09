"""Machine instructions that numba does not offer, as LLVM IR that compiles on x86-64 and ARM alike.

None checks its bounds. Numbers are int64, and bytes are read in little-endian order.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from hws.filters.compiling import intrinsic

#: How many bytes `bytes_between` looks at.
WINDOW = 64

_BIT, _BYTE, _INT32, _INT64, _INT128 = map(ir.IntType, (1, 8, 32, 64, 128))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, to: Any) -> Any:
    """The address of item `arguments[1]` of the flat array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), to.as_pointer())


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """The eight bytes from `array[at]` on."""
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, _INT64), align=1)

    return types.int64(array, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Writes eight bytes from `array[at]` on."""
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, _INT64), align=1)

    return types.void(array, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Starts to bring `array[at]` into the cache, to be written."""
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _pointer(context, builder, signature, arguments, _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_writing, keep_near, is_data = _INT32(1), _INT32(3), _INT32(1)
        builder.call(function, [address, for_writing, keep_near, is_data])

    return types.void(array, types.int64), emit


@intrinsic
def bytes_between(typing: Any, array: Any, at: Any, ranges: Any) -> Any:
    """Bit i tells whether `array[at + i]` lies in one of the ranges, a tuple of low, high, low, high..."""
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, WINDOW)
        window = builder.load(_pointer(context, builder, signature, arguments, vector), align=1)

        def repeated(number: Any) -> Any:
            first = builder.insert_element(vector(None), builder.trunc(number, _BYTE), _INT32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WINDOW)(None))

        bounds = [repeated(builder.extract_value(arguments[2], at)) for at in range(len(ranges))]
        found = ir.VectorType(_BIT, WINDOW)(None)
        for low, high in zip(bounds[::2], bounds[1::2], strict=True):
            inside = builder.icmp_unsigned("<=", builder.sub(window, low), builder.sub(high, low))
            found = builder.or_(found, inside)
        return builder.bitcast(found, _INT64)

    return types.int64(array, types.int64, types.UniTuple(types.int64, len(ranges))), emit


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Any:
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], _BIT(0))

    return types.int64(types.int64), emit


@intrinsic
def count_ones(typing: Any, bits: Any) -> Any:
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit


@intrinsic
def folded_product(typing: Any, left: Any, right: Any) -> Any:
    """The two halves of the 128-bit product, joined by exclusive or: a cheap and thorough mix."""
    from numba import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(factor, _INT128) for factor in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, _INT128(64))), _INT64)

    return types.int64(types.int64, types.int64), emit
