"""Moved to format.py."""

from hws.io.writing.format import PreparedRows

__all__ = ["PreparedRows"]
