"""Thrift's compact encoding, as far as it takes to change numbers in a Parquet footer and keep all else as it is."""

from __future__ import annotations

from collections.abc import Collection

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)

#: The way to a value from the outermost struct: the numbers of fields, and `EACH` for the items of a list.
Path = tuple[int, ...]
EACH = 0


def find(data: bytes, wanted: Collection[Path]) -> list[tuple[Path, int, int]]:
    """Where each wanted value of a struct starts and stops. A value comes after those inside it."""
    found = []

    def end_of(kind: int, start: int, path: Path) -> int:
        at = start
        if _I16 <= kind <= _I64:
            while data[at] >= 128:
                at += 1
            at += 1
        elif kind == _STRUCT:
            number = 0
            while head := data[at]:
                number, at = (number + (head >> 4), at + 1) if head >> 4 else _signed_at(data, at + 1)
                if head & 15 > _FALSE:  # The kind of a boolean field says all.
                    at = end_of(head & 15, at, (*path, number))
            at += 1
        elif kind == _BINARY:
            at = sum(_unsigned_at(data, at))
        elif kind in (_LIST, _SET):
            count, at = (data[at] >> 4, at + 1) if data[at] >> 4 < 15 else _unsigned_at(data, at + 1)
            for _ in range(count):
                at = end_of(data[start] & 15, at, (*path, EACH))
        elif kind == _MAP:
            raise ValueError("a Parquet footer has no maps")
        else:
            at += 8 if kind == _DOUBLE else 1
        if path in wanted:
            found.append((path, start, at))
        return at

    end_of(_STRUCT, 0, ())
    return found


def integer_at(data: bytes, at: int) -> int:
    return _signed_at(data, at)[0]


def integer(number: int) -> bytes:
    return _unsigned(number << 1 ^ number >> 63)


def list_of_structs(items: list[bytes]) -> bytes:
    head = bytes([min(len(items), 15) << 4 | _STRUCT])
    return b"".join([head, _unsigned(len(items)) if len(items) >= 15 else b"", *items])


def _unsigned_at(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it stops."""
    number = shift = 0
    while data[at] >= 128:
        number, shift, at = number | (data[at] - 128) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _signed_at(data: bytes, at: int) -> tuple[int, int]:
    number, stop = _unsigned_at(data, at)
    return number >> 1 ^ -(number & 1), stop


def _unsigned(number: int) -> bytes:
    out = bytearray()
    while number >= 128:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])
