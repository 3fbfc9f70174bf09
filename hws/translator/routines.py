"""The routines that compiled filters call, on text, lists and hash tables. Python never runs them.

`machine` translates them from this source. Every value is a 64-bit word that wraps, `>>` is unsigned, and nothing
is checked. `machine.NAME(...)` is one of the instructions that it lists, or a function of C.
"""

from __future__ import annotations

from typing import Any

machine: Any = None

# The offsets in a heap's header. `GROW` is the function that gives it a new block, if it is passed minus its address.
TOP, END, GROW = 0, 8, 16
HEAP_WORDS = 3

# The offsets in the header of the objects that the interpreter has given: the list that takes the next one, its
# reference, the reference at which a new list is needed, the one from which on none outlives the record in hand, and
# the lists of all sources by number. A heap follows.
RESULT_LIST, NEXT_RESULT, END_OF_RESULTS, END_OF_KEPT, LISTS = 0, 8, 16, 24, 32
RESULTS_WORDS = 5
#: A reference to a Python object is the number of its source, and then its place there in this many bits.
ROW_BITS = 32
_ROW_MASK = 2**ROW_BITS - 1

# The offsets in a container's header. `ORIGIN` refers to the Python object that it stands for, or is 0. In a dict or a
# set, `COUNT` includes deleted entries, whose hash is 0, and `LIVE` does not. `INDEX` is 0 until it is first searched.
ENTRIES, COUNT, CAPACITY, ORIGIN, INDEX, MASK, LIVE = 0, 8, 16, 24, 32, 40, 48
HEADER_WORDS = 7

#: A slot of an index has the high half of a hash, and the number of its entry counted from 1.
ENTRY_NUMBER = 0xFFFFFFFF
_HIGH_BITS = 0x8080808080808080
_SEED, _MULTIPLIER = 0x2D358DCCAA6C78A5, 0x9E3779B97F4A7C15
#: Bit n is set if the character n is a space: to bytes, and to str.
_BYTE_SPACES, _TEXT_SPACES = 0x100003E00, 0x1F0003E00
_DAYS_FROM_MARCH_OF_YEAR_0, _DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 719_468, 146_097, 1461, 153


# Memory.


def allocate(heap: int, size: int) -> int:
    while machine.load(heap + TOP) + size > machine.load(heap + END):
        machine.store(heap + END, size)
        machine.call_back(machine.load(heap + GROW), -heap)
    top = machine.load(heap + TOP)
    machine.store(heap + TOP, top + size)
    return top


def allocate_words(heap: int, size: int) -> int:
    return (allocate(heap, size + 7) + 7) & -8


def copy(target: int, source: int, size: int) -> int:
    if size > 16:
        machine.memmove(target, source, size)
    elif size >= 8:
        machine.store(target, machine.load(source))
        machine.store(target + size - 8, machine.load(source + size - 8))
    elif size >= 4:
        machine.store32(target, machine.load32(source))
        machine.store32(target + size - 4, machine.load32(source + size - 4))
    elif size:
        machine.store8(target, machine.load8(source))
        machine.store8(target + (size >> 1), machine.load8(source + (size >> 1)))
        machine.store8(target + size - 1, machine.load8(source + size - 1))
    return target


def duplicate(heap: int, source: int, size: int) -> int:
    return copy(allocate(heap, size), source, size)


def gather(addresses: int, sizes: int, count: int, target: int) -> int:
    """Copies many pieces of memory, one after the other."""
    for number in range(count):
        size = machine.load(sizes + 8 * number)
        target = copy(target, machine.load(addresses + 8 * number), size) + size
    return 0


def scatter(addresses: int, sizes: int, count: int, source: int) -> int:
    """The reverse."""
    for number in range(count):
        size = machine.load(sizes + 8 * number)
        copy(machine.load(addresses + 8 * number), source, size)
        source += size
    return 0


def gather_column(addresses: int, sizes: int, count: int, target: int) -> int:
    """Writes Arrow's offsets of 32 bits, and then its data. Gives 1 if any byte could begin a lone surrogate."""
    data, size = target + 4 * (count + 1), 0
    for number in range(count):
        machine.store32(target + 4 * number, size)
        own = machine.load(sizes + 8 * number)
        copy(data + size, machine.load(addresses + 8 * number), own)
        size += own
    machine.store32(target + 4 * count, size)
    return machine.memchr(data, 0xED, size) != 0


# Characters.


def _short(text: int, size: int) -> int:
    """All the bytes of a text of up to eight, in one word, without reading past its end."""
    if size >= 4:
        return machine.load32(text) | machine.load32(text + size - 4) << 32
    if size:
        return machine.load8(text) | machine.load8(text + (size >> 1)) << 8 | machine.load8(text + size - 1) << 16
    return 0


def is_ascii(text: int, size: int) -> int:
    if size <= 8:
        return _short(text, size) & _HIGH_BITS == 0
    seen = machine.load(text + size - 8)
    for number in range(size >> 3):
        seen |= machine.load(text + 8 * number)
    return seen & _HIGH_BITS == 0


def character_size(text: int) -> int:
    first = machine.load8(text)
    if first < 0x80:
        return 1
    return 2 + (first >= 0xE0) + (first >= 0xF0)


def count_characters(text: int, size: int) -> int:
    count = 0
    for at in range(size):
        count += machine.load8(text + at) & 0xC0 != 0x80
    return count


def skip_characters(text: int, count: int) -> int:
    at = 0
    for _ in range(count):
        at += character_size(text + at)
    return at


def code_point(text: int) -> int:
    size = character_size(text)
    if size == 1:
        return machine.load8(text)
    point = machine.load8(text) & (0x7F >> size)
    for at in range(size - 1):
        point = point << 6 | machine.load8(text + at + 1) & 0x3F
    return point


def _previous(text: int, at: int, is_bytes: int) -> int:
    at -= 1
    while not is_bytes and machine.load8(text + at) & 0xC0 == 0x80:
        at -= 1
    return at


def _is_space(text: int, is_bytes: int) -> int:
    first = machine.load8(text)
    if first <= 32:
        return (_BYTE_SPACES if is_bytes else _TEXT_SPACES) >> first & 1
    return 0 if first < 0xC2 or is_bytes else _is_wide_space(code_point(text))


def _is_wide_space(point: int) -> int:
    if point < 0x2000:
        return (point == 0x85) | (point == 0xA0) | (point == 0x1680)
    return (point <= 0x200A) | (point | 1 == 0x2029) | (point == 0x202F) | (point == 0x205F) | (point == 0x3000)


# Searching and comparing.


def same_text(left: int, right: int, size: int) -> int:
    if size <= 8:
        return _short(left, size) == _short(right, size)
    if size <= 16:
        ends = machine.load(left + size - 8) == machine.load(right + size - 8)
        return ends & (machine.load(left) == machine.load(right))
    return machine.memcmp(left, right, size) == 0


def compare_text(left: int, left_size: int, right: int, right_size: int) -> int:
    """Negative, zero or positive. The bytes of UTF-8 are in the order of their code points."""
    return machine.memcmp(left, right, left_size if left_size < right_size else right_size) or left_size - right_size


def find(text: int, size: int, part: int, part_size: int) -> int:
    found = machine.memmem(text, size, part, part_size)
    return found - text if found else -(part_size > 0)


def find_last(text: int, size: int, part: int, part_size: int) -> int:
    at = size - part_size
    while at >= 0:
        if same_text(text + at, part, part_size):
            return at
        at -= 1
    return -1


def count_parts(text: int, size: int, part: int, part_size: int) -> int:
    count, at = 0, 0
    if part_size == 1:
        for at in range(size):
            count += machine.load8(text + at) == machine.load8(part)
        return count
    while True:
        found = find(text + at, size - at, part, part_size)
        if found < 0:
            return count
        count, at = count + 1, at + found + part_size


def _is_stripped(text: int, characters: int, characters_size: int, is_bytes: int) -> int:
    """A negative size stands for all spaces."""
    if characters_size < 0:
        return _is_space(text, is_bytes)
    return find(characters, characters_size, text, 1 if is_bytes else character_size(text)) >= 0


def strip_start(text: int, size: int, characters: int, characters_size: int, is_bytes: int) -> int:
    at = 0
    while at < size and _is_stripped(text + at, characters, characters_size, is_bytes):
        at += 1 if is_bytes else character_size(text + at)
    return at


def strip_end(text: int, size: int, characters: int, characters_size: int, is_bytes: int) -> int:
    while size and _is_stripped(text + _previous(text, size, is_bytes), characters, characters_size, is_bytes):
        size = _previous(text, size, is_bytes)
    return size


def _eight(text: int, at: int, size: int) -> int:
    """The bytes from `at` on, with 0 for those past the end. Something is left, and the text has eight or more."""
    start = at if at + 8 < size else size - 8
    return machine.load(text + start) >> 8 * (at - start)


def start_of_word(text: int, at: int, size: int, is_bytes: int) -> int:
    while at < size:
        if size >= 8:
            others = _eight(text, at, size) ^ 0x2020202020202020
            if not others:
                at += 8
                continue
            at += machine.trailing_zeros(others) >> 3
        if at == size or not _is_space(text + at, is_bytes):
            break
        at += 1 if is_bytes else character_size(text + at)
    return at


def end_of_word(text: int, at: int, size: int, is_bytes: int) -> int:
    while at < size:
        if size >= 8:
            # As far as the first byte that is below "!" or beyond ASCII.
            eight = _eight(text, at, size)
            doubtful = ((eight - 0x2121212121212121) | eight) & _HIGH_BITS
            if not doubtful:
                at += 8
                continue
            at += machine.trailing_zeros(doubtful) >> 3
        if at == size or _is_space(text + at, is_bytes):
            break
        at += 1
    return at


def all_within(text: int, size: int, table: int) -> int:
    """Whether `table` has a 1 for every byte."""
    found = size > 0
    for at in range(size):
        found &= machine.load8(table + machine.load8(text + at))
    return found


# New text.


def concatenate(heap: int, left: int, left_size: int, right: int, right_size: int) -> int:
    """What was made last grows where it is, so a loop of `+=` takes linear time."""
    top = machine.load(heap + TOP)
    if left + left_size == top and top + right_size <= machine.load(heap + END):
        duplicate(heap, right, right_size)
        return left
    joined = copy(allocate(heap, left_size + right_size), left, left_size)
    copy(joined + left_size, right, right_size)
    return joined


def change_case(heap: int, text: int, size: int, first_letter: int) -> int:
    changed = allocate(heap, size)
    for at in range(size):
        byte = machine.load8(text + at)
        machine.store8(changed + at, byte ^ ((byte >= first_letter) & (byte < first_letter + 26)) << 5)
    return changed


def take_every(heap: int, first: int, count: int, step: int) -> int:
    taken = allocate(heap, count)
    for at in range(count):
        machine.store8(taken + at, machine.load8(first + at * step))
    return taken


def integer_text(heap: int, number: int) -> tuple[int, int]:
    end = allocate(heap, 20) + 20
    at, rest = end, number if number < 0 else -number
    while rest or at == end:
        at -= 1
        machine.store8(at, 48 - rest % 10)
        rest //= 10
    if number < 0:
        at -= 1
        machine.store8(at, 45)
    return at, end - at


# Numbers. Each gives 0 first if the case is left to Python.


def _sign_size(text: int, size: int) -> int:
    return size > 0 and (machine.load8(text) == 45 or machine.load8(text) == 43)


def parse_integer(text: int, size: int) -> tuple[int, int]:
    start, number = _sign_size(text, size), 0
    if size == start or size - start > 18:
        return 0, 0
    for at in range(size - start):
        digit = machine.load8(text + start + at) - 48
        if digit < 0 or digit > 9:
            return 0, 0
        number = 10 * number + digit
    return 1, -number if machine.load8(text) == 45 else number


def parse_float(text: int, size: int) -> tuple[int, int]:
    """Up to 15 digits and their power of ten are exact, and so is one division."""
    at, number, digits, scale = _sign_size(text, size), 0, 0, 0
    while at < size and digits < 16:
        digit = machine.load8(text + at) - 48
        if digit >= 0 and digit <= 9:
            number, digits, scale = 10 * number + digit, digits + 1, 10 * scale
        elif digit == -2 and not scale:
            scale = 1
        else:
            break
        at += 1
    if at == size and digits and digits < 16:
        return 1, machine.divide(number, scale or 1) | (machine.load8(text) == 45) << 63
    return 0, 0


def power(base: int, exponent: int) -> tuple[int, int]:
    result = 1
    while exponent:
        if exponent & 1:
            if not machine.product_fits(result, base):
                return 0, 0
            result *= base
        exponent >>= 1
        if exponent and not machine.product_fits(base, base):
            return 0, 0
        base *= base
    return 1, result


def calendar(days: int) -> tuple[int, int, int]:
    """The year, month and day, so many days after 1969. Years are counted from March, so that a leap day is last."""
    days += _DAYS_FROM_MARCH_OF_YEAR_0
    centuries = (4 * days + 3) // _DAYS_IN_400_YEARS
    days -= centuries * _DAYS_IN_400_YEARS // 4
    years = (4 * days + 3) // _DAYS_IN_4_YEARS
    days -= years * _DAYS_IN_4_YEARS // 4
    months = (5 * days + 2) // _DAYS_IN_5_MONTHS
    day = days - (months * _DAYS_IN_5_MONTHS + 2) // 5 + 1
    return 100 * centuries + years + (months >= 10), (months + 2) % 12 + 1, day


def clamp_slice(length: int, start: int, stop: int, step: int) -> tuple[int, int]:
    """The first index and the count, as `slice.indices` has them."""
    lowest = -(step < 0)
    start, stop = _clamp(start, length, lowest), _clamp(stop, length, lowest)
    distance, stride = (start - stop) if step < 0 else (stop - start), -step if step < 0 else step
    return start, (distance - 1) // stride + 1 if distance > 0 else 0


def _clamp(index: int, length: int, lowest: int) -> int:
    if index < 0:
        return index + length if index + length > lowest else lowest
    return index if index < length + lowest else length + lowest


# Python's objects.


def succeeded() -> int:
    if machine.PyErr_Occurred():
        machine.PyErr_Clear()
        return 0
    return 1


def call_object(function: int, arguments: int) -> int:
    """It takes both references over."""
    answer = 0 if machine.PyErr_Occurred() else machine.PyObject_CallObject(function, arguments)
    machine.Py_DecRef(arguments)
    machine.Py_DecRef(function)
    return answer


def attribute_of(owner: int, name: int) -> int:
    """It takes the owner's reference over."""
    found = 0 if machine.PyErr_Occurred() else machine.PyObject_GetAttr(owner, name)
    machine.Py_DecRef(owner)
    return found


def _is_nan(bits: int) -> int:
    return bits & 0x7FFFFFFFFFFFFFFF > 0x7FF0000000000000


def same_nan(object_for: int, number: int, bits: int, identity: int) -> int:
    """It takes a new float over, and gives that or, for a NaN, the object that has this identity."""
    if not _is_nan(bits):
        return number
    arguments = machine.PyTuple_New(2)
    machine.PyTuple_SetItem(arguments, 0, machine.PyLong_FromLongLong(identity))
    machine.PyTuple_SetItem(arguments, 1, number)
    machine.Py_IncRef(object_for)
    return call_object(object_for, arguments)


def identity_of(find: int, number: int, bits: int) -> tuple[int, int]:
    """Gives 0 first if an exception has been set."""
    if not _is_nan(bits):
        return 1, 0
    arguments = machine.PyTuple_New(1)
    machine.Py_IncRef(number)
    machine.PyTuple_SetItem(arguments, 0, number)
    machine.Py_IncRef(find)
    answer = call_object(find, arguments)
    identity = answer and machine.PyLong_AsLongLong(answer)
    machine.Py_DecRef(answer)
    return answer != 0, identity


def take_error() -> int:
    parts = machine.stack(3)
    machine.PyErr_Fetch(parts, parts + 8, parts + 16)
    machine.PyErr_NormalizeException(parts, parts + 8, parts + 16)
    machine.Py_DecRef(machine.load(parts))
    machine.Py_DecRef(machine.load(parts + 16))
    return machine.load(parts + 8)


def hold(results: int, pointer: int) -> int:
    """Takes the object over, and gives a reference to it."""
    while machine.load(results + NEXT_RESULT) == machine.load(results + END_OF_RESULTS):
        machine.call_back(machine.load(results + 8 * RESULTS_WORDS + GROW), 0)
    machine.PyList_Append(machine.load(results + RESULT_LIST), pointer)
    machine.Py_DecRef(pointer)
    machine.store(results + NEXT_RESULT, machine.load(results + NEXT_RESULT) + 1)
    return machine.load(results + NEXT_RESULT) - 1


def release(results: int) -> int:
    """Lets go of what the interpreter has given for a record that has ended, as the plain filter would."""
    kept, end = machine.load(results + END_OF_KEPT), machine.load(results + NEXT_RESULT)
    if kept != end:
        machine.PyList_SetSlice(machine.load(results + RESULT_LIST), kept & _ROW_MASK, end & _ROW_MASK, 0)
        machine.store(results + NEXT_RESULT, kept)
    return 0


def fetch(results: int, reference: int) -> int:
    if reference >> ROW_BITS == machine.load(results + NEXT_RESULT) >> ROW_BITS:
        pointer = machine.PyList_GetItem(machine.load(results + RESULT_LIST), reference & _ROW_MASK)
        machine.Py_IncRef(pointer)
        return pointer
    if machine.PyErr_Occurred():
        return 0
    number = machine.PyLong_FromLongLong(reference >> ROW_BITS)
    source = machine.PyObject_GetItem(machine.load(results + LISTS), number)
    machine.Py_DecRef(number)
    pointer = source and machine.PySequence_GetItem(source, reference & _ROW_MASK)
    machine.Py_DecRef(source)
    return pointer


def take_text(heap: int, text: int, is_bytes: int) -> tuple[int, int]:
    size = machine.stack(1)
    machine.store(size, machine.PyBytes_Size(text) if is_bytes else 0)
    data = machine.PyBytes_AsString(text) if is_bytes else machine.PyUnicode_AsUTF8AndSize(text, size)
    if not data:
        return 0, 0
    return duplicate(heap, data, machine.load(size)), machine.load(size)


# Lists and hash tables.


def new_header(heap: int) -> int:
    header = allocate_words(heap, 8 * HEADER_WORDS)
    for number in range(HEADER_WORDS):
        machine.store(header + 8 * number, 0)
    return header


def append(header: int, heap: int, entry_size: int) -> int:
    """The address of a new last entry."""
    count = machine.load(header + COUNT)
    if count == machine.load(header + CAPACITY):
        entries = allocate_words(heap, (2 * count + 8) * entry_size)
        machine.memmove(entries, machine.load(header + ENTRIES), count * entry_size)
        machine.store(header + ENTRIES, entries)
        machine.store(header + CAPACITY, 2 * count + 8)
    machine.store(header + COUNT, count + 1)
    return machine.load(header + ENTRIES) + count * entry_size


def mix(seed: int, word: int) -> int:
    return machine.folded_product(seed ^ word ^ _SEED, _MULTIPLIER)


def hash_text(text: int, size: int) -> int:
    if size <= 8:
        return mix(size * _MULTIPLIER, _short(text, size))
    mixed = size * _MULTIPLIER
    for number in range((size - 1) >> 3):
        mixed = mix(mixed, machine.load(text + 8 * number))
    return mix(mixed, machine.load(text + size - 8))


def _enter(header: int, hashed: int, number: int) -> int:
    index, mask = machine.load(header + INDEX), machine.load(header + MASK)
    slot = hashed & mask
    while machine.load(index + 8 * slot):
        slot = (slot + 1) & mask
    machine.store(index + 8 * slot, hashed >> 32 << 32 | number + 1)
    return 0


def rebuild(header: int, heap: int, entry_size: int) -> int:
    """Gives a table room to double, without its deleted entries, and an index that is at most half full."""
    capacity, count, old = 8, 0, machine.load(header + ENTRIES)
    while capacity < 2 * machine.load(header + LIVE):
        capacity *= 2
    entries = allocate_words(heap, capacity * entry_size)
    machine.store(header + INDEX, machine.memset(allocate_words(heap, 16 * capacity), 0, 16 * capacity))
    machine.store(header + MASK, 2 * capacity - 1)
    for number in range(machine.load(header + COUNT)):
        hashed = machine.load(old + number * entry_size)
        if hashed:
            machine.memmove(entries + count * entry_size, old + number * entry_size, entry_size)
            _enter(header, hashed, count)
            count += 1
    machine.store(header + ENTRIES, entries)
    machine.store(header + COUNT, count)
    machine.store(header + CAPACITY, capacity)
    return 0


def add_entry(header: int, heap: int, entry_size: int, hashed: int) -> int:
    if machine.load(header + COUNT) == machine.load(header + CAPACITY):
        rebuild(header, heap, entry_size)
    count = machine.load(header + COUNT)
    _enter(header, hashed, count)
    machine.store(header + COUNT, count + 1)
    machine.store(header + LIVE, machine.load(header + LIVE) + 1)
    entry = machine.load(header + ENTRIES) + count * entry_size
    machine.store(entry, hashed)
    return entry


def next_entry(header: int, number: int, entry_size: int) -> int:
    """The number of the first entry from this one on that has not been deleted, or the count."""
    entries = machine.load(header + ENTRIES)
    while number < machine.load(header + COUNT) and not machine.load(entries + number * entry_size):
        number += 1
    return number
