"""`numba.extending.intrinsic` for modules that must not import numba."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any


def intrinsic(result: str) -> Callable[[Callable[..., Any]], Any]:
    """For a function that writes LLVM IR in place of its call by a kernel. `result` names a type of numba's.

    It gets an `IRBuilder` and the arguments: any integer as an int64, and an array with its `data` and its `shape`.
    """
    return functools.partial(_Intrinsic, result)


class _Intrinsic:
    def __init__(self, result: str, write: Callable[..., Any]) -> None:
        functools.update_wrapper(self, write)
        self._result, self._write = result, write

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """numba asks any global for this."""
        from numba import extending, types

        @self._blaming_release()
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = (
                context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            )
            return self._write(builder, *arguments)

        @functools.wraps(self._write)
        def definition(_context: Any, *kinds: Any) -> Any:
            widened = (types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)
            return getattr(types, self._result)(*widened), emit

        with self._blaming_release():
            from numba.core.registry import cpu_target

            self._registered = extending.intrinsic(definition)  # numba refers to it only weakly.
            cpu_target.typing_context.refresh()
            return cpu_target.typing_context.resolve_value_type(self._registered)

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError(f"{self._write.__name__} can be called only from a kernel")

    @contextlib.contextmanager
    def _blaming_release(self) -> Iterator[None]:
        """Writing instructions takes names of numba's that it does not promise to keep."""
        import numba

        try:
            yield
        except (AttributeError, ImportError, TypeError) as error:
            problem = f"hws cannot compile its {self._write.__name__}() with numba {numba.__version__} ({error})"
            raise RuntimeError(f"{problem}; install an earlier numba, or a later hws") from error
