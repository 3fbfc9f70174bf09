"""Finds Zarr stores. A store is a folder, so the listing of files would take it apart."""

from __future__ import annotations

import glob
import os

from hws.io.files import folders, urls

#: One of these lies at the top of a store, in version 3 or 2 of the format.
METADATA = ("zarr.json", ".zgroup", ".zarray")


def is_store(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in METADATA)


def matching(entry: str) -> list[str]:
    """The store itself, those in a folder, or those that a glob matches. A URL is taken for one store."""
    if urls.is_url(entry) or is_store(entry):
        return [entry]
    pattern = os.path.join(glob.escape(entry), "*", "") if os.path.isdir(entry) else entry
    found = {os.path.normpath(path) for path in folders.matching_folders(pattern) if is_store(path)}
    return sorted((path for path in found if os.path.dirname(path) not in found), key=folders.natural_key)
