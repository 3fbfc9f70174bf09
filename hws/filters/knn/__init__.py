"""Exact k-nearest-neighbour classification: `Points` reads, `Compare` searches and `Merge` votes."""

from hws.filters.knn.compare import Compare
from hws.filters.knn.merge import Merge
from hws.filters.knn.points import Points
from hws.filters.knn.records import Block

__all__ = ["Block", "Compare", "Merge", "Points"]
