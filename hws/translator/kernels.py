"""Calls of a `@kernel`, or of any function of numba's, from compiled code. They keep numba's meaning."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import ir

from hws.translator import arrays, kinds, numbers
from hws.translator.emitter import NOTHING, Emitter, Value, by_kind, tuple_value
from hws.translator.ir import Code
from hws.translator.kinds import Kind, Refusal

_RETURNED_NONE = -2


def is_kernel(function: Any) -> bool:
    return type(function).__module__.startswith(("numba.", "hws.")) and hasattr(function, "py_func")


@by_kind
def call_kernel(emit: Emitter, kernel: Any, *values: Value) -> Value:
    from numba import types

    values = tuple(emit.integer(numbers.as_index(emit, it)) if it.kind is kinds.UNSIGNED else it for it in values)
    entry = _compile(emit, kernel, values)
    is_tuple = isinstance(returned := entry.signature.return_type, types.BaseTuple)
    parts = list(returned) if is_tuple else [] if returned == types.none else [returned]
    if not all(isinstance(it, types.Number | types.Boolean) and np.dtype(it.name) in kinds.NUMPY for it in parts):
        remedy = "have it give numbers or nothing, and fill an array that it is passed"
        raise Refusal(f"the kernel gives {returned}; {remedy}")

    # numba's convention: the address of the result, that of an exception, and then the arguments' members.
    code, result = emit.code, emit.code.buffer([], len(parts) + 1)
    typed = [f"i64 {result}", f"i64 {code.buffer([0])}", *(member for it in values for member in _members(code, it))]
    parameters = [member.split()[0] for member in typed]
    layout: Any = np.dtype([(str(number), it.name) for number, it in enumerate(parts)], align=True)
    if (address := _address_of_code(kernel, entry, parameters)) is None:
        plain = [kinds.plain_kind(layout[name]) for name in layout.names]
        return emit.ask(kernel, values, kinds.tuple_of(plain) if is_tuple else plain[0] if plain else None)
    callee = code.compute(f"inttoptr i64 {emit.address(address)} to i32 ({', '.join(parameters)})*")
    status = code.untyped("i", code.compute(f"call i32 {callee}({', '.join(typed)})"))
    emit.check(status.eq(0) | status.eq(_RETURNED_NONE), lambda *given: kernel(*map(_copied, given)), values)
    items = [numbers.load_item(emit, result + offset, dtype) for dtype, offset in layout.fields.values()]
    items = [numbers.to_plain(emit, item) for item in items]
    return tuple_value(items) if is_tuple else items[0] if items else NOTHING


def _compile(emit: Emitter, kernel: Any, values: tuple[Value, ...]) -> Any:
    from numba.core.errors import NumbaError

    try:
        kernel.compile(signature := tuple(_numba_type(value.kind) for value in values))
    except NumbaError as error:
        if any(value.kind is kinds.NONE for value in values):  # It may never be None when the line is reached.
            emit.fail(kernel, values)
        cause = next(line.strip() for line in str(error).splitlines() if line.strip() and "pipeline" not in line)
        listed = ", ".join(str(value.kind) for value in values)
        raise Refusal(f"numba cannot compile the kernel for ({listed}): {cause}; try it alone on such values") from None
    except RuntimeError as error:
        if "compilation disabled" not in str(error):
            raise
        raise Refusal("a kernel with listed signatures cannot be called from here; leave them out") from None
    return kernel.overloads[signature]


def _address_of_code(kernel: Any, entry: Any, parameters: list[str]) -> int | None:
    """None if this release of numba declares other parameters, or keeps its code elsewhere. Python then calls it."""
    with suppress(Exception):
        declared = kernel.targetctx.call_conv.get_function_type(entry.signature.return_type, entry.signature.args)
        listed = ["i64" if isinstance(it, ir.PointerType) else str(it) for it in (declared.return_type, *declared.args)]
        if listed == ["i32", *parameters]:
            return entry.library.get_pointer_to_function(entry.fndesc.llvm_func_name) or None
    return None


def _copied(value: Any) -> Any:
    """The kernel is called again for its exception, and must not change an array twice."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _numba_type(kind: Kind) -> Any:
    import numba

    if kind.family == "array":
        dtype, dimensions, is_writable = kind.detail
        return numba.types.Array(numba.from_dtype(dtype), dimensions, "A", readonly=not is_writable)
    if kind.family == "tuple" and kind.detail is tuple:
        return numba.types.Tuple(list(map(_numba_type, kind.items)))
    if kind.family not in (*kinds.NUMBERS, "none"):
        raise Refusal(f"a kernel can be passed numbers, arrays and tuples, and not {kind}; make it a plain function")
    return numba.typeof(kinds.sample(kind))


def _members(code: Code, value: Value) -> list[str]:
    if value.family == "tuple":
        return [member for item in value.items for member in _members(code, item)]
    if value.family == "array":
        size = math.prod(arrays.shape_of(value), start=code.word(1))  # type: ignore[call-overload]
        return [f"i64 {word}" for word in (0, 0, size, value.kind.detail[0].itemsize, *value.words[1:])]
    if value.kind is kinds.NONE:
        return ["i64 0"]
    bits = 8 * np.asarray(kinds.sample(value.kind)).itemsize
    if kinds.is_float(value.kind):
        return [f"double {code.typed('d', value.word)}" if bits == 64 else f"float {code.typed('f', value.word)}"]
    return [f"i{bits} {value.word if bits == 64 else code.compute(f'trunc i64 {value.word} to i{bits}')}"]
