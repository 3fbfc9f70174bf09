"""Starts jobs: for the command, and as `hws.run` for a script or a notebook."""

from hws.launching.call import run
from hws.launching.ending import Run

__all__ = ["Run", "run"]
