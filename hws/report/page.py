"""The report of a run: one HTML page with no script, which loads nothing."""

import pstats
from functools import partial
from heapq import nlargest
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hws.errors import TopologyError
from hws.report import charts, findings, picture, wording
from hws.report.failures import describe_failures
from hws.report.findings import SKEWED, advise
from hws.report.run import Run
from hws.report.svg import DrawingError, to_svg
from hws.report.usage import find_bottleneck, share

#: How many functions are shown for their own time, and how many for the time with their calls.
_BY_OWN_TIME, _BY_TOTAL_TIME = 8, 6
#: The frames that are above every call of a filter, and those of imports.
_FRAMEWORK_PATHS = ("/hws/scheduler/", "<frozen ")


def render(run: Run) -> str:
    environment = Environment(
        loader=PackageLoader("hws.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        amount=wording.amount,
        duration=wording.duration,
        plural=wording.plural,
        shortened=wording.shortened,
        size=wording.size,
        percent_of=lambda part, whole: f"{100 * share(part, whole):.1f}%",
        skew_columns=charts.skew_columns,
    )
    advice, colours = advise(run), charts.colours_of(run.usages)
    return environment.get_template("page.html").render(
        run=run,
        topology=run.topology,
        counters=run.counters,
        advice=advice,
        condition_for=partial(findings.condition_for, run),
        findings=findings.find(run, advice),
        failures=describe_failures(run.counters) if run.counters else [],
        skewed=SKEWED,
        colours=colours,
        rows=charts.rank_rows(run.counters, colours) if run.counters else [],
        graph=_graph(run),
        workflow_graph=_workflow_graph(run),
        profiles={unquote(file.stem): top_functions(file) for file in run.profiles},
    )


def _graph(run: Run) -> Markup:
    instances = {name: len(spec["ranks"]) for name, spec in run.topology["filters"].items()}
    drawn = picture.of_topology(run.topology, instances, run.counters and run.counters["streams"])
    if run.counters and (slowest := find_bottleneck(run.counters)) and slowest.name in drawn.nodes:
        drawn.nodes[slowest.name].marked = True
        drawn.nodes[slowest.name].notes.append("the bottleneck")
    return _drawing(drawn) if drawn.nodes else Markup()


def _workflow_graph(run: Run) -> Markup:
    if not (planned := run.topology["workflow"]):
        return Markup()
    return _drawing(picture.of_workflow(run.topology["name"], planned, run.workflow and run.workflow["activities"]))


def _drawing(drawn: picture.Picture) -> Markup:
    """The rest of the report is of use without a picture, so the reason for having none takes its place."""
    try:
        return Markup(to_svg(drawn))
    except DrawingError as error:
        return Markup('<p class="note">hws {}</p>').format(str(error))


class Function(NamedTuple):
    name: str
    place: str
    calls: int
    own_seconds: float
    total_seconds: float


def top_functions(file: Path) -> list[Function]:
    """The functions that took most time themselves, and those that took most with their calls."""
    try:
        # get_stats_profile() would merge functions of one name, such as every process().
        stats = pstats.Stats(str(file)).stats  # type: ignore[attr-defined]
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise TopologyError(f"{file}: cannot read this profile: {error}") from None
    functions = {
        Function(name, f"{Path(path).name}:{line}" if line else "", calls, own, total): path
        for (path, line, name), (_, calls, own, total, _) in stats.items()
    }
    callers = [function for function, path in functions.items() if not any(part in path for part in _FRAMEWORK_PATHS)]
    own, total = attrgetter("own_seconds"), attrgetter("total_seconds")
    shown = {*nlargest(_BY_OWN_TIME, functions, key=own), *nlargest(_BY_TOTAL_TIME, callers, key=total)}
    return sorted(shown, key=lambda function: (-function.total_seconds, function))
