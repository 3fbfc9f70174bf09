"""Exact nearest neighbours: `Points` reads, `Compare` or `Neighbours` searches, and `Merge` votes or lists."""

from hws.filters.knn.compare import Compare
from hws.filters.knn.merge import Merge
from hws.filters.knn.neighbours import Neighbours
from hws.filters.knn.points import Points
from hws.filters.knn.records import Block

__all__ = ["Block", "Compare", "Merge", "Neighbours", "Points"]
