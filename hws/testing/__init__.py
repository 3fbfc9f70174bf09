"""Runs a filter, a stream's part or a whole topology inside a test: with no MPI, on lists in and out."""

from hws.testing.conformance import TransportSuite
from hws.testing.running import Result, run_filter, run_part, run_topology

__all__ = ["Result", "TransportSuite", "run_filter", "run_part", "run_topology"]
