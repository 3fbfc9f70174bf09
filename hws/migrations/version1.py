"""The migration of checkpoints from format version 1. Those of later versions pass unchanged."""

from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.keys import PLAIN, dict_key
from hws.migrations import classes
from hws.reducers import Function
from hws.support import secrets, stored_names

_CODE = "the code in "


def migrate(manifest: dict[str, Any]) -> dict[str, Any]:
    """What version 1 did not record is taken to be unchanged. The entries `code` and `inputs` have their own steps."""
    if manifest["version"] > 1:
        return manifest
    facts = manifest["topology"]
    return {
        **manifest,
        # It kept no list of addresses, but each class then had the last part of its lasting name.
        "names": {name.partition(".")[2]: name for name in stored_names.ADDRESSES | classes.ADDRESSES},
        "topology": {fact: digest for fact, digest in facts.items() if not fact.startswith(_CODE)},
        "code": {fact.removeprefix(_CODE): digest for fact, digest in facts.items() if fact.startswith(_CODE)},
        "topology_in_depth": {},
        "plans": {},
        "groups": [],
    }


def code(manifest: dict[str, Any], loaded: dict[str, str]) -> dict[str, str]:
    """Version 1 knew only the files of the job's classes, and those by their base names."""
    if manifest["version"] > 1:
        return manifest["code"]
    edited = {name: digest for name, digest in manifest["code"].items() if digest not in loaded.values()}
    return {path: edited.get(Path(path).name, digest) for path, digest in loaded.items()}


def inputs(manifest: dict[str, Any], stamps: dict[str, str]) -> dict[str, str]:
    """Version 1 kept a URL's credentials in its name, and did not stamp the files that an HDF5 file links to."""
    if manifest["version"] > 1:
        return manifest["inputs"]
    linked = {fact: stamp for fact, stamp in stamps.items() if stamp.startswith("linked, ")}
    files = {fact.removeprefix('the input "')[:-1]: stamp for fact, stamp in manifest["inputs"].items()}
    return linked | {f'the input "{secrets.public_url(file)}"': stamp for file, stamp in files.items()}


def check_can_go_on(manifest: dict[str, Any], graph: Any, scan: Any) -> None:
    """Refuses what version 1 had begun in a way that cannot be right. It gets the job's `Graph` and `FileScan`."""
    started = [name for name, _ in manifest["started"]]
    for stream in graph.streams:
        if not stream.read or manifest["version"] > 1:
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
