"""The words of compiled code, as Python values again."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from hws.translator import kinds, routines
from hws.translator.kinds import MISSING, Kind, parts_of
from hws.translator.memory import Memory, address_of, gather, read_headers

_SEPARATOR = np.zeros(1, np.uint8)
_ENTRIES_AT_ONCE = 1 << 16


def numbers_of(kind: Kind, words: np.ndarray) -> np.ndarray:
    numbers = words.view(np.float64) if kinds.is_float(kind) else words
    return numbers.astype(bool if kind is kinds.BOOL else kind.detail or numbers.dtype, copy=False)


class Decoder:
    """A container that came from Python is brought up to date in place, so whatever refers to it still does."""

    def __init__(self, memory: Memory, *, keeps_identity: bool = False) -> None:
        self.memory = memory
        #: By its identity, each row so far, if one that is held in two places is to be one dict.
        self._rows: dict[int, Any] | None = {} if keeps_identity else None
        #: By the address of its header.
        self._containers: dict[int, Any] = {}

    def value(self, kind: Kind, words: Sequence[int]) -> Any:
        """One value. For numbers and text this is much quicker than a column of one."""
        if kind is kinds.INT:
            return words[0]
        if kind is kinds.FLOAT and not math.isnan(number := struct.unpack("d", struct.pack("q", words[0]))[0]):
            return number
        if kind.family in kinds.TEXTS:
            data = ctypes.string_at(words[0], words[1])
            return data if kind is kinds.BYTES else data.decode("utf-8", "surrogatepass")
        return self.values(kind, np.array(words, np.int64).reshape(len(words), 1))[0]

    def values(self, kind: Kind, words: np.ndarray) -> list[Any]:
        family, count = kind.family, words.shape[1]
        if not count:
            return []
        if family in ("none", "unbound", "static"):
            return [MISSING if family == "unbound" else kind.detail] * count
        if family in kinds.NUMBERS:
            numbers = numbers_of(kind, words[0])
            listed = list(numbers) if family == "numpy" else numbers.tolist()
            for at in np.flatnonzero(np.isnan(numbers) & (words[1] != 0)).tolist() if kinds.is_float(kind) else ():
                listed[at] = self.memory.nans.object_for(int(words[1, at]), listed[at])
            return listed
        if kind.is_time:
            return [kind.zero + duration for duration in words[0].astype("m8[us]").tolist()]
        if kind is kinds.DECIMAL:
            return list(map(kinds.unpack_decimal, words[0].tolist()))
        if family in kinds.TEXTS:
            return _texts(kind, words)
        if family in ("tuple", "row"):
            fields = [self.values(*part) for part in parts_of(kind, words)]
            rows = zip(*fields, strict=True) if fields else [()] * count
            if family == "row":
                return self._identified(words[0], _maker_of_dicts(kind.detail)(rows))
            return list(rows if kind.detail is tuple else map(functools.partial(kinds.make_tuple, kind.detail), rows))
        if family == "union":
            found = [None] * count
            for alternative, inner in parts_of(kind, words):
                where = np.flatnonzero(words[0] == alternative.tag)
                for position, value in zip(where.tolist(), self.values(alternative, inner[:, where]), strict=True):
                    found[position] = value
            return found
        if family == "array":
            return list(map(_view, itertools.repeat(kind), self.memory.objects(words[0]), words[1:].T.tolist()))
        return self._held(kind, words[0]) if family in kinds.CONTAINERS else self.memory.objects(words[0])

    def _identified(self, identities: np.ndarray, rows: list[Any]) -> list[Any]:
        if self._rows is None:
            return rows
        old = identities[identities > 0]
        self._rows.update(zip(old.tolist(), self.memory.objects(old), strict=True))
        return list(map(self._rows.setdefault, identities.tolist(), rows))

    def _held(self, kind: Kind, addresses: np.ndarray) -> list[Any]:
        new = [address for address in dict.fromkeys(addresses.tolist()) if address not in self._containers]
        if new:
            self._update(kind, new)
        return [self._containers[address] for address in addresses.tolist()]

    def _update(self, kind: Kind, addresses: list[int]) -> None:
        contents, headers = kind.contents, read_headers(np.array(addresses)).T
        origins, counts = headers[routines.ORIGIN // 8], headers[routines.COUNT // 8]
        known = iter(self.memory.objects(origins[origins != 0]))
        arguments = [contents.factory] if contents.cls is defaultdict else []
        containers = [next(known) if origin else contents.cls(*arguments) for origin in origins.tolist()]
        self._containers.update(zip(addresses, containers, strict=True))
        if origins.all() and not kinds.is_changed(kind):
            return
        all_entries = itertools.chain.from_iterable(self._entries(kind, headers[routines.ENTRIES // 8], counts))
        sizes = counts if kind.family == "list" else headers[routines.LIVE // 8]
        for container, size in zip(containers, sizes.tolist(), strict=True):
            _replace(container, itertools.islice(all_entries, size))

    def _entries(self, kind: Kind, addresses: np.ndarray, counts: np.ndarray) -> Iterator[Iterable[Any]]:
        """Those of all these containers, a part at a time, so that a large one takes little besides its copy."""
        (key_kind, item_kind, size), ends = kind.contents.compiled, counts.cumsum()
        for first in range(0, int(ends[-1]), _ENTRIES_AT_ONCE):
            bounds = first, first + _ENTRIES_AT_ONCE
            some = slice(*np.searchsorted(ends, bounds) + np.array([0, 1]))
            start, stop = (np.clip(bound - ends[some] + counts[some], 0, counts[some]) for bound in bounds)
            entries = gather(addresses[some] + size * start, size * (stop - start))
            words = entries.view(np.int64).reshape(int((stop - start).sum()), size // 8).T
            if kind.family == "list":
                yield self.values(item_kind, words)
                continue
            words = words[1:, words[0] != 0]
            keys, items = self.values(key_kind, words[: len(key_kind.paths)]), words[len(key_kind.paths) :]
            yield keys if kind.family == "set" else zip(keys, self.values(item_kind, items), strict=True)


@functools.lru_cache(maxsize=256)
def _maker_of_dicts(names: tuple[str, ...]) -> Callable[[Iterable[Any]], list[Any]]:
    """A display makes a dict several times quicker than `dict(zip(...))`."""
    fields = [f"field{number}" for number in range(len(names))]
    display = ", ".join(f"{name!r}: {field}" for name, field in zip(names, fields, strict=True))
    return eval(f"lambda rows: [{{{display}}} for [{', '.join(fields)}] in rows]")


def _replace(container: Any, entries: Iterator[Any]) -> None:
    if isinstance(container, list):
        container[:] = entries
    elif isinstance(container, dict):
        container.clear()
        dict.update(container, entries)  # A Counter's own would count the pairs.
    else:
        # A set's order depends on its history, so what it still has stays where it is.
        members = list(entries)
        if gone := container.difference(members):
            container.difference_update(gone)
        if len(members) > len(container):
            container.update(members)


def _texts(kind: Kind, words: np.ndarray) -> list[Any]:
    """Splitting one long text is several times quicker than slicing it, if no text holds the separator."""
    addresses, sizes = np.full(2 * words.shape[1], address_of(_SEPARATOR)), np.ones(2 * words.shape[1], np.int64)
    addresses[::2], sizes[::2] = words[0], words[1]
    data = gather(addresses, sizes).tobytes()
    if data.count(0) == words.shape[1]:
        return (data.decode("utf-8", "surrogatepass").split("\0") if kind is kinds.STR else data.split(b"\0"))[:-1]
    bounds = itertools.pairwise([0, *(words[1] + 1).cumsum().tolist()])
    pieces = [data[start : end - 1] for start, end in bounds]
    return [piece.decode("utf-8", "surrogatepass") for piece in pieces] if kind is kinds.STR else pieces


def _view(kind: Kind, owner: np.ndarray, words: list[int]) -> np.ndarray:
    dtype, dimensions, is_writable = kind.detail
    address, shape, strides = words[0], tuple(words[1 : 1 + dimensions]), tuple(words[1 + dimensions :])
    if (address, shape, strides) == (address_of(owner), owner.shape, owner.strides):
        return owner
    interface = {"data": (address, not is_writable), "shape": shape, "strides": strides, "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}, owner=owner))
