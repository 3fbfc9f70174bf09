"""Workflows: operators over relations, whose programs are functions and scripts. They compile to topologies.

Each layer imports only those before it:

    params, fingerprints  the params, and digests of values, code and files
    model                 the definition, a run, and its activations
    spool, sql            a whole relation, and one query over such in DuckDB
    programs              Python functions, console programs and R functions
    history, optimiser    recorded costs, and the fragments that follow from them
    reuse                 the store of results, and whether one of them still holds
    provenance            the record of a run
    filters, compiler     the topology that a workflow runs as
    algebra               what users write
"""

from hws.topology.launch import loading
from hws.workflow.algebra import Relation, Workflow
from hws.workflow.model import Activation, current
from hws.workflow.programs.console import Program
from hws.workflow.programs.r import RFunction

__all__ = ["Activation", "Program", "RFunction", "Relation", "Workflow", "current"]

# The rest of the workflow's file is about to run, and a stored result may depend on the files that it reads.
if (_launch := loading.get()) and _launch.checkpoint:
    from hws.workflow.reuse import watching

    watching.watcher().begin(is_in_rank=True)
