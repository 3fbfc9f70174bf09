"""The verbs of a flow on the lazy frames of Polars and Dask, so that all run the same steps, and plan as they can."""

import datetime
import functools
import json
import operator
import re
from typing import Any

import duckdb
import polars as pl

CORES = 2
_OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "COMPARE_EQUAL": operator.eq,
    "COMPARE_NOTEQUAL": operator.ne,
    "OPERATOR_NOT": operator.invert,
    "COMPARE_LESSTHAN": operator.lt,
    "COMPARE_LESSTHANOREQUALTO": operator.le,
    "COMPARE_GREATERTHAN": operator.gt,
    "COMPARE_GREATERTHANOREQUALTO": operator.ge,
    "CONJUNCTION_AND": operator.and_,
    "CONJUNCTION_OR": operator.or_,
}
_AGGREGATES = {"sum": "sum", "avg": "mean", "min": "min", "max": "max", "count": "count", "count_star": "sum"}

Node = dict[str, Any]


def _parse(text: str) -> Node:
    tree = duckdb.execute("select json_serialize_sql(?::varchar)", [f"select {text}"]).fetchall()[0][0]
    return json.loads(tree)["statements"][0]["node"]["select_list"][0]


def _constant(node: Node) -> Any:
    tree = json.loads(duckdb.execute("select json_serialize_sql('select 1')").fetchall()[0][0])
    tree["statements"][0]["node"]["select_list"] = [node]
    text = duckdb.execute("select json_deserialize_sql(?::json)", [json.dumps(tree)]).fetchall()[0][0]
    value = duckdb.execute(text).fetchall()[0][0]
    return value if isinstance(value, int | str | datetime.date) else float(value)


def _operands(node: Node) -> list[Node]:
    named = [node[name] for name in ("input", "lower", "upper", "left", "right") if name in node]
    return named or node.get("children") or [it["expression"] for it in node.get("arguments", ())]


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | dict) else list(names or ())


class _Frame:
    #: What each library does in its own way.
    names: Any
    column: Any
    call: Any
    filtered: Any
    assigned: Any
    grouped: Any
    joined: Any

    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def value(self, node: Node, aggregates: dict[str, Any] | None = None) -> Any:
        """With `aggregates`, each aggregate is a column that has its name there."""
        kind = node.get("function_name", node["type"])
        if node["class"] in ("CONSTANT", "CAST"):
            return _constant(node)
        if node["class"] == "COLUMN_REF":
            return self.column(node["column_names"][0])
        if kind in _AGGREGATES:
            return self.column(next(name for name, it in (aggregates or {}).items() if it == node))
        if node["class"] == "CASE":
            (check,) = node["case_checks"]
            return self.value(check["then_expr"]) * self.call("number", self.value(check["when_expr"]))
        first, *others = (self.value(it, aggregates) for it in _operands(node))
        if kind in _OPERATORS:
            return functools.reduce(_OPERATORS[kind], others, first) if others else _OPERATORS[kind](first)
        if kind == "COMPARE_BETWEEN":
            return (first >= others[0]) & (first <= others[1])
        if kind in ("~~", "!~~"):
            found = self.call("like", first, f"^{'.*'.join(map(re.escape, others[0].split('%')))}$".replace("\\ ", " "))
            return found if kind == "~~" else ~found
        return self.call(kind, first, *others)

    def where(self, text: str) -> Any:
        return type(self)(self.filtered(self.value(_parse(text))))

    def select(self, *names: str, **texts: str) -> Any:
        return type(self)(self.assigned({name: self.value(_parse(it)) for name, it in texts.items()}, [*names, *texts]))

    def group_by(self, *key: Any, **texts: str) -> Any:
        def calls(node: Any) -> list[Node]:
            if isinstance(node, dict) and node.get("function_name") in _AGGREGATES:
                return [node]
            inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
            return [call for it in inner for call in calls(it)]

        def argument(call: Node) -> Any:
            if call["filter"]:
                return self.call("number", self.value(call["filter"]))
            return self.value(_operands(call)[0]) if _operands(call) else 1

        parts = [it for entry in key for it in _listed(entry)]
        names = [name for it in parts for name in _listed(it if isinstance(it, str) else list(it))]
        computed = {name: self.value(_parse(text)) for it in parts if isinstance(it, dict) for name, text in it.items()}
        trees = {name: _parse(text) for name, text in texts.items()}
        found = {f"a{at}": call for at, call in enumerate(calls(list(trees.values())))}
        rows = self.assigned(computed | {name: argument(call) for name, call in found.items()}, [*names, *found])
        how = {name: "nunique" if it["distinct"] else _AGGREGATES[it["function_name"]] for name, it in found.items()}
        totals = type(self)(self.grouped(rows, names, how))
        return type(self)(totals.assigned({it: totals.value(trees[it], found) for it in trees}, [*names, *trees]))

    def join(self, other: Any, on: Any = None, how: str = "inner", right_on: Any = None, where: str = "") -> Any:
        on, right_on = _listed(on), _listed(right_on or on)
        if where and on:  # The one condition of this kind asks for another supplier of the order.
            ends = other.group_by(*on, least="min(l_suppkey)", most="max(l_suppkey)")
            rows = self.join(ends, on, "left").rows
            differs = type(self)(rows).value(_parse("least <> l_suppkey or most <> l_suppkey"))
            differs = self.call("true", differs & self.call("known", type(self)(rows).column("least")))
            kept = type(self)(type(self)(rows).filtered(differs if how == "semi" else ~differs))
            return type(self)(kept.assigned({}, self.names()))
        joined = type(self)(self.joined(other.rows, on, right_on, how if on else "cross"))
        return joined.where(where) if where else joined


class Polars(_Frame):
    @classmethod
    def read(cls, path: str) -> Any:
        return cls(pl.scan_parquet(path))

    def names(self) -> list[str]:
        return self.rows.collect_schema().names()

    def column(self, name: str) -> Any:
        return pl.col(name)

    def call(self, name: str, first: Any, *others: Any) -> Any:
        return {
            "number": lambda: first.cast(pl.Int32),
            "like": lambda: first.str.contains(others[0]),
            "COMPARE_IN": lambda: first.is_in(others),
            "year": lambda: first.dt.year(),
            "substring": lambda: first.str.slice(others[0] - 1, others[1]),
            "known": lambda: first.is_not_null(),
            "true": lambda: first.fill_null(False),
        }[name]()

    def filtered(self, condition: Any) -> Any:
        return self.rows.filter(condition)

    def assigned(self, values: dict[str, Any], names: list[str]) -> Any:
        return self.rows.with_columns(**values).select(names)

    def grouped(self, rows: Any, key: list[str], how: dict[str, str]) -> Any:
        totals = [getattr(pl.col(name), it.replace("nunique", "n_unique"))() for name, it in how.items()]
        return rows.group_by(key).agg(totals) if key else rows.select(totals)

    def joined(self, other: Any, on: list[str], right_on: list[str], how: str) -> Any:
        return self.rows.join(other, how=how, **({"left_on": on, "right_on": right_on, "coalesce": True} if on else {}))

    def join_asof(self, other: Any, on: str, by: str) -> Any:
        return Polars(self.rows.sort(on).join_asof(other.rows.sort(on), on=on, by=by, check_sortedness=False))

    def sort(self, *key: str, descending: Any = False, limit: int | None = None) -> Any:
        rows = self.rows.sort(key, descending=descending)
        return Polars(rows.head(limit) if limit else rows)

    def collect(self) -> Any:
        return self.rows.collect(engine="streaming")


class Dask(_Frame):
    """On threads, which spare it the start of a cluster and the pickling of every shuffle."""

    @classmethod
    def read(cls, path: str) -> Any:
        import dask
        import dask.dataframe as dd

        dask.config.set(scheduler="threads", num_workers=CORES)
        return cls(dd.read_parquet(path, blocksize="64MiB", dtype_backend="pyarrow"))

    def names(self) -> list[str]:
        return list(self.rows.columns)

    def column(self, name: str) -> Any:
        return self.rows[name]

    def call(self, name: str, first: Any, *others: Any) -> Any:
        return {
            "number": lambda: first.astype("int32[pyarrow]"),
            "like": lambda: first.str.contains(others[0]),
            "COMPARE_IN": lambda: first.isin(others),
            "year": lambda: first.dt.year,
            "substring": lambda: first.str.slice(others[0] - 1, others[0] - 1 + others[1]),
            "known": lambda: first.notnull(),
            "true": lambda: first.fillna(False),
        }[name]()

    def filtered(self, condition: Any) -> Any:
        return self.rows[condition]

    def assigned(self, values: dict[str, Any], names: list[str]) -> Any:
        return (self.rows.assign(**values) if values else self.rows)[names]

    def grouped(self, rows: Any, key: list[str], how: dict[str, str]) -> Any:
        if "nunique" in how.values():
            rows, how = rows.drop_duplicates(), dict.fromkeys(how, "count")
        totals = (rows if key else rows.assign(one=1)).groupby(key or "one").agg(how).reset_index()
        return totals[[*key, *how]]

    def joined(self, other: Any, on: list[str], right_on: list[str], how: str) -> Any:
        if how == "cross":
            return self.rows.assign(one=1).merge(other.assign(one=1), on="one").drop(columns="one")
        other = other.rename(columns=dict(zip(right_on, on, strict=True))) if on != right_on else other
        if how == "semi":
            return self.rows.merge(other[on].drop_duplicates(), on=on)
        if how == "anti":
            rows = self.rows.merge(other[on].drop_duplicates().assign(one=1), "left", on)
            return rows[rows.one.isna()].drop(columns="one")
        return self.rows.merge(other, how, on, suffixes=("", "_right"))

    def join_asof(self, other: Any, on: str, by: str) -> Any:
        import dask.dataframe as dd

        left, right = (it.astype({on: "int64", by: "int64"}).set_index(on) for it in (self.rows, other.rows))
        rows = dd.merge_asof(left, right, left_index=True, right_index=True, by=by).reset_index()
        return Dask(rows[list(dict.fromkeys([*self.names(), *other.names()]))])

    def sort(self, *key: str, descending: Any = False, limit: int | None = None) -> Any:
        ascending = [not it for it in descending] if isinstance(descending, list) else not descending
        rows = self.rows.repartition(npartitions=1)
        return Dask(rows.map_partitions(lambda it: it.sort_values(list(key), ascending=ascending).iloc[:limit]))

    def collect(self) -> Any:
        return self.rows.compute().reset_index(drop=True)
