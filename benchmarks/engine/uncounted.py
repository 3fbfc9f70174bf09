"""The command line with its timing and reporting switched off, to show what they cost."""

import sys

from hws.cli import main
from hws.scheduler.observe.monitor import Monitor
from hws.scheduler.runtime.clock import Stopwatch

if __name__ == "__main__":
    Monitor._watch = lambda self, now: None  # type: ignore[method-assign]
    Stopwatch.stop = lambda self, worked: None  # type: ignore[method-assign]
    sys.exit(main())
