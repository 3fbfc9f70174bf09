"""Log lines go whole to standard error, and to a file for each rank that has something to say."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hws.messages import secrets


class Logs:
    def __init__(self, run_dir: Path | None, rank: int, quiet: bool, show: Callable[[str], None] | None = None) -> None:
        self.run_dir = run_dir
        screen = _Shown(show) if show else logging.StreamHandler(sys.stderr)
        screen.setLevel(logging.WARNING if quiet else logging.INFO)
        screen.setFormatter(_WithoutSecrets("%(name)s: %(message)s"))
        self.handlers: list[logging.Handler] = [screen]
        if run_dir:
            file = _LazyFile(run_dir / "logs" / f"rank-{rank}.log", encoding="utf-8", delay=True)
            file.setFormatter(_WithoutSecrets("%(asctime)s %(levelname)s %(name)s: %(message)s"))
            self.handlers.append(file)

    def for_instance(self, name: str, instance: int) -> logging.Logger:
        return self._logger(f"{name}[{instance}]")

    def warn(self, message: str) -> None:
        self._logger("hws").warning(message)

    def close(self) -> None:
        for handler in self.handlers:
            with suppress(OSError):
                handler.close()

    def _logger(self, name: str) -> logging.Logger:
        logger = _OwnLogger(name, logging.INFO)
        logger.handlers = list(self.handlers)
        return logger


class _WithoutSecrets(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return secrets.hide(super().format(record))


class _Shown(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self.show = show

    def emit(self, record: logging.LogRecord) -> None:
        self.show(self.format(record))


class _OwnLogger(logging.Logger):
    """Outside the logging module's tree, so that two jobs in one process do not share handlers."""

    def isEnabledFor(self, level: int) -> bool:
        """The base class keeps its answers, and forgets them at `setLevel` only for loggers in the tree."""
        return not self.disabled and level >= self.level and level > self.manager.disable


class _LazyFile(logging.FileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # The line is on standard error too, and no job should fail for it.
            if self.stream is None:
                Path(self.baseFilename).parent.mkdir(parents=True, exist_ok=True)
            super().emit(record)
