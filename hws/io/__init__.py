"""Files as streams with one end: readers are deliverers, and writers are senders. `formats` names them all.

The names here are public, for a new format or a reader that builds on the standard ones. Each is imported when
it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hws.io.columns.frames import from_columns as from_columns
    from hws.io.columns.records import Unfit as Unfit
    from hws.io.columns.tables import as_table as as_table
    from hws.io.columns.tables import common_schema as common_schema
    from hws.io.columns.tables import conform as conform
    from hws.io.files.sources import path_name as path_name
    from hws.io.formats import FORMATS as FORMATS
    from hws.io.formats import format_of as format_of
    from hws.io.formats import reader_class as reader_class
    from hws.io.reading.reader import FileReader as FileReader
    from hws.io.reading.shares import Position as Position
    from hws.io.writing.writer import FileWriter as FileWriter

_MODULES = {
    "Unfit": "hws.io.columns.records",
    "from_columns": "hws.io.columns.frames",
    "as_table": "hws.io.columns.tables",
    "common_schema": "hws.io.columns.tables",
    "conform": "hws.io.columns.tables",
    "FORMATS": "hws.io.formats",
    "FileReader": "hws.io.reading.reader",
    "FileWriter": "hws.io.writing.writer",
    "Position": "hws.io.reading.shares",
    "format_of": "hws.io.formats",
    "path_name": "hws.io.files.sources",
    "reader_class": "hws.io.formats",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
