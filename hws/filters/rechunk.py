"""The filter that cuts arrays anew. Its stages, in hws/io/grids/shuffle.py, do the work, and only they need xarray."""

import importlib.util
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import hws


class Rechunk(hws.Filter):
    """Joins xarray pieces into one array, and cuts that anew. The options are those of the readers of arrays."""

    inputs = ("in",)
    outputs = ("out",)
    ordered = True

    class Planning(hws.Planning):
        def stages(self) -> dict[str, Any]:
            return pkgutil.resolve_name("hws.io.grids.shuffle:stages")(*self.filter.options)

    def __init__(
        self,
        whole: str | Sequence[str] | None = None,
        tiles: Mapping[str, int] | None = None,
        overlap: Mapping[str, int] | None = None,
    ) -> None:
        if not importlib.util.find_spec("xarray"):
            raise hws.InputError('rechunk needs xarray: pip install "hws[xarray]"')
        self.options = whole, tiles, overlap

    def process(self, port: str, record: Any) -> None:
        self.send(record)
