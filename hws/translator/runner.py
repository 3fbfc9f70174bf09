"""Drives the compiled code of one instance.

While records are being processed, the attributes that the code uses live in its own memory, and those of the Python
object are out of date. They are written back before any other method runs, and read again before the next record.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import reprlib
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np

from hws import Filter, InputError
from hws.filter import HOOKS, INPUT_HOOKS
from hws.translator import decimals, kinds, memory, outbox, sources
from hws.translator.decoding import Decoder
from hws.translator.emitter import Operation
from hws.translator.encoding import Columns, Encoded, Encoder
from hws.translator.kinds import MISSING, NEVER_CHANGED, Growing, Kind, parts_of
from hws.translator.knowledge import Knowledge, Watch
from hws.translator.memory import PAUSE, POSITION, Memory, address_of, words_at
from hws.translator.program import FAILED, Program

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
#: A reference has room for no higher number of a source, so the state then moves to a new `Memory`.
_HIGHEST_NUMBER = 1 << 30

#: The engine calls these, and they see the attributes. The others do so only if the class has its own.
_ALWAYS_WRAPPED = ("finish", "on_abort", "save_state", "restore_state")
_WRAPPED_IF_OWN = [name for name in HOOKS if name not in (*INPUT_HOOKS, "start", "generate")]


class Runner:
    def __init__(self, process: MethodType) -> None:
        self.process = process
        self.filter: Any = process.__self__
        self._globals = process.__func__.__globals__
        self.knowledge = Knowledge()
        self.program: Program | None = None
        self.sends = outbox.Sends(self.filter)
        next(requests := self._serve())
        self._callback = _CALLBACK(requests.send)
        self.memory = Memory()
        #: The attributes are in `memory`.
        self.is_loaded = False
        #: Python's containers that the code changes there. It may drop one that Python still holds by another name.
        self._changed: list[tuple[Kind, np.ndarray]] = []
        self._watch = Watch(None, [], [])
        self.is_running = False
        self.is_halted = False
        #: What the handler of a signal raised at a moment when the code could not be told.
        self.interruption: BaseException | None = None
        #: The exception on its way, the operation that raised it, and whether the plain filter would raise it too.
        self.failure: tuple[BaseException, Operation | None, bool] | None = None
        #: The latest that `except` clauses have seen. One that is raised again is reported where it arose.
        self._caught: deque[tuple[BaseException, Operation | None, bool]] = deque(maxlen=8)
        self._shares_state = self._changes_globals = False
        self._told: set[tuple[str, int]] = set()
        self._wrap_methods()

    def _wrap_methods(self) -> None:
        cls = type(self.filter)
        names = {*_ALWAYS_WRAPPED, *(it for it in _WRAPPED_IF_OWN if getattr(cls, it) is not getattr(Filter, it))}
        for name in names:
            wrapped: Any = functools.partial(self._call_method, plain := getattr(self.filter, name))
            wrapped._hws_plain = plain  # For `process` to call.
            object.__setattr__(self.filter, name, wrapped)
        names |= {"_hws_runner", "_hws_given", "_hws_interpreted"}
        object.__setattr__(self.filter, "_hws_given", self.filter._hws_given | names)

    def _call_method(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.write_back()
        return method(*arguments, **keywords)

    # Running.

    def run(self, port: str, count: int, encode: Callable[[Encoder, Kind | None], Encoded]) -> None:
        position, self.is_halted = 0, False
        if self.is_loaded and self._watch.is_outdated():
            self.write_back()
        while position < count and not self.is_halted:
            position = self._run_from(position, port, count, self._prepare(port, encode))

    def _run_from(self, position: int, port: str, count: int, columns: Columns) -> int:
        """Gives the position at which it stopped. That is early if there is more to compile for."""
        assert self.program
        program, context, kind = self.program, self.memory.context, self.knowledge.inputs[port].kind
        assert kind
        layout, of_batch = self._lay_out([columns.get(path, 0) for path in kind.paths]), len(self.memory.passing)
        (function, addresses), context[POSITION] = program.functions[port], position
        while True:
            self.memory.resume()
            self.failure, self.is_running = None, True
            status = function(self.memory.address, layout, count, address_of(addresses))
            self.is_running = False
            self.look_for_signals()
            if program.given_of_user and self._watch.is_outdated(only_globals=True):
                reason = "this object's code changes a global that compiled code reads; return the value instead"
                raise InputError(sources.describe_refusal(reason, next(iter(program.given_of_user.values()))))
            if status == FAILED:
                self._fail(context[POSITION])
            if context[POSITION] == count or self.is_halted or self.knowledge.has_new_results:
                self._end_call()
                return context[POSITION]
            self._tidy(of_batch)

    def _tidy(self, first_passing: int) -> None:
        assert self.program
        self.send_outboxes()
        self.memory.clear_scratch()
        self.memory.settle(first_passing, stays=self.program.keeps_input)
        if self.memory.has_much_garbage():
            self.memory.collect([*self._state(), *self._changed])

    def _end_call(self) -> None:
        self._tidy(0)
        if self._shares_state or self.memory.context[memory.NUMBER] > _HIGHEST_NUMBER:
            self.write_back()

    def _fail(self, position: int) -> None:
        assert self.failure
        error, operation, _ = self.failure
        if operation is None or operation.is_for_runner:
            raise error
        self.sends.drop(position)
        self._end_call()
        error.batch_row = position  # type: ignore[attr-defined]
        traces = {id(caught): earlier.trace for caught, earlier, _ in reversed(self._caught) if earlier}
        for cause in (error.__cause__, error.__context__):
            if cause and id(cause) in traces:
                with suppress(type(cause)):
                    sources.raise_at(cause, traces[id(cause)])
        sources.raise_at(error, traces.get(id(error), operation.trace))

    def _lay_out(self, columns: list[Any]) -> int:
        constants = np.array([0 if isinstance(column, np.ndarray) else column for column in columns], np.int64)
        first = self.memory.keep(constants)
        layout: list[int] = []
        for number, column in enumerate(columns):
            is_array = isinstance(column, np.ndarray)
            layout += [self.memory.keep(column), column.strides[0]] if is_array else [first + 8 * number, 0]
        return self.memory.keep(np.array(layout, np.int64))

    # Moving the attributes, and compiling for the kinds that they and the records have.

    def _renew_memory(self) -> None:
        words = self.program.context_words if self.program else memory.FIXED_WORDS
        latest_identity = self.memory.context[memory.IDENTITY]
        self.memory = Memory(words, ctypes.cast(self._callback, ctypes.c_void_p).value or 0, self.knowledge.nans)
        self.memory.context[memory.IDENTITY] = latest_identity

    def _prepare(self, port: str, encode: Callable[[Encoder, Kind | None], Encoded]) -> Columns:
        if not self.is_loaded and any(place.is_outdated() for place in self.knowledge.places.values()):
            self.knowledge, self.program = Knowledge(self.knowledge), None
        while True:
            changes, known = Growing.changes, self.knowledge.inputs[port]
            if not self.knowledge.is_numpy_strict and not {"raise", "call"}.isdisjoint(np.geterr().values()):
                self.knowledge.is_numpy_strict = True
                Growing.changes += 1
            if not self.is_loaded:
                self._load()
            encoder = Encoder(self.memory, dicts_are_rows=True)
            try:
                kind, columns = encode(encoder, known.kind)
                if known.kind and kinds.ANY in set(kind.alternatives) - set(known.kind.alternatives):
                    known.kind = None  # From now on all its dicts are the interpreter's, so the code has one form.
                known.widen(kind)
            except kinds.Refusal as refusal:
                raise InputError(f'@hws.compiled cannot take the records of the port "{port}": {refusal}') from None
            if self.program and Growing.changes == changes and not self.knowledge.has_new_results:
                encoder.fill_containers()
                self.memory.context[memory.USUAL_DECIMALS] = decimals.is_context_usual()
                return columns
            self.write_back()
            self._compile()

    def _compile(self) -> None:
        self.program = None
        self.program = program = Program(self.process, self.knowledge)
        if new := [it for it in program.interpreted if it not in self._told]:
            self._told.update(new)
            object.__setattr__(self.filter, "_hws_interpreted", sources.describe_interpreted(sorted(self._told)))
            if hasattr(self.filter, "log"):
                self.filter.log.info("%s", sources.describe_interpreted(new))
        # A generator, or whoever else knows a global, may look at any time.
        has_generator = type(self.filter).generate is not Filter.generate
        self._changes_globals = any(place.is_shared and place.is_changed for place, _ in program.state)
        self._shares_state = has_generator or self._changes_globals

    def _load(self) -> None:
        """Learns the attributes' kinds, and moves them to `memory` if the code is for those."""
        changes = Growing.changes
        never_rows: set[int] = set()
        while True:
            self._renew_memory()
            encoder, words = Encoder(self.memory, dicts_are_rows=False), []
            encoder.never_rows = never_rows
            for place in self.knowledge.state():
                kind, columns = encoder.values([place.get()], place.kind)
                words += [np.ravel(columns.get(path, 0))[0] for path in place.widen(kind).paths]
            if not (both := encoder.rows_that_are_tables()):
                break
            never_rows |= both
        if self.program and Growing.changes == changes:
            self._refuse_stale_objects(encoder)
            encoder.fill_containers()
            self.memory.state[:], self._changed = words, encoder.changed()
            self._watch = Watch(self.filter, self.knowledge.places.values(), only_read := encoder.only_read())
            # An attribute may be another name for a global.
            named = encoder.containers().intersection(map(id, self._globals.values()))
            self._shares_state |= bool(named and named.difference(map(id, only_read)))
            self.is_loaded, self.memory.live_bytes = True, self.memory.settle(0, stays=True)

    def _state(self) -> Iterator[tuple[Kind, np.ndarray]]:
        assert self.program
        return _columns([kind for _, kind in self.program.state], self.memory.state)

    def _refuse_stale_objects(self, encoder: Encoder) -> None:
        """Python must not look at what changes in `memory`, nor work on anything that is there or in the code."""
        assert self.program
        if not (self.program.shown or self.program.given):
            return
        places = self.knowledge.places.values()
        changed = encoder.containers("changed") | {id(place.holder) for place in places if place.is_assigned}
        self._refuse_reaching(self.program.shown, changed, "changes here")
        read = (place for place in places if place.kind or (place.pinned and not callable(place.pinned[0])))
        used = {id(place.holder) for place in read if not isinstance(place.holder, NEVER_CHANGED)}
        self._refuse_reaching(self.program.given, used | encoder.containers(), "is partly compiled")
        for kind, trace in self.program.given_of_user.items() if self._changes_globals else ():
            reason = f"this {kind} could not see the globals that change here; keep them in attributes"
            raise InputError(sources.describe_refusal(reason, trace))

    def _refuse_reaching(self, objects: dict[Kind, sources.Trace], ids: set[int], problem: str) -> None:
        for kind, trace in objects.items() if ids else ():
            alike = (it for it in self.memory.sources.values() if _may_hold(it, kind))
            roots = [kind.detail] if kind.family == "static" else itertools.chain.from_iterable(alike)
            if not ids.isdisjoint(map(id, memory.objects_within(roots))):
                reason = f"this {kind} {problem}, and so cannot be used whole; put its fields in a tuple or a dict"
                raise InputError(sources.describe_refusal(reason, trace))

    def write_back(self) -> None:
        if not self.is_loaded or self.is_running:
            return
        assert self.program
        self.is_loaded, has_missed_a_change = False, self._watch.has_missed_a_change()
        decoder = Decoder(self.memory, keeps_identity=True)
        for (place, _), (kind, words) in zip(self.program.state, self._state(), strict=True):
            [value] = decoder.values(kind, words)
            if place.is_assigned and value is not MISSING:
                setattr(place.holder, place.name, value)
        for kind, words in self._changed:
            decoder.values(kind, words)
        self._renew_memory()
        if has_missed_a_change:
            reason = "other code has changed a large dict, list or set that it reads; send it the changes by a stream"
            raise InputError(self.program.describe(reason, []))

    # What compiled code asks for.

    def _serve(self) -> Generator[int, int, None]:
        """Answers each request with 1, or with 0 if it failed.

        C is calling, so nothing may be raised. A signal's handler can raise as a function begins, before any `try`,
        but a generator goes on inside its `try`.
        """
        answer = request = 0
        while True:
            try:
                while True:
                    request = yield answer
                    answer = self._operate(request) if request > 0 else self._grow(-request)
            except GeneratorExit:
                return
            except BaseException as error:
                answer, self.interruption = 0, error
                if request > 0:
                    self.failure = error, None, False

    def _grow(self, heap_address: int) -> int:
        try:
            self.memory.grow(heap_address) if heap_address else self.memory.begin_results()
        except MemoryError:
            print(f"{type(self.filter).__name__}.process() has run out of memory", file=sys.stderr, flush=True)
            os._exit(1)
        return 1

    def _operate(self, request: int) -> int:
        assert self.program
        operation, address, is_pythons = self.program.operations[words_at(request, 1)[0]], request + 8, True
        try:
            function = operation.function
            if function == "collect":
                self._collect(operation, address)
                return 1
            arguments = self._arguments(operation, address)
            result = (getattr(self, function) if isinstance(function, str) else function)(*arguments)
            if operation.result:
                is_pythons = False
                words = self._result_words(operation.result, result)
                words_at(address, len(words))[:] = words
        except kinds.Refusal as refusal:
            self.failure = InputError(sources.describe_refusal(str(refusal), operation.trace)), None, False
            return 0
        except BaseException as error:
            is_pythons &= not (operation.is_for_runner or isinstance(error, kinds.NewAxisError))
            self.failure = error, operation, is_pythons
            return 0
        self.memory.context[PAUSE] |= self.knowledge.has_new_results
        return 1

    def _arguments(self, operation: Operation, address: int) -> list[Any]:
        decoder, arguments = Decoder(self.memory), []
        for kind in operation.arguments:
            arguments.append(decoder.value(kind, words_at(address, len(kind.paths))[:]))
            address += 8 * len(kind.paths)
        return arguments

    def _result_words(self, expected: Kind, result: Any) -> list[int]:
        if kinds.ANY in expected.alternatives and result is not None:
            return [kinds.ANY.tag, *self.memory.refer_to(memory.Results([result])).tolist()]
        kind, columns = Encoder(self.memory, dicts_are_rows=False).values([result], None)
        if kinds.join(expected, kind) is expected:
            return [int(np.ravel(columns.get(path, 0))[0]) for path in expected.paths]
        if type(result) is int:
            problem = "an integer here does not fit in the 64 bits that compiled code has"
            remedy = "mask it in the same expression, as in (a * b) & (2**64 - 1), or use floats"
            raise OverflowError(f"{problem}; {remedy}, or take away @hws.compiled")
        shown = reprlib.repr(result)
        raise ValueError(f"the result is {shown}, which compiled code cannot hold; take away @hws.compiled")

    def catch(self, classes: Any) -> BaseException | None:
        """An overflow is never caught, since the plain filter would have gone on."""
        if not (self.failure and self.failure[2] and isinstance(self.failure[0], classes)):
            return None
        self._caught.append(self.failure)
        return self.failure[0].with_traceback(None)  # Its frames, which are ours, refer back to it.

    def look_for_signals(self) -> None:
        """Python runs their handlers by itself, now that it has the chance."""
        if self.interruption:
            error, self.interruption = self.interruption, None
            raise error

    def _collect(self, operation: Operation, address: int) -> None:
        assert self.program
        self.look_for_signals()
        words = np.frombuffer(words_at(address, sum(len(kind.paths) for kind in operation.arguments)), np.int64)
        sent = [(box.kind, box.words[:, : box.header[outbox.COUNT]]) for box in self.program.outboxes]
        roots = [*_columns(operation.arguments, words), *self._state(), *self._changed, *sent]
        self.memory.collect(roots, int(words[0]))

    def halt(self) -> None:
        Filter.halt(self.filter)
        self.memory.context[PAUSE], self.is_halted = 1, True

    def make_room(self) -> None:
        assert self.program
        if any(box.header[outbox.COUNT] == 2 * box.usual for box in self.program.outboxes):
            self.send_outboxes()
        self.memory.context[PAUSE] = 1
        for box in self.program.outboxes:
            box.header[outbox.LIMIT] = 2 * box.usual

    def send_outboxes(self) -> None:
        assert self.program
        position = self.memory.context[POSITION] if self.is_running else None
        self.sends.empty(self.program.outboxes, Decoder(self.memory), position)


def _may_hold(source: Any, kind: Kind) -> bool:
    return kind is kinds.ANY if type(source) is memory.Results else type(source[0]) is kind.detail


def _columns(listed: Sequence[Kind], words: np.ndarray) -> Iterator[tuple[Kind, np.ndarray]]:
    """One value of each kind, from words that lie one after the other."""
    return parts_of(kinds.tuple_of(listed), words.reshape(len(words), 1))
