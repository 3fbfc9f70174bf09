"""What every operation is written with: values, variables, branches, loops, and the two ways to call Python.

`ask` passes words to the runner, which decodes them. That takes little code and some microseconds, so it is for errors
and rare cases. The other way goes through Python's C API, in about 100 ns. By it the interpreter does one call or
operation, and the loop around it stays compiled. The result is of the kind `ANY`, a reference to whatever object it is,
and each use of that is another such call. So when a call gives a plain value, such as a float, the runner is told. It
soon compiles again, and that call then gives `ANY` or a float, which the code goes on with at full speed.

The interpreter gets copies of lists and records, so a call that changes one, or keeps one that is still in use, is
refused when it happens.
"""

from __future__ import annotations

import ast
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from types import FunctionType, UnionType
from typing import Any, NamedTuple, NoReturn, ParamSpec

from hws.translator import kinds, memory, routines
from hws.translator.ir import Code, Operand, Word, bits_of
from hws.translator.kinds import ANY, BOOL, BYTES, INT, MISSING, NONE, STR, Contents, Growing, Kind, Path, Refusal
from hws.translator.knowledge import Knowledge, Place
from hws.translator.sources import Trace
from hws.values import IMMUTABLE, snapshot

Function = Callable[..., Any]
Parameters = ParamSpec("Parameters")

#: A loop that may be endless looks for signals after this many rounds.
_ROUNDS_BETWEEN_SIGNALS = 1 << 17
#: Where an object of Python's has the address of its class.
_CLASS_OFFSET = object.__basicsize__ - 8
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_CHANGES_OF_DICTS = ("setitem", "delitem", "update", "setdefault", "pop", "popitem", "clear")


class Unreachable(Exception):
    """The code being written ends here: it has jumped away, or always raises."""


class Undecided(Exception):
    """A trial has looked at a value that is not known before the job. The expression in hand is then unknown too."""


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
        if self.kind is kinds.UNKNOWN:
            raise Undecided
        return self.kind.family

    @property
    def alternatives(self) -> Sequence[Value]:
        return self.items if self.kind.family == "union" else (self,)

    @property
    def fields(self) -> dict[str, Value]:
        return dict(zip(self.kind.detail, self.items, strict=True))

    def parts(self) -> Iterator[Value]:
        """It, and its items and alternatives at any depth."""
        yield self
        for item in self.items:
            yield from item.parts()

    def shared(self) -> Value:
        return replace(self, is_fresh=False) if self.is_fresh else self

    def fixed(self) -> Any:
        """Its value, or MISSING if it can differ between records. An attribute that is used so becomes a constant."""
        if self.kind is kinds.UNKNOWN:
            raise Undecided
        return self.place.pin() if self.place and not self.place.is_assigned else self.constant


NOTHING = Value(NONE, constant=None)
UNKNOWN = Value(kinds.UNKNOWN)
UNBOUND = Value(kinds.UNBOUND)

Variables = dict[tuple[Hashable, str], Value]


@dataclass
class Label:
    name: str
    #: For each jump to it: the block that it leaves, the variables there, the value that it brings, and `at_hand`.
    jumps: list[tuple[str, Variables, Value, tuple[Value, ...]]] = field(default_factory=list)
    #: What they bring, once the code has arrived.
    value: Value = NOTHING


#: Gives the next item of a loop, or jumps to the label if there is none.
Step = Callable[[Label], Value]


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
    #: The variables of the comprehensions that are open, with names that are theirs alone.
    renamed: dict[str, tuple[Hashable, str]] = field(default_factory=dict)
    #: For each open loop, where `continue` and `break` go.
    loops: list[tuple[Label, Label]] = field(default_factory=list)
    #: For each open `except`, what it has caught.
    caught: list[Value] = field(default_factory=list)
    #: The innermost statement that has begun.
    statement: Any = None


@dataclass(frozen=True)
class Operation:
    """Something that compiled code asks Python to do. A text in place of a function names a method of the runner."""

    function: Function | str
    arguments: Sequence[Kind]
    result: Kind | None
    trace: Trace

    @property
    def is_for_runner(self) -> bool:
        return isinstance(self.function, str)


def by_kind(write: Callable[Parameters, Value | None]) -> Callable[Parameters, Value]:
    """For a function of an emitter and values. It is called for each alternative of those passed by position."""

    @functools.wraps(write)
    def split(emit: Emitter, /, *arguments: Any, **keywords: Any) -> Value:
        return emit.each(arguments, functools.partial(write, emit, **keywords))  # type: ignore[call-arg, arg-type]

    return split  # type: ignore[return-value]


def word_by_kind(write: Function) -> Callable[..., Word]:
    """The same for a function that gives a word."""

    def split(emit: Emitter, *arguments: Any) -> Word:
        with suppress(Undecided):
            return emit.each(arguments, lambda *given: emit.integer(write(emit, *given))).word
        return emit.undecided()

    return split


def assemble(kind: Kind, words: Iterable[Word]) -> Value:
    words = iter(words)
    own = [next(words) for _ in range(kind.width)]
    constant = kind.detail if kind.family in ("static", "none") else MISSING
    return Value(kind, own, [assemble(item, words) for item in kind.items], constant)


def tuple_value(items: Sequence[Value], cls: type = tuple) -> Value:
    if UNKNOWN.kind in (item.kind for item in items):
        return UNKNOWN
    is_constant = cls is tuple and all(item.constant is not MISSING for item in items)
    constant = tuple(item.constant for item in items) if is_constant else MISSING
    return Value(kinds.tuple_of((item.kind for item in items), cls), (), [it.shared() for it in items], constant)


class Iteration(NamedTuple):
    #: Writes the start of a loop.
    start: Callable[[], Step]
    #: Writes `in`, where that takes no loop.
    contains: Callable[[Value], Value | None] = lambda _: None


def lazy(detail: Function | Iteration) -> Value:
    """What exists only while the code is translated: an inner function, or something that can only be looped over."""
    return Value(Kind("lazy", "iterator" if isinstance(detail, Iteration) else "function", (), detail))


def iterator(step: Step) -> Value:
    """Unlike a range, it has begun already, so a second loop over it goes on where the first stopped."""
    return lazy(Iteration(lambda: step))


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
        #: An exception goes to the last of these.
        self.handlers: list[Label] = []
        #: The kinds of what has been put in attributes and containers, and of what attributes may lead to.
        self.stored: list[Kind] = []
        self.kept: list[Kind] = []
        #: The table of addresses that the code is passed, and the objects that must stay alive for it.
        self.addresses: list[int] = []
        self.alive: list[Any] = []
        #: The kinds of what Python is given to look at, and where.
        self.shown: list[tuple[Kind, Trace]] = []
        #: Likewise for what the interpreter works on. It has a place even if it takes no such thing.
        self.given: list[tuple[Kind, Trace]] = []
        #: Containers that the open statements have taken, which may be in no variable and no attribute any more.
        self.in_hand: list[Value] = []
        #: Those that were taken on every way to here, so that the code here has their words.
        self.at_hand: tuple[Value, ...] = ()
        #: Containers whose methods were taken, and may be called later.
        self.bound_containers: list[Value] = []
        #: In the order of the code: where it takes memory, and the contents that it puts something in there, if any.
        self.takings: list[Contents | None] = []
        self.latest_identity = code.cell(self.read_context(memory.IDENTITY))
        #: The code so far gives the interpreter a copy of a record. It may keep that, as a `deque` does, and the latest
        #: such copy is then put in the list.
        self._has_copied_row = False
        self._latest_kept_row: list[Any] = []
        self._rounds_left = code.cell(_ROUNDS_BETWEEN_SIGNALS)

    def inline(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    def collect(self, values: list[Value]) -> list[Value]:
        """Has the garbage collected, and gives these values at their new addresses."""
        raise NotImplementedError

    # Values.

    def constant(self, value: Any) -> Value:
        word, kind = self.code.word, kinds.kind_of_scalar(value)
        if kinds.is_plain_tuple(type(value)):
            return tuple_value(list(map(self.constant, value)), type(value))
        if kind is None or kind is NONE:
            return Value(kind or kinds.static(value), constant=value)
        if kind in (STR, BYTES):
            data = value if kind is BYTES else value.encode("utf-8", "surrogatepass")
            return Value(kind, [self.code.data(data), word(len(data)), word(len(data) == len(value))], (), value)
        if kinds.is_nan(value):  # It counts as no constant, since its identity may differ between processes.
            self.alive.append(value)
            return Value(kind, [word(bits_of(float(value))), self.address(self.knowledge.nans.identity_of(value))])
        numbers = [bits_of(float(value)), 0] if kinds.is_float(kind) else [kinds.word_of(kind, value)]
        return Value(kind, list(map(word, numbers)), (), value)

    def number(self, kind: Kind, word: Word) -> Value:
        """One that would be a new object in Python."""
        return Value(kind, [word, self.new_identity()] if kinds.is_float(kind) else [word])

    def integer(self, word: Operand) -> Value:
        word = self.code.word(word)
        return Value(INT, [word], (), MISSING if word.known is None else word.known)

    def boolean(self, word: Operand) -> Value:
        word = self.code.word(word)
        return Value(BOOL, [word], (), MISSING if word.known is None else bool(word.known))

    def row(self, fields: dict[str, Value]) -> Value:
        if (items := tuple_value(list(fields.values()))) is UNKNOWN:
            return UNKNOWN
        return Value(kinds.row_of(fields, items.kind.items), [self.new_identity()], items.items, is_fresh=True)

    def new_identity(self) -> Word:
        self.latest_identity.set(identity := self.latest_identity.get() - 1)
        return identity

    def flatten(self, value: Value, kind: Kind) -> list[Word]:
        """The value's words, laid out as a kind that holds it."""
        if value.kind is kind and not kind.items:
            return list(value.words)
        found, zero = dict(self._by_path(value, ())), self.code.word(0)
        return [found.get(path, zero) for path in kind.paths]

    def _by_path(self, value: Value, prefix: Path) -> Iterator[tuple[Path, Word]]:
        yield (*prefix, *kinds.TAG), value.word if value.kind.family == "union" else self.code.word(value.kind.tag)
        for alternative in value.alternatives:
            for path, word in zip(alternative.kind.own_paths, alternative.words, strict=True):
                yield (*prefix, *path), word
            for number, item in enumerate(alternative.items):
                yield from self._by_path(item, (*prefix, alternative.kind.tag, number))

    # Memory.

    def load(self, kind: Kind, address: Word) -> Value:
        return assemble(kind, self.code.load_all(address, len(kind.paths)))

    def read_context(self, number: int) -> Word:
        return self.code.load(self.context + 8 * number)

    def heap(self, is_lasting: bool = False) -> Word:
        self.takings.append(None)
        return self.context + 8 * (memory.LASTING if is_lasting else memory.SCRATCH)

    def address(self, address: int) -> Word:
        """It may not be in the code, which other processes load too."""
        self.addresses.append(address)
        return self.code.load(self.code.parameters[3] + 8 * (len(self.addresses) - 1))

    def address_of(self, thing: Any) -> Word:
        self.alive.append(thing)
        return self.address(id(thing))

    def take_in_hand(self, value: Value) -> Value:
        if value.kind.has(*kinds.CONTAINERS):
            self.in_hand.append(value)
            self.at_hand += (value,)
        return value

    def put_down(self, count: int) -> None:
        """Lets go of all in hand but the first of them."""
        del self.in_hand[count:]
        self.at_hand = tuple(value for value in self.at_hand if value in self.in_hand)

    def store(self, value: Value, growing: Growing, is_lasting: bool) -> list[Word]:
        """Its words for an attribute or a container. If that outlives the batch, so must all that they point to."""
        if value.kind.has("lazy"):
            raise Refusal("a range, a generator or an inner function cannot be kept; put its items in list()")
        kinds.refuse_view(value.kind)
        self.stored.append(kind := growing.widen(value.kind))
        if is_lasting:
            self.kept.append(value.kind)
            self.keep_results(value)
        return self.flatten(self._with_lasting_texts(value) if is_lasting else value, kind)

    def _with_lasting_texts(self, value: Value) -> Value:
        def one(value: Value) -> Value:
            if value.family not in kinds.TEXTS:
                return Value(value.kind, value.words, list(map(self._with_lasting_texts, value.items)))
            copy = self.code.call(routines.duplicate, self.heap(True), *value.words[:2])
            return Value(value.kind, [copy, *value.words[1:]])

        return self.each([value], one) if value.constant is MISSING and value.kind.has(*kinds.TEXTS) else value

    def keep_results(self, value: Value) -> None:
        """What the interpreter has given so far then outlives the record, if the value refers to any of it."""
        code, header = self.code, self.context + 8 * memory.RESULTS
        for part in value.parts():
            if part.kind is ANY:
                ends = (code.load(header + offset) for offset in (routines.NEXT_RESULT, routines.END_OF_KEPT))
                code.store(header + routines.END_OF_KEPT, part.word.ne(0).pick(*ends))

    # Branches.

    def jump(self, label: Label, value: Value | None = None) -> None:
        label.jumps.append((self.code.block, self.variables, value or NOTHING, self.at_hand))
        self.code.jump(label.name)

    def leave(self, label: Label, value: Value | None = None) -> NoReturn:
        self.jump(label, value)
        raise Unreachable

    def require(self, condition: Word, otherwise: Label, is_likely: bool = False, is_random: bool = False) -> None:
        if condition.known == 0:
            self.leave(otherwise)
        if condition.known is None:
            otherwise.jumps.append((self.code.block, self.variables, NOTHING, self.at_hand))
            self.code.branch(condition, onward := self.code.label(), otherwise.name, is_likely, is_random)
            self.code.start(onward)

    @contextmanager
    def block(self) -> Iterator[Label]:
        """The code after it goes on from its end, if that is reached, and from every jump to its label."""
        with suppress(Unreachable):
            yield (end := Label(self.code.label()))
            self.jump(end)
        if not end.jumps:
            raise Unreachable
        self.code.start(end.name)
        blocks, states, values, hands = zip(*end.jumps, strict=True)
        self.at_hand = tuple(value for value in hands[0] if all(value in hand for hand in hands))
        self.variables = states[0]
        if any(state is not states[0] for state in states):
            names = self.live(dict.fromkeys(name for state in states for name in state))
            self.variables = {name: self._merge(blocks, [it.get(name, UNBOUND) for it in states]) for name in names}
        end.value = self._merge(blocks, values)

    def live(self, variables: dict[Any, Any]) -> Variables:
        """Those of the functions that have not returned."""
        scopes = {frame.key for frame in self.frames}
        return {name: value for name, value in variables.items() if name[0] in scopes}

    def _merge(self, blocks: Sequence[str], values: Sequence[Value]) -> Value:
        if all(_is_same(value, values[0]) for value in values):
            return values[0]
        kind = functools.reduce(kinds.join, (value.kind for value in values))
        if kind.family == "union" and kind.has("lazy"):
            raise Refusal("this can only be looped over where it is made; put it in the `for` itself")
        words = []
        for sources in zip(*(self.flatten(value, kind) for value in values), strict=True):
            is_one = len({source.name for source in sources}) == 1
            words.append(sources[0] if is_one else self.code.phi(blocks, sources))
        return replace(assemble(kind, words), is_fresh=all(it.is_fresh or not it.kind.has("row") for it in values))

    def choose(self, condition: Word, if_true: Function, if_false: Function, is_likely: bool = False) -> Value:
        if condition.known is not None:
            return (if_true if condition.known else if_false)() or NOTHING
        with self.block() as end:
            with self.block() as otherwise:
                self.require(condition, otherwise, is_likely)
                self.leave(end, if_true())
            self.leave(end, if_false())
        return end.value

    def pick(self, condition: Word, if_true: Function, if_false: Function, is_likely: bool = False) -> Word:
        """The same for words."""
        return self.choose(condition, lambda: self.integer(if_true()), lambda: self.integer(if_false()), is_likely).word

    def unless(self, condition: Word, rare: Function) -> None:
        self.choose(condition, lambda: None, rare, is_likely=True)

    def first(self, items: Iterable[Any], test: Callable[[Any], Word], write: Function, otherwise: Function) -> Value:
        """`write(item)` for the first item that passes the test."""
        with self.block() as end:
            for item in items:
                with self.block() as following:
                    self.require(test(item), following)
                    self.leave(end, write(item))
            self.leave(end, otherwise())
        return end.value

    def any_of(self, items: Iterable[Any], test: Callable[[Any], Word]) -> Value:
        return self.first(items, test, lambda _: self.boolean(1), lambda: self.boolean(0))

    def each(self, values: Sequence[Any], write: Callable[..., Value | None]) -> Value:
        """Calls `write` for every combination of the values' alternatives, each in a branch of its own."""
        unions = [value for value in values if isinstance(value, Value) and value.family == "union"]
        if not unions:
            return write(*values) or NOTHING

        def narrowed(item: Value) -> Value:
            return self.each([item if value is unions[0] else value for value in values], write)

        tag, (*others, last) = unions[0].word, unions[0].items
        return self.first(others, lambda item: tag.eq(item.kind.tag), narrowed, lambda: narrowed(last))

    def undecided(self) -> Word:
        """A condition on an unknown value, so that a trial checks both branches."""
        return self.read_context(memory.POSITION)

    # Loops.

    def site(self) -> tuple[Any, ...]:
        """Names the expression in hand, in the same way in every pass."""
        return (*self.frames[-1].key, self.frames[-1].node) if self.frames else ()

    @contextmanager
    def loop(self, purpose: str = "", using: Sequence[Value] | None = None) -> Iterator[tuple[Label, Label]]:
        """Repeats what is written inside. Gives the label of the next round, and that of the code after the loop.

        Which variables it changes, and to what kinds, is known only at its end. The next pass makes use of that.
        One that the user may have made long has `using`: the values besides the variables that its rounds go by.
        """
        code, before, entry = self.code, self.variables, self.code.block
        carried = self.knowledge.loops[self.port, purpose, self.site()]
        end_round = (lambda: None) if using is None else self._begin_long_loop(using)
        code.jump(head := code.label())
        code.start(head)
        phis = []
        for name, growing in carried.items():
            kind = growing.widen(before.get(name, UNBOUND).kind)
            phis.append((name, kind, len(code.lines)))
            words = [code.phi([entry], [word]) for word in self.flatten(before.get(name, UNBOUND), kind)]
            self.variables = self.variables | {name: assemble(kind, words)}
        at_head = self.variables
        with self.block() as done:
            with self.block() as again:
                yield again, done
            end_round()
            for name, value in self.live(self.variables).items():
                if not _is_same(value, at_head.get(name, UNBOUND)):
                    carried.setdefault(name, Growing()).widen(value.kind)
            for name, kind, first_line in phis:
                for line, word in enumerate(self.flatten(self.variables.get(name, UNBOUND), kind), first_line):
                    code.lines[line] += f", [{word}, %{code.block}]"
            code.jump(head)
            raise Unreachable

    def counting(self, count: Word | Callable[[], Word], item_at: Callable[[Word], Value] | None = None) -> Step:
        """Of the items at 0, 1 and so on, or of those numbers. A count that may change is a function."""
        counter = self.code.cell(0)

        def step(done: Label) -> Value:
            self.require((number := counter.get()) < (count() if callable(count) else count), done)
            counter.set(number + 1)
            return (item_at or self.integer)(number)

        return step

    def for_each(self, step: Step, body: Function, purpose: str, using: Sequence[Value] | None = None) -> None:
        with self.loop(purpose, using) as (_, done):
            body(step(done))

    def _begin_long_loop(self, using: Sequence[Value]) -> Callable[[], None]:
        """Gives what writes the end of a round, where signals are handled and garbage is collected."""
        before, first_taking = self.variables, len(self.takings)
        known = dict.fromkeys((*using, *before.values(), *self.at_hand))
        roots = [value for value in known if value.kind.has(*kinds.CONTAINERS)]
        unseen = [value.kind for value in (*self.in_hand, *self.bound_containers) if value not in roots]
        first_number = self.integer(self.read_context(memory.NUMBER))
        due = self.code.cell(self.read_context(memory.TAKEN) + self.read_context(memory.ALLOWANCE))

        def collect() -> None:
            changed = {name: value for name, value in self.variables.items() if value is not before.get(name)}
            own = {name: it for name, it in changed.items() if it.constant is MISSING and it.kind.has(*kinds.POINTING)}
            moved = self.collect([first_number, *own.values(), *roots])[1:]
            self.variables = self.variables | dict(zip(own, moved, strict=False))
            due.set(self.read_context(memory.TAKEN) + self.read_context(memory.ALLOWANCE))

        def look_for_signals() -> None:
            self._rounds_left.set(_ROUNDS_BETWEEN_SIGNALS)
            self.ask("look_for_signals", [])

        def end_round() -> None:
            takings = self.takings[first_taking:]
            # The collector would miss what is put in a container that only the code around the loop still holds.
            if takings and {it.root() for it in takings if it}.isdisjoint(kinds.contents_within(unseen)):
                self.unless(self.read_context(memory.TAKEN) < due.get(), collect)
            self._rounds_left.set(left := self._rounds_left.get() - 1)
            self.unless(left.ne(0), look_for_signals)

        return end_round

    # Calls of Python by way of the runner.

    def trace(self) -> Trace:
        return [(frame.function, frame.node) for frame in self.frames]

    def show(self, *values: Value) -> None:
        for value in values:
            kinds.refuse_view(value.kind)
            self.shown.append((value.kind, self.trace()))

    def ask(self, function: Function | str, values: Sequence[Value], result: Kind | None = None) -> Value:
        if any(value.kind.has("lazy") for value in values):
            raise Refusal("this can only be looped over; write a loop, or put it in list()")
        if result is not kinds.UNBOUND:
            self.show(*values)
        if result and result.has(*kinds.POINTING):
            self.takings.append(None)
        if not isinstance(function, str):
            function, values = self._within_except(function, values)
        return self.load(result or NONE, self.call_back(function, values, result))

    def _within_except(self, function: Function, values: Sequence[Value]) -> tuple[Function, Sequence[Value]]:
        """The same call, made while what the innermost open `except` has caught is being handled."""
        caught = [error for frame in self.frames for error in frame.caught]
        return (functools.partial(_call_handling, function), [caught[-1], *values]) if caught else (function, values)

    def call_back(self, function: Function | str, values: Sequence[Value], result: Kind | None) -> Word:
        """Python gets the operation's number and then the values' words, whose address this gives."""
        self.operations.append(Operation(function, [value.kind for value in values], result, self.trace()))
        words = [word for value in values for word in self.flatten(value, value.kind)]
        buffer = self.code.buffer([len(self.operations) - 1, *words], 1 + len(result.paths) if result else 0)
        self.require(self.code.call_address(self.read_context(memory.CALLBACK), "ww", buffer), self.handlers[-1], True)
        return buffer + 8

    def fail(self, function: Function | Exception, values: Sequence[Value] = ()) -> NoReturn:
        """Has Python do this, which raises. In place of a function it may be an exception, to raise a new one like."""
        if isinstance(function, Exception):
            function = functools.partial(_raise_like, function)
        self.ask(function, values, kinds.UNBOUND)
        self.leave(self.handlers[-1])

    def check(self, condition: Word, function: Function | Exception, values: Sequence[Value] = ()) -> None:
        self.unless(condition, lambda: self.fail(function, self._without_identities(values)))

    def _fail_if_python_would(self, function: Function, values: Sequence[Value]) -> None:
        """If Python raises for all values of these kinds, so does the code, should it get here."""
        with suppress(LookupError):
            samples = [kinds.sample(value.kind) for value in values]
            try:
                function(*samples)
            except (TypeError, AttributeError):
                self.fail(function, values)
            except Exception:
                pass

    def unsupported(self, function: Function | None, values: Sequence[Value], what: str) -> NoReturn:
        families = {value.family for value in values}
        if function:
            self._fail_if_python_would(function, values)
        self.show(*values)
        remedy = "do it in a plain filter before or after this one"
        if any(value.kind.has("array") for value in values):
            remedy = "write a loop over the array's items, or call a @kernel"
        elif not function or families & set(kinds.HELD):
            remedy = "the interpreter can be given numbers, text, tuples, objects, and lists or records of those"
        listed = " and ".join(str(value.kind) for value in values)
        problem = f"{what} of {listed} does not compile" if function else f"{what} does not compile for this {listed}"
        raise Refusal(f"{problem}; {remedy}")

    # Calls of Python through its C API.

    def usually(self, condition: Word, usual: Value, function: Function, values: Sequence[Value]) -> Value:
        """`usual` if the condition holds, and otherwise whatever Python makes of the call."""
        rare = functools.partial(self.call, function, self._without_identities(values), usual.kind)
        return self.choose(condition, lambda: usual, rare, is_likely=True)

    def _without_identities(self, values: Sequence[Value]) -> list[Value]:
        """For arithmetic, which does not look at them. LLVM can then leave them out of the usual case too."""
        return [replace(it, words=[it.word, self.code.word(0)]) if kinds.is_float(it.kind) else it for it in values]

    def call(self, function: Function, values: Sequence[Value], result: Kind) -> Value:
        """Calls a function that changes nothing, and whose result is of a known kind."""
        if result not in kinds.PLAIN.values() or not all(kinds.can_pass(value.kind) for value in values):
            return self.ask(function, values, result)
        self.show(*values)
        return self._result_of(self._call_python(function, values), result)

    def are_one_object(self, left: Value, right: Value) -> Word:
        first, second = self._box(left), self._box(right)
        for pointer in (first, second):
            self.code.call_c("Py_DecRef", pointer)
        return first.eq(second)

    def interpret(self, function: Function, values: Sequence[Value], what: str, result: Kind | None = None) -> Value:
        """An operation that does not compile. The interpreter does it, if it can be given the values."""
        if not all(kinds.can_pass(value.kind) for value in values):
            self.unsupported(function, values, what)
        if {value.family for value in values}.isdisjoint(kinds.HELD):
            self._fail_if_python_would(function, values)
        return self.leave_to_interpreter(function, values, result)

    def interpret_call(self, function: Function, values: list[Value], keywords: dict[str, Value], what: str) -> Value:
        """`function` is not shown to the runner's checks, so an object that it works on must be among the values."""
        for value in (*values, *keywords.values()):
            if not kinds.can_pass(value.kind):
                self.unsupported(None, [value], what)
        return self.leave_to_interpreter(*with_keywords(function, values, keywords))

    def leave_to_interpreter(self, function: Function, values: Sequence[Value], result: Kind | None = None) -> Value:
        """It must be able to pass all the values."""
        self._give(values)
        answer = self._call_python(self._guarded(function, values), values)
        if result:
            self.show(*values)
            return self._result_of(answer, result)
        name = getattr(values[0].constant if function is call_first else function, "__name__", "")
        owner = getattr(values[0].constant, "__self__", None)
        # Each result that is learnt costs a compilation. And a simulation may be one long record, at whose end it is
        # too late to learn what its random numbers are.
        guess = [BOOL] if name in _COMPARISONS else [INT, kinds.FLOAT] if "random" in type(owner).__module__ else []
        operands = (value.constant if type(value.constant) is int else value.kind.label for value in values)
        return self._unboxed(answer, self.knowledge.results.setdefault((self.site(), name, *operands), guess), True)

    def hand_over(self, row: Value) -> Value:
        """A record that nothing else holds, as a dict of Python's."""
        self._give([row])
        return self._unboxed(self._box(row), [])

    def copy_held(self, value: Value) -> Value:
        """The same value, with copies of the objects that the interpreter could change before it is sent."""

        def one(value: Value) -> Value:
            if value.family in kinds.HELD:
                is_fixed = issubclass(kinds.class_of(value.kind), kinds.NEVER_CHANGED)
                return value if is_fixed else self._unboxed(self._call_object(_copy, self._box(value)), [])
            items = list(map(self.copy_held, value.items))
            if value.family == "row":
                return self.row(dict(zip(value.kind.detail, items, strict=True)))
            return tuple_value(items, value.kind.detail) if value.family == "tuple" else value

        return self.each([value], one) if value.kind.has(*kinds.HELD) else value

    def _give(self, values: Sequence[Value]) -> None:
        self.given += [(kind, self.trace()) for kind in (NONE, *(value.kind for value in values))]
        self.knowledge.note(self.knowledge.given_away, id(None))
        for kind in kinds.kinds_within(value.kind for value in values):
            if kind is kinds.UNKNOWN:
                raise Undecided
            if kind.family == "row":
                self.stored.append(kind)
            # A constant such as 2**70 is a new object in each pass, so its id would always be news.
            if kind.family == "static" and not isinstance(kind.detail, (*kinds.NEVER_CHANGED, UnionType)):
                self.knowledge.note(self.knowledge.given_away, id(getattr(kind.detail, "__self__", kind.detail)))

    def _guarded(self, function: Function, values: Sequence[Value]) -> Function:
        """The same function, but it refuses to change the copy of a list or a record, or to keep it."""
        numbered = [(number, kind) for number, value in enumerate(values) for kind in value.kind.alternatives]
        copies, kept = [it for it in numbered if it[1].family in ("list", "row")], self.knowledge.kept_rows
        latest_kept, is_change = self._latest_kept_row, getattr(function, "__name__", "") in _CHANGES_OF_DICTS
        may_change_kept = is_change and self._has_copied_row
        self._has_copied_row |= any(kind.family == "row" for _, kind in copies)

        def guard(*given: Any) -> Any:
            if may_change_kept and latest_kept and given[0] is latest_kept[0]:
                raise Refusal("this changes a copy of a record that compiled code holds; change the record first")
            before = [(_identities(given[number]), sys.getrefcount(given[number])) for number, _ in copies]
            result = function(*given)
            for (number, kind), (items, count) in zip(copies, before, strict=True):
                is_kept = type(given[number]) is kinds.class_of(kind) and sys.getrefcount(given[number]) > count
                if items != _identities(given[number]) or (is_kept and (kind.family == "list" or kind.label in kept)):
                    raise Refusal(f"this changes or keeps a {kind} that compiled code holds; pass it a tuple")
                if is_kept:
                    latest_kept[:] = [given[number]]
            return result

        return guard if copies or may_change_kept else function

    # Values as Python's objects. Each pointer is a reference of its own, or 0 if an exception has been set.

    def _call_python(self, function: Function, values: Sequence[Value]) -> Word:
        function, values = self._within_except(function, values)
        return self._call_object(function, *map(self._box, values))

    def _call_object(self, function: Function, *pointers: Word) -> Word:
        """Compiled code does by itself what `call_first` and `Method` do, which spares a frame of Python's."""
        is_own = function is call_first or isinstance(function, Method)
        callee, *arguments = pointers if is_own else (self._reference(function), *pointers)
        if isinstance(function, Method):
            callee = self.code.call(routines.attribute_of, callee, self.address_of(function.__name__))
        return self.code.call(routines.call_object, callee, self._tuple(arguments))

    def _reference(self, thing: Any) -> Word:
        self.code.call_c("Py_IncRef", pointer := self.address_of(thing))
        return pointer

    def _tuple(self, pointers: Sequence[Word]) -> Word:
        made = self.code.call_c("PyTuple_New", len(pointers))
        for number, pointer in enumerate(pointers):
            self.code.call_c("PyTuple_SetItem", made, number, pointer)
        return made

    @word_by_kind
    def _box(self, value: Value) -> Word:
        code, kind = self.code, value.kind
        if kind.family in ("none", "static") or type(value.constant) in (*kinds.PLAIN, *kinds.TIMES, Decimal):
            return self._reference(value.constant)
        if kind.is_inline:
            count = code.call_c("PyLong_FromLongLong", value.word)
            if kind is kinds.DECIMAL:
                return self._call_object(kinds.unpack_decimal, count)
            return self._call_object(kind.zero.__add__, self._call_object(kinds.MICROSECOND.__mul__, count))
        if kind.family == "object":
            return code.call(routines.fetch, self.context + 8 * memory.RESULTS, value.word)
        if kind is STR:
            return code.call_c("PyUnicode_DecodeUTF8", *value.words[:2], code.data(b"surrogatepass\0"))
        if kind is BYTES:
            return code.call_c("PyBytes_FromStringAndSize", *value.words[:2])
        if kind.family in kinds.NUMBERS:
            return self._box_number(value)
        if kind.family == "list":
            item, entries = kind.contents.layout[1], code.load(value.word + routines.ENTRIES)
            made = code.call_c("PyTuple_New", count := code.load(value.word + routines.COUNT))

            def put(number: Value) -> None:
                pointer = self._box(self.load(item, entries + number.word * (8 * len(item.paths))))
                code.call_c("PyTuple_SetItem", made, number.word, pointer)

            self.for_each(self.counting(count), put, "box")
            return self._call_object(list, made)
        items = self._tuple(list(map(self._box, value.items)))
        if kind.family == "row":
            return self._call_object(lambda fields: dict(zip(kind.detail, fields, strict=True)), items)
        make = functools.partial(kinds.make_tuple, kind.detail)
        return items if kind.detail is tuple else self._call_object(make, items)

    def _box_number(self, value: Value) -> Word:
        code, kind = self.code, value.kind
        of_integer = "PyLong_FromUnsignedLongLong" if kinds.is_unsigned_word(kind) else "PyLong_FromLongLong"
        maker = "PyFloat_FromDouble" if kinds.is_float(kind) else "PyBool_FromLong" if kind is BOOL else of_integer
        pointer = code.call_c(maker, value.word)
        pointer = self._call_object(kind.detail.type, pointer) if kind.family == "numpy" else pointer
        if not kinds.is_float(kind):
            return pointer
        return code.call(routines.same_nan, self.address_of(self.knowledge.nans.object_for), pointer, *value.words)

    def _result_of(self, answer: Word, kind: Kind) -> Value:
        """What else Python gives, such as the complex root of a negative number, is refused by `ask`."""
        found = self._unboxed(answer, [kind])
        return self.each([found], lambda it: self.ask(lambda same: same, [it], kind) if it.kind is ANY else it)

    def _unboxed(self, answer: Word, expected: list[Kind], learns: bool = False) -> Value:
        """It is of one of the expected kinds, or else `ANY`. If it `learns`, the next code expects more."""
        code = self.code
        self._raise_unless(answer.ne(0))
        cls = code.load(answer + _CLASS_OFFSET)
        with self.block() as end:
            for kind in expected:
                with self.block() as other:
                    self.require(cls.eq(self.address_of(kinds.class_of(kind))), other, is_likely=True)
                    value = assemble(kind, self._words_of(answer, kind))
                    if kind in (INT, STR):  # It may have over 64 bits, or a lone surrogate.
                        self.require(code.call(routines.succeeded), other, is_likely=True)
                    code.call_c("Py_DecRef", answer)
                    self.leave(end, value)
            self.takings.append(None)
            value = self._held(answer)
            if learns:
                tests = (cls.ne(self.address_of(it)) for it, kind in kinds.LEARNT.items() if kind not in expected)
                note = functools.partial(self.knowledge.note_result, expected)
                self.unless(functools.reduce(operator.and_, tests, code.word(1)), lambda: self.ask(note, [value]))
            self.leave(end, value)
        return end.value

    def _held(self, pointer: Word) -> Value:
        return Value(ANY, [self.code.call(routines.hold, self.context + 8 * memory.RESULTS, pointer)])

    def _raise_unless(self, has_answer: Word) -> None:
        def pass_on() -> None:
            """It has its context already, which `fail` would replace."""
            self.call_back(throw, [self._held(self.code.call(routines.take_error))], kinds.UNBOUND)
            self.leave(self.handlers[-1])

        self.unless(has_answer, pass_on)

    def _words_of(self, pointer: Word, kind: Kind) -> list[Word]:
        if kind.family in kinds.TEXTS:
            address, size = self.code.call(routines.take_text, self.heap(), pointer, kind is BYTES)
            return [address, size, self.code.call(routines.is_ascii, address, size)]
        if kinds.is_float(kind):
            bits, find = self.code.call_c("PyFloat_AsDouble", pointer), self.address_of(self.knowledge.nans.identity_of)
            has_answer, identity = self.code.call(routines.identity_of, find, pointer, bits)
            self._raise_unless(has_answer)
            return [bits, identity]
        reader = "PyLong_AsLongLong" if kinds.is_integer(kind) and kind is not BOOL else "PyObject_IsTrue"
        return [] if kind is NONE else [self.code.call_c(reader, pointer)]


def call_first(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


class Method:
    """Calls the method of this name of its first argument."""

    def __init__(self, name: str) -> None:
        self.__name__ = sys.intern(name)

    def __call__(self, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(owner, self.__name__)(*arguments, **keywords)


def with_keywords(function: Function, values: list[Value], keywords: dict[str, Value]) -> tuple[Function, list[Value]]:
    """The same call, with all its arguments by position."""
    count, names = len(values), list(keywords)

    def call(*given: Any) -> Any:
        return function(*given[:count], **dict(zip(names, given[count:], strict=True)))

    return call if names else function, [*values, *keywords.values()]


def throw(error: Any) -> NoReturn:
    raise error


def _raise_like(model: Exception, *arguments: Any) -> NoReturn:
    raise type(model)(*model.args, *arguments)


def _call_handling(function: Function, caught: BaseException, *arguments: Any) -> Any:
    """An error then has the caught one as its context, and `log.exception` and `sys.exc_info` find it."""
    try:
        raise caught
    except BaseException:
        caught.__traceback__ = None  # This frame refers back to it.
        return function(*arguments)


def _copy(value: Any) -> Any:
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    with suppress(Exception):  # An encoder may be meant to convert it.
        return value if isinstance(value, kinds.NEVER_CHANGED) else snapshot(value)
    return value


def _identities(container: Any) -> list[int]:
    if type(container) is dict:
        return [*map(id, container), *map(id, container.values())]
    return list(map(id, container)) if type(container) is list else []


def _is_same(first: Value, second: Value) -> bool:
    return first is second or (first.constant is not MISSING and kinds.is_same(first.constant, second.constant))
