"""Compiled functions. Each call goes to cached machine code if there is some for its arguments, and else to numba."""

from __future__ import annotations

import functools
import logging
import operator
import pickle
import sys
from collections.abc import Callable, Hashable
from inspect import CO_VARARGS
from pathlib import Path
from types import MethodType
from typing import Any

from hws.filters.compiling import machine_code
from hws.filters.compiling.argument_kinds import UnknownKind, kinds_of
from hws.filters.compiling.fingerprints import fingerprint, functions_reached
from hws.filters.compiling.kernel_files import KernelFile
from hws.filters.compiling.machine_code import MachineCode

#: numba picks the code for a call a microsecond or two sooner. After this many calls, that is worth its import.
_CALLS_WORTH_NUMBA = 200_000


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@kernel` or `@kernel(**njit_options)`. Of ranks that start cold, one compiles and the rest sleep."""
    if function is None:
        return functools.partial(kernel, **options)
    # Compiled code finds its globals by the module's name, and is checked against the module's file.
    if function.__module__ in sys.modules and Path(function.__code__.co_filename).is_file():
        compiled = Kernel(function, options)
        return compiled.dispatcher if "signature_or_function" in options else compiled
    return _njit(function, options)


def generated(name: str, source: Path, stamp: bytes, make: Callable[[], Any]) -> CachedFunction:
    """A function that is cached like a kernel, but is written while the job runs.

    `make` gives its numba dispatcher, and is called only if no cached code serves. `stamp` covers all that the code
    depends on but the arguments' types. Functions that are used side by side need names of their own.
    """
    return _Generated(name, source, stamp, make)


class CachedFunction:
    """Keeps a function for each combination of argument kinds that it has been called with."""

    # With no Python code in between, a call costs hardly more than one of the attribute.
    __call__: Any = property(operator.attrgetter("_call"))

    def __init__(self, name: str, source: Path) -> None:
        self._name, self._source = name, source
        self._call: Callable[..., Any] = self._choose_and_call
        self._by_kinds: dict[Hashable, Callable[..., Any]] = {}
        #: The pickled signatures that were linked without numba, and that the dispatcher has not heard of.
        self._linked_signatures: list[bytes] = []
        self._calls = 0

    @functools.cached_property
    def dispatcher(self) -> Any:
        return self._make_dispatcher()

    def prepare(self, *arguments: Any) -> None:
        """Loads or compiles the code for such arguments, and does not run it."""
        if self._choose(arguments) is vars(self).get("dispatcher"):
            self._compile(arguments)

    def stamp(self) -> bytes:
        """A digest of what code compiled now would depend on."""
        raise NotImplementedError

    def is_true_to_stamp(self) -> bool:
        """Whether all that this process has compiled for the function is what `stamp` describes."""
        return True

    def _make_dispatcher(self) -> Any:
        raise NotImplementedError

    def _variant(self) -> object:
        """Tells the function from others with its name and source."""
        return None

    def _takes_as_they_are(self, arguments: tuple[Any, ...]) -> bool:
        """False if numba must first fill in defaults or gather a tuple."""
        return True

    def _on_many_calls(self) -> None:
        pass

    def _choose_and_call(self, /, *arguments: Any, **named: Any) -> Any:
        self._calls += 1
        if self._calls == _CALLS_WORTH_NUMBA:
            self._on_many_calls()
        return self.dispatcher(*arguments, **named) if named else self._choose(arguments)(*arguments)

    def _choose(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        try:
            kinds = kinds_of(arguments)
        except UnknownKind:
            return self.dispatcher
        function = self._by_kinds.get(kinds)
        if function is None:
            function = self._by_kinds[kinds] = self._link(arguments, kinds) or self.dispatcher
        return function

    def _link(self, arguments: tuple[Any, ...], kinds: Hashable) -> Callable[..., Any] | None:
        """None leaves such calls to numba. An empty file says so, so that other ranks need not wait for a turn."""
        if not self._takes_as_they_are(arguments) or not machine_code.has_usual_settings():
            return None
        try:
            variant = repr((self._variant(), kinds, machine_code.platform()))
            file = KernelFile(self._source, self._name, variant, self.stamp())
        except Exception as error:
            _warn_uncached(type(error).__name__)
            return None
        payload = file.read()
        if payload is None:
            with file.turn():
                payload = file.read()
                if payload is None:
                    if entry_point := self._compile(arguments):
                        self._save(entry_point, file)
                    return None
        if not payload:
            return None
        try:
            code = MachineCode(*pickle.loads(payload))
            function = machine_code.link(code, self._name)
        except Exception as error:
            _warn_uncached(type(error).__name__)
            return None
        self._linked_signatures.append(code.signature)
        return function

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        """The dispatcher's entry point for the arguments. Under NUMBA_DISABLE_JIT there is none."""
        compile_for = getattr(self.dispatcher, "_compile_for_args", None)
        return compile_for(*arguments) if compile_for else None

    def _save(self, entry_point: Any, file: KernelFile) -> None:
        try:
            from hws.filters.compiling.numba_cache import machine_code_of

            results = [result for result in self.dispatcher.overloads.values() if result.entry_point is entry_point]
            code = machine_code_of(results[0]) if results else None
        except Exception as error:
            _warn_uncached(type(error).__name__)
            code = None
        if self.is_true_to_stamp():
            file.write(pickle.dumps(tuple(code)) if code else b"")


class Kernel(CachedFunction):
    """What `@kernel` makes. It stands in for its numba dispatcher, which is made when something first needs it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        super().__init__(function.__name__, Path(function.__code__.co_filename))
        self.py_func, self.options = function, options
        self._qualified_name = f"{function.__module__}.{function.__qualname__}"
        #: Every stamp that code was made or loaded under. There are several if a global has changed in between.
        self._stamps: set[bytes] = set()

    def __getattr__(self, name: str) -> Any:
        if name in ("__code__", "__defaults__"):
            return getattr(self.py_func, name)
        if name.startswith("_") or name == "dispatcher":
            raise AttributeError(name)
        # numba reads the options of each kernel that another calls. Whoever asks for more, such as `signatures` or
        # `recompile`, expects the dispatcher to know of every call.
        if name != "targetoptions" and hasattr(self.dispatcher, name):
            self._call = self.dispatcher
            while self._linked_signatures:
                self.dispatcher.compile(pickle.loads(self._linked_signatures.pop(0)))
        return getattr(self.dispatcher, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.dispatcher.__reduce__()

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self._qualified_name}>"

    @property
    def _numba_type_(self) -> Any:
        """numba asks any global or argument for this, which lets kernels call kernels."""
        return self.dispatcher._numba_type_

    def stamp(self) -> bytes:
        stamp = fingerprint(self)
        self._stamps.add(stamp)
        return stamp

    def is_true_to_stamp(self) -> bool:
        """numba keeps the value that a global had when a kernel was compiled, also for later callers of that kernel."""
        kernels = [function for function in functions_reached(self) if isinstance(function, Kernel)]
        return all(reached._stamps <= {fingerprint(reached)} for reached in kernels)

    def _variant(self) -> object:
        return self._qualified_name, self.py_func.__closure__ and fingerprint(self)

    def _takes_as_they_are(self, arguments: tuple[Any, ...]) -> bool:
        code = self.py_func.__code__
        return len(arguments) == code.co_argcount and not code.co_kwonlyargcount and not code.co_flags & CO_VARARGS

    def _on_many_calls(self) -> None:
        if self.is_true_to_stamp():
            self._call = self.dispatcher

    def _make_dispatcher(self) -> Any:
        dispatcher = _njit(self.py_func, self.options)
        if dispatcher is not self.py_func:  # It is, under NUMBA_DISABLE_JIT.
            try:
                _add_cache(dispatcher, self)
            except Exception as error:
                _warn_uncached(type(error).__name__)
        return dispatcher


class _Generated(CachedFunction):
    def __init__(self, name: str, source: Path, stamp: bytes, make: Callable[[], Any]) -> None:
        super().__init__(name, source)
        self._stamp, self._make = stamp, make

    def stamp(self) -> bytes:
        return self._stamp

    def _make_dispatcher(self) -> Any:
        return self._make()


def _njit(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import numba

    return numba.njit(**{**options, "cache": False})(function)


def _add_cache(dispatcher: Any, owner: Kernel) -> None:
    from numba.core.errors import NumbaError

    from hws.filters.compiling.numba_cache import KernelCache

    numbas_compile = dispatcher.compile
    cache = KernelCache(dispatcher, owner)

    def compile_with_cache(signature: Any) -> Any:
        try:
            return cache.compile_in_turn(numbas_compile, signature)
        except NumbaError:
            raise  # The kernel itself is wrong.
        except Exception as error:
            cause = type(error).__name__
        cache.detach()
        dispatcher.compile = numbas_compile
        compiled = numbas_compile(signature)  # If the cache was not at fault, this raises the same error again.
        _warn_uncached(cause)
        return compiled

    dispatcher.compile = compile_with_cache


@functools.cache
def _warn_uncached(cause: str) -> None:
    """Warns once for each cause, and not for each kernel."""
    import numba

    logging.getLogger(__name__).warning(
        "the kernel cache does not work with numba %s (%s), so each rank compiles for itself", numba.__version__, cause
    )
