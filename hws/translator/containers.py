"""Lists, dicts and sets whose contents are known only when the code runs. Dicts keep their order, as Python's do."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from hws.translator import comparing, kinds, numbers, routines
from hws.translator.emitter import NOTHING, Emitter, Function, Label, Step, Value, tuple_value
from hws.translator.ir import Word
from hws.translator.kinds import Contents, Growing, Refusal
from hws.translator.routines import COUNT, ENTRIES, INDEX, LIVE, MASK

#: Every hash has this bit, since that of a deleted entry is 0.
_IN_USE = 1 << 31


def new(emit: Emitter, cls: type, entries: Iterable[Sequence[Value]] = (), factory: Any = None) -> Value:
    """Each entry is an item, or a key and an item."""
    contents = emit.knowledge.made.setdefault((emit.site(), cls), Contents(cls, factory)).root()
    header = emit.code.call(routines.new_header, emit.heap("lasting" in contents.marks))
    made = emit.take_in_hand(Value(kinds.container_of(contents), [header]))
    for entry in entries:
        wrap(emit, made).put(*entry)
    return made


def wrap(emit: Emitter, value: Value) -> List | Table:
    return List(emit, value) if value.family == "list" else Table(emit, value)


def _literal(emit: Emitter, value: Any) -> Value:
    """A new copy of what a defaultdict's factory makes."""
    if type(value) not in (list, set, dict):
        return emit.constant(value)
    entries = value.items() if type(value) is dict else zip(value)
    return new(emit, type(value), [[_literal(emit, part) for part in entry] for entry in entries])


class Container:
    def __init__(self, emit: Emitter, value: Value) -> None:
        self.emit, self.code, self.value, self.header = emit, emit.code, value, value.word

    @property
    def contents(self) -> Contents:
        return self.value.kind.contents

    def field(self, offset: int) -> Word:
        return self.code.load(self.header + offset)

    def entry(self, number: Word) -> Word:
        return self.field(ENTRIES) + number * self.contents.entry_size

    def _grow(self, routine: Function, *arguments: Word) -> Word:
        self.emit.takings.append(self.contents)
        heap = self.emit.heap("lasting" in self.contents.marks)
        return self.code.call(routine, self.header, heap, self.contents.entry_size, *arguments)

    def _note_change(self) -> None:
        if self.contents.cls is frozenset:
            raise Refusal("a frozenset cannot be changed; use a set")
        self.contents.mark("changed")

    def _read(self, growing: Growing, address: Word) -> Value:
        if growing.kind is None:  # Nothing is ever put in, so this is never reached.
            self.emit.leave(self.emit.handlers[-1])
        return self.emit.take_in_hand(self.emit.load(growing.kind, address))

    def _words(self, growing: Growing, value: Value) -> list[Word]:
        self._note_change()
        if value.kind.has(*kinds.POINTING):
            self.emit.takings.append(self.contents)
        return self.emit.store(value, growing, "lasting" in self.contents.marks)

    def clear(self) -> None:
        self._note_change()
        for offset in (COUNT, LIVE, INDEX):
            self.code.store(self.header + offset, 0)


class List(Container):
    def at(self, position: Word) -> Value:
        return self._read(self.contents.items, self.entry(position))

    def _position(self, index: Value, what: str) -> Word:
        word = numbers.as_index(self.emit, index, operator.getitem, self.value)
        return numbers.position_in(self.emit, self.field(COUNT), word, IndexError(f"{what} index out of range"))

    def get_item(self, index: Value) -> Value:
        return self.at(self._position(index, "list"))

    def set_item(self, index: Value, item: Value) -> None:
        words = self._words(self.contents.items, item)
        self.code.store_all(self.entry(self._position(index, "list assignment")), words)

    def append(self, item: Value) -> None:
        words = self._words(self.contents.items, item)
        self.code.store_all(self._grow(routines.append), words)

    put = append

    def pop(self, index: Value | None = None) -> Value:
        self.emit.check(self.field(COUNT) > 0, IndexError("pop from empty list"))
        found = self.at(position := self._position(index or self.emit.constant(-1), "pop"))
        self._close_up(position, self.code.word(1))
        return found

    def delete_item(self, index: Value) -> None:
        if index.kind.detail is not slice:
            self._close_up(self._position(index, "list assignment"), self.code.word(1))
            return
        start, count, step = numbers.slice_words(self.emit, self.field(COUNT), index)
        if step.known != 1:
            raise Refusal("deleting a slice with a step does not compile; make a new list of the items that stay")
        self._close_up(start, count)

    def _close_up(self, start: Word, removed: Word) -> None:
        self._note_change()
        self.code.store(self.header + COUNT, count := self.field(COUNT) - removed)
        size = (count - start) * self.contents.entry_size
        self.code.call_c("memmove", self.entry(start), self.entry(start + removed), size)

    def steps(self) -> Step:
        return self.emit.counting(lambda: self.field(COUNT), self.at)


class Table(Container):
    """A dict or a set. Its entries lie in the order of their insertion, and an index of open addressing finds them."""

    def _key_at(self, entry: Word) -> Value:
        return self._read(self.contents.keys, entry + 8)

    def _item_address(self, entry: Word) -> Word:
        return entry + 8 * (1 + len(self.contents.layout[0].paths))

    def _item_at(self, entry: Word) -> Value:
        return self._read(self.contents.items, self._item_address(entry))

    def _build_index(self) -> None:
        """A table from Python has no hashes yet."""

        def put_hash(number: Value) -> None:
            entry = self.entry(number.word)
            self.code.store(entry, comparing.hash_of(self.emit, self._key_at(entry)) | _IN_USE)

        self.emit.for_each(self.emit.counting(self.field(COUNT)), put_hash, "index")
        self._grow(routines.rebuild)

    def _search(self, key: Value, found: Function, absent: Function) -> Value:
        """Writes `found(entry)` and `absent(hash)`, each in its branch."""
        emit, code, hashed = self.emit, self.code, comparing.hash_of(self.emit, key) | _IN_USE
        emit.unless(self.field(INDEX).ne(0), self._build_index)
        index, mask, slot = self.field(INDEX), self.field(MASK), code.cell(hashed)
        with emit.block() as end:
            with emit.block() as is_absent:
                with emit.loop("search") as (again, is_found):
                    slot.set((at := slot.get() & mask) + 1)
                    emit.require((held := code.load(index + at * 8)).ne(0), is_absent)
                    emit.require((held ^ hashed).below(routines.ENTRY_NUMBER + 1), again)
                    entry = self.entry((held & routines.ENTRY_NUMBER) - 1)
                    emit.require(code.load(entry).eq(hashed), again, is_likely=True)
                    emit.require(comparing.is_same_item(emit, self._key_at(entry), key), again, is_likely=True)
                    emit.leave(is_found)
                emit.leave(end, found(entry))
            emit.leave(end, absent(hashed))
        return end.value

    def _insert(self, hashed: Word, key: Value, item: Value) -> Value:
        words = self._words(self.contents.keys, key) + self._words(self.contents.items, item)
        self.code.store_all(self._grow(routines.add_entry, hashed) + 8, words)
        return item.shared()

    def contains(self, key: Value) -> Value:
        return self._search(key, lambda _: self.emit.boolean(1), lambda _: self.emit.boolean(0))

    def get(self, key: Value, default: Value = NOTHING, /) -> Value:
        return self._search(key, self._item_at, lambda _: default)

    def setdefault(self, key: Value, default: Value = NOTHING, /) -> Value:
        return self._search(key, self._item_at, lambda hashed: self._insert(hashed, key, default))

    def get_item(self, key: Value) -> Value:
        def absent(hashed: Word) -> Value:
            if self.contents.cls is defaultdict:
                return self._insert(hashed, key, _literal(self.emit, self.contents.factory()))
            return self.emit.constant(0) if self.contents.cls is Counter else self.emit.fail(KeyError(), [key])

        return self._search(key, self._item_at, absent)

    def set_item(self, key: Value, item: Value = NOTHING, /) -> None:
        def overwrite(entry: Word) -> None:
            self.code.store_all(self._item_address(entry), self._words(self.contents.items, item))

        self._search(key, overwrite, lambda hashed: self._insert(hashed, key, item) and None)

    add = put = set_item

    def pop(self, key: Value, default: Value | None = None, /) -> Value:
        def delete(entry: Word) -> Value:
            self._note_change()
            self.code.store(entry, 0)
            self.code.store(self.header + LIVE, self.field(LIVE) - 1)
            return self._item_at(entry)

        return self._search(key, delete, lambda _: default or self.emit.fail(KeyError(), [key]))

    def discard(self, key: Value, /) -> None:
        self.pop(key, NOTHING)

    def delete_item(self, key: Value, /) -> None:
        self.pop(key, NOTHING if self.contents.cls is Counter else None)

    remove = delete_item

    def steps(self, view: str = "keys") -> Step:
        if self.value.family == "set":
            raise Refusal("the order of a set is an accident of Python; keep a dict or a list to loop over")
        number, size, count = self.code.cell(0), self.field(LIVE), self.field(COUNT)

        def step(done: Label) -> Value:
            self.emit.check(self.field(LIVE).eq(size), RuntimeError("dictionary changed size during iteration"))
            self.emit.check(self.field(COUNT).eq(count), Refusal("this loop changes its dict's keys; put it in list()"))
            at = self.code.call(routines.next_entry, self.header, number.get(), self.contents.entry_size)
            self.emit.require(at < self.field(COUNT), done)
            number.set(at + 1)
            key, item = self._key_at(self.entry(at)), self._item_at(self.entry(at))
            return {"keys": key, "values": item, "items": tuple_value([key, item])}[view]

        return step
