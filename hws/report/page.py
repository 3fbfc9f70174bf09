"""The report of a run: one HTML page with no script, which loads nothing.

Its charts are SVG paths in a box of 1,000 by 100 that the page stretches.
"""

import math
import pstats
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hws.errors import TopologyError
from hws.report import findings, picture, wording
from hws.report.drawing import DrawingError, to_svg
from hws.report.findings import SKEWED, advise
from hws.report.run import Run
from hws.report.summary import Usage, describe_failures, find_bottleneck, share

#: How many functions are shown for their own time, and how many for the time with their calls.
_BY_OWN_TIME, _BY_TOTAL_TIME = 8, 6
#: The frames that are above every call of a filter, and those of imports.
_FRAMEWORK_PATHS = ("/hws/scheduler/", "<frozen ")
#: With more ranks or instances than these, neighbours are drawn as one, so that the page stays small.
MAX_ROWS, MAX_COLUMNS = 64, 64
_STEPS = 100
_PALETTE = ("#3b6fb6", "#e69f00", "#1a9e77", "#cc79a7", "#56b4e9", "#8a5fbf", "#a6761d", "#b5c42a")
OTHER_COLOUR = "#8d98a3"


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
        skew_columns=skew_columns,
    )
    advice, colours = advise(run), colours_of(run.usages)
    planned, done = run.topology["workflow"], run.workflow and run.workflow["activities"]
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
        rows=rank_rows(run.counters, colours) if run.counters else [],
        graph=_graph(run),
        workflow_graph=planned and _drawing(picture.of_workflow(run.topology["name"], planned, done)),
        profiles={unquote(file.stem): top_functions(file) for file in run.profiles},
    )


def _graph(run: Run) -> Markup:
    instances = {name: len(spec["ranks"]) for name, spec in run.topology["filters"].items()}
    drawn = picture.of_topology(run.topology, instances, run.counters and run.counters["streams"])
    if run.counters and (slowest := find_bottleneck(run.counters)) and slowest.name in drawn.nodes:
        drawn.nodes[slowest.name].marked = True
        drawn.nodes[slowest.name].notes.append("the bottleneck")
    return _drawing(drawn) if drawn.nodes else Markup()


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


@dataclass
class Row:
    """One rank, or the mean work and highest memory of several."""

    label: str
    hosts: str
    #: The work over time, as an SVG path for each colour.
    work: dict[str, str]
    memory: str
    peak_bytes: int
    cpu_seconds: float


def colours_of(usages: dict[str, Usage]) -> dict[str, str]:
    """The filters that worked most have a colour of their own."""
    ranked = sorted(usages, key=lambda name: -usages[name].total("working_seconds"))
    return dict.fromkeys(usages, OTHER_COLOUR) | dict(zip(ranked, _PALETTE, strict=False))


def skew_columns(usage: Usage) -> str:
    """A column for each instance's working time."""
    groups = _grouped(usage.instances, MAX_COLUMNS)
    width = 1000 / max(len(groups), 8)
    heights = [100 * share(max(one["working_seconds"] for one in group), usage.longest) for group in groups]
    return "".join(_bar(index * width, 0.8 * width, 0, max(height, 3)) for index, height in enumerate(heights))


def rank_rows(counters: dict[str, Any], colours: dict[str, str]) -> list[Row]:
    ranks = sorted(counters["ranks"], key=lambda rank: rank["rank"])
    ends = [rank["timeline"][-1]["seconds"] for rank in ranks if rank.get("timeline")]
    step = max([counters["seconds"], *ends]) / _STEPS or 1.0
    most = max((rank["peak_memory_bytes"] for rank in ranks), default=0)
    return [
        Row(
            f"{group[0]['rank']}–{group[-1]['rank']}" if len(group) > 1 else str(group[0]["rank"]),
            ", ".join(dict.fromkeys(rank["host"] for rank in group)),
            _work_paths(group, colours, step),
            _memory_path(max(group, key=lambda rank: rank["peak_memory_bytes"]), step, most),
            max(rank["peak_memory_bytes"] for rank in group),
            sum(rank["cpu_seconds"] for rank in group) / len(group),
        )
        for group in _grouped(ranks, MAX_ROWS)
    ]


def _work_paths(ranks: Sequence[dict[str, Any]], colours: dict[str, str], step: float) -> dict[str, str]:
    """Ranks cut time at different moments, so their intervals are shared out among even steps."""
    heights: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * _STEPS)
    for rank in ranks:
        start = 0.0
        for interval in rank.get("timeline", ()):
            end = interval["seconds"]
            for index in range(int(start / step), min(_STEPS, math.ceil(end / step))):
                overlap = share(min(end, (index + 1) * step) - max(start, index * step), step)
                for name, seconds in interval["working"].items():
                    busy = share(seconds, end - start)
                    heights[colours.get(name, OTHER_COLOUR)][index] += 100 * busy * overlap / len(ranks)
            start = end
    paths, floor, width = {}, [0.0] * _STEPS, 1000 / _STEPS
    for colour in (colour for colour in (*_PALETTE, OTHER_COLOUR) if colour in heights):
        bars = [(index, height) for index, height in enumerate(heights[colour]) if height >= 0.5]
        paths[colour] = "".join(_bar(index * width, width, floor[index], height) for index, height in bars)
        floor = [below + height for below, height in zip(floor, heights[colour], strict=True)]
    return paths


def _memory_path(rank: dict[str, Any], step: float, most: int) -> str:
    points = [
        (1000 * interval["seconds"] / (step * _STEPS), 100 - 100 * share(interval["memory_bytes"], most))
        for interval in rank.get("timeline", ())
    ]
    line = "".join(f"L{x:.0f} {y:.0f}" for x, y in points)
    return f"M0 100V{points[0][1]:.0f}{line}V100z" if points else ""


def _bar(left: float, width: float, floor: float, height: float) -> str:
    return f"M{left:.0f} {100 - floor:.0f}h{width:.0f}V{100 - floor - height:.0f}h-{width:.0f}z"


def _grouped(items: list[dict[str, Any]], limit: int) -> list[list[dict[str, Any]]]:
    length = math.ceil(len(items) / limit) or 1
    return [items[start : start + length] for start in range(0, len(items), length)]
