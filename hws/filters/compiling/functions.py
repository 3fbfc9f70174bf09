"""The `@kernel` decorator. Each call goes to cached machine code that fits its arguments, or else to numba."""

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
from hws.filters.compiling.machine_code import MachineCode
from hws.kernel_files import KernelFile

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


class Kernel:
    """What `@kernel` makes. It stands in for its numba dispatcher, which is made when something first needs it."""

    # With no Python code in between, a call costs hardly more than one of the attribute.
    __call__: Any = property(operator.attrgetter("_call"))

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self.options = function, options
        self._qualified_name = f"{function.__module__}.{function.__qualname__}"
        self._call: Callable[..., Any] = self._choose_and_call
        self._calls = 0
        #: The function for each combination of argument kinds so far.
        self._by_kinds: dict[Hashable, Callable[..., Any]] = {}
        #: The pickled signatures that were linked without numba, and that the dispatcher has not heard of.
        self._linked_signatures: list[bytes] = []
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

    @functools.cached_property
    def dispatcher(self) -> Any:
        dispatcher = _njit(self.py_func, self.options)
        if dispatcher is not self.py_func:  # It is, under NUMBA_DISABLE_JIT.
            try:
                _add_cache(dispatcher, self)
            except Exception as error:
                _warn_uncached(type(error).__name__)
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        """numba asks any global or argument for this, which lets kernels call kernels."""
        return self.dispatcher._numba_type_

    def stamp(self) -> bytes:
        """A digest of what code compiled now would depend on."""
        stamp = fingerprint(self)
        self._stamps.add(stamp)
        return stamp

    def is_true_to_stamp(self) -> bool:
        """False if a global has changed since this kernel, or one that it calls, was compiled with its value."""
        kernels = [function for function in functions_reached(self) if isinstance(function, Kernel)]
        return all(reached._stamps <= {fingerprint(reached)} for reached in kernels)

    def _choose_and_call(self, /, *arguments: Any, **named: Any) -> Any:
        self._calls += 1
        if self._calls == _CALLS_WORTH_NUMBA and self.is_true_to_stamp():
            self._call = self.dispatcher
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
        code = self.py_func.__code__
        # Only numba fills in defaults and gathers `*arguments`.
        is_plain = len(arguments) == code.co_argcount and not code.co_kwonlyargcount and not code.co_flags & CO_VARARGS
        if not is_plain or not machine_code.has_usual_settings():
            return None
        try:
            stamp = self.stamp()
            # Kernels from one factory share a name, and differ in their closures.
            variant = self._qualified_name, self.py_func.__closure__ and stamp, kinds, machine_code.platform()
            file = KernelFile(Path(code.co_filename), code.co_name, repr(variant), stamp)
        except Exception as error:
            _warn_uncached(type(error).__name__)
            return None
        payload = file.read()
        if payload is None:
            with file.turn():
                payload = file.read()
                if payload is None:
                    self._compile_and_save(arguments, file)
                    return None
        if not payload:
            return None
        try:
            cached = MachineCode(*pickle.loads(payload))
            function = machine_code.link(cached, code.co_name)
        except Exception as error:
            _warn_uncached(type(error).__name__)
            return None
        self._linked_signatures.append(cached.signature)
        return function

    def _compile_and_save(self, arguments: tuple[Any, ...], file: KernelFile) -> None:
        compile_for = getattr(self.dispatcher, "_compile_for_args", None)  # There is none under NUMBA_DISABLE_JIT.
        if compile_for is None:
            return
        entry_point = compile_for(*arguments)
        try:
            from hws.filters.compiling.numba_cache import machine_code_of

            results = [result for result in self.dispatcher.overloads.values() if result.entry_point is entry_point]
            code = machine_code_of(results[0], self) if results else None
        except Exception as error:
            _warn_uncached(type(error).__name__)
            code = None
        if self.is_true_to_stamp():
            file.write(pickle.dumps(tuple(code)) if code else b"")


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
