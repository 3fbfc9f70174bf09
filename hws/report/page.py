"""The report of a run: one HTML page with no script, which loads nothing."""

from functools import partial
from urllib.parse import unquote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hws.report import charts, findings, picture, wording
from hws.report.advice import SKEWED, advise
from hws.report.failures import describe_failures
from hws.report.profiles import top_functions
from hws.report.run import Run
from hws.report.svg import DrawingError, to_svg
from hws.report.usage import find_bottleneck, share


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
