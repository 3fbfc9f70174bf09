"""Calls of a `@kernel`, or of any function of numba's, from compiled code. They keep numba's meaning."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import ir

from hws.translator import kinds, numbers
from hws.translator.emitter import Emitter, Value, tuple_value
from hws.translator.ir import Word
from hws.translator.kinds import Kind, Refusal

_RETURNED_NONE = -2


def is_kernel(function: Any) -> bool:
    return type(function).__module__.startswith(("numba.", "hws.")) and hasattr(function, "py_func")


def call_kernel(emit: Emitter, kernel: Any, *values: Value) -> Value:
    from numba import types
    from numba.core.errors import NumbaError

    values = tuple(emit.integer(numbers.as_index(emit, it)) if it.kind is kinds.UNSIGNED else it for it in values)
    if any(value.kind is kinds.NONE for value in values) and not _compiles(kernel, values):
        emit.fail(kernel, values)
    try:
        entry = _compile(kernel, values)
    except NumbaError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and "pipeline" not in line]
        listed = ", ".join(str(value.kind) for value in values)
        raise Refusal(
            f"numba cannot compile the kernel for ({listed}): {lines[0]}; try it alone on such values"
        ) from None
    returned: Any = entry.signature.return_type
    is_tuple = isinstance(returned, types.BaseTuple)
    parts = list(returned) if is_tuple else [] if returned == types.none else [returned]
    if not all(isinstance(it, types.Number | types.Boolean) and np.dtype(it.name) in kinds.NUMPY for it in parts):
        raise Refusal(
            f"the kernel gives {returned}; have it give numbers or nothing, and fill an array that it is passed"
        )

    # numba's convention: the address of the result, that of an exception, and then the arguments' members.
    code, result = emit.code, emit.code.buffer([], len(parts) + 1)
    typed = [f"i64 {result}", f"i64 {code.buffer([0])}", *(member for it in values for member in _members(emit, it))]
    parameters = [member.split()[0] for member in typed]
    layout = np.dtype([(str(number), it.name) for number, it in enumerate(parts)], align=True)
    if (address := _address_of_code(kernel, entry, parameters)) is None:
        plain = [{"f": kinds.FLOAT, "b": kinds.BOOL}.get(np.dtype(it.name).kind, kinds.INT) for it in parts]
        return emit.ask(kernel, values, kinds.tuple_of(plain) if is_tuple else plain[0] if plain else None)
    callee = code.compute(f"inttoptr i64 {emit.address(address)} to i32 ({', '.join(parameters)})*")
    status = code.untyped("i", code.compute(f"call i32 {callee}({', '.join(typed)})"))
    emit.check(status.eq(0) | status.eq(_RETURNED_NONE), lambda *given: kernel(*map(_copied, given)), values)
    items = [_result(emit, result + layout.fields[name][1], layout[name]) for name in layout.names or ()]  # type: ignore[index]
    return tuple_value(items) if is_tuple else items[0] if items else emit.constant(None)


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


def _compile(kernel: Any, values: tuple[Value, ...]) -> Any:
    signature = tuple(_numba_type(value.kind) for value in values)
    try:
        kernel.compile(signature)
    except RuntimeError as error:
        if "compilation disabled" not in str(error):
            raise
        raise Refusal("a kernel with listed signatures cannot be called from here; leave them out") from None
    return kernel.overloads[signature]


def _compiles(kernel: Any, values: tuple[Value, ...]) -> bool:
    from numba.core.errors import NumbaError

    try:
        _compile(kernel, values)
    except NumbaError:
        return False
    return True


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


def _members(emit: Emitter, value: Value) -> list[str]:
    code = emit.code
    if value.family == "tuple":
        return [member for item in value.items for member in _members(emit, item)]
    if value.family == "array":
        size: Word | int = 1
        for length in value.words[2 : 2 + value.kind.detail[1]]:
            size = length * size
        return [f"i64 {word}" for word in (0, 0, size, value.kind.detail[0].itemsize, *value.words[1:])]
    if value.kind is kinds.NONE:
        return ["i64 0"]
    dtype = np.asarray(kinds.sample(value.kind)).dtype
    if dtype.kind == "f":
        return [
            f"double {code.typed('d', value.word)}" if dtype.itemsize == 8 else f"float {code.typed('f', value.word)}"
        ]
    bits = 8 * dtype.itemsize
    return [f"i{bits} {value.word if bits == 64 else code.compute(f'trunc i64 {value.word} to i{bits}')}"]


def _result(emit: Emitter, address: Word, dtype: np.dtype) -> Value:
    """Python gets Python's own numbers from a kernel."""
    value = Value(kinds.NUMPY[dtype], [numbers.load_item(emit.code, address, dtype)])
    return numbers.to_int(emit, int, value) if dtype.kind in "iu" else numbers.to_python(value)
