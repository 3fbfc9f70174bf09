"""Filter-stream jobs for HPC clusters. Importing this module loads no heavy library.

The modules `keys`, `values`, `reducers` and `batches` are public too: the standard filters are built on them.
"""

import importlib
from typing import Any

from hws.batch_store import BatchStore
from hws.batches import Batch, Records, Wait
from hws.errors import InputError, JobError, TopologyError
from hws.filter import Filter, Partition, Planning
from hws.io.grids.pieces import core
from hws.parts import Codec, Decoder, Deliverer, Encoder, Route, Sender, Transport
from hws.support.spill import scratch_folder
from hws.topology.builder import Topology
from hws.topology.flows.flow import Flow

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "BatchStore",
    "Codec",
    "Decoder",
    "Deliverer",
    "Encoder",
    "Filter",
    "Flow",
    "InputError",
    "JobError",
    "Partition",
    "Planning",
    "Records",
    "Route",
    "Sender",
    "Topology",
    "TopologyError",
    "Transport",
    "Wait",
    "core",
    "scratch_folder",
]

#: By name, the module to load on first use. These lie in higher layers.
_LAZY = {
    "compiled": "hws.translator.decorator",
    "pool": "hws.pools.pools",
    "Pool": "hws.pools.pools",
    "run": "hws.pools.call",
    "Run": "hws.launching.ending",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'hws' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
