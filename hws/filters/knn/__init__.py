"""Exact nearest neighbours: `Points` reads, `Compare` or `Neighbours` searches, and `Merge` votes or lists."""

from hws.filters.knn.filters import Compare, Merge, Neighbours
from hws.filters.knn.points import Points
from hws.filters.knn.records import Block

__all__ = ["Block", "Compare", "Merge", "Neighbours", "Points"]
