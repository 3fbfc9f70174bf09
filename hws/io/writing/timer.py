"""A timer for a live output. No call comes to an idle writer, so a thread does what falls due meanwhile."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Timer:
    """Its thread calls `on_due` with the lock held. Whoever shares state with `on_due` works inside `locked()`."""

    def __init__(self, on_due: Callable[[], None]) -> None:
        self._on_due = on_due
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._due_at: float | None = None
        self._is_stopped = False
        self._failure: Exception | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        """Once this returns, `on_due` is not running and is not called again. Call it outside `locked()`."""
        with self._lock:
            self._is_stopped = True
            self._changed.set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps `on_due` from running. If it has failed, this raises its error."""
        with self._lock:
            if self._failure:
                raise self._failure
            yield

    def call_at(self, moment: float) -> None:
        """Of several moments of `time.monotonic()`, only the earliest is kept."""
        if self._due_at is None or moment < self._due_at:
            self._due_at = moment
            self._changed.set()

    def _run(self) -> None:
        pause = None
        while True:
            self._changed.wait(pause)
            with self._lock:
                self._changed.clear()
                if self._is_stopped:
                    return
                if self._due_at is not None and time.monotonic() >= self._due_at:
                    self._due_at = None
                    try:
                        self._on_due()
                    except Exception as error:
                        self._failure = error
                        return
                pause = None if self._due_at is None else max(0, self._due_at - time.monotonic())
