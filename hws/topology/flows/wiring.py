"""From a draft to a document: names the steps that a run needs, and joins them with streams."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from hws.errors import TopologyError
from hws.streams import routes
from hws.topology.documents import KEEPS_ORDER, ORIGIN, READER_HINTS, listed, unused_name
from hws.topology.flows import hints
from hws.topology.flows.parts import Discard, GatherShare, JoinShares
from hws.topology.flows.steps import Draft, End, Output, Read, Source, Step, filter_in, is_sorted, step_behind


def whole_document(draft: Draft) -> dict[str, Any]:
    """All that is wired by hand or written, and the user's code at the loose ends of flows."""
    needed = draft.upstream([*draft.document["filters"], *draft.named, *draft.loose, *draft.ends])
    if not (needed or draft.ends or draft.document["streams"]):
        origin = draft.origin or draft.document["name"]
        raise TopologyError(f"{origin}: there is nothing to run; end a flow with write(), or call collect()")
    return _Wiring(draft, needed, draft.ends, draft.document["streams"]).document()


def document_for(draft: Draft, *own: End) -> dict[str, Any]:
    """Only what leads to these ends. No other writer is in it."""
    needed = draft.upstream(own)
    ends = [it for it in draft.ends if "to" in it.table and filter_in(it.table["to"]) in needed]
    streams = [it for it in draft.document["streams"] if filter_in(it.get("to")) in needed and "to" in it]
    return _Wiring(draft, needed, [*ends, *own], streams).document()


class _Wiring:
    def __init__(self, draft: Draft, needed: set[Step | str], ends: list[End], streams: list[dict[str, Any]]) -> None:
        self.draft = draft
        self.ends = ends
        self.steps = sorted((it for it in needed if isinstance(it, Step)), key=lambda step: step.number)
        self.filters = {name: dict(table) for name, table in draft.document["filters"].items() if name in needed}
        self.streams = list(streams)
        self.consumers: defaultdict[Source, list[Step | End]] = defaultdict(list)
        for step in self.steps:
            for source in step.inputs.values():
                self.consumers[source].append(step)
        for end in ends:
            self.consumers[end.source].append(end)
        self.taken_names = {*draft.document["filters"], *draft.named}
        #: The filter of each step, and of each reader that needs one.
        self.names: dict[Step | Read, str] = {}
        #: The steps and readers whose order something will see. Others are spared what keeping it costs.
        self.seen_in_order = {_maker_of(end.source) for end in ends if self._end_keeps_order(end)}
        for step in reversed(self.steps):
            seen = (it for port, it in step.inputs.items() if self._keeps_order(step, port) or hints.needs_order(step))
            self.seen_in_order |= set(map(_maker_of, seen))

    def document(self) -> dict[str, Any]:
        for step in self.steps:
            if not self._merges_with_next(step):
                self._add_step(step)
        for end in self.ends:
            self._add_end(end)
        self._discard_the_rest()
        for table in self.filters.values():
            if table.get("beside") in self.taken_names - self.filters.keys():
                del table["beside"]
        return {**self.draft.document, "filters": self.filters, "streams": self.streams}

    def _end_keeps_order(self, end: End) -> bool:
        return self._may_keep_order(end.source) and "write" in end.table and end.table["write"].get("index") is None

    def _may_keep_order(self, source: Source) -> bool:
        """A job cannot give up the order of a sort."""
        return self.draft.keeps_order or is_sorted(source)

    def _keeps_order(self, step: Step, port: str) -> bool:
        """Whether the stream into the port does. A side input is seen whole, as is the input of an only instance."""
        if not self._may_keep_order(step.inputs[port]) or step.method == "join":
            return False
        if port in step.sides:
            return True
        sees_all = step.may_have_effects and step.keys.get("instances") == 1
        return not (step.is_keyed or "route" in step.stream_keys[port]) and (sees_all or step in self.seen_in_order)

    def _merges_with_next(self, step: Step) -> bool:
        """A `where` and the `select` after it are one filter."""
        if step.method != "where" or step.name or len(after := self.consumers[Output(step)]) != 1:
            return False
        return isinstance(after[0], Step) and after[0].method == "select" and after[0].keys == step.keys

    def _add_step(self, original: Step) -> None:
        step = first = original
        if (before := step_behind(step.source)) and self._merges_with_next(before):
            first = before
            origin = " and ".join(dict.fromkeys([before.origin, step.origin]))
            step = replace(before, stem=step.stem, origin=origin, params=before.params | step.params)
        name = self.names[original] = step.name or self._free_name(step.stem)
        table = {"use": step.use, "params": step.params, "instances": "all", **step.keys, ORIGIN: step.origin}
        if step.use == "hws.filters.functions:FlatMap" and hints.is_only_summed_up(step, self.consumers):
            table["use"] = "hws.filters.functions:GatheringFlatMap"
        for port, source in step.inputs.items():
            stream = {**self._beginning(source, step.origin), "to": f"{name}.{_input_port(step, port)}"}
            stream[KEEPS_ORDER] = self._keeps_order(first, port)
            if port in step.sides:
                decoder = {"use": JoinShares, "columns": hints.named_columns(source)}
                self.streams.append({**stream, "route": "broadcast", "encoders": [GatherShare], "decoders": [decoder]})
                continue
            stream |= step.stream_keys.get(port, {})
            if step.sides and not step.is_keyed:  # The stages of `map_groups` wait for them.
                stream["after"] = [*listed(stream.get("after", [])), *step.sides]
            if "route" not in stream and not step.is_keyed:
                self._choose_route(stream, table, source, keeps_order=step.is_ordered)
            self.streams.append(stream)
        self.filters[name] = table

    def _add_end(self, end: End) -> None:
        stream = {**self._beginning(end.source, end.origin), **end.table, KEEPS_ORDER: self._end_keeps_order(end)}
        if "key" in stream:
            stream.setdefault("route", "labeled")
        self.streams.append(stream)

    def _beginning(self, source: Source, origin: str) -> dict[str, Any]:
        """The keys that begin a stream from the source."""
        if isinstance(source, Output):
            name = source.filter if isinstance(source.filter, str) else self.names[source.filter]
            return {"from": f"{name}.{source.port}", ORIGIN: origin}
        if source in self.names:
            return {"from": self.names[source], ORIGIN: origin}
        reader = {**source.reader, READER_HINTS: hints.for_reader(source, self.consumers)}
        beginning = {"read": reader, **source.stream_keys, ORIGIN: source.origin}
        if not self._needs_filter(source):
            return beginning
        name = self.names[source] = self._free_name("source")
        instances = 1 if hints.are_paths(source) else "all"
        self.filters[name] = {"use": "hws.filters.functions:Pass", "instances": instances, ORIGIN: source.origin}
        is_rerouted = source.stream_keys.keys() & {"route", "key"}
        keeps_order = self.draft.keeps_order and source in self.seen_in_order and not is_rerouted
        self.streams.append({**beginning, "to": name, KEEPS_ORDER: keeps_order})
        return {"from": name, ORIGIN: origin}

    def _needs_filter(self, read: Read) -> bool:
        """A reader runs inside its one consumer. With a filter of its own it is read once for several, by all ranks."""
        consumer, *others = self.consumers[read]
        if others or read.stream_keys:
            return True
        if isinstance(consumer, Step):
            return any(consumer.inputs[port] is read for port in consumer.sides)
        # Straight to one file, the rows keep their order.
        return "write" in consumer.table and "{instance}" in str(consumer.table["write"].get("path", "{instance}"))

    def _choose_route(self, stream: dict[str, Any], table: dict[str, Any], source: Source, keeps_order: bool) -> None:
        """Keeps records on their rank where the two filters have as many instances, and else deals them out."""
        if hints.are_paths(source):
            stream["route"] = "demand"
        elif "from" in stream:
            producer = filter_in(stream["from"])
            if _layout_of(self.filters.get(producer, {})) != _layout_of(table):
                stream["route"] = "round-robin"
            elif _layout_of(table) == ("all", 1):
                stream["route"] = routes.Paired if keeps_order else "local"
            else:
                stream["route"] = routes.Paired
                if "place" not in table:
                    table.setdefault("beside", producer)

    def _discard_the_rest(self) -> None:
        """A filter may not send to a port that has no stream, unless it declares the port."""
        ports = [_with_port(stream["from"]) for stream in self.draft.document["streams"] if "from" in stream]
        made = dict(self.draft.ports)
        for step in (it for it in self.steps if it.method == "through"):
            made |= {f"{self.names[step]}.{port}": number for port, number in step.ports.items()}
        ports += sorted(made, key=made.__getitem__)
        connected = {_with_port(stream["from"]) for stream in self.streams if "from" in stream}
        for port in dict.fromkeys(ports):
            table = self.filters.get(filter_in(port))
            may_be_needed = table and getattr(table.get("use"), "outputs", None) is None
            if may_be_needed and port not in connected and not port.endswith(".failures"):
                self.streams.append({"from": port, "write": Discard})

    def _free_name(self, stem: str) -> str:
        self.taken_names.add(name := unused_name(stem, self.taken_names))
        return name


def _layout_of(table: dict[str, Any]) -> tuple[Any, Any]:
    """Equal for filters that have as many instances as each other."""
    return table.get("instances", 1), table.get("cores", 1)


def _maker_of(source: Source) -> Step | Read | str:
    return source.filter if isinstance(source, Output) else source


def _input_port(step: Step, port: str) -> str:
    """`through` feeds the first input that a class declares, if none of them is "in"."""
    declared = listed(getattr(step.use, "inputs", None) or port)
    return port if port in declared else declared[0]


def _with_port(name: str) -> str:
    return name if "." in name else f"{name}.out"
