"""Values, variables, branches and loops, and the calls back into Python: what every operation is written with."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, NoReturn

from hws.translator import collector, kinds, memory, routines
from hws.translator.encoding import MISSING, is_plain_tuple
from hws.translator.ir import Code, Operand, Word, bits_of
from hws.translator.kinds import (
    BOOL,
    BYTES,
    INT,
    NONE,
    STR,
    Contents,
    Growing,
    Kind,
    Path,
    Refusal,
)
from hws.translator.knowledge import Knowledge, Place

WHAT_PYTHON_TAKES = "the interpreter can be given numbers, text, tuples, objects, and lists or records of those"
#: A loop that may be endless looks for signals after this many rounds.
_ROUNDS_BETWEEN_SIGNALS = 1 << 17


class Unreachable(Exception):
    """The code being written ends here: it has jumped away, or always raises."""


@dataclass(frozen=True, eq=False)
class Value:
    kind: Kind
    #: Its own words. A union's is its tag.
    words: Sequence[Word] = ()
    #: One for each of the kind's items.
    items: Sequence[Value] = ()
    constant: Any = MISSING
    #: Where it was read from, in case it is needed as a constant.
    place: Place | None = None
    #: It is a dict that no variable refers to yet.
    is_fresh: bool = False

    @property
    def word(self) -> Word:
        return self.words[0]

    @property
    def family(self) -> str:
        return self.kind.family

    @property
    def alternatives(self) -> Sequence[Value]:
        return self.items if self.family == "union" else (self,)


NOTHING = Value(NONE, constant=None)
UNKNOWN = Value(kinds.UNKNOWN)
UNBOUND = Value(kinds.UNBOUND)

Variables = dict[tuple[Hashable, str], Value]


@dataclass
class Label:
    name: str
    #: For each jump to it: the block that it leaves, the variables there, the value that it brings, and `at_hand`.
    jumps: list[tuple[str, Variables, Value, tuple[Value, ...]]] = field(default_factory=list)


@dataclass
class Frame:
    """One call of a Python function, which is inlined."""

    function: FunctionType
    #: The same in every pass.
    key: tuple[Any, ...]
    definition: ast.FunctionDef
    returned: Label
    #: What is being translated.
    node: Any
    #: For each open loop, where `continue` and `break` go.
    loops: list[tuple[Label, Label]] = field(default_factory=list)
    #: The variables of the comprehensions that are open, with names that are theirs alone.
    renamed: dict[str, tuple[Hashable, str]] = field(default_factory=dict)
    #: The innermost statement that has begun.
    statement: Any = None


@dataclass(frozen=True)
class Operation:
    """Something that compiled code asks Python to do."""

    #: A text names a method of the runner.
    function: Callable[..., Any] | str
    arguments: Sequence[Kind]
    result: Kind | None
    #: The calls that lead there, each as a function and a node of its source.
    trace: Sequence[tuple[FunctionType, Any]]

    @property
    def is_for_runner(self) -> bool:
        return isinstance(self.function, str)


def flatten(value: Value, kind: Kind, code: Code) -> list[Word]:
    """The value's words, laid out as a kind that holds it."""
    if value.kind is kind and not kind.items:
        return list(value.words)
    found, zero = dict(_by_path(value, (), code)), code.word(0)
    return [found.get(path, zero) for path in kind.paths]


def _by_path(value: Value, prefix: Path, code: Code) -> Iterator[tuple[Path, Word]]:
    yield (*prefix, *kinds.TAG), value.word if value.family == "union" else code.word(value.kind.tag)
    for alternative in value.alternatives:
        tag = alternative.kind.tag
        for path, word in zip(alternative.kind.own_paths, alternative.words, strict=True):
            yield (*prefix, *path), word
        for number, item in enumerate(alternative.items):
            yield from _by_path(item, (*prefix, tag, number), code)


def assemble(kind: Kind, words: Sequence[Word] | Iterator[Word]) -> Value:
    words = iter(words)
    own = [next(words) for _ in range(kind.width)]
    constant = kind.detail if kind.family in ("static", "none") else MISSING
    return Value(kind, own, [assemble(item, words) for item in kind.items], constant)


def _parts(value: Value) -> Iterator[Value]:
    """It, and its items and alternatives at any depth."""
    yield value
    for item in value.items:
        yield from _parts(item)


def _held(items: Sequence[Value]) -> list[Value]:
    return [replace(item, is_fresh=False) if item.is_fresh else item for item in items]


def tuple_value(items: Sequence[Value], cls: type = tuple) -> Value:
    if any(item.kind is kinds.UNKNOWN for item in items):
        return UNKNOWN
    items = _held(items)
    is_constant = cls is tuple and all(item.constant is not MISSING for item in items)
    constant = tuple(item.constant for item in items) if is_constant else MISSING
    return Value(kinds.tuple_of((item.kind for item in items), cls), (), items, constant)


class Emitter:
    """Writes the function for one port, in one pass. Values are in SSA form, and meet in phi nodes."""

    def __init__(self, code: Code, knowledge: Knowledge, operations: list[Operation], port: str) -> None:
        self.code = code
        self.knowledge = knowledge
        self.operations = operations
        self.port = port
        self.context = code.parameters[0]
        self.frames: list[Frame] = []
        #: Replaced, never changed, since jumps keep it.
        self.variables: Variables = {}
        #: Where an exception goes.
        self.handler = self.label()
        #: The kinds of what has been put in attributes and containers, and of what attributes may lead to.
        self.stored: list[Kind] = []
        self.kept: list[Kind] = []
        #: Objects that the code needs the addresses of, and such addresses. It is passed a table of them.
        self.addresses: list[Any] = []
        self.alive: list[Any] = []
        #: The kinds of what Python is given to look at, and where.
        self.shown: list[tuple[Kind, Sequence[tuple[FunctionType, Any]]]] = []
        #: Likewise for what the interpreter works on. It has a place even if it takes no such thing.
        self.given: list[tuple[Kind, Sequence[tuple[FunctionType, Any]]]] = []
        #: Containers that the open statements have taken, which may be in no variable and no attribute any more.
        self.in_hand: list[Value] = []
        #: Those that were taken on every way to here, so that the code here has their words.
        self.at_hand: tuple[Value, ...] = ()
        #: Containers whose methods were taken, and may be called later.
        self.bound_containers: list[Value] = []
        #: In the order of the code: where it takes memory, and the contents that it puts something in there, if any.
        self.takings: list[Contents | None] = []
        self.latest_identity = code.cell(code.load(self.context + 8 * memory.IDENTITY))
        #: Python takes a NaN in a container for equal to the same object, and floats have no identity here. But one
        #: that a batch has just brought is not one that is read from an attribute or a container, unless this cell is
        #: set. These are the names of the words of each.
        self.brought: set[str] = set()
        self.read: set[str] = set()
        self.may_share_nan = code.cell(0)
        self._rounds_left = code.cell(_ROUNDS_BETWEEN_SIGNALS)

    # Values.

    def constant(self, value: Any) -> Value:
        word, kind = self.code.word, kinds.kind_of_scalar(value)
        if is_plain_tuple(type(value)):
            return tuple_value(list(map(self.constant, value)), type(value))
        if kind is None or kind is NONE:
            return Value(kind or kinds.static(value), constant=value)
        if kind in (STR, BYTES):
            data = value if kind is BYTES else value.encode("utf-8", "surrogatepass")
            return Value(kind, [self.code.data(data), word(len(data)), word(len(data) == len(value))], (), value)
        if kind.is_time:
            return Value(kind, [word((value - kind.zero) // kinds.MICROSECOND)], (), value)
        if kind is kinds.DECIMAL:
            return Value(kind, [word(kinds.pack_decimal(value) or 0)], (), value)
        return Value(kind, [word(bits_of(float(value)) if kinds.is_float(kind) else int(value))], (), value)

    def integer(self, word: Operand) -> Value:
        word = self.code.word(word)
        return Value(INT, [word], (), MISSING if word.known is None else word.known)

    def boolean(self, word: Operand) -> Value:
        word = self.code.word(word)
        return Value(BOOL, [word], (), MISSING if word.known is None else bool(word.known))

    def row(self, fields: dict[str, Value]) -> Value:
        items = _held(list(fields.values()))
        if any(item.kind is kinds.UNKNOWN for item in items):
            return UNKNOWN
        return Value(kinds.row_of(fields, (item.kind for item in items)), [self.new_identity()], items, is_fresh=True)

    def new_identity(self) -> Word:
        self.latest_identity.set(identity := self.latest_identity.get() - 1)
        return identity

    def constant_of(self, value: Value) -> Any:
        """Its value, or MISSING if it can differ between records. An attribute that is used so becomes a constant."""
        return value.place.pin() if value.place and not value.place.is_assigned else value.constant

    def load(self, kind: Kind, address: Word) -> Value:
        return assemble(kind, self.code.load_all(address, len(kind.paths)))

    def take_in_hand(self, value: Value) -> Value:
        if value.kind.has(*kinds.CONTAINERS):
            self.in_hand.append(value)
            self.at_hand += (value,)
        return value

    def put_down(self, count: int) -> None:
        """Lets go of all in hand but the first of them."""
        del self.in_hand[count:]
        self.at_hand = tuple(value for value in self.at_hand if value in self.in_hand)

    def heap(self, is_lasting: bool = False) -> Word:
        self.takings.append(None)
        return self.context + 8 * (memory.LASTING if is_lasting else memory.SCRATCH)

    def address(self, thing: Any, *, is_object: bool = False) -> Word:
        """That of a Python object; or an int itself. Neither may be in the code, which other processes load too."""
        self.addresses.append(id(thing) if is_object else thing)
        self.alive.append(thing)
        return self.code.load(self.code.parameters[3] + 8 * (len(self.addresses) - 1))

    def keep(self, value: Value) -> Value:
        """The same value, with its text where it outlives the batch."""
        kinds.refuse_view(value.kind)
        self.kept.append(value.kind)
        self.keep_results(value)
        return self._keep_texts(value)

    def keep_results(self, value: Value) -> None:
        """What the interpreter has given so far then outlives the record, if the value refers to any of it."""
        code, header = self.code, self.context + 8 * memory.RESULTS
        for part in _parts(value):
            if part.kind is kinds.ANY:
                ends = (code.load(header + offset) for offset in (routines.NEXT_RESULT, routines.END_OF_KEPT))
                code.store(header + routines.END_OF_KEPT, part.word.ne(0).pick(*ends))

    def note_stored(self, value: Value, kind: Kind) -> None:
        """It is put in an attribute or a container, of this kind."""
        self.stored.append(kind)
        for part in _parts(value):
            if kinds.is_float(part.kind):
                self.may_share_nan.set(self.may_share_nan.get() | self.code.compare_floats("uno", part.word, part.word))

    def note_read(self, value: Value) -> Value:
        """It comes from an attribute or a container."""
        self.read.update(part.word.name for part in _parts(value) if kinds.is_float(part.kind))
        return self.take_in_hand(value)

    def _keep_texts(self, value: Value) -> Value:
        if value.constant is not MISSING or not value.kind.has(*kinds.TEXTS):
            return value
        return self.each([value], self._keep_one)

    def _keep_one(self, value: Value) -> Value:
        if value.family not in kinds.TEXTS:
            return Value(value.kind, value.words, [self._keep_texts(item) for item in value.items])
        return Value(
            value.kind, [self.code.call(routines.duplicate, self.heap(True), *value.words[:2]), *value.words[1:]]
        )

    # Branches.

    def label(self) -> Label:
        return Label(self.code.label())

    def maybe(self) -> AbstractContextManager[None]:
        """Around code that may end early. What follows it must begin at a label."""
        return suppress(Unreachable)

    def jump(self, label: Label, value: Value = NOTHING) -> None:
        label.jumps.append((self.code.block, self.variables, value, self.at_hand))
        self.code.jump(label.name)

    def leave(self, label: Label, value: Value = NOTHING) -> NoReturn:
        self.jump(label, value)
        raise Unreachable

    def branch(self, condition: Word, yes: Label, no: Label, is_likely: bool = False) -> None:
        if condition.known is not None:
            self.jump(yes if condition.known else no)
            return
        for label in (yes, no):
            label.jumps.append((self.code.block, self.variables, NOTHING, self.at_hand))
        self.code.branch(condition, yes.name, no.name, is_likely)

    def require(self, condition: Word, otherwise: Label, is_likely: bool = False) -> None:
        self.branch(condition, onward := self.label(), otherwise, is_likely)
        self.arrive(onward)

    def arrive(self, label: Label) -> Value:
        """Goes on at the label, once all jumps to it are written. Gives the value that they bring."""
        if not label.jumps:
            raise Unreachable
        self.code.start(label.name)
        blocks, states, values, hands = zip(*label.jumps, strict=True)
        self.at_hand = tuple(value for value in hands[0] if all(value in hand for hand in hands))
        self.variables = states[0]
        if any(state is not states[0] for state in states):
            live = {frame.key for frame in self.frames}
            names = dict.fromkeys(name for state in states for name in state if name[0] in live)
            self.variables = {name: self._merge(blocks, [it.get(name, UNBOUND) for it in states]) for name in names}
        return self._merge(blocks, values)

    def _merge(self, blocks: Sequence[str], values: Sequence[Value]) -> Value:
        if all(_is_same(value, values[0]) for value in values):
            return values[0]
        kind = values[0].kind
        for value in values:
            kind = kinds.join(kind, value.kind)
        if kind.family == "union" and kind.has("lazy"):
            raise Refusal("this can only be looped over where it is made; put it in the `for` itself")
        words = []
        for sources in zip(*(flatten(value, kind, self.code) for value in values), strict=True):
            is_one = len({source.name for source in sources}) == 1
            words.append(sources[0] if is_one else self.code.compute(_phi(blocks, sources)))
        return replace(assemble(kind, words), is_fresh=all(it.is_fresh or not it.kind.has("row") for it in values))

    def meet(self, *arms: tuple[Label, Callable[[], Value | None]]) -> Value:
        """Writes the code of each label, and goes on where they all end."""
        end = self.label()
        for label, write in arms:
            with self.maybe():
                self.arrive(label)
                self.jump(end, write() or NOTHING)
        return self.arrive(end)

    def choose(
        self,
        condition: Word,
        if_true: Callable[[], Value | None],
        if_false: Callable[[], Value | None] = lambda: None,
        is_likely: bool = False,
    ) -> Value:
        if condition.known is not None:
            return (if_true if condition.known else if_false)() or NOTHING
        self.branch(condition, yes := self.label(), no := self.label(), is_likely)
        return self.meet((yes, if_true), (no, if_false))

    def first(
        self, cases: Sequence[tuple[Callable[[], Word], Callable[[], Value]]], last: Callable[[], Value]
    ) -> Value:
        """`if`, `elif` and `else`."""
        arms = []
        with self.maybe():
            for test, write in cases:
                self.branch(test(), yes := self.label(), no := self.label())
                arms.append((yes, write))
                self.arrive(no)
            self.jump(rest := self.label())
            arms.append((rest, last))
        return self.meet(*arms)

    def each(self, values: Sequence[Value], write: Callable[..., Value | None]) -> Value:
        """Calls `write` for every combination of the values' alternatives, each in a branch of its own."""
        if any(value.kind is kinds.UNKNOWN for value in values):
            return UNKNOWN
        position = next((number for number, value in enumerate(values) if value.family == "union"), None)
        if position is None:
            return write(*values) or NOTHING
        union = values[position]

        def arm(item: Value) -> tuple[Callable[[], Word], Callable[[], Value]]:
            narrowed = [item if value is union else value for value in values]
            return lambda: union.word.eq(item.kind.tag), lambda: self.each(narrowed, write)

        *cases, (_, last) = map(arm, union.items)
        return self.first(cases, last)

    def undecided(self) -> Word:
        """A condition on an unknown value, so that both branches are checked."""
        return self.code.load(self.context)

    # Loops.

    def site(self) -> tuple[Any, ...]:
        """Names the expression in hand, in the same way in every pass."""
        return (*self.frames[-1].key, self.frames[-1].node) if self.frames else ()

    @contextmanager
    def loop(self, purpose: str = "", using: Sequence[Value] | None = None) -> Iterator[Label]:
        """Repeats what is written inside, which must jump out. Gives the label of the next round.

        Which variables it changes, and to what kinds, is known only at its end. The next pass makes use of that.
        One that the user may have made long has `using`: the values besides the variables that its rounds go by.
        """
        code, before, entry = self.code, self.variables, self.code.block
        carried = self.knowledge.loops[self.port, purpose, self.site()]
        end_round = None if using is None else self._begin_long_loop(using)
        code.jump(head := code.label())
        code.start(head)
        phis = []
        for name, growing in carried.items():
            kind = growing.widen(before.get(name, UNBOUND).kind)
            sources = flatten(before.get(name, UNBOUND), kind, code)
            phis.append((name, kind, len(code.lines)))
            self.variables = self.variables | {
                name: assemble(kind, [code.compute(_phi([entry], [it])) for it in sources])
            }
        at_head, again = self.variables, self.label()
        with self.maybe():
            yield again
            self.jump(again)
        with self.maybe():
            self.arrive(again)
            if end_round:
                end_round()
            live = {frame.key for frame in self.frames}
            for name, value in self.variables.items():
                if name[0] in live and not _is_same(value, at_head.get(name, UNBOUND)):
                    carried.setdefault(name, Growing()).widen(value.kind)
            for name, kind, first_line in phis:
                for line, word in enumerate(flatten(self.variables.get(name, UNBOUND), kind, code), first_line):
                    code.lines[line] += f", [{word}, %{code.block}]"
            code.jump(head)

    def _begin_long_loop(self, using: Sequence[Value]) -> Callable[[], None]:
        """Gives what writes the end of a round, where signals are handled and garbage is collected."""
        code, context, before, first_taking = self.code, self.context, self.variables, len(self.takings)
        known = (*using, *before.values(), *self.at_hand)
        roots = [value for value in dict.fromkeys(known) if value.kind.has(*kinds.CONTAINERS)]
        unseen = [value.kind for value in (*self.in_hand, *self.bound_containers) if value not in roots]
        first_number = self.integer(code.load(context + 8 * memory.NUMBER))

        def next_due() -> Word:
            return code.load(context + 8 * memory.TAKEN) + code.load(context + 8 * memory.ALLOWANCE)

        due = code.cell(next_due())

        def collect() -> None:
            own = {
                name: value
                for name, value in self.variables.items()
                if value is not before.get(name) and value.constant is MISSING and value.kind.has(*collector.POINTING)
            }
            moved = self.collect([first_number, *own.values(), *roots])[1:]
            self.variables = self.variables | dict(zip(own, moved, strict=False))
            due.set(next_due())

        def look_for_signals() -> None:
            self._rounds_left.set(_ROUNDS_BETWEEN_SIGNALS)
            self.ask("look_for_signals", [])

        def end_round() -> None:
            takings = self.takings[first_taking:]
            filled = {contents.root() for contents in takings if contents}
            # The collector would miss what is put in a container that only the code around the loop still holds.
            if takings and filled.isdisjoint(kinds.contents_within(unseen)):
                self.choose(code.load(context + 8 * memory.TAKEN) < due.get(), lambda: None, collect, is_likely=True)
            self._rounds_left.set(left := self._rounds_left.get() - 1)
            self.choose(left.ne(0), lambda: None, look_for_signals, is_likely=True)

        return end_round

    def collect(self, values: list[Value]) -> list[Value]:
        """Has the garbage collected, and gives these values at their new addresses."""
        raise NotImplementedError

    # Calls back into Python.

    def trace(self) -> list[tuple[FunctionType, Any]]:
        return [(frame.function, frame.node) for frame in self.frames]

    def show(self, kind: Kind) -> None:
        kinds.refuse_view(kind)
        self.shown.append((kind, self.trace()))

    def ask(self, function: Callable[..., Any] | str, values: Sequence[Value], result: Kind | None = None) -> Value:
        """Has Python do this. It takes microseconds, so it is for errors and rare cases."""
        if any(value.kind is kinds.UNKNOWN for value in values):
            return UNKNOWN
        if any(value.kind.has("lazy") for value in values):
            raise Refusal("this can only be looped over; write a loop, or put it in list()")
        for value in values:
            if result is not kinds.UNBOUND:
                self.show(value.kind)
        if result and result.has(*collector.POINTING):
            self.takings.append(None)
        buffer = self.call_back(function, values, result)
        return self.load(result, buffer) if result else NOTHING

    def call_back(self, function: Callable[..., Any] | str, values: Sequence[Value], result: Kind | None) -> Word:
        """Python gets the operation's number and then the values' words, whose address this gives."""
        code = self.code
        self.operations.append(Operation(function, [value.kind for value in values], result, self.trace()))
        words = [word for value in values for word in flatten(value, value.kind, code)]
        buffer = code.buffer([len(self.operations) - 1, *words], 1 + len(result.paths) if result else 0)
        callback = code.load(self.context + 8 * memory.CALLBACK)
        self.require(code.call_address(callback, "ww", buffer), self.handler, True)
        return buffer + 8

    def fail(self, function: Callable[..., Any], values: Sequence[Value] = ()) -> NoReturn:
        """Has Python do this, which raises."""
        self.ask(function, values, kinds.UNBOUND)
        self.leave(self.handler)

    def check(self, condition: Word, function: Callable[..., Any], values: Sequence[Value] = ()) -> None:
        self.choose(condition, lambda: None, lambda: self.fail(function, values), is_likely=True)

    def usually(self, condition: Word, usual: Value, function: Callable[..., Any], values: Sequence[Value]) -> Value:
        """`usual` if the condition holds, and otherwise whatever Python makes of the call."""
        return self.choose(condition, lambda: usual, lambda: self.call(function, values, usual.kind), is_likely=True)

    # These are written in `interpreter`.

    def call(self, function: Callable[..., Any], values: Sequence[Value], result: Kind) -> Value:
        raise NotImplementedError

    def interpret(
        self, function: Callable[..., Any], values: Sequence[Value], what: str, result: Kind | None = None
    ) -> Value:
        raise NotImplementedError

    def leave_to_interpreter(
        self,
        function: Callable[..., Any],
        values: Sequence[Value],
        result: Kind | None = None,
        guess: Sequence[Kind] = (),
    ) -> Value:
        raise NotImplementedError

    def fail_if_python_would(self, function: Callable[..., Any], values: Sequence[Value]) -> None:
        """If Python raises for all values of these kinds, so does the code, should it get here."""
        with suppress(LookupError):
            samples = [kinds.sample(value.kind) for value in values]
            try:
                function(*samples)
            except (TypeError, AttributeError):
                self.fail(function, values)
            except Exception:
                pass

    def unsupported(self, function: Callable[..., Any], values: Sequence[Value], what: str) -> NoReturn:
        self.fail_if_python_would(function, values)
        for value in values:
            kinds.refuse_view(value.kind)
        families = {value.family for value in values}
        remedy = "do it in a plain filter before or after this one"
        if "array" in families:
            remedy = "write a loop over the array's items, or call a @kernel"
        elif families & set(kinds.HELD):
            remedy = WHAT_PYTHON_TAKES
        raise Refusal(f"{what} of {' and '.join(str(value.kind) for value in values)} does not compile; {remedy}")


def _is_same(first: Value, second: Value) -> bool:
    return first is second or (first.constant is not MISSING and kinds.is_same(first.constant, second.constant))


def _phi(blocks: Sequence[str], sources: Sequence[Word]) -> str:
    return "phi i64 " + ", ".join(f"[{word}, %{block}]" for block, word in zip(blocks, sources, strict=True))
