"""The migration of checkpoints from format version 1."""

from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.keys import PLAIN, dict_key
from hws.reducers import Function
from hws.support import secrets

_CODE = "the code in "

#: Where each of the `stored_names` was.
_NAMES = {
    "hws.channels.endless.csv_parser:CsvParser": "csv.CsvParser",
    "hws.channels.endless.csv_parser:Line": "csv.Line",
    "hws.channels.endless.csv_table:Sums": "csv.Sums",
    "hws.channels.endless.csv_table:Table": "csv.Table",
    "hws.channels.endless.csv_table:Row": "csv.Row",
    "hws.channels.endless.parsers:Parser": "endless.Parser",
    "hws.channels.endless.parsers:JsonlParser": "endless.JsonlParser",
    "hws.channels.endless.rotation:Place": "endless.Place",
    "hws.channels.endless.rotation:Rotation": "endless.Rotation",
    "hws.channels.endless.watch:Stamp": "endless.Stamp",
    "hws.channels.files.csv_dialect:Dialect": "csv.Dialect",
    "hws.channels.files.csv_options:CsvOptions": "csv.CsvOptions",
    "hws.channels.files.csv_rows:Syntax": "csv.Syntax",
    "hws.channels.files.csv_sample:Typing": "csv.Typing",
    "hws.channels.files.csv_types:Conversion": "csv.Conversion",
    "hws.channels.files.live:Progress": "files.Progress",
    "hws.channels.files.reader:Position": "files.Position",
    "hws.channels.frames:_read_table": "frames.read_table",
    "hws.channels.reducers:add": "reducers.add",
    "hws.channels.reducers:smaller": "reducers.smaller",
    "hws.channels.reducers:larger": "reducers.larger",
    "hws.channels.routes:RoundRobin": "routes.RoundRobin",
    "hws.channels.routes:Local": "routes.Local",
    "hws.channels.routes:Broadcast": "routes.Broadcast",
    "hws.channels.routes:Labeled": "routes.Labeled",
    "hws.filters.knn.records:Block": "knn.Block",
    "hws.filters.knn.records:Nearest": "knn.Nearest",
    "hws.filters.knn.records:Winners": "knn.Winners",
    "hws.filters.knn.training:TrainingSet": "knn.TrainingSet",
    "hws.filters.knn.tree:Tree": "knn.Tree",
    "hws.filters.windows.clock:Times": "windows.Times",
    "hws.filters.windows.counted:Run": "windows.Run",
    "hws.filters.windows.grid:Grid": "windows.Grid",
    "hws.filters.windows.totals:Aggregate": "windows.Aggregate",
    "hws.filters.windows.totals:Keys": "windows.Keys",
    "hws.filters.windows.totals:_add_pairs": "windows.add_pairs",
    "hws.filters.words.table:WordTable": "words.WordTable",
    "hws.filters.words.tally:Tally": "words.Tally",
    "hws.scheduler.checkpoint.blocks:Extent": "checkpoint.Extent",
    "hws.scheduler.state:_owner": "state.owner",
}


def migrate(manifest: dict[str, Any]) -> dict[str, Any]:
    """What version 1 did not record is taken to be unchanged. Its "code" and "inputs" need the steps below too."""
    facts = manifest["topology"]
    return {
        **manifest,
        "names": _NAMES,
        "topology": {fact: digest for fact, digest in facts.items() if not fact.startswith(_CODE)},
        "code": {fact.removeprefix(_CODE): digest for fact, digest in facts.items() if fact.startswith(_CODE)},
        "topology_in_depth": {},
        "plans": {},
        "groups": [],
    }


def migrate_code(stored: dict[str, str], loaded: dict[str, str]) -> dict[str, str]:
    """Version 1 knew only the files of the job's classes, and those by their base names."""
    edited = {name: digest for name, digest in stored.items() if digest not in loaded.values()}
    return {path: edited.get(Path(path).name, digest) for path, digest in loaded.items()}


def migrate_inputs(stored: dict[str, str], stamps: dict[str, str]) -> dict[str, str]:
    """Version 1 kept a URL's credentials in its name, and did not stamp the files that an HDF5 file links to."""
    linked = {fact: stamp for fact, stamp in stamps.items() if stamp.startswith("linked, ")}
    files = {fact.removeprefix('the input "')[:-1]: stamp for fact, stamp in stored.items()}
    return linked | {f'the input "{secrets.public_url(file)}"': stamp for file, stamp in files.items()}


def check_can_go_on(manifest: dict[str, Any], graph: Any, scan: Any) -> None:
    """Refuses what version 1 had begun in a way that cannot be right. It gets the job's `Graph` and `FileScan`."""
    started = [name for name, _ in manifest["started"]]
    for stream in graph.streams:
        if not stream.read:
            continue
        # A stream that is routed has had a hidden filter to read for it.
        name = next((it for it in (f"reader of {stream.name}", *stream.filters()) if it in manifest["counts"]), "")
        count = manifest["counts"].get(name, 1)
        if stream.has_implied_route and count > 1 and name in graph.filters:
            raise InputError(f'"{stream.name}" was not split by key, so the totals so far are partial; remove it')
        if 0 < started.count(name) < count and len(scan.readers[stream.read.where].files) > 1:
            raise InputError(
                f'only some instances had begun "{stream.name}", whose files now have another order; remove it'
            )


def with_dict_keys(totals: dict[Any, Any], merge: Function) -> dict[Any, Any]:
    """A keyed filter's state has the keys as they came. The totals of those that are equal by value are merged."""
    if PLAIN.issuperset(map(type, totals)):
        return totals
    merged = type(totals)()
    for key, total in zip(map(dict_key, totals), totals.values(), strict=True):
        if merged.get(key) is None:
            merged[key] = total
        elif total is not None:
            merged[key] = merge(merged[key], total)
    return merged
