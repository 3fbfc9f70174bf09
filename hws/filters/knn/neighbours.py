"""The filter that lists each sample's neighbours and their distances."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from hws import InputError
from hws.filters.knn.columns import BadColumns, BadValue, check_on_sphere
from hws.filters.knn.records import Block, Pairs, is_great_circle
from hws.filters.knn.search import NO_ROWS, Search, checked_k, key_of

if TYPE_CHECKING:
    from hws.filters.knn.catalogue import Catalogue

#: How many of each make a radian. Kilometres are on a sphere of the Earth's mean radius.
_UNITS = {"degrees": 180 / math.pi, "arcsec": 648_000 / math.pi, "radians": 1.0, "km": 6371.0088}


class Neighbours(Search):
    """Finds the `k` nearest training points, all within `radius`, or the `k` nearest within it. With neither, one.

    With `metric = "great_circle"`, points are a longitude and a latitude in degrees, and distances are in `unit`.
    """

    search_values = 1 << 21

    def __init__(self, k: int = 0, radius: float = math.inf, metric: str = "euclidean", unit: str = "degrees") -> None:
        super().__init__()
        if unit not in _UNITS:
            raise ValueError(f"`unit` must be one of {', '.join(_UNITS)}, not {unit!r}")
        if not is_great_circle(metric) and unit != "degrees":
            raise ValueError('`unit` goes with metric = "great_circle"; other distances are in the points\' own units')
        self.radius = _checked_radius(radius)
        #: None if only the radius limits the neighbours.
        self.k = checked_k(k, least=0) or (1 if self.radius == math.inf else None)
        #: The units of distance in a radian, or 0 if there is no sphere.
        self.per_radian = _UNITS[unit] if is_great_circle(metric) else 0.0

    def process(self, port: str, block: Block) -> None:
        if self.per_radian and isinstance(block, Block) and len(block.rows):
            try:
                check_on_sphere(block.points)
            except BadColumns as error:
                raise InputError(f"{block.source}: {error}") from None
            except BadValue as error:
                raise InputError(f"{block.source}, row {block.rows[error.at]}: {error.problem}") from None
        super().process(port, block)

    def cross_check_facts(self) -> tuple[str, bool] | None:
        return (self.model.source, self.training is not None) if self.model else None

    def cross_check(self, facts: list[Any]) -> None:
        known = [fact for fact in facts if fact]
        if known and not any(has_points for _, has_points in known):
            raise InputError(f"{known[0][0]}: the training set is empty")

    def _index(self, blocks: list[Block]) -> Catalogue | None:
        if not blocks:
            return None
        from hws.filters.knn.catalogue import Catalogue

        rows = np.concatenate([block.rows for block in blocks], dtype=np.int64)
        points = np.ascontiguousarray(np.concatenate([block.points for block in blocks]), float)
        # The first block stays as a description, so it need not keep its points.
        self.model = blocks[0]._replace(rows=NO_ROWS, points=points[:0].copy(), labels=None)
        blocks.clear()
        return Catalogue(rows, points, self.k, self.radius, self.per_radian)

    def _search(self, rows: np.ndarray, samples: np.ndarray) -> None:
        from hws.filters.knn.catalogue import NO_PAIRS, Samples

        assert self.model
        # Only a k lets one share's neighbours displace another's.
        shares = self.model.shares if self.k else 1
        header = (self.instance, shares, self.k, not self.per_radian)
        if not len(rows):
            self.send((key_of(rows), Pairs(*header, rows, *NO_PAIRS)))
            return
        ordered = Samples.in_order(samples, on_sphere=bool(self.per_radian))
        rows = rows[ordered.order]
        if shares == 1:
            for places, *found in self.training.search(ordered, self.record_neighbours) if self.training else ():
                if len(places):
                    named = rows[places[0] : places[-1] + 1]
                    self.send((key_of(named), Pairs(*header, named, places - places[0], *found)))
            return
        assert self.k
        step = max(1, self.record_neighbours // self.k)
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            pairs = self.training.search_at_once(ordered.part(part)) if self.training else NO_PAIRS
            self.send((key_of(rows[part]), Pairs(*header, rows[part], *pairs)))


def _checked_radius(radius: Any) -> float:
    if isinstance(radius, bool) or not isinstance(radius, Real) or not float(radius) >= 0:
        raise ValueError(f"radius must be a number from 0 up, not {radius!r}")
    return float(radius)
