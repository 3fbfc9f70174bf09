"""Lasting names for the classes and functions of ours that a checkpoint's pickles may refer to.

A pickle knows them by module, and modules move. So each checkpoint lists the address that each lasting name had when
it was written, and is read with the addresses of today. To move or rename one, change its address here. Its attributes
are part of the format too. A name that a release has had is never changed, and its last part is never used again:
once nothing writes it any more, it moves to `hws.migrations.classes`.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any

ADDRESSES = {
    "arrow.make_interval": "hws.batches.arrow_values:make_interval",
    "batches.BatchStore": "hws.batch_store:BatchStore",
    "csv.Conversion": "hws.io.csv.types:Conversion",
    "csv.CsvOptions": "hws.io.csv.options:CsvOptions",
    "csv.CsvParser": "hws.io.csv.growing:CsvParser",
    "csv.Dialect": "hws.io.csv.dialect:Dialect",
    "csv.PreparedCsv": "hws.io.csv.writer:PreparedCsv",
    "csv.Sums": "hws.io.csv.sample:Sums",
    "csv.Syntax": "hws.io.csv.rows:Syntax",
    "csv.Table": "hws.io.csv.growing:GrowingTable",
    "csv.Typing": "hws.io.csv.sample:Typing",
    "endless.JsonlParser": "hws.io.reading.parsers:JsonlParser",
    "endless.Parser": "hws.io.reading.parsers:LineParser",
    "endless.Place": "hws.io.endless.follow:Place",
    "endless.Rotation": "hws.io.endless.follow:Rotation",
    "endless.Stamp": "hws.io.endless.watch:Stamp",
    "files.PreparedRows": "hws.io.writing.format:PreparedRows",
    "files.RowPosition": "hws.io.reading.shares:Position",
    "frames.read_table": "hws.channels.frames:_read_table",
    "grids.Axis": "hws.io.grids.spool:Axis",
    "grids.Band": "hws.io.grids.cutting:Band",
    "grids.Contents": "hws.io.grids.spool:Contents",
    "grids.Cut": "hws.io.grids.pieces:Cut",
    "grids.CutGrid": "hws.io.grids.cutting:Grid",
    "grids.Described": "hws.io.grids.cutting:_Described",
    "grids.Outline": "hws.io.grids.cutting:Outline",
    "grids.Piece": "hws.io.grids.spool:Piece",
    "grids.PiecePlace": "hws.io.grids.pieces:Place",
    "grids.Span": "hws.io.grids.pieces:Span",
    "grids.Tile": "hws.io.grids.spool:Tile",
    "keys.KeyWithOriginal": "hws.keys:KeyWithOriginal",
    "knn.Block": "hws.filters.knn.records:Block",
    "knn.Catalogue": "hws.filters.knn.walking:Catalogue",
    "knn.Nearest": "hws.filters.knn.records:Nearest",
    "knn.Pairs": "hws.filters.knn.records:Pairs",
    "knn.PointTree": "hws.filters.knn.point_tree:PointTree",
    "knn.TrainingSet": "hws.filters.knn.training:TrainingSet",
    "knn.Winners": "hws.filters.knn.records:Winners",
    "nanoseconds.extend": "hws.nanoseconds:extend",
    "reducers.add": "hws.reducers:add",
    "reducers.larger": "hws.reducers:larger",
    "reducers.smaller": "hws.reducers:smaller",
    "state.global_generator": "hws.scheduler.scopes.random_states:generator_named",
    "state.make_cell": "hws.objects.copying:make_cell",
    "state.make_function": "hws.objects.copying:make_function",
    "state.owner": "hws.scheduler.state.pickling:_owner",
    "state.set_attributes": "hws.objects.copying:set_attributes",
    "state.variable": "hws.scheduler.state.pickling:_variable",
    "state.view_of": "hws.scheduler.state.pickling:view_of",
    "tables.Aggregation": "hws.filters.tables.reductions:Aggregation",
    "tables.Groups": "hws.filters.tables.groups:Groups",
    "tables.HashTotals": "hws.filters.tables.hash_totals:HashTotals",
    "tables.OneRowEach": "hws.filters.tables.reductions:OneRowEach",
    "tables.Shrinker": "hws.filters.tables.groups:Shrinker",
    "tables.SumsOfBatches": "hws.filters.tables.sums:Sums",
    "tables.TableJoin": "hws.filters.tables.joining:TableJoin",
    "windows.Aggregate": "hws.filters.windows.totals:Aggregate",
    "windows.Jumps": "hws.filters.windows.watermarks:Jumps",
    "windows.Run": "hws.filters.windows.counted:OpenWindow",
    "windows.Times": "hws.filters.windows.times:TimeField",
    "windows.add_pairs": "hws.filters.windows.totals:_add_sums_and_counts",
    "words.Tally": "hws.filters.words.tally:StringSums",
    "words.WordTable": "hws.filters.words.table:WordTable",
}

#: Gives today's address for one in the checkpoint that this process goes on from. None if nothing has moved.
_locate: Callable[[str], str] | None = None


def by_address(addresses: Mapping[str, str] = ADDRESSES) -> dict[str, str]:
    """The list for a checkpoint to keep."""
    return {address: name for name, address in addresses.items()}


def follow_moves(locate: Callable[[str], str] | None) -> None:
    global _locate
    _locate = locate


def loads(data: Any, buffers: Iterable[Any] = ()) -> Any:
    """For frames as well, since those of a checkpoint may wait long in a queue, or travel to another rank."""
    return Unpickler(io.BytesIO(data), buffers=buffers).load() if _locate else pickle.loads(data, buffers=buffers)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if _locate and module.startswith("hws."):
            outer, dot, inner = name.partition(".")
            module, name = f"{_locate(f'{module}:{outer}')}{dot}{inner}".split(":")
        return super().find_class(module, name)
