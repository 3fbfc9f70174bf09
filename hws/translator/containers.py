"""Lists, dicts and sets whose contents are known only when the code runs. Dicts keep their order, as Python's do."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from hws.translator import collector, comparing, kinds, numbers, routines
from hws.translator.emitter import NOTHING, Emitter, Label, Value, flatten, tuple_value
from hws.translator.ir import Word
from hws.translator.kinds import Contents, Growing, Refusal
from hws.translator.routines import COUNT, ENTRIES, INDEX, LIVE, MASK
from hws.translator.text import Step

#: Every hash has this bit, since that of a deleted entry is 0.
_IN_USE = 1 << 31


def new(emit: Emitter, cls: type, factory: Any = None) -> Value:
    contents = emit.knowledge.made.setdefault((emit.site(), cls), Contents(cls, factory)).root()
    header = emit.code.call(routines.new_header, emit.heap("lasting" in contents.marks))
    return emit.take_in_hand(Value(kinds.container_of(contents), [header]))


def raise_error(cls: type, *arguments: Any) -> Callable[..., NoReturn]:
    def fail(*more: Any) -> NoReturn:
        raise cls(*arguments, *more)

    return fail


class Container:
    def __init__(self, emit: Emitter, value: Value) -> None:
        self.emit, self.code, self.value = emit, emit.code, value
        self.header = value.word

    @property
    def contents(self) -> Contents:
        return self.value.kind.contents

    @property
    def entry_size(self) -> int:
        return 8 * self.contents.entry_words(self.contents.layout)

    @property
    def heap(self) -> Word:
        self.emit.takings.append(self.contents)
        return self.emit.heap("lasting" in self.contents.marks)

    def field(self, offset: int) -> Word:
        return self.code.load(self.header + offset)

    def entry(self, number: Word) -> Word:
        return self.field(ENTRIES) + number * self.entry_size

    def _note_change(self) -> None:
        if self.contents.cls is frozenset:
            raise Refusal("a frozenset cannot be changed; use a set")
        self.contents.mark("changed")

    def _read(self, growing: Growing, address: Word) -> Value:
        if growing.kind is None:  # Nothing is ever put in, so this is never reached.
            self.emit.leave(self.emit.handler)
        return self.emit.note_read(self.emit.load(growing.kind, address))

    def _words(self, growing: Growing, value: Value) -> list[Word]:
        if value.kind.has("lazy"):
            raise Refusal("this can only be looped over; put it in list()")
        kinds.refuse_view(value.kind)
        self._note_change()
        if value.kind.has(*collector.POINTING):
            self.emit.takings.append(self.contents)
        self.emit.note_stored(value, kind := growing.widen(value.kind))
        return flatten(self.emit.keep(value) if "lasting" in self.contents.marks else value, kind, self.code)

    def clear(self) -> None:
        self._note_change()
        for offset in (COUNT, LIVE, INDEX):
            self.code.store(self.header + offset, 0)


class List(Container):
    def at(self, position: Word) -> Value:
        return self._read(self.contents.items, self.entry(position))

    def _position(self, index: Value, problem: str) -> Word:
        word = numbers.as_index(self.emit, index, operator.getitem, self.value)
        position, is_inside = numbers.position_in(self.field(COUNT), word)
        self.emit.check(is_inside, raise_error(IndexError, f"{problem} index out of range"))
        return position

    def get_item(self, index: Value) -> Value:
        return self.at(self._position(index, "list"))

    def set_item(self, index: Value, item: Value) -> None:
        words = self._words(self.contents.items, item)
        self.code.store_all(self.entry(self._position(index, "list assignment")), words)

    def append(self, item: Value) -> None:
        words = self._words(self.contents.items, item)
        self.code.store_all(self.code.call(routines.append, self.header, self.heap, self.entry_size), words)

    def pop(self, index: Value | None = None) -> Value:
        self.emit.check(self.field(COUNT) > 0, raise_error(IndexError, "pop from empty list"))
        return self._remove(self._position(index or self.emit.constant(-1), "pop"))

    def delete_item(self, index: Value) -> None:
        self._remove(self._position(index, "list assignment"))

    def delete_slice(self, bounds: Value) -> None:
        start, count, step = numbers.slice_words(self.emit, self.field(COUNT), bounds)
        if step.known != 1:
            raise Refusal("deleting a slice with a step does not compile; make a new list of the items that stay")
        self._close_up(start, count)

    def _remove(self, position: Word) -> Value:
        found = self.at(position)
        self._close_up(position, self.code.word(1))
        return found

    def _close_up(self, start: Word, removed: Word) -> None:
        self._note_change()
        count = self.field(COUNT) - removed
        self.code.call_c("memmove", self.entry(start), self.entry(start + removed), (count - start) * self.entry_size)
        self.code.store(self.header + COUNT, count)

    def steps(self) -> Step:
        position = self.code.cell(0)

        def step(done: Label) -> Value:
            self.emit.require((at := position.get()) < self.field(COUNT), done)
            position.set(at + 1)
            return self.at(at)

        return step


class Table(Container):
    """A dict or a set. Its entries lie in the order of their insertion, and an index of open addressing finds them."""

    def _key_at(self, entry: Word) -> Value:
        return self._read(self.contents.keys, entry + 8)

    def _item_address(self, entry: Word) -> Word:
        return entry + 8 * (1 + len(self.contents.layout[0].paths))

    def _item_at(self, entry: Word) -> Value:
        return self._read(self.contents.items, self._item_address(entry))

    def _hash(self, key: Value) -> Word:
        return comparing.hash_of(self.emit, key) | _IN_USE

    def _build_index(self) -> None:
        """A table from Python has no hashes yet."""
        emit, done, number = self.emit, self.emit.label(), self.code.cell(0)
        with emit.loop("index"):
            emit.require((at := number.get()) < self.field(COUNT), done)
            self.code.store(entry := self.entry(at), self._hash(self._key_at(entry)))
            number.set(at + 1)
        emit.arrive(done)
        self.code.call(routines.rebuild, self.header, self.heap, self.entry_size)

    def search(
        self, key: Value, found: Callable[[Word], Value | None], absent: Callable[[Word], Value | None]
    ) -> Value:
        """Writes `found(entry)` and `absent(hash)`, each in its branch."""
        emit, code, hashed = self.emit, self.code, self._hash(key)
        emit.choose(self.field(INDEX).ne(0), lambda: None, self._build_index, is_likely=True)
        index, mask, slot, entry = self.field(INDEX), self.field(MASK), code.cell(hashed), code.cell(0)
        is_found, is_absent = emit.label(), emit.label()
        with emit.loop("search") as again:
            slot.set((at := slot.get() & mask) + 1)
            emit.require((held := code.load(index + at * 8)).ne(0), is_absent)
            emit.require((held ^ hashed).below(routines.ENTRY_NUMBER + 1), again)
            entry.set(address := self.entry((held & routines.ENTRY_NUMBER) - 1))
            emit.require(code.load(address).eq(hashed), again, is_likely=True)
            emit.require(comparing.is_same_item(emit, self._key_at(address), key), again, is_likely=True)
            emit.leave(is_found)
        return emit.meet((is_found, lambda: found(entry.get())), (is_absent, lambda: absent(hashed)))

    def _insert(self, hashed: Word, key: Value, item: Value) -> Value:
        words = self._words(self.contents.keys, key) + self._words(self.contents.items, item)
        self.code.store_all(
            self.code.call(routines.add_entry, self.header, self.heap, self.entry_size, hashed) + 8, words
        )
        return replace(item, is_fresh=False)

    def contains(self, key: Value) -> Value:
        return self.search(key, lambda _: self.emit.boolean(1), lambda _: self.emit.boolean(0))

    def get(self, key: Value, default: Value = NOTHING, /) -> Value:
        return self.search(key, self._item_at, lambda _: default)

    def setdefault(self, key: Value, default: Value = NOTHING, /) -> Value:
        return self.search(key, self._item_at, lambda hashed: self._insert(hashed, key, default))

    def get_item(self, key: Value) -> Value:
        def absent(hashed: Word) -> Value:
            if self.contents.cls is defaultdict:
                return self._insert(hashed, key, literal(self.emit, self.contents.factory()))
            return self.emit.constant(0) if self.contents.cls is Counter else self._missing(key)

        return self.search(key, self._item_at, absent)

    def _missing(self, key: Value) -> NoReturn:
        self.emit.fail(raise_error(KeyError), [key])

    def set_item(self, key: Value, item: Value) -> None:
        def overwrite(entry: Word) -> None:
            self.code.store_all(self._item_address(entry), self._words(self.contents.items, item))

        self.search(key, overwrite, lambda hashed: self._insert(hashed, key, item) and None)

    def add(self, key: Value, /) -> None:
        self.setdefault(key)

    def _delete(self, entry: Word) -> Value:
        self._note_change()
        self.code.store(entry, 0)
        self.code.store(self.header + LIVE, self.field(LIVE) - 1)
        return self._item_at(entry)

    def pop(self, key: Value, default: Value | None = None, /) -> Value:
        return self.search(key, self._delete, lambda _: default or self._missing(key))

    def remove(self, key: Value, /) -> None:
        self.pop(key)

    def discard(self, key: Value, /) -> None:
        self.pop(key, NOTHING)

    def delete_item(self, key: Value) -> None:
        self.pop(key, NOTHING if self.contents.cls is Counter else None)

    def steps(self, view: str = "keys") -> Step:
        if self.value.family == "set":
            raise Refusal("the order of a set is an accident of Python; keep a dict or a list to loop over")
        number, size = self.code.cell(0), self.field(LIVE)

        def step(done: Label) -> Value:
            changed = raise_error(RuntimeError, "dictionary changed size during iteration")
            self.emit.check(self.field(LIVE).eq(size), changed)
            at = self.code.call(routines.next_entry, self.header, number.get(), self.entry_size)
            self.emit.require(at < self.field(COUNT), done)
            number.set(at + 1)
            key, item = self._key_at(self.entry(at)), self._item_at(self.entry(at))
            return {"keys": key, "values": item, "items": tuple_value([key, item])}[view]

        return step


def wrap(emit: Emitter, value: Value) -> List | Table:
    return List(emit, value) if value.family == "list" else Table(emit, value)


def list_of(emit: Emitter, items: Sequence[Value]) -> Value:
    made = List(emit, new(emit, list))
    for item in items:
        made.append(item)
    return made.value


def literal(emit: Emitter, value: Any) -> Value:
    """A new copy of what a defaultdict's factory makes."""
    if type(value) is list:
        return list_of(emit, [literal(emit, item) for item in value])
    if type(value) not in (set, dict):
        return emit.constant(value)
    made = Table(emit, new(emit, type(value)))
    for key in value:
        made.set_item(emit.constant(key), literal(emit, value[key]) if type(value) is dict else NOTHING)
    return made.value
