"""Operations on str and bytes. A text is a view of UTF-8 that lies elsewhere, so most of them copy nothing.

Indexes count characters. In a text that is known to be ASCII those are its bytes, and in any other they are counted.
"""

from __future__ import annotations

import functools
import operator

from hws.translator import kinds, numbers, routines
from hws.translator.emitter import NOTHING, Emitter, Function, Label, Method, Step, Value, by_kind, tuple_value
from hws.translator.ir import Operand, Word
from hws.translator.kinds import BOOL, BYTES, FLOAT, INT, MISSING, NONE, STR, Kind

#: These are tests of every character, and false of an empty text.
_CLASSES = ("isdigit", "isalpha", "isalnum", "isspace", "isdecimal", "isnumeric")
#: These are left to Python's own C code. Each gives a text of the same class, unless another kind is listed.
_BUILT_IN: dict[str, Kind | None] = {
    **dict.fromkeys(("replace", "title", "capitalize", "casefold", "swapcase", "zfill", "expandtabs")),
    **dict.fromkeys(("ljust", "rjust", "center", "lower", "upper", "format", "translate")),
    **dict.fromkeys((*_CLASSES, "isupper", "islower", "istitle", "isidentifier", "isprintable"), BOOL),
    **dict.fromkeys(("startswith", "endswith"), BOOL),
    **dict.fromkeys(("find", "rfind", "index", "rindex", "count"), INT),
    "encode": BYTES,
    "decode": STR,
    "hex": STR,
}


def _is_ascii(emit: Emitter, text: Value) -> Word:
    is_known = text.words[2] if text.kind is STR else emit.code.word(0)
    return emit.pick(is_known, lambda: 1, lambda: emit.code.call(routines.is_ascii, *text.words[:2]))


def view(text: Value, offset: Operand, size: Operand) -> Value:
    return Value(text.kind, [text.word + offset, text.word.code.word(size), text.words[2]])


def _converted(emit: Emitter, text: Value, routine: Function, amount: Word, start: Operand = 0) -> Word:
    """Bytes as characters, or characters as bytes."""
    if text.kind is BYTES:
        return amount
    return emit.pick(text.words[2], lambda: amount, lambda: emit.code.call(routine, text.word + start, amount), True)


def length(emit: Emitter, text: Value) -> Word:
    if text.constant is not MISSING:
        return emit.code.word(len(text.constant))
    return _converted(emit, text, routines.count_characters, text.words[1])


def _character_at(emit: Emitter, text: Value, offset: Word) -> Value:
    code, address = emit.code, text.word + offset
    if text.kind is BYTES:
        return emit.integer(code.load(address, 8))
    return emit.choose(
        code.load(address, 8) < 0x80,
        lambda: Value(STR, [address, code.word(1), code.word(1)]),
        lambda: Value(STR, [address, code.call(routines.character_size, address), code.word(0)]),
        is_likely=True,
    )


def item(emit: Emitter, text: Value, index: Value) -> Value:
    word = numbers.as_index(emit, index, operator.getitem, text)
    position = numbers.position_in(emit, length(emit, text), word, operator.getitem, [text, index])
    return _character_at(emit, text, _converted(emit, text, routines.skip_characters, position))


def part(emit: Emitter, text: Value, bounds: Value) -> Value:
    start, count, step = numbers.slice_words(emit, length(emit, text), bounds)
    if step.known == 1:
        offset = _converted(emit, text, routines.skip_characters, start)
        return view(text, offset, _converted(emit, text, routines.skip_characters, count, offset))

    def of_bytes() -> Value:
        taken = emit.code.call(routines.take_every, emit.heap(), text.word + start, count, step)
        return Value(text.kind, [taken, count, text.words[2]])

    has_single_bytes = emit.code.word(1) if text.kind is BYTES else _is_ascii(emit, text)
    return emit.choose(has_single_bytes, of_bytes, lambda: emit.ask(operator.getitem, [text, bounds], STR), True)


def characters(emit: Emitter, text: Value) -> Step:
    offset = emit.code.cell(0)

    def step(done: Label) -> Value:
        emit.require((at := offset.get()) < text.words[1], done)
        found = _character_at(emit, text, at)
        offset.set(at + (1 if text.kind is BYTES else found.words[1]))
        return found

    return step


def are_equal(emit: Emitter, left: Value, right: Value) -> Word:
    size = (left if left.constant is not MISSING else right).words[1]
    same = functools.partial(emit.code.call, routines.same_text, left.word, right.word, size)
    return emit.pick(left.words[1].eq(right.words[1]), same, lambda: 0)


def concatenate(emit: Emitter, left: Value, right: Value) -> Value:
    if left.constant is not MISSING and right.constant is not MISSING:
        return emit.constant(left.constant + right.constant)
    address = emit.code.call(routines.concatenate, emit.heap(), *left.words[:2], *right.words[:2])
    return Value(left.kind, [address, left.words[1] + right.words[1], left.words[2] & right.words[2]])


def offset_of(emit: Emitter, text: Value, sought: Value) -> Word:
    """In bytes, or -1. A character is looked up in a table if the text is a constant, as in `"ACGT".find(base)`."""
    code, whole = emit.code, text.constant
    search = functools.partial(code.call, routines.find, *text.words[:2], *sought.words[:2])
    if whole is MISSING or len(whole) > 127 or not whole.isascii():
        return search()
    data = whole if text.kind is BYTES else whole.encode()
    table = code.data(bytes(data.find(byte) % 256 for byte in range(256)))
    return emit.pick(sought.words[1].eq(1), lambda: code.load(table + code.load(sought.word, 8), 8, True), search, True)


def contains(emit: Emitter, text: Value, sought: Value) -> Word:
    if text.kind is BYTES and kinds.is_integer(sought.kind):
        emit.check(sought.word.below(256), operator.contains, [text, sought])
        return emit.code.call_c("memchr", text.word, sought.word, text.words[1]).ne(0)
    if sought.kind is not text.kind:
        return emit.interpret(operator.contains, [text, sought], "`in`", BOOL).word
    return offset_of(emit, text, sought) >= 0


def code_point(emit: Emitter, text: Value) -> Value:
    if text.constant is not MISSING and len(text.constant) == 1:
        return emit.constant(ord(text.constant))
    emit.check(length(emit, text).eq(1), ord, [text])
    is_byte = text.kind is BYTES
    return emit.integer(emit.code.load(text.word, 8) if is_byte else emit.code.call(routines.code_point, text.word))


def parse(emit: Emitter, function: type, text: Value) -> Value:
    """`int` or `float`."""
    code, bare = emit.code, _strip(emit, "strip", Value(BYTES, text.words), NOTHING)
    is_usual, word = code.call(routines.parse_integer if function is int else routines.parse_float, *bare.words[:2])
    return emit.usually(is_usual, emit.number(INT if function is int else FLOAT, word), function, [text])


def of_integer(emit: Emitter, word: Word) -> Value:
    return Value(STR, [*emit.code.call(routines.integer_text, emit.heap(), word), emit.code.word(1)])


def pieces(emit: Emitter, text: Value, separator: Value, most: Word) -> Step:
    """What `split` gives."""
    code, size, is_bytes = emit.code, text.words[1], text.kind is BYTES
    offset, splits = code.cell(0), code.cell(0)

    def rest_from(start: Word) -> tuple[Value, Word]:
        splits.set((made := splits.get()) + 1)
        return view(text, start, size - start), code.word(1) if most.known == -1 else made.ne(most)

    def next_word(done: Label) -> Value:
        at = code.call(routines.start_of_word, text.word, offset.get(), size, is_bytes)
        emit.require(at < size, done)
        rest, may_split = rest_from(at)
        taken = may_split.pick(code.call(routines.end_of_word, text.word, at, size, is_bytes) - at, rest.words[1])
        offset.set(at + taken)
        return view(rest, 0, taken)

    def next_field(done: Label) -> Value:
        emit.require((at := offset.get()) <= size, done)
        rest, may_split = rest_from(at)
        found = offset_of(emit, rest, separator)
        taken = (may_split & (found >= 0)).pick(found, rest.words[1])
        offset.set(at + taken + separator.words[1])
        return view(rest, 0, taken)

    if separator.kind is NONE:
        return next_word
    if separator.kind is not text.kind:
        emit.unsupported(Method("split"), [text, separator], "split()")
    emit.check(separator.words[1] > 0, Method("split"), [text, separator])
    return next_field


def _strip(emit: Emitter, name: str, text: Value, characters: Value) -> Value:
    which = (0, -1) if characters.kind is NONE else characters.words[:2]
    if name != "rstrip":
        start = emit.code.call(routines.strip_start, *text.words[:2], *which, text.kind is BYTES)
        text = view(text, start, text.words[1] - start)
    if name != "lstrip":
        text = view(text, 0, emit.code.call(routines.strip_end, *text.words[:2], *which, text.kind is BYTES))
    return text


def _has_affix(emit: Emitter, text: Value, affix: Value, at_start: bool) -> Word:
    size = affix.words[1]
    edge = view(text, 0 if at_start else text.words[1] - size, size)
    return emit.pick(size <= text.words[1], lambda: are_equal(emit, edge, affix), lambda: 0)


def _search(emit: Emitter, name: str, text: Value, sought: Value, *bounds: Value) -> Value:
    """`find` and the methods that take the same bounds."""
    code, method, values = emit.code, Method(name), [text, sought, *bounds]
    within, first, is_usual = text, code.word(0), code.word(1)
    if bounds:
        limits = tuple_value([*bounds, NOTHING, NOTHING][:3], slice)
        within, first = part(emit, text, limits), numbers.slice_words(emit, length(emit, text), limits)[0]
    if bounds or name == "count":
        is_usual = sought.words[1] > 0  # An empty text has rules of its own.

    def usual() -> Value:
        if name in ("startswith", "endswith"):
            return emit.boolean(_has_affix(emit, within, sought, name == "startswith"))
        if name == "count":
            return emit.integer(code.call(routines.count_parts, *within.words[:2], *sought.words[:2]))
        if name.startswith("r"):
            offset = code.call(routines.find_last, *within.words[:2], *sought.words[:2])
        else:
            offset = offset_of(emit, within, sought)
        if name.endswith("index"):
            emit.check(offset >= 0, method, values)
        return emit.integer((offset < 0).pick(-1, first + _converted(emit, within, routines.count_characters, offset)))

    return emit.choose(is_usual, usual, lambda: emit.call(method, values, _BUILT_IN[name] or INT), is_likely=True)


def _partition(emit: Emitter, name: str, text: Value, separator: Value) -> Value:
    size = text.words[1]
    emit.check(separator.words[1] > 0, Method(name), [text, separator])
    routine = routines.find if name == "partition" else routines.find_last
    found = emit.code.call(routine, *text.words[:2], *separator.words[:2])
    start = (found >= 0).pick(found, size if name == "partition" else 0)
    end = (found >= 0).pick(found + separator.words[1], start)
    return tuple_value([view(text, 0, start), view(text, start, end - start), view(text, end, size - end)])


def _of_ascii(emit: Emitter, name: str, text: Value) -> Value:
    code = emit.code
    if name in ("lower", "upper"):
        first_letter = ord("A" if name == "lower" else "a")
        changed = code.call(routines.change_case, emit.heap(), *text.words[:2], first_letter)
        return Value(text.kind, [changed, text.words[1], code.word(1)])
    if name in ("encode", "decode"):
        return Value(BYTES if name == "encode" else STR, [*text.words[:2], code.word(1)])
    characters = [chr(byte) if text.kind is STR else bytes([byte]) for byte in range(128)]
    table = code.data(bytes(getattr(character, name)() for character in characters))
    return emit.boolean(code.call(routines.all_within, *text.words[:2], table))


@by_kind
def call_method(emit: Emitter, name: str, text: Value, *arguments: Value) -> Value:
    first, count = arguments[0] if arguments else NOTHING, len(arguments)
    if name in ("strip", "lstrip", "rstrip") and count < 2 and first.kind in (NONE, text.kind):
        return _strip(emit, name, text, first)
    if name in ("startswith", "endswith") and first.family == "tuple":
        return emit.any_of(first.items, lambda affix: call_method(emit, name, text, affix, *arguments[1:]).word)
    if first.kind is text.kind:
        if name in ("find", "rfind", "index", "rindex", "count", "startswith", "endswith") and count <= 3:
            return _search(emit, name, text, *arguments)
        if name in ("partition", "rpartition") and count == 1:
            return _partition(emit, name, text, first)
        if name in ("removeprefix", "removesuffix") and count == 1:
            removed = _has_affix(emit, text, first, name == "removeprefix").pick(first.words[1], 0)
            return view(text, removed if name == "removeprefix" else 0, text.words[1] - removed)
    if name == "isascii":
        return emit.boolean(_is_ascii(emit, text))
    if name not in _BUILT_IN:
        return emit.interpret_call(Method(name), [text, *arguments], {}, f"{name}()")
    method = getattr(kinds.class_of(text.kind), name)
    by_python = functools.partial(emit.call, method, [text, *arguments], _BUILT_IN[name] or text.kind)
    is_utf8 = name in ("encode", "decode") and count == 1 and first.constant in ("utf-8", "utf8", "ascii")
    if is_utf8 or (not count and name in ("lower", "upper", "encode", "decode", *_CLASSES)):
        return emit.choose(_is_ascii(emit, text), lambda: _of_ascii(emit, name, text), by_python, is_likely=True)
    return by_python()
