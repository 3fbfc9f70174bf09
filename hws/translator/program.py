"""The loop over a batch, with the filter's attributes and ports, and the passes that lead to its final code."""

from __future__ import annotations

import dis
import functools
import inspect
import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from hws import Filter, InputError
from hws.translator import calls, comparing, kinds, machine, memory, outbox, routines, sources
from hws.translator.emitter import NOTHING, UNKNOWN, Function, Operation, Value, assemble, by_kind, with_keywords
from hws.translator.encoding import Encoder, kind_of_schema
from hws.translator.ir import Cell, Code, Module, Word
from hws.translator.kinds import MISSING, Growing, Kind, Refusal
from hws.translator.knowledge import Knowledge, Place
from hws.translator.translation import Translation

_MOST_PASSES = 60
#: What the function of a port returns.
DONE, FAILED = 0, 1


class Translator(Translation):
    """Writes `function(context, columns, count, addresses)`, which goes on from the record at the context's position.

    `columns` has an address and a step for each word of a record. `addresses` begins with those of the outboxes.
    """

    def __init__(self, module: Module, number: int, port: str, program: Program) -> None:
        super().__init__(Code(module, f"port{number}", 4), program.knowledge, program.operations, port)
        self.process = program.process
        self.filter: Any = program.process.__self__
        self.is_trial = program.is_trial
        #: The attributes live in these while the loop runs.
        self.cells: dict[tuple[Place, kinds.Path], Cell] = defaultdict(functools.partial(Cell, self.code))
        #: By port: the count of its outbox, that count when the record in hand began, and the addresses of the header
        #: and the columns. What a record that fails has sent is taken back.
        self.outboxes: dict[str, tuple[Cell, Cell, Word, Word]] = {}
        self.position = self.code.cell(self.read_context(memory.POSITION))
        self.state = [(place, path) for place in self.knowledge.state() for path in place.kind.paths]  # type: ignore[union-attr]

    def write(self) -> None:
        code, (context, columns, count, _) = self.code, self.code.parameters
        for port in self.knowledge.outputs:
            header, words = self.address(0), self.address(0)
            self.outboxes[port] = code.cell(code.load(header)), code.cell(0), header, words
        self._load_state()
        kind = self.knowledge.inputs[self.port].kind or kinds.UNKNOWN
        layout, status = code.load_all(columns, 2 * len(kind.paths)), code.cell(DONE)
        with self.block() as end:
            with self.block() as failed, self.loop("records"):
                self.handlers.append(failed)
                self.require((row := self.position.get()) < count, end)
                for sent, before, _, _ in self.outboxes.values():
                    before.set(sent.get())
                fields = [code.load(start + row * step) for start, step in zip(layout[::2], layout[1::2], strict=True)]
                record = [
                    field.ne(0).pick(field, self.new_identity()) if path[-1] == kinds.IDENTITY else field
                    for path, field in zip(kind.paths, fields, strict=True)
                ]
                arguments = [self.constant(self.port), replace(assemble(kind, record), is_fresh=True)]
                self.call_value(self.constant(self.process), arguments, {})
                if self.knowledge.given_away:
                    code.call(routines.release, context + 8 * memory.RESULTS)
                self.position.set(row + 1)
                self.require(self.read_context(memory.PAUSE).eq(0), end, is_likely=True)
            for sent, before, _, _ in self.outboxes.values():
                sent.set(before.get())
            status.set(FAILED)
        self._store_state()
        self._store_counts()
        code.store(context + 8 * memory.IDENTITY, self.latest_identity.get())
        code.finish([status.get()])

    # Attributes and globals.

    def _load_state(self) -> None:
        for number, key in enumerate(self.state, memory.FIXED_WORDS):
            self.cells[key].set(self.read_context(number))

    def _store_state(self) -> None:
        for number, key in enumerate(self.state, memory.FIXED_WORDS):
            self.code.store(self.context + 8 * number, self.cells[key].get())

    def collect(self, values: list[Value]) -> list[Value]:
        self._store_state()
        self._store_counts()
        address, moved = self.call_back("collect", values, None), []
        self._load_state()
        for value in values:
            moved.append(self.load(value.kind, address))
            address += 8 * len(value.kind.paths)
        return moved

    def _learn(self, place: Place) -> Kind:
        if place.kind is None:
            encoder = Encoder(memory.Memory(), dicts_are_rows=False)
            place.widen(encoder.values([place.get()], None)[0])
        assert place.kind
        return place.kind

    def _may_change_before_run(self, place: Place) -> bool:
        """A trial comes before `start()`, so it knows only what no method other than `__init__` sets."""
        is_open = (value := place.get()) is MISSING or isinstance(value, list | dict | set)
        return is_open or place.name in _names_set_later(self.filter.__class__)

    def read_place(self, holder: Any, name: str) -> Value:
        place = self.knowledge.place_to_read(holder, name)
        if self.is_trial and (place.is_assigned or self._may_change_before_run(place)):
            return UNKNOWN
        if place.is_constant():
            return self.constant(place.pin())
        kind = self._learn(place)
        value = assemble(kind, [self.cells[place, path].get() for path in kind.paths])
        return self.take_in_hand(replace(value, place=place))

    def write_place(self, holder: Any, name: str, value: Value) -> None:
        place = self.knowledge.place(holder, name)
        if not place.is_assigned:
            place.is_assigned = True
            Growing.changes += 1
        if not self.is_trial:
            self._learn(place)
        words = self.store(value, place, is_lasting=True)
        for path, word in zip(self._learn(place).paths, words, strict=True):
            self.cells[place, path].set(word)

    # The methods of Filter.

    def call_engine(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value | None:
        if not isinstance(function, MethodType) or function.__self__ is not self.filter:
            return None
        name = function.__name__
        if getattr(Filter, name, None) is not function.__func__:
            return None
        if name == "send":
            return calls.bind(self._send, name, arguments, keywords)
        if name == "halt":
            return self.ask("halt", [])
        if name == "owns":
            return self.ask(function, arguments, kinds.BOOL)
        if name in ("send_batch", "send_watermark", "set_timer", "cancel_timer", "hold", "release"):
            return self._call_after_sending(name, arguments, keywords)
        raise Refusal(f"{name}() cannot be called from compiled code; call it from another method")

    def _call_after_sending(self, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        self._send_outboxes()
        sender, method = self.filter, getattr(Filter, name)

        def send(*given: Any, **named: Any) -> None:
            given = calls.signature_of(method).bind(sender, *given, **named).args[1:] if named else given
            sender._hws_runner.sends.add(method, *given)

        function = send if name.startswith("send") else MethodType(method, sender)
        return self.ask(*with_keywords(function, arguments, keywords))

    def _store_counts(self) -> None:
        for sent, before, header, _ in self.outboxes.values():
            self.code.store(header + 8 * outbox.COUNT, sent.get())
            self.code.store(header + 8 * outbox.FINISHED, before.get())
        self.code.store(self.context + 8 * memory.POSITION, self.position.get())

    def _send_outboxes(self, how: str = "send_outboxes") -> None:
        """The runner may empty them, so their counts are put where it sees them, and read back."""
        self._store_counts()
        self.ask(how, [])
        for sent, before, header, _ in self.outboxes.values():
            sent.set(count := self.code.load(header))
            before.set((count < before.get()).pick(count, before.get()))

    def _send(self, record: Value, port: Value | None = None) -> Value:
        port = port or self.constant("out")
        if record.kind.has("lazy"):
            raise Refusal("a range, a generator or a function cannot be sent; send each item")
        if self.is_trial:
            return NOTHING
        names = [name for name in self.filter._hws_send if port.fixed() in (MISSING, name)]

        def is_meant(name: str) -> Word:
            is_known = port.fixed() is not MISSING
            return self.code.word(1) if is_known else comparing.holds(self, operator.eq, port, self.constant(name))

        singly = functools.partial(self._call_after_sending, "send", [record, port], {})
        return self.first(names, is_meant, lambda name: self._send_to(name, singly, record), singly)

    @by_kind
    def _send_to(self, port: str, send_singly: Function, record: Value) -> Value:
        if record.kind.has("array", *kinds.CONTAINERS):  # It may be changed before a batch would leave.
            return send_singly()
        self.show(record)
        record = self.copy_held(record) if self.knowledge.given_away else record
        self.keep_results(record)
        kind = self.knowledge.outputs[port].widen(record.kind)
        if port not in self.outboxes:
            return NOTHING  # The next pass has it.
        code, (cell, _, header, columns) = self.code, self.outboxes[port]
        self.unless(cell.get() < code.load(header + 8 * outbox.LIMIT), lambda: self._send_outboxes("make_room"))
        count = cell.get()
        for number, word in enumerate(self.flatten(record, kind)):
            if kind.paths[number][-1] != kinds.IDENTITY:  # What is sent is a copy, so these stay 0.
                code.store(columns + count * 8 + 8 * outbox.stride(kind) * number, word)
        cell.set(count + 1)
        return NOTHING


class Program:
    """The code for the kinds that are known so far. A trial only looks for what to refuse before the job."""

    def __init__(self, process: MethodType, knowledge: Knowledge, *, is_trial: bool = False) -> None:
        self.process = process
        self.knowledge = knowledge
        self.is_trial = is_trial
        self.operations: list[Operation] = []
        module, translators = self._translate()
        #: The files and lines of which the interpreter does a part.
        self.interpreted = sorted({sources.place_of(trace) for it in translators for _, trace in it.given})
        if is_trial:
            return
        knowledge.unexpected_results = 0
        kept = [kind for it in translators for kind in it.kept]
        knowledge.kept_rows |= {kind.label for kind in kinds.kinds_within(kept) if kind.family == "row"}
        self._alive = [it.alive for it in translators]
        self.state = [(place, place.kind) for place in knowledge.state() if place.kind]
        self.context_words = memory.FIXED_WORDS + sum(len(kind.paths) for _, kind in self.state)
        self.outboxes = [outbox.Outbox(port, sent.kind) for port, sent in knowledge.outputs.items() if sent.kind]
        known = [place.kind for place in (*knowledge.state(), *knowledge.inputs.values())]
        for contents in {*kinds.contents_within(known), *(made.root() for made in knowledge.made.values())}:
            contents.compiled = (*contents.layout, contents.entry_size)
        #: An attribute may refer to a part of a batch.
        self.keeps_input = any(kind.has("object", "void", "array", *kinds.CONTAINERS) for kind in kept)
        #: The objects that Python looks at, and those that it works on, each with a place where it does.
        self.shown = _objects_within(pair for it in translators for pair in it.shown)
        self.given = _objects_within(pair for it in translators for pair in it.given)
        self.given_of_user = {
            kind: trace
            for kind, trace in self.given.items()
            if getattr(kind.detail, "__module__", None) and not sources.is_of_library(kind.detail)
        }
        function = process.__func__
        find = machine.load(module, Path(_users_file(self.operations, function)), type(process.__self__).__name__)
        own = [address for box in self.outboxes for address in box.addresses()]
        #: By port: the function, and its table of addresses.
        self.functions = {
            it.port: (find(f"port{number}", 4), np.array(own + it.addresses[len(own) :], np.int64))
            for number, it in enumerate(translators)
        }

    def _translate(self) -> tuple[Module, list[Translator]]:
        """A pass that is refused may have lacked something that it has learnt since."""
        for _ in range(_MOST_PASSES):
            changes, module, self.operations = Growing.changes, Module(), []
            translators = [Translator(module, *numbered, self) for numbered in enumerate(self.knowledge.inputs)]
            try:
                for translator in translators:
                    translator.write()
                for contents in kinds.contents_within(place.kind for place in self.knowledge.state()):
                    contents.mark("lasting")
            except Refusal as refusal:
                if Growing.changes == changes and not (self.is_trial and refusal.__cause__):
                    raise InputError(self.describe(str(refusal), refusal.trace)) from refusal.__cause__
            if Growing.changes == changes:
                return module, translators
        raise InputError(self.describe("its values take ever new types; keep each variable to a few", []))

    def describe(self, reason: str, trace: sources.Trace) -> str:
        if trace:
            return sources.describe_refusal(reason, trace)
        code = self.process.__func__.__code__
        return f"{code.co_filename}:{code.co_firstlineno}: @hws.compiled cannot compile {code.co_name}(): {reason}"


def _objects_within(pairs: Iterable[tuple[Kind, sources.Trace]]) -> dict[Kind, sources.Trace]:
    found = [(inner, trace) for kind, trace in pairs for inner in kinds.kinds_within([kind])]
    return {kind: trace for kind, trace in reversed(found) if kind.family in kinds.HELD}


def try_translating(process: MethodType, schemas: dict[str, Any]) -> str:
    """Before the job. A port's schema is None if it is not known. Names the interpreter's lines, if any show yet."""
    knowledge = Knowledge()
    for port, schema in schemas.items():
        knowledge.inputs[port].widen(kind_of_schema(schema))
    places = Program(process, knowledge, is_trial=True).interpreted
    return sources.describe_interpreted(places) if places else ""


def _users_file(operations: list[Operation], function: Any) -> str:
    """The cache lies beside it. For `Apply` it is the file of the function that is applied."""
    functions = [function, *(inner for operation in operations for inner, _ in operation.trace)]
    return next((it for it in functions if not it.__module__.startswith("hws.")), function).__code__.co_filename


@functools.lru_cache(maxsize=16)
def _names_set_later(cls: type) -> set[str]:
    methods = [it for base in cls.__mro__ for name, it in vars(base).items() if name != "__init__"]
    codes = [it.__code__ for it in map(inspect.unwrap, filter(callable, methods)) if isinstance(it, FunctionType)]
    codes = [code for code in codes if code.co_filename != inspect.getfile(Filter)]
    return {
        it.argval for code in codes for it in dis.get_instructions(code) if it.opname in ("STORE_ATTR", "STORE_GLOBAL")
    }
