"""Moved to hws/io/grids/pieces.py."""

from hws.io.grids.pieces import Cut, among, in_hand

__all__ = ["Cut", "among", "in_hand"]
