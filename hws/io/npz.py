"""Moved to npy.py."""

from hws.io.npy import NpzReader, NpzWriter

__all__ = ["NpzReader", "NpzWriter"]
