"""Finds the borders between records that are a fixed number of lines each."""

from __future__ import annotations

from hws.io.files.opening import Source, as_input_error

_BLOCK_BYTES = 1 << 20


def end_of_groups(size: int, data: bytearray) -> int:
    """How much of some text, which begins with a group of `size` lines, is whole groups."""
    end = len(data)
    for _ in range(data.count(b"\n") % size + 1):
        end = data.rfind(b"\n", 0, end)
    return end + 1


def cuts_between_groups(size: int, source: Source, line_starts: list[int]) -> list[int]:
    """Moves each start of a line on to the start of a group. Only counting from the file's start can tell."""
    cuts, lines = [], 0
    with source.open() as file, as_input_error(source):
        for start in line_starts:
            while file.tell() < start and (data := file.read(min(_BLOCK_BYTES, start - file.tell()))):
                lines += data.count(b"\n")
            while lines % size and (data := file.readline(_BLOCK_BYTES)):
                lines += data.endswith(b"\n")
            cuts.append(file.tell())
    return cuts
