"""What users write a workflow with. Every call only describes work, and checks the description."""

from __future__ import annotations

import copy
import itertools
import math
import os
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hws import batches, nanoseconds
from hws.errors import TopologyError, expect_type, suggest
from hws.io.files import sources
from hws.io.paths import largest_first
from hws.messages import secrets
from hws.topology.builder import Topology
from hws.topology.documents import unused_name
from hws.topology.launch import Launch, file_of_caller, loading
from hws.topology.params import resolve
from hws.workflow import compiler, model
from hws.workflow.fingerprints.values import Digester
from hws.workflow.model import Activity, Definition, Row, Runnable, Save, SourceRelation, WorkflowPlan, WorkflowRun
from hws.workflow.optimiser import DISPATCHES, STRATEGIES
from hws.workflow.params import Params
from hws.workflow.programs.function import PythonFunction

Names = str | Sequence[str]
Handler = Callable[..., object]
Work = Callable[[Any], Any] | Runnable

_COMMON_OPTIONS = ("name", "timeout", "retries")


class Workflow(Definition):
    """`strategy` and `dispatch` overrule the optimiser. `history` is the folder that it learns in, or None."""

    def __init__(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        provenance: bool = True,
        history: str | os.PathLike[str] | None = ".hws/history",
        strategy: str | None = None,
        dispatch: str | None = None,
    ) -> None:
        expect_type("params", params, Mapping | None, "a dict")
        expect_type("history", history or None, str | os.PathLike | None, "a folder's path, or None")
        launch = loading.get() or Launch(file_of_caller(name))
        self.here = Path(launch.file).absolute().parent
        self._defaults = dict(params or {})
        values = Params(self._resolve(launch.overrides, launch.file))
        choices = _one_of("strategy", strategy, STRATEGIES), _one_of("dispatch", dispatch, DISPATCHES)
        super().__init__(name, self.here, values, seed, provenance, history, *choices)

    def relation(
        self, name: str, path: Any = None, *, rows: Iterable[Row] | None = None, files: Names = (), **options: Any
    ) -> Relation:
        """The rows of a file, or given ones. The columns in `files` hold paths. Other options go to the reader."""
        secrets.note_within([path, options])
        if (path is None) == (rows is None):
            raise ValueError(f'the relation "{name}" needs either path= or rows=')
        if rows is None:
            sources.entries(path)  # Refuses what is no path.
            paths = [os.fspath(entry) for entry in (path if isinstance(path, list | tuple) else [path])]
            description = secrets.hide(", ".join(map(secrets.public_url, paths)))
            return self._add(SourceRelation(name, description, reader={"path": paths, **options}, files=_names(files)))
        if isinstance(rows, int | float):
            raise ValueError(f'the relation "{name}": rows must be dicts, a table or a data frame, not {rows!r}')
        listed = list(model.as_rows(rows))
        for number, row in enumerate(listed):
            if not isinstance(row, dict):
                raise ValueError(f'the relation "{name}": rows[{number}] must be a dict, not {row!r:.80}')
        columns = list(_names(options.pop("columns", ())))
        if not (listed or columns) and batches.is_frame(rows):
            columns = batches.column_names(batches.as_batch(rows))
        if options:
            raise ValueError(f'the relation "{name}" has rows=, so it takes no {next(iter(options))}=')
        description = "rows given in the workflow"
        return self._add(SourceRelation(name, description, lambda: listed, columns=columns, files=_names(files)))

    def files(self, name: str, pattern: Any) -> Relation:
        """A tuple for each file of a folder, a glob or a list of them, the largest first. Its column is `path`."""
        patterns = sources.entries(pattern)

        def rows() -> Iterable[Row]:
            return ({"path": Path(source.path)} for source in largest_first(patterns))

        description = sources.path_name(patterns)
        return self._add(SourceRelation(name, description, rows, columns=["path"], files=_names("path")))

    def sweep(self, name: str, /, **values: Any) -> Relation:
        """Every combination of the values. The last column changes fastest."""
        lists = {column: _values(given) for column, given in values.items()}
        if not lists:
            raise ValueError(f'the sweep "{name}" needs at least one list, as in radius=[50, 100]')

        def rows() -> Iterable[Row]:
            return (dict(zip(lists, chosen, strict=True)) for chosen in itertools.product(*lists.values()))

        description = " × ".join(f"{len(listed):,} of {column}" for column, listed in lists.items())
        return self._add(SourceRelation(name, f"a sweep: {description}", rows, columns=list(lists)))

    def query(self, sql: str, /, **tables: Any) -> Relation:
        """One SELECT of DuckDB over the relations that the keywords name. It takes `name`, `timeout` and `retries`."""
        options = {key: it for key, it in tables.items() if key in _COMMON_OPTIONS and not isinstance(it, Relation)}
        tables = {table: relation for table, relation in tables.items() if table not in options}
        expect_type("sql", sql, str, "a SELECT, as text")
        for table, relation in tables.items():
            if not (isinstance(relation, Relation) and relation.workflow is self):
                raise ValueError(f"{table}= must be a relation of this workflow, not {relation!r:.80}")
        secrets.note_within(sql)
        names = {table: relation.name for table, relation in tables.items()}
        inputs = tuple(dict.fromkeys(names.values()))
        return _add_activity(self, "query", options, operator=model.QUERY, inputs=inputs, sql=sql, tables=names)

    def on(self, event: str) -> Callable[[Handler], Handler]:
        """A decorator that makes a function the handler of an event, such as "error" or "on_error"."""
        _one_of("event", event := f"on_{event.removeprefix('on_')}", model.EVENTS)

        def subscribe(handler: Handler) -> Handler:
            self.handlers.setdefault(event, []).append(handler)
            return handler

        return subscribe

    def subscribe(self, handler: object, domain: str | None = None) -> None:
        """Sends events to the object's methods of their names."""
        events = model.DOMAINS.get(_one_of("domain", domain, list(model.DOMAINS)) or "", model.EVENTS)
        if not (handled := [event for event in events if hasattr(handler, event)]):
            raise ValueError(f"a handler needs at least one of the methods {', '.join(events)}")
        for event in handled:
            self.on(event)(getattr(handler, event))

    @contextmanager
    def overridden(self, overrides: Mapping[str, Any]) -> Iterator[None]:
        """For one run from Python. A param that has already shaped the workflow cannot be changed any more."""
        before, read = self.params.data, self.params.read
        values = dict(before)
        if overrides:
            usual, given = self._resolve({}, self.name), self._resolve(overrides, self.name)
            values |= {name: given[name] for name in given if name in overrides or _differ(given[name], usual[name])}
        for name in sorted(read):
            if _differ(values[name], before[name]):
                raise TopologyError(
                    f'{self.name}: the param "{name}" was read while the workflow was built, so it cannot be changed '
                    "now; build the workflow with the new value, or run it from a file"
                )
        self.params.data, self.params.read = values, set()
        try:
            yield
        finally:
            self.params.data, self.params.read = before, read

    def _repr_svg_(self) -> str | None:
        """A notebook shows the workflow as its picture."""
        return pkgutil.resolve_name("hws.report.drawing:job_as_svg")(self)

    def plan(self, launch: Launch) -> WorkflowPlan:
        return compiler.make_plan(self, launch)

    def compile(self, launch: Launch, plan: WorkflowPlan) -> Topology:
        return compiler.Compiler(WorkflowRun(self, launch, plan)).topology()

    def _digested_as(self) -> Params:
        """All that a function's result can depend on, if it refers to its workflow."""
        return self.params

    def _resolve(self, overrides: Mapping[str, Any], file: str) -> dict[str, Any]:
        values = resolve(self._defaults, overrides, {"here": str(self.here)}, file)
        return {key: values[key] for key in self._defaults}

    def _add(self, source: SourceRelation) -> Relation:
        _claim(self, source.name, 1)
        self.sources[source.name] = source
        return Relation(self, source.name)


class Relation:
    """Every operator takes `name`, `timeout`, `retries`, `on_failure` and `isolate`. All but `filter`: `columns`."""

    def __init__(self, workflow: Workflow, name: str) -> None:
        self.workflow = workflow
        self.name = name

    def __repr__(self) -> str:
        return f"<relation {self.name}>"

    def map(self, program: Work, *, writes: Names | None = None, **options: Any) -> Relation:
        """One tuple for each. `writes` promises that all other columns pass unchanged."""
        return self._apply(model.MAP, program, options, writes=None if writes is None else _names(writes))

    def split_map(self, program: Work, *, writes: Names | None = None, **options: Any) -> Relation:
        """Any number of tuples for each."""
        return self._apply(model.SPLIT_MAP, program, options, writes=None if writes is None else _names(writes))

    def filter(self, program: Work, *, reads: Names | None = None, **options: Any) -> Relation:
        """The tuples that the program accepts. With `reads` it is shown only those columns."""
        return self._apply(model.FILTER, program, options, reads=None if reads is None else _names(reads))

    def reduce(self, program: Work, by: Names | None = (), **options: Any) -> Relation:
        """One tuple for each group of tuples that agree in the columns `by`."""
        return self._apply(model.REDUCE, program, options, by=_names(by or ()))

    def save(self, path: str | os.PathLike[str], **options: Any) -> Relation:
        """Writes the relation in the format of the path's extension. Options go to the writer."""
        expect_type("path", path, str | os.PathLike, "a file's path")
        secrets.note_within([path, options])
        self.workflow.saves.append(Save(self.name, os.fspath(path), options))
        return self

    def collect(self, **options: Any) -> Any:
        """Runs what the relation needs, with the options of `hws.run`, and gives its tuples as a pyarrow.Table."""
        part, needed = copy.copy(self.workflow), {self.name}
        for activity in reversed(part.activities.values()):
            if needed & {activity.name, activity.failures}:
                needed |= {activity.name, activity.failures or activity.name, *activity.inputs}
        for table in ("sources", "activities", "stored", "depths"):
            setattr(part, table, {name: value for name, value in getattr(part, table).items() if name in needed})
        part.saves = [Save(self.name, None, {})]
        return pkgutil.resolve_name("hws.pools.collecting:result_of")(part, options)

    def store(self, where: str | None = None) -> Relation:
        """Ends a fragment here, so that provenance has these tuples. `where` is "memory" or "disk"."""
        self.workflow.stored[self.name] = _one_of("place", where, ("memory", "disk"))
        return self

    @property
    def failures(self) -> Relation:
        """The tuples on which the activity failed, each with one more column, `error`."""
        activity = self.workflow.activities.get(self.name)
        if not (activity and activity.failures):
            raise ValueError(f'"{self.name}" collects no failures; give its operator on_failure="collect"')
        return Relation(self.workflow, activity.failures)

    def _digested_as(self) -> str:
        return self.name

    def _apply(self, operator: str, work: Work, options: dict[str, Any], **declared: Any) -> Relation:
        known = (*_COMMON_OPTIONS, "on_failure", "isolate", *["columns"] * (operator != model.FILTER), *declared)
        for option in options:
            _one_of("option", option, known)
        program = work if isinstance(work, Runnable) else PythonFunction(work)
        secrets.note_within(str(program))  # A command may have a URL.
        stem = re.sub(r"\W+", "_", program.name).strip("_") or operator.lower()
        declared |= {"operator": operator, "inputs": (self.name,), "program": program}
        return _add_activity(self.workflow, stem, options, **declared)


def _add_activity(workflow: Workflow, stem: str, options: Mapping[str, Any], **declared: Any) -> Relation:
    """`options` are the user's, and are checked here. The activity is named after `stem` unless they name it."""
    name = options.get("name") or unused_name(stem, workflow.depths)
    timeout, retries, isolate = options.get("timeout"), options.get("retries", 0), options.get("isolate", False)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if not (isinstance(retries, int) and retries >= 0):
        raise ValueError(f"retries must be a whole number of 0 or more, not {retries!r}")
    if type(isolate) is not bool:
        raise ValueError(f"isolate must be True or False, not {isolate!r}")
    if _one_of("on_failure", options.get("on_failure"), ("fail", "collect")) == "collect":
        declared["failures"] = f"{name}_failures"
    if (columns := options.get("columns")) is not None:
        declared["columns"] = columns if isinstance(columns, Mapping) else dict.fromkeys(_names(columns))
        for column, kind in declared["columns"].items():
            try:
                isinstance(column, kind or object)
            except TypeError:
                raise ValueError(f'`columns["{column}"]` must be a class, such as int, not {kind!r:.80}') from None
    timeout = None if timeout == math.inf else timeout
    activity = Activity(name, timeout=timeout, retries=retries, isolate=isolate, **declared)
    depth = 1 if activity.operator == model.QUERY else workflow.depths[activity.inputs[0]]
    _claim(workflow, name, depth + (activity.operator == model.SPLIT_MAP))
    if activity.failures:
        _claim(workflow, activity.failures, depth)
    workflow.activities[name] = activity
    return Relation(workflow, name)


def _claim(workflow: Workflow, name: str, depth: int) -> None:
    if not (isinstance(name, str) and name):
        raise ValueError(f"a relation's name must be text, not {name!r:.80}")
    if name in workflow.depths:
        raise ValueError(f'there already is a relation "{name}"')
    workflow.depths[name] = depth


def _differ(first: Any, second: Any) -> bool:
    return Digester().digest(first) != Digester().digest(second)


def _names(names: Names) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"columns are named by text, not by {names!r:.80}")
    return listed


def _values(given: Any) -> list[Any]:
    if batches.is_array(given) and given.ndim <= 1:  # `tolist` turns times of nanoseconds into bare integers.
        return list(map(nanoseconds.from_numpy, given.flat)) if given.dtype.kind in "mM" else given.ravel().tolist()
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    if isinstance(given, set | frozenset):
        return sorted(given, key=lambda value: (value is None, isinstance(value, str), value))
    return given.tolist() if hasattr(given, "tolist") else list(given)


def _one_of(what: str, value: str | None, choices: Sequence[str]) -> str | None:
    if value is not None and value not in choices:
        raise ValueError(f'unknown {what} "{value}"; {suggest(value, choices)}')
    return value
