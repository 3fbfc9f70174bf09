"""Drives the compiled code of one instance.

While records are being processed, the attributes that the code uses live in its own memory, and those of the Python
object are out of date. They are written back before any other method runs, and read again before the next record.
"""

from __future__ import annotations

import ctypes
import functools
import os
import reprlib
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from hws import Filter, InputError
from hws.filters.compiling.translation import kinds, memory, routines, sources
from hws.filters.compiling.translation.decoding import Decoder
from hws.filters.compiling.translation.emitter import Operation
from hws.filters.compiling.translation.encoding import MISSING, Columns, Encoded, Encoder
from hws.filters.compiling.translation.kinds import Growing, Kind
from hws.filters.compiling.translation.knowledge import Knowledge
from hws.filters.compiling.translation.memory import PAUSE, POSITION, Memory, address_of, words_at
from hws.filters.compiling.translation.program import FAILED, Program

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
#: The state moves to new memory, and leaves its garbage behind, when it has grown this many times and by this much.
_GROWTH, _SLACK_BYTES = 4, 96 << 20

#: The engine calls these, and they see the attributes. The last few do so only if the class has its own.
_ALWAYS_WRAPPED = ("finish", "on_abort", "save_state", "restore_state")
_WRAPPED_IF_OWN = ("on_input_halt", "on_inputs_halt", "on_cycle_dry", "on_timer", "on_watermark", "cross_check_facts")


class Runner:
    def __init__(self, process: MethodType) -> None:
        self.process = process
        self.filter: Any = process.__self__
        self.knowledge = Knowledge()
        self.program: Program | None = None
        self._callback = _CALLBACK(self._call_back)
        self.memory = self._new_memory()
        #: The attributes are in `memory`.
        self.is_loaded = False
        self.is_running = False
        self.is_halted = False
        #: What the state took when it was loaded.
        self.loaded_bytes = 0
        #: The exception on its way, the operation that raised it, and whether the plain filter would raise it too.
        self.failure: tuple[BaseException, Operation | None, bool] | None = None
        self._tables: dict[str, np.ndarray] = {}
        self._shares_state = False
        self._wrap_methods()

    def _wrap_methods(self) -> None:
        cls = type(self.filter)
        names = [*_ALWAYS_WRAPPED, *(it for it in _WRAPPED_IF_OWN if getattr(cls, it) is not getattr(Filter, it))]
        for name in names:
            object.__setattr__(self.filter, name, functools.partial(self._call_method, getattr(self.filter, name)))
        object.__setattr__(self.filter, "_hws_given", self.filter._hws_given | {"_hws_runner", "_hws_given", *names})

    def _call_method(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.write_back()
        return method(*arguments, **keywords)

    # Running.

    def run(self, port: str, count: int, encode: Callable[[Encoder, Kind | None], Encoded]) -> None:
        if not count:
            return
        mark, columns = self._prepare(port, encode)
        assert self.program
        program, context, kind = self.program, self.memory.context, self.knowledge.inputs[port].kind
        assert kind
        layout = self._lay_out([columns.get(path, 0) for path in kind.paths])
        function, context[POSITION], self.is_halted = program.functions[port][0], 0, False
        while context[POSITION] < count and not self.is_halted:
            context[PAUSE], self.failure, self.is_running = 0, None, True
            status = function(self.memory.address, layout, count, address_of(self._tables[port]))
            self.is_running = False
            if status == FAILED:
                self._fail(int(context[POSITION]), mark)
            self.send_outboxes()
            self.memory.clear_scratch()
        self._end_call(mark)

    def _end_call(self, mark: tuple[int, int]) -> None:
        assert self.program
        if self.program.keeps_input:
            self.memory.lasting_bytes += self.memory.bytes_since(mark)
        else:
            self.memory.forget_since(mark)
        if self._shares_state or self.memory.lasting_bytes > _GROWTH * self.loaded_bytes + _SLACK_BYTES:
            self.write_back()

    def _fail(self, position: int, mark: tuple[int, int]) -> None:
        error, operation, _ = self.failure or (KeyboardInterrupt(), None, False)
        if operation is None or operation.is_for_runner:
            raise error
        self.send_outboxes()
        self.memory.clear_scratch()
        self._end_call(mark)
        error.batch_row = position  # type: ignore[attr-defined]
        sources.raise_at(error, operation.trace)

    def _lay_out(self, columns: list[Any]) -> int:
        constants = np.array([0 if isinstance(column, np.ndarray) else column for column in columns], np.int64)
        first = self.memory.keep(constants)
        layout: list[int] = []
        for number, column in enumerate(columns):
            is_array = isinstance(column, np.ndarray)
            layout += [self.memory.keep(column), column.strides[0]] if is_array else [first + 8 * number, 0]
        return self.memory.keep(np.array(layout, np.int64))

    # Moving the attributes, and compiling for the kinds that they and the records have.

    def _new_memory(self) -> Memory:
        words = self.program.context_words if self.program else memory.FIXED_WORDS
        return Memory(words, ctypes.cast(self._callback, ctypes.c_void_p).value or 0)

    def _prepare(self, port: str, encode: Callable[[Encoder, Kind | None], Encoded]) -> tuple[tuple[int, int], Columns]:
        if not self.is_loaded and any(place.is_outdated() for place in self.knowledge.places.values()):
            self.knowledge, self.program = Knowledge(), None
        while True:
            changes, known = Growing.changes, self.knowledge.inputs[port]
            finish_loading = None if self.is_loaded else self._load()
            mark, encoder = self.memory.mark(), Encoder(self.memory, dicts_are_rows=True)
            try:
                kind, columns = encode(encoder, known.kind)
                known.widen(kind)
            except kinds.Refusal as refusal:
                raise InputError(f'@hws.compiled cannot take the records of the port "{port}": {refusal}') from None
            if self.program and Growing.changes == changes:
                if finish_loading:
                    finish_loading()
                    mark = self.memory.mark()  # What it has just laid out must outlive this call.
                encoder.fill_containers()
                return mark, columns
            self.write_back()
            self._compile()

    def _compile(self) -> None:
        self.program = None
        self.program = program = Program(self.process, self.knowledge)
        self._tables = {
            port: np.array([it if type(it) is int else id(it) for it in addresses], np.int64)
            for port, (_, addresses) in program.functions.items()
        }
        changed = [
            place
            for place, kind in program.state
            if place.is_assigned or any("changed" in contents.marks for contents in kinds.contents_within([kind]))
        ]
        # A generator, or whoever else knows a global, may look at any time.
        has_generator = type(self.filter).generate is not Filter.generate
        self._shares_state = has_generator or any(place.is_shared for place in changed)

    def _load(self) -> Callable[[], None]:
        """Learns the attributes' kinds. The function that it gives moves them, which is right only if those are old."""
        self.memory = self._new_memory()
        encoder, words = Encoder(self.memory, dicts_are_rows=False), []
        for place in self.knowledge.state():
            kind, columns = encoder.values([place.get()], place.kind)
            words += [np.ravel(columns.get(path, 0))[0] for path in place.widen(kind).paths]

        def finish() -> None:
            encoder.fill_containers()
            self.memory.context[memory.FIXED_WORDS :] = words
            self.is_loaded, self.loaded_bytes = True, self.memory.bytes_since((0, 0))

        return finish

    def write_back(self) -> None:
        if not self.is_loaded or self.is_running:
            return
        assert self.program
        self.is_loaded = False
        decoder, words = Decoder(self.memory), self.memory.context[memory.FIXED_WORDS :].tolist()
        for place, kind in self.program.state:
            value, words = decoder.value(kind, words[: len(kind.paths)]), words[len(kind.paths) :]
            if place.is_assigned and value is not MISSING:
                setattr(place.holder, place.name, value)
        self.memory = self._new_memory()

    # What compiled code asks for.

    def _call_back(self, number: int, address: int) -> int:
        """Gives 0 if the operation raised. It must not raise itself, since C is calling."""
        if number == routines.GROW_HEAP:
            try:
                self.memory.grow(address)
            except MemoryError:
                print(f"{type(self.filter).__name__}.process() has run out of memory", file=sys.stderr, flush=True)
                os._exit(1)
            return 1
        assert self.program
        operation, is_pythons = self.program.operations[number], True
        try:
            arguments = self._arguments(operation, address)
            function = operation.function
            result = (getattr(self, function) if isinstance(function, str) else function)(*arguments)
            if operation.result:
                is_pythons = False
                words = self._result_words(operation.result, result)
                words_at(address, len(words))[:] = words
        except BaseException as error:
            self.failure = error, operation, is_pythons and not operation.is_for_runner
            return 0
        return 1

    def _arguments(self, operation: Operation, address: int) -> list[Any]:
        decoder, arguments = Decoder(self.memory), []
        for kind in operation.arguments:
            arguments.append(decoder.value(kind, words_at(address, len(kind.paths))[:]))
            address += 8 * len(kind.paths)
        return arguments

    def _result_words(self, expected: Kind, result: Any) -> list[int]:
        if isinstance(result, BaseException):
            return [kinds.object_of(BaseException).tag, int(self.memory.refer_to([result])[0])]
        kind, columns = Encoder(self.memory, dicts_are_rows=False).values([result], None)
        if kinds.join(expected, kind) is expected:
            return [int(np.ravel(columns.get(path, 0))[0]) for path in expected.paths]
        if type(result) is int:
            remedy = "use floats, or NumPy's integers, which wrap, or take away @hws.compiled"
            raise OverflowError(f"an integer here does not fit in the 64 bits that compiled code has; {remedy}")
        raise ValueError(
            f"the result is {reprlib.repr(result)}, which compiled code cannot hold; take away @hws.compiled"
        )

    def catch(self, classes: Any) -> BaseException | None:
        """An overflow is never caught, since the plain filter would have gone on."""
        return self.failure[0] if self.failure and self.failure[2] and isinstance(self.failure[0], classes) else None

    def halt(self) -> None:
        Filter.halt(self.filter)
        self.memory.context[PAUSE], self.is_halted = 1, True

    def make_room(self) -> None:
        assert self.program
        if any(box.header[0] == 2 * box.usual for box in self.program.outboxes):
            self.send_outboxes()
        self.memory.context[PAUSE] = 1
        for box in self.program.outboxes:
            box.header[1] = 2 * box.usual

    def send_outboxes(self) -> None:
        assert self.program
        for box in self.program.outboxes:
            box.send(self.filter, Decoder(self.memory))
