"""`numba.extending.intrinsic` for modules that must not import numba."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any


def intrinsic(definition: Callable[..., Any]) -> Any:
    """The definition runs only when a kernel is compiled, so it can import what it needs of numba."""
    return _Intrinsic(definition)


class _Intrinsic:
    def __init__(self, definition: Callable[..., Any]) -> None:
        functools.update_wrapper(self, definition)
        self._definition = definition

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError(f"{self._definition.__name__} can be called only from a kernel")

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """numba asks any global for this."""
        with self._blaming_release():
            from numba import extending
            from numba.core.registry import cpu_target

            self._registered = extending.intrinsic(self._guarded())  # numba refers to it only weakly.
            cpu_target.typing_context.refresh()
            return cpu_target.typing_context.resolve_value_type(self._registered)

    def _guarded(self) -> Callable[..., Any]:
        @functools.wraps(self._definition)
        def definition(*arguments: Any) -> Any:
            signature, emit = self._definition(*arguments)
            return signature, self._blaming_release()(emit)

        return definition

    @contextlib.contextmanager
    def _blaming_release(self) -> Iterator[None]:
        """Writing instructions takes names of numba's that it does not promise to keep."""
        import numba

        try:
            yield
        except (AttributeError, ImportError, TypeError) as error:
            problem = f"hws cannot compile its {self._definition.__name__}() with numba {numba.__version__} ({error})"
            raise RuntimeError(f"{problem}; install an earlier numba, or a later hws") from error
