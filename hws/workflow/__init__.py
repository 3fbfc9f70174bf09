"""Workflows: operators over relations, whose programs are functions and scripts. They compile to topologies."""

from hws.workflow.activation import Activation, current
from hws.workflow.algebra import Relation, Workflow
from hws.workflow.programs.console import Program
from hws.workflow.programs.r import RFunction

__all__ = ["Activation", "Program", "RFunction", "Relation", "Workflow", "current"]
