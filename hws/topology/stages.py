"""Adds the filters that a filter's `stages()` asks to have before it, such as those that sample a sort's keys.

`stages()` gives `filters` and `streams`, as in a topology. The filter's input goes to the first of these filters, and
a stream with no `to` leads to the filter itself, whose other ports are written as ".counts". A stream may have `after`
and `keeps_order`, and the route "paired". The stage "sample" of the filter "order" is named "order+sample", which no
user's filter can be, and has the filter's instances and ranks.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

from hws.errors import InputError
from hws.filter import Planning
from hws.streams.routes import Paired
from hws.topology import registry
from hws.topology.blame import Faults, blame
from hws.topology.construct import construct
from hws.topology.model import FilterSpec, Graph, Port, StreamSpec

_SEPARATOR = "+"


def is_stage(name: str) -> bool:
    return _SEPARATOR in name


def owner_of(name: str) -> str:
    """The filter that a stage belongs to. Any other filter belongs to itself."""
    return name.partition(_SEPARATOR)[0]


def planning_of(graph: Graph, spec: FilterSpec) -> Planning:
    context: dict[str, Any] = {"name": spec.name, "log": logging.getLogger(spec.name), **graph.ports_of(spec.name)}
    return Planning.of(spec.use.cls)(spec.use.cls, lambda: construct(spec.use, **context))


def add_stages(graph: Graph, before: Graph, faults: Faults) -> Graph:
    """For the filters and the streams that are new since `before`."""
    running = {stream.name for stream in before.streams}
    for spec in list(graph.filters.values()):
        with faults, blame(spec.where):
            declared = planning_of(graph, spec).stages()
            if not (isinstance(declared, dict) and "filters" in declared):  # A method of the filter's own.
                continue
            if declared.keys() != {"filters", "streams"}:
                raise InputError('stages() gives a dict of "filters" and "streams"')
            new = [stream for stream in graph.into(spec.name) if stream.name not in running]
            first = _stage_name(spec, next(iter(declared["filters"])))
            led = [replace(it, target=Port(first, "in")) for it in new if it.target == Port(spec.name, "in")]
            graph = graph.with_streams(led)
            if first not in graph.filters and led:
                graph = _with_stages(graph, spec, declared)
    return graph


def _with_stages(graph: Graph, spec: FilterSpec, declared: dict[str, Any]) -> Graph:
    def port(text: str, default: str) -> Port:
        stage, _, name = text.partition(".")
        return Port(_stage_name(spec, stage), name or default)

    filters, streams = dict(graph.filters), list(graph.streams)
    for stage, table in declared["filters"].items():
        name, use = _stage_name(spec, stage), registry.checked(table["use"], table.get("params", {}), spec.use.where)
        filters[name] = FilterSpec(
            name, use, spec.where, spec.instances, beside=spec.name, cores=spec.cores, origin=spec.origin
        )
    for table in declared["streams"]:
        source = port(table["from"], "out")
        target = port(table["to"], "in") if "to" in table else Port(spec.name, "in")
        route = registry.part("route", Paired if table["route"] == "paired" else table["route"], spec.where)
        after = tuple(table.get("after", ()))
        stream = StreamSpec(f"{source} -> {target}", spec.where, source, target, route=route, after=after)
        streams.append(replace(stream, keeps_order=table.get("keeps_order")))
    return replace(graph, filters=filters, streams=tuple(streams))


def _stage_name(spec: FilterSpec, stage: str) -> str:
    return f"{spec.name}{_SEPARATOR}{stage}" if stage else spec.name
