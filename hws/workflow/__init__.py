"""Workflows: operators over relations, whose programs are functions and scripts. They compile to topologies.

Each layer imports only those before it:

    model         tuples, activities, activations, and what every kind of program provides
    sql           one query in DuckDB
    fingerprints  digests of values, code and files
    programs      Python functions, console programs and R functions
    reuse         the store of results, and whether one of them still holds
    planning      the fragments and how each runs
    provenance    the record of a run
    filters       what a plan runs as
    compiler.py   from a plan to a topology of those filters
    algebra.py    what users write
"""

from hws.topology.launch import loading
from hws.workflow.algebra import Relation, Workflow
from hws.workflow.model.activation import Activation, current
from hws.workflow.programs.console import Program
from hws.workflow.programs.r import RFunction

__all__ = ["Activation", "Program", "RFunction", "Relation", "Workflow", "current"]

# The rest of the workflow's file is about to run, and a stored result may depend on the files that it reads.
if (_launch := loading.get()) and _launch.checkpoint:
    from hws.workflow.reuse import watching

    watching.watcher().begin(is_in_rank=True)
