"""Writes LLVM IR as text. Every value is a 64-bit word: a number, an address, 0 or 1, or the bits of a double."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

#: The types of the result and the parameters of C functions. Each letter is a word, an int of C, a double or a float.
#: The others of Python's C API and of <string.h> take and give words, and the rest doubles. Nothing counts as a word.
_SIGNATURES = {"memset": "wwiw", "memchr": "wwiw", "memcmp": "iwww", "powf": "fff"}
_SIGNATURES |= {"PyFloat_AsDouble": "dw", "PyFloat_FromDouble": "wd", "PyObject_IsTrue": "iw"}
_TYPES = {"w": "i64", "i": "i32", "d": "double", "f": "float"}


def bits_of(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _arithmetic(instruction: str, fold: Callable[[int, int], int] | None = None) -> Callable[[Word, Operand], Word]:
    def method(self: Word, other: Operand) -> Word:
        other = self.code.word(other)
        if fold and self.known is not None and other.known is not None:
            return self.code.word(fold(self.known, other.known))
        if other.known == 0 and instruction == "add":
            return self
        return self.code.compute(f"{instruction} i64 {self.name}, {other.name}")

    return method


def _comparison(condition: str, fold: Callable[[int, int], bool]) -> Callable[[Word, Operand], Word]:
    def method(self: Word, other: Operand) -> Word:
        other = self.code.word(other)
        if self.known is not None and other.known is not None:
            return self.code.word(fold(self.known, other.known))
        return self.code.of_flag(self.code.compute(f"icmp {condition} i64 {self.name}, {other.name}"))

    return method


class Word:
    """Its operators write instructions. They wrap, and are signed."""

    __slots__ = ("code", "known", "name")

    def __init__(self, code: Code, name: str, known: int | None = None) -> None:
        self.code, self.name, self.known = code, name, known

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a word has no value until the code runs")

    __add__ = _arithmetic("add", operator.add)
    __sub__ = _arithmetic("sub", operator.sub)
    __mul__ = _arithmetic("mul", operator.mul)
    __and__ = _arithmetic("and", operator.and_)
    __or__ = _arithmetic("or", operator.or_)
    __xor__ = _arithmetic("xor", operator.xor)
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("ashr")
    shift_unsigned = _arithmetic("lshr")
    quotient = _arithmetic("sdiv")
    remainder = _arithmetic("srem")
    unsigned_quotient = _arithmetic("udiv")
    __lt__ = _comparison("slt", operator.lt)
    __le__ = _comparison("sle", operator.le)
    __gt__ = _comparison("sgt", operator.gt)
    __ge__ = _comparison("sge", operator.ge)
    eq = _comparison("eq", operator.eq)
    ne = _comparison("ne", operator.ne)
    #: Unsigned, so it also tells that an index is not negative.
    below = _comparison("ult", lambda left, right: left % 2**64 < right % 2**64)

    def pick(self, if_true: Operand, if_false: Operand) -> Word:
        yes, no = self.code.word(if_true), self.code.word(if_false)
        if self.known is not None:
            return yes if self.known else no
        return self.code.compute(f"select i1 {self.code.flag(self)}, i64 {yes}, i64 {no}")


Operand = Word | int


class Cell:
    """A variable of the function, which LLVM keeps in a register if it can."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.pointer = code.reserve(1)

    def get(self) -> Word:
        return self.code.compute(f"load i64, i64* {self.pointer}")

    def set(self, value: Operand) -> None:
        self.code.write(f"store i64 {self.code.word(value)}, i64* {self.pointer}")


class Module:
    def __init__(self) -> None:
        self.functions: list[Code] = []
        self.declarations: dict[str, str] = {}
        self.constants: dict[bytes, str] = {}
        #: The names of the routines that its functions call.
        self.routines: dict[str, None] = {}

    def text(self) -> str:
        lines = list(self.declarations.values())
        for data, name in self.constants.items():
            escaped = "".join(f"\\{byte:02x}" for byte in data)
            lines.append(f'{name} = private unnamed_addr constant [{len(data)} x i8] c"{escaped}"')
        return "\n".join([*lines, *(function.text() for function in self.functions)])


class Code:
    """One function, written from top to bottom."""

    def __init__(self, module: Module, name: str, parameters: int, results: int = 1, linkage: str = "") -> None:
        module.functions.append(self)
        self.module = module
        self.parameters = [Word(self, f"%p{number}") for number in range(parameters)]
        self.result_type = _type_of_results(results)
        listed = ", ".join(f"i64 {parameter}" for parameter in self.parameters)
        self.head = f"define {linkage} {self.result_type} @{name}({listed}) nounwind"
        self.block = "entry"
        self.lines: list[str] = []
        self._reserved: list[str] = []
        self._numbers = itertools.count()
        #: By the name of a word that a comparison gave, the single bit that it was made from.
        self._flags: dict[str, Word] = {}

    def text(self) -> str:
        return "\n".join([self.head + " {", "entry:", *self._reserved, *self.lines, "}"])

    def write(self, line: str) -> None:
        self.lines.append(line)

    def compute(self, instruction: str) -> Word:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return Word(self, name)

    def word(self, value: Operand) -> Word:
        if isinstance(value, Word):
            return value
        number = (int(value) + 2**63) % 2**64 - 2**63
        return Word(self, str(number), number)

    def flag(self, condition: Word) -> Word:
        known = self._flags.get(condition.name)
        return self.compute(f"icmp ne i64 {condition}, 0") if known is None else known

    def of_flag(self, flag: Word) -> Word:
        word = self.compute(f"zext i1 {flag.name} to i64")
        self._flags[word.name] = flag
        return word

    # Memory.

    def reserve(self, words: int) -> str:
        name = f"%v{next(self._numbers)}"
        self._reserved.append(f"{name} = alloca i64, i32 {max(words, 1)}")
        return name

    def cell(self, value: Operand) -> Cell:
        cell = Cell(self)
        cell.set(value)
        return cell

    def buffer(self, words: Sequence[Operand], room: int = 0) -> Word:
        """The address of these words, on the stack."""
        address = self.compute(f"ptrtoint i64* {self.reserve(max(len(words), room))} to i64")
        self.store_all(address, words)
        return address

    def data(self, data: bytes) -> Word:
        name = self.module.constants.setdefault(data, f"@data{len(self.module.constants)}")
        return Word(self, f"ptrtoint ([{len(data)} x i8]* {name} to i64)")

    def load(self, address: Word, bits: int = 64, is_signed: bool = False) -> Word:
        pointer = self.compute(f"inttoptr i64 {address} to i{bits}*")
        value = self.compute(f"load i{bits}, i{bits}* {pointer}, align 1")
        return value if bits == 64 else self.compute(f"{'sext' if is_signed else 'zext'} i{bits} {value} to i64")

    def store(self, address: Word, value: Operand, bits: int = 64) -> None:
        pointer = self.compute(f"inttoptr i64 {address} to i{bits}*")
        value = self.word(value) if bits == 64 else self.compute(f"trunc i64 {self.word(value)} to i{bits}")
        self.write(f"store i{bits} {value}, i{bits}* {pointer}, align 1")

    def load_all(self, address: Word, count: int) -> list[Word]:
        return [self.load(address + 8 * number) for number in range(count)]

    def store_all(self, address: Word, words: Sequence[Operand]) -> None:
        for number, word in enumerate(words):
            self.store(address + 8 * number, word)

    # Control.

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.block = label
        self.write(f"{label}:")

    def jump(self, label: str) -> None:
        self.write(f"br label %{label}")

    def branch(self, condition: Word, yes: str, no: str, is_likely: bool = False, is_random: bool = False) -> None:
        """The user's conditions may be random, and LLVM then keeps `a and b` as one branch, which is missed less."""
        hint = ", !unpredictable !{}" if is_random else ""
        hint = ', !prof !{!"branch_weights", i32 2000, i32 1}' if is_likely else hint
        self.write(f"br i1 {self.flag(condition)}, label %{yes}, label %{no}{hint}")

    def finish(self, results: Sequence[Operand]) -> None:
        value: Any = self.word(results[0])
        if len(results) > 1:
            value = "undef"
            for number, result in enumerate(results):
                value = self.compute(f"insertvalue {self.result_type} {value}, i64 {self.word(result)}, {number}")
        self.write(f"ret {self.result_type} {value}")

    def phi(self, blocks: Sequence[str], sources: Sequence[Word]) -> Word:
        pairs = (f"[{word}, %{block}]" for block, word in zip(blocks, sources, strict=True))
        return self.compute(f"phi i64 {', '.join(pairs)}")

    # Calls.

    def call(self, routine: Callable[..., Any], *arguments: Operand) -> Any:
        """Calls a function of `routines`. Gives a word, or a list of them if it returns a tuple."""
        self.module.routines[routine.__name__] = None
        count = count_results(routine)
        listed = ", ".join(f"i64 {self.word(argument)}" for argument in arguments)
        result = self.compute(f"call {_type_of_results(count)} @routine.{routine.__name__}({listed})")
        if count == 1:
            return result
        return [self.compute(f"extractvalue {_type_of_results(count)} {result}, {number}") for number in range(count)]

    def call_c(self, name: str, *arguments: Operand) -> Word:
        signature = _SIGNATURES.get(name) or ("w" if name.startswith(("Py", "mem")) else "d") * (len(arguments) + 1)
        result, *parameters = (_TYPES[letter] for letter in signature)
        # LLVM would otherwise swap some for others that round differently.
        attributes = "" if name.startswith("llvm.") else "nobuiltin"
        self.module.declarations[name] = f"declare {result} @{name}({', '.join(parameters)}) {attributes}"
        return self._call(f"@{name}", signature, arguments)

    def call_address(self, address: Word, signature: str, *arguments: Operand) -> Word:
        result, *parameters = (_TYPES[letter] for letter in signature)
        pointer = self.compute(f"inttoptr i64 {address} to {result} ({', '.join(parameters)})*")
        return self._call(str(pointer), signature, arguments)

    def _call(self, callee: str, signature: str, arguments: Sequence[Operand]) -> Word:
        pairs = zip(signature[1:], arguments, strict=True)
        listed = ", ".join(f"{_TYPES[letter]} {self.typed(letter, argument)}" for letter, argument in pairs)
        return self.untyped(signature[0], self.compute(f"call {_TYPES[signature[0]]} {callee}({listed})"))

    # Numbers.

    def typed(self, letter: str, operand: Operand) -> Word:
        word = self.word(operand)
        if letter in "df":
            double = self.compute(f"bitcast i64 {word} to double")
            return double if letter == "d" else self.compute(f"fptrunc double {double} to float")
        return self.compute(f"trunc i64 {word} to i32") if letter == "i" else word

    def untyped(self, letter: str, value: Word) -> Word:
        if letter in "df":
            double = value if letter == "d" else self.compute(f"fpext float {value} to double")
            return self.compute(f"bitcast double {double} to i64")
        return self.compute(f"sext i32 {value} to i64") if letter == "i" else value

    def floating(self, instruction: str, left: Operand, right: Operand) -> Word:
        result = self.compute(f"{instruction} double {self.typed('d', left)}, {self.typed('d', right)}")
        return self.untyped("d", result)

    def compare_floats(self, condition: str, left: Operand, right: Operand) -> Word:
        return self.of_flag(self.compute(f"fcmp {condition} double {self.typed('d', left)}, {self.typed('d', right)}"))

    def is_nan(self, bits: Word) -> Word:
        return self.compare_floats("uno", bits, bits)

    def to_float(self, integer: Word, is_signed: bool = True, letter: str = "d") -> Word:
        return self.untyped(letter, self.compute(f"{'s' if is_signed else 'u'}itofp i64 {integer} to {_TYPES[letter]}"))

    def to_integer(self, number: Word) -> Word:
        """Of a float that does not fit, it is any word."""
        return self.compute(f"freeze i64 {self.compute(f'''fptosi double {self.typed('d', number)} to i64''')}")

    def checked(self, instruction: str, left: Word, right: Word) -> tuple[Word, Word]:
        """The result of "add", "sub" or "mul", and whether it fits."""
        name = f"llvm.s{instruction}.with.overflow.i64"
        self.module.declarations[name] = f"declare {{i64, i1}} @{name}(i64, i64)"
        pair = self.compute(f"call {{i64, i1}} @{name}(i64 {left}, i64 {right})")
        overflows = self.compute(f"zext i1 {self.compute(f'extractvalue {{i64, i1}} {pair}, 1')} to i64")
        return self.compute(f"extractvalue {{i64, i1}} {pair}, 0"), overflows.eq(0)


def count_results(routine: Callable[..., Any]) -> int:
    return routine.__annotations__["return"].count(",") + 1


def _type_of_results(count: int) -> str:
    return "i64" if count == 1 else "{" + ", ".join(["i64"] * count) + "}"
