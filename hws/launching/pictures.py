"""Draws a job that is not running, for `hws graph` and for a notebook."""

from typing import Any

from hws.errors import TopologyError
from hws.launching.call import identify
from hws.report import picture, svg
from hws.scheduler.observe import run_dir
from hws.scheduler.plan.file_ends import add_ends
from hws.scheduler.plan.file_scan import FileScan
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.placement import place
from hws.scheduler.plan.plan import Plan
from hws.support import secrets
from hws.topology.launch import Launch
from hws.topology.load import load_graph
from hws.topology.model import Graph
from hws.topology.order import sort_filters


def to_svg(job: Any) -> str | None:
    """Of a topology or a workflow. None while it is not valid, as when it is only half built."""
    try:
        file, defined = identify(job)
        return svg.to_svg(picture_of(load_graph(Launch(file), defined=defined)))
    except TopologyError:
        return None


def picture_of(graph: Graph) -> picture.Picture:
    """A topology is planned for one rank and without a look at the data, which need not exist yet."""
    if graph.workflow:
        return picture.of_workflow(secrets.hide(graph.name), graph.workflow)
    complete = add_ends(graph, set())
    plan = Plan(graph, FileScan(placement=place(complete, sort_filters(complete), [0])), [0], Limits())
    instances = {name: spec.instances for name, spec in complete.filters.items()}
    return picture.of_topology(run_dir.describe(plan), instances)
