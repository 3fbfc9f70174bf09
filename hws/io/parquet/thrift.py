"""Thrift's compact encoding, as far as it takes to change numbers in a Parquet footer and keep all else as it is."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


@dataclass
class Value:
    kind: int
    #: An int, bytes, a `Struct` or a list of values. A boolean field has none, since its kind says all.
    content: Any
    #: Of a list, which may be empty.
    item_kind: int = 0


#: The fields, by their numbers.
Struct = dict[int, Value]


def load(data: bytes) -> Struct:
    return _read_struct(io.BytesIO(data))


def dump(fields: Struct) -> bytes:
    out, last = bytearray(), 0
    for number, value in fields.items():
        if 0 < number - last < 16:
            out.append((number - last) << 4 | value.kind)
        else:
            out += bytes([value.kind]) + _signed(number)
        if value.kind not in (_TRUE, _FALSE):
            out += _encoded(value)
        last = number
    return bytes(out) + b"\0"


def packed(fields: Struct) -> Value:
    """A struct as an item for a list, in the least memory."""
    return from_dump(dump(fields))


def from_dump(data: bytes) -> Value:
    return Value(_STRUCT, data)


def _read_struct(file: io.BytesIO) -> Struct:
    fields, number = {}, 0
    while head := file.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else _read_signed(file)
        fields[number] = Value(kind, None) if kind in (_TRUE, _FALSE) else _read_value(file, kind)
    return fields


def _read_value(file: io.BytesIO, kind: int) -> Value:
    if kind in (_I16, _I32, _I64):
        return Value(kind, _read_signed(file))
    if kind == _STRUCT:
        return Value(kind, _read_struct(file))
    if kind == _BINARY:
        return Value(kind, file.read(_read_unsigned(file)))
    if kind in (_LIST, _SET):
        count, item_kind = divmod(file.read(1)[0], 16)
        count = _read_unsigned(file) if count == 15 else count
        return Value(kind, [_read_value(file, item_kind) for _ in range(count)], item_kind)
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return Value(kind, file.read(8 if kind == _DOUBLE else 1))
    raise ValueError(f"a Parquet footer has no values of Thrift's type {kind}")


def _read_unsigned(file: io.BytesIO) -> int:
    number = shift = 0
    while (byte := file.read(1)[0]) >= 128:
        number |= (byte - 128) << shift
        shift += 7
    return number | byte << shift


def _read_signed(file: io.BytesIO) -> int:
    number = _read_unsigned(file)
    return number >> 1 ^ -(number & 1)


def _encoded(value: Value) -> bytes:
    content = value.content
    if isinstance(content, int):
        return _signed(content)
    if isinstance(content, dict):
        return dump(content)
    if isinstance(content, list):
        kind, count = value.item_kind, len(content)
        head = bytes([count << 4 | kind]) if count < 15 else bytes([15 << 4 | kind]) + _unsigned(count)
        return head + b"".join(map(_encoded, content))
    return _unsigned(len(content)) + content if value.kind == _BINARY else content


def _unsigned(number: int) -> bytes:
    out = bytearray()
    while number >= 128:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def _signed(number: int) -> bytes:
    return _unsigned(number << 1 ^ number >> 63)
