"""Watches a column whose sample had no value, or only marks for none, in case numbers come later."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa

from hws.errors import InputError
from hws.io.csv import strays
from hws.io.csv.chunks import CsvChunk
from hws.io.csv.sample import Sample, Typing, stray_error


class UndecidedColumn(NamedTuple):
    """A column that is text only for want of a number in the sample."""

    typing: Typing
    #: Its different values in the sample, and where the first of them is.
    words: list[str]
    place: str


def stays_undecided(name: str, known: UndecidedColumn, chunk: CsvChunk) -> bool:
    """Whether the chunk too leaves the column's type undecided. Numbers or dates in it are an error."""
    sample = Sample({name: chunk.texts[name].unique()}, chunk.place, known.typing)
    values = sample.values(name)
    if len(values) <= len(known.words) and set(values.to_pylist()) <= set(known.words):
        return True
    text, commas, _ = known.typing
    sample = Sample({name: chunk.texts[name]}, chunk.place, known.typing)
    if known.words:
        values = pa.concat_arrays([pa.array(known.words), sample.values(name)])
        if stray := strays.find_stray(values, text, commas):
            raise stray_error(known.place, name, stray)
    elif (kind := sample.conversion(name).type) != pa.string():
        raise InputError(
            f'{sample.place_of(name, values[0])}: column "{name}" has no value at the start of the input, and '
            f'{values[0].as_py()!r:.80} here; name its type, as in types = {{ "{name}" = "{kind}" }}'
        )
    else:
        sample.refuse_stray(name)
    return strays.may_be_strays(values)
