"""Filter-stream jobs for HPC clusters. This module is the whole public API, and loads no heavy library."""

from hws.batches import Batch, Records
from hws.errors import InputError, TopologyError
from hws.filter import Filter
from hws.parts import Codec, Decoder, Deliverer, Encoder, Route, Sender, Transport

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Codec",
    "Decoder",
    "Deliverer",
    "Encoder",
    "Filter",
    "InputError",
    "Records",
    "Route",
    "Sender",
    "TopologyError",
    "Transport",
]
