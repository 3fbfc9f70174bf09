"""Each step adds to a flow, and works out its rows for the whole input: keys in plain Python, expressions in DuckDB.

A step returns None if it does not suit the rows.
"""

import functools
import operator
from collections import defaultdict
from dataclasses import dataclass, field, replace

import duckdb
import numpy as np
import pyarrow as pa

import hws
from hws.testing import run_filter
from random_flows.columns import NAN, exact_values, family_of

MOST_ROWS = 1500


@dataclass
class Rows:
    flow: object
    #: What the flow must give.
    table: pa.Table
    #: How it was made, for the message of a failure.
    story: str
    is_ordered: bool = True
    #: False once rows were dicts, which have lost their widths.
    is_typed: bool = True
    #: The columns that are sums of integers.
    sums: frozenset = frozenset()
    #: The columns of a function that gave no rows. They are all null, and the job may not know of them.
    unknown: frozenset = frozenset()
    #: The columns that its file has, and that `columns` leaves out.
    unread: frozenset = frozenset()
    #: The columns whose type the job may choose.
    loosely_typed: frozenset = field(default_factory=frozenset)

    @property
    def names(self):
        return self.table.schema.names

    def then(self, flow, table, call, **changes):
        changes = {name: getattr(self, name) & set(table.schema.names) for name in ("sums", "unknown")} | changes
        return replace(self, flow=flow, table=table, story=f"{self.story}\n  .{call}", **changes)

    def of_family(self, *families):
        return [it.name for it in self.table.schema if family_of(it.type) in families and it.name not in self.unknown]

    def keys(self, names):
        return list(zip(*(exact_values(self.table[name]) for name in names), strict=True)) or [()] * len(self.table)


@functools.cache
def database():
    connection = duckdb.connect(config={"threads": 1, "memory_limit": "4GB"})
    connection.execute("set TimeZone = 'UTC'; set disabled_optimizers = 'filter_pushdown'").fetchall()
    return connection


@dataclass
class Expression:
    """`template` has {0}, {1} and so on for the columns."""

    template: str
    columns: tuple = ()

    def __str__(self):
        return self.template.format(*(name if name.isidentifier() else f'"{name}"' for name in self.columns))


def evaluate(it, expression, groups=None):
    """Its value in each row or group, and whether that is a sum of integers. Raises if DuckDB refuses it."""
    table = pa.table(
        {f"c{at}": it.table[name] for at, name in enumerate(expression.columns)} | {"place": np.arange(len(it.table))}
    )
    text = expression.template.format(
        *(f"c{at}{'::hugeint' if name in it.sums else ''}" for at, name in enumerate(expression.columns))
    )
    ending = "order by place" if groups is None else "group by grp order by grp" if groups is not ONE_GROUP else ""
    if ending.startswith("group"):
        table = table.append_column("grp", pa.array(groups, pa.int64()))
    database().register("given", table)
    relation = database().sql(f"select {text} from given {ending}")
    return relation.types[0].id == "hugeint", relation.to_arrow_table()[0]


ONE_GROUP = object()
_CONSTANTS = {
    "number": ["0", "1", "3", "2.5", "2.4", "-1.5", "0.25", "1e0", "300", "7 / 2"],
    "text": ["'a'", "'ab'", "'é'"],
    "date": ["date '1970-01-01'", "'1970-01-03'", "timestamp '1970-01-01 12:00'"],
    "timestamp": ["timestamp '1970-01-01 00:30'", "date '1970-01-01'"],
    "instant": ["timestamptz '2023-10-29 01:00:00+00'"],
    "bool": ["true"],
}
_FORMULAS = {
    "number": ["{0} // 2", "{0} % 3", "{0} * 0.5", "{0} / 4", "coalesce({0}, 0)", "{0} > 2"],
    "text": ["upper({0})", "len({0})", "{0}[:1]"],
    "date": ["{0} + 1", "dayofweek({0})"],
    "timestamp": ["date_trunc('hour', {0})", "{0} - timestamp '1970-01-01'"],
    "instant": ["hour({0})"],
    "list": ["{0}[1]", "list_transform({0}, lambda v: v + 1)"],
    "struct": ["({0}).y"],
}


def _pick(rng, it, choices):
    """A column, and the choices for its family. Sums, and namesakes of unread columns, most often go wrong."""
    names = it.of_family(*choices)
    if not names:
        return None, None
    name = rng.choice([*names, *(name for name in names * 8 if name in it.sums | it.unread)])
    return name, choices[family_of(it.table[name].type)]


def formula(rng, it):
    name, templates = _pick(rng, it, _FORMULAS)
    return name and Expression(rng.choice(templates), (name,))


def condition(rng, it):
    name, constants = _pick(rng, it, _CONSTANTS)
    if name is None or rng.random() < (0.6 if it.unknown else 0.15):
        return Expression(rng.choice(["{0} is null", "{0} is not null"]), (rng.choice(sorted(it.unknown) or it.names),))
    one, other, operator = rng.choice(constants), rng.choice(constants), rng.choice(["=", "!=", "<", "<=", ">", ">="])
    forms = [f"{{0}} {operator} {one}"] * 4 + [f"{one} {operator} {{0}}", f"{{0}} between {one} and {other}"]
    return Expression(rng.choice([*forms, f"{{0}} in ({one}, {other})", f"{{0}} < {one} or {{0}} is null"]), (name,))


def _instances(rng, it):
    """After a sort, a step may not have other instances than the sort, unless it has one."""
    return {"instances": rng.choice([1, 1 if ".sort(" in it.story else 2])} if rng.random() < 0.15 else {}


def where(rng, it, others):
    test = condition(rng, it)
    passing = evaluate(it, test)[1].fill_null(False)
    options = _instances(rng, it)
    return it.then(it.flow.where(str(test), **options), it.table.filter(passing), f"where({str(test)!r}, **{options})")


def select(rng, it, others):
    name, computed = rng.choice(["a", "t", "T", "n", "x"]), formula(rng, it)
    if not computed:
        return None
    is_sum, values = evaluate(it, computed)
    has_star = rng.random() < 0.4
    kept = it.names if has_star else [other for other in it.names if other != name and rng.random() < 0.8]
    table = pa.table({other: it.table[other] for other in kept} | {name: values})
    given = ["*"] if has_star else kept
    flow = it.flow.select(*given, **{name: str(computed)})
    sums = it.sums & set(kept) - {name} | ({name} if is_sum else set())
    unknown = it.unknown & set(kept) - {name}
    return it.then(flow, table, f"select(*{given}, {name}={str(computed)!r})", sums=sums, unknown=unknown)


#: {0} is a column, {1} the key and {2} the order. TIES stands where the order of the input decides.
_WINDOWS_IN_ORDER = [
    "lag({0}) over (partition by {1} order by {2} TIES)",
    "row_number() over (partition by {1} order by {2} desc TIES)",
    "first_value({0}) over (order by {2} TIES rows 2 preceding)",
]
_WINDOWS = ["rank() over (partition by {1} order by {2})", "count({0}) over (partition by {1})", "max({0}) over ()"]


def window(rng, it, others):
    if it.unknown or not (names := it.of_family("number", "text", "bool", "date", "timestamp", "instant")):
        return None
    columns, texts, sums = {name: it.table[name] for name in it.names}, {}, set(it.sums)
    for name in rng.sample(["x", "n", "w"], rng.randint(1, 2)):
        template = rng.choice(_WINDOWS + _WINDOWS_IN_ORDER * 2 * it.is_ordered)
        call = Expression(template, tuple(rng.choices(names, k=3)))
        is_sum, columns[name] = evaluate(it, replace(call, template=template.replace(" TIES", ", place")))
        texts[name], sums = str(call).replace(" TIES", ""), sums - {name} | ({name} if is_sum else set())
    return it.then(it.flow.select("*", **texts), pa.table(columns), f"select('*', **{texts})", sums=sums)


def _key_columns(rng, it, least):
    names = [name for name in it.names if name not in it.unknown]
    likely = ["k"] if "k" in names and rng.random() < 0.5 else []
    return list(dict.fromkeys([*likely, *rng.sample(names, min(len(names), rng.randint(least, 2)))]))[:2]


def _aggregate(rng, it):
    name = rng.choice([name for name in it.names if name not in it.unknown] or it.names)
    templates = ["count({0})", "count(distinct {0})", "min({0})", "max({0})"]
    if it.is_ordered:
        templates += ["first({0} ORDERED)", "last({0} ORDERED)", "list({0} ORDERED)"] * 2
    if it.is_ordered and "id" in it.names and rng.random() < 0.3:
        name, templates = "id", templates[-3:]
    elif (numbers := it.of_family("number")) and rng.random() < 0.6:
        name = rng.choice([*numbers, *(["n"] * 3 if "n" in numbers else [])])
        templates = ["sum({0})"] * 3 + ["avg({0})", "median({0})", "sum({0} // 2)", "count(*) filter (where {0} > 1)"]
        templates += ["max({0}, 2)", "arg_min({0}, {0})", "round(var_pop({0} % 100), 3)"]
    return Expression(rng.choice([*templates, "count(*)"]), (name,))


def group_by(rng, it, others):
    key, keyed = {name: name for name in _key_columns(rng, it, 0)}, it
    if rng.random() < 0.25 and (computed := formula(rng, it)):
        is_sum, values = evaluate(it, computed)
        keyed = replace(it, table=pa.table({"g": values}), sums={"g"} if is_sum else set())
        key = {"g": str(computed)}
    numbers = {}
    groups = [numbers.setdefault(value, len(numbers)) for value in keyed.keys(key)] if key else ONE_GROUP
    firsts = np.unique(np.array(groups if key else [], int), return_index=True)[1]
    columns, sums, texts = {name: keyed.table[name].take(firsts) for name in key}, set(keyed.sums) & set(key), {}
    for name in rng.sample([name for name in ("x", "n", "t", "T", "total") if name not in key], 2):
        aggregate = _aggregate(rng, it)
        texts[name] = str(aggregate).replace(" ORDERED", "")
        in_order = replace(aggregate, template=aggregate.template.replace("ORDERED", "order by place"))
        is_sum, columns[name] = evaluate(it, in_order, groups)
        sums |= {name} if is_sum else set()
    flow = it.flow.group_by(key, **texts)
    return it.then(flow, pa.table(columns), f"group_by({key}, **{texts})", is_ordered=not key, sums=sums, unknown=set())


def distinct(rng, it, others):
    """With a key, it keeps the first row of each."""
    key = _key_columns(rng, it, 1) if it.is_ordered and rng.random() < 0.6 else []
    firsts = {}
    for row, value in enumerate(it.keys(key or it.names)):
        firsts.setdefault(value, row)
    table = it.table.take(np.array(list(firsts.values()), int))
    return it.then(it.flow.distinct(*key), table, f"distinct(*{key})", is_ordered=False)


def sort(rng, it, others):
    key = _key_columns(rng, it, 1)
    for name in ["id", *it.names]:  # More columns, until only equal rows are tied.
        if name in it.names and name not in key and len(set(it.keys(key))) < len(set(it.keys(it.names))):
            key.append(name)
    if not key:
        return None
    descending, limit = [rng.random() < 0.4 for _ in key], rng.choice([None, None, None, 0, 5, 30])
    order = list(range(len(it.table)))
    for name, is_descending in reversed(list(zip(key, descending, strict=True))):
        values = exact_values(it.table[name])
        present = sorted(
            (row for row in order if values[row] is not None), key=values.__getitem__, reverse=is_descending
        )
        order = present + [row for row in order if values[row] is None]
    flow, table = it.flow.sort(*key, descending=descending, limit=limit), it.table.take(np.array(order[:limit], int))
    return it.then(flow, table, f"sort(*{key}, {descending=}, {limit=})", is_ordered=True)


def _join_keys(rng, it, other):
    def family(rows, name):
        return (name == "k" or name not in rows.unknown) and family_of(rows.table[name].type)

    pairs = [(a, b) for a in it.names for b in other.names if family(it, a) and family(it, a) == family(other, b)]
    if ("k", "k") in pairs and rng.random() < 0.7:
        return [("k", "k"), *([("id", "id")] if ("id", "id") in pairs and rng.random() < 0.15 else [])]
    return [rng.choice(pairs)] if pairs else []


def _partners(it, on, other, right_on):
    """For each row, those of the other that have its key. A null or NaN key matches nothing."""
    by_key = defaultdict(list)
    for row, value in enumerate(other.keys(right_on)[: len(other.table)]):
        if None not in value and NAN not in value:
            by_key[value].append(row)
    return [by_key.get(value, []) for value in it.keys(on)[: len(it.table)]]


def join(rng, it, others):
    other = rng.choice(others)
    how = rng.choice(["inner", "inner", "left", "left", "right", "outer", "semi", "anti", "cross"])
    it, other = (it, other) if rng.random() < (0.2 if it.unknown else 0.6) else (other, it)
    has_ids = all("id" in side.of_family("number") for side in (it, other))
    options = (
        {"where": "id % 4 < id_right % 3"} if has_ids and "id_right" not in it.names and rng.random() < 0.3 else {}
    )
    has_key = how != "cross" and (not options or rng.random() < 0.7)
    pairs = _join_keys(rng, it, other) if has_key else []
    if (has_key and not pairs) or (options and "id" in dict(pairs).values()):
        return None
    on, right_on = [name for name, _ in pairs], [name for _, name in pairs]
    partners = _partners(it, on, other, right_on)
    if options:
        own, theirs = (
            evaluate(side, Expression(f"{{0}} % {n}", ("id",)))[1].to_pylist() for side, n in ((it, 4), (other, 3))
        )
        if any(value != value for value in (*own, *theirs)):
            return None
        partners = [
            [at for at in found if None not in (value, theirs[at]) and value < theirs[at]]
            for value, found in zip(own, partners, strict=True)
        ]
    options |= {"right_on": right_on or None, "broadcast": how not in ("right", "outer") and rng.random() < 0.3}
    call = f"join(({other.story}\n  ), {on}, {how!r}, **{options})"

    def flow():
        return it.flow.join(other.flow, on or None, how, **options)

    if how in ("semi", "anti"):
        table = it.table.filter(pa.array([bool(found) == (how == "semi") for found in partners], pa.bool_()))
        return it.then(flow(), table, call, is_ordered=False)
    rows = [(row, at) for row, found in enumerate(partners) for at in found or [None] * (how in ("left", "outer"))]
    if how in ("right", "outer"):
        rows += [(None, row) for row in sorted(set(range(len(other.table))) - {partner for _, partner in rows})]
    return _merged(it, other, rows, pairs, how, flow, call) if len(rows) <= MOST_ROWS else None


def join_asof(rng, it, others):
    """Of the latest rows, the greatest is the partner."""
    other = rng.choice(others)
    times = [
        (one, two)
        for family in ("number", "date", "timestamp", "instant", "duration", "text")
        for one in it.of_family(family)
        for two in other.of_family(family)
        if family != "number" or it.table[one].type == other.table[two].type
    ]
    if not times or other.unknown:
        return None
    on, right_on = rng.choice(times)
    pairs = _join_keys(rng, it, other) if rng.random() < 0.6 else []
    by, right_by = [name for name, _ in pairs], [name for _, name in pairs]
    own, theirs = exact_values(it.table[on]), exact_values(other.table[right_on])
    whole = [[(value is None, value) for value in row] for row in other.keys(other.names)]
    rows = []
    for row, found in enumerate(_partners(it, by, other, right_by)):
        earlier = [at for at in found if not {None, NAN} & {own[row], theirs[at]} and theirs[at] <= own[row]]
        latest = max(map(theirs.__getitem__, earlier), default=None)
        tied = [at for at in earlier if theirs[at] == latest]
        if len(tied) > 1 and not other.is_typed:  # Dicts do not tell the order of their columns.
            return None
        rows.append((row, max(tied, key=whole.__getitem__, default=None)))
    options = {"right_on": right_on, "right_by": right_by or None}
    call = f"join_asof(({other.story}\n  ), {on!r}, {by}, **{options})"
    left_out = [*pairs, *[(on, on)] * (on == right_on)]
    return _merged(
        it, other, rows, left_out, "left", lambda: it.flow.join_asof(other.flow, on, by or None, **options), call
    )


def _merged(it, other, rows, pairs, how, flow, call):
    """`rows` has the positions of each pair, and `pairs` the names of the columns that appear once."""
    right_on = [name for _, name in pairs]
    left, right = (
        side.table.take(pa.array([row[at] for row in rows], pa.int64())) for at, side in enumerate((it, other))
    )
    columns, sums, unknown = dict(zip(it.names, left.columns, strict=True)), set(it.sums), set(it.unknown)
    loose = set(it.loosely_typed)
    for name, right_name in pairs if how in ("right", "outer") else ():
        is_mixed = left[name].type != right[right_name].type or (name in it.sums) != (right_name in other.sums)
        if (it.unknown or other.unknown) and is_mixed:
            return None
        columns[name] = _merged_key(left[name], right[right_name], [row is None for row, _ in rows])
        unknown.discard(name)
        loose |= {name} if is_mixed else set()
    for name in (name for name in other.names if name not in right_on):
        new = name
        while new in columns:
            if new in it.unknown or name in other.unknown:  # The job cannot know that the name is taken.
                return None
            new += "_right"
        columns[new] = right[name]
        sums |= {new} if name in other.sums else set()
        unknown |= {new} if name in other.unknown else set()
        loose |= {new} if name in other.loosely_typed else set()
    changes = {"sums": sums, "unknown": unknown, "loosely_typed": loose, "is_typed": it.is_typed and other.is_typed}
    return it.then(flow(), pa.table(columns), call, is_ordered=False, **changes)


def _merged_key(left, right, takes_right):
    kinds = [left.type, right.type]
    if kinds[0] == kinds[1]:
        kind = kinds[0]
    elif any(map(pa.types.is_floating, kinds)):
        left, right = (pa.array([it and float(it) for it in side.to_pylist()], pa.float64()) for side in (left, right))
        kind = pa.float64()
    elif family_of(kinds[0]) == "number":
        kind = pa.decimal256(76, 20)
    elif family_of(kinds[0]) == "instant":
        kind = pa.timestamp("ns", "UTC")
    else:
        kind = pa.unify_schemas([pa.schema({"k": it}) for it in kinds], promote_options="permissive").field(0).type
    both = pa.chunked_array(
        [*pa.chunked_array(left.cast(kind), kind).chunks, *pa.chunked_array(right.cast(kind), kind).chunks], kind
    )
    return both.take(np.arange(len(left)) + len(left) * np.array(takes_right, int))


def fits_python(kind):
    """Whether pyarrow, which works out the answer, takes such values to Python and back."""
    if family_of(kind) in ("timestamp", "instant", "duration", "clock"):
        return kind.unit != "ns"
    is_huge = kind == pa.uint64() or pa.types.is_decimal256(kind)
    return not is_huge and family_of(kind) in ("number", "bool", "text", "bytes", "date", "interval", "list", "struct")


def as_from_python(flow, rows, story, names, **changes):
    """The columns are those that any row has. `names` are those that rows would have had, if there are none."""
    found = list(dict.fromkeys(name for row in rows for name in row)) if rows else names or ["k", "id"]
    table = pa.table({name: pa.array([row.get(name) for row in rows], None if rows else pa.int64()) for name in found})
    return Rows(flow, table, story, is_typed=False, unknown=frozenset(() if rows else found), **changes)


def _for_function(it):
    """If a union's sides have columns that no plan knows, it takes a table step to give each row all of them."""
    return replace(it, flow=it.flow.select("*")) if ".union(" in it.story and it.is_typed else it


def by_function(rng, it, others):
    it = _for_function(it)
    kept = [it.name for it in it.table.schema if fits_python(it.type)]
    if it.unknown or "id" not in kept or not pa.types.is_integer(it.table["id"].type):
        return None
    sums, cut = list(it.sums & set(kept)), rng.choice([0, 3, 30, 1000, 1000])

    def plain(row):
        return {name: row[name] for name in kept} | {name: row[name] and row[name] & 255 for name in sums}

    def ragged(row):
        """Only some rows have a float, or the last field."""
        number = row.get("id") or 0
        found = {name: value for name, value in plain(row).items() if value is not None}
        return found | {"x": number + 0.5 if number == 5 else number} | ({"late": number} if number >= 6 else {})

    def some(row):
        return [plain(row)] * ((row.get("id") or 0) % 3) if (row.get("id") or 0) >= cut else []

    def flagged(row):
        return [{"k": row.get("k"), "flag": True}] if (row.get("id") or 0) >= cut else []

    if not it.is_typed:
        # Dicts lack the fields that a table has as nulls.
        plain = functools.partial(lambda inner, row: inner(dict.fromkeys(kept) | row), plain)
    name, function = rng.choice(
        [
            ("map", plain),
            ("map", ragged),
            ("flat_map", some),
            *[("flat_map", flagged)] * 2 * ("k" in kept and "k" not in sums),
        ]
    )
    given = [row | {name: row[name] and int(row[name]) for name in sums} for row in it.table.select(kept).to_pylist()]
    rows = [row for result in map(function, given) for row in (result if name == "flat_map" else [result])]
    options = _instances(rng, it)
    story = f"{it.story}\n  .{name}({getattr(function, '__name__', 'plain')}, **{options})  # {cut=}"
    return as_from_python(
        getattr(it.flow, name)(function, **options),
        rows,
        story,
        ["k", "flag"] if function is flagged else kept,
        is_ordered=it.is_ordered,
    )


def keep(rng, it, others):
    if "id" not in it.names or it.unknown or not it.is_typed or not pa.types.is_integer(it.table["id"].type):
        return None
    table = it.table.filter(pa.array([(number or 0) % 3 > 0 for number in it.table["id"].to_pylist()], pa.bool_()))
    return it.then(_for_function(it).flow.filter(lambda row: (row["id"] or 0) % 3), table, "filter(id % 3)")


def map_batches(rng, it, others):
    if not (it.is_typed and len(it.table)):
        return None
    rows = rng.choice([None, 1, 16])
    flow = it.flow.map_batches(
        lambda batch: batch if 0 < len(batch) <= (rows or len(batch)) else "wrong size", rows=rows
    )
    return it.then(flow, it.table, f"map_batches(same, {rows=})")


def limit(rng, it, others):
    """Some rows may be all that tell a column's type."""
    count = rng.choice([0, 1, 7, 40, 10_000])
    if not (it.is_ordered and it.is_typed):
        return None
    return it.then(_for_function(it).flow.limit(count), it.table.slice(0, count), f"limit({count})")


def sample(rng, it, others):
    """The answer is what one instance picks of one batch."""
    params = {"fraction": rng.choice([0.3, 0.8]), "seed": rng.randrange(9)}
    if not (it.is_typed and len(it.table)) or it.sums or not all(map(fits_python, it.table.schema.types)):
        return None
    flow = _for_function(it).flow.sample(**params)
    use = flow._source.filter.use
    if use.endswith("InOrder") != it.is_ordered:
        return None
    if it.is_ordered:
        table = it.table.take(np.array(run_filter(use, range(len(it.table)), params), int))
    else:
        rows = run_filter(use, map(hws.Batch, it.table.to_batches()), params)
        table = pa.Table.from_pylist(rows, it.table.schema)
    return it.then(flow, table, f"sample(**{params})")


def union(rng, it, others):
    other = rng.choice([it, *others])
    shared = set(it.names) & set(other.names)
    has_same_types = all(it.table[name].type == other.table[name].type for name in shared)
    if not (has_same_types and it.is_typed and other.is_typed) or (it.sums ^ other.sums) & shared:
        return None
    table = pa.concat_tables([it.table, other.table], promote_options="default")
    changes = {"is_ordered": it.is_ordered and other.is_ordered, "sums": it.sums | other.sums}
    return it.then(it.flow.union(other.flow), table, f"union(({other.story}\n  ))", **changes)


def _by_plain_key(rng, it):
    """A column, and by each of its values the `id` of each row that has it."""
    names = [name for name in it.of_family("text", "date", "bool", "bytes") if fits_python(it.table[name].type)]
    names += [name for name in it.of_family("number") if pa.types.is_signed_integer(it.table[name].type)]
    if not (names and it.is_typed) or "id" not in names or "id" in it.sums:
        return None, {}
    name, groups = rng.choice(names), defaultdict(list)
    for key, number in zip(it.table[name].to_pylist(), it.table["id"].to_pylist(), strict=True):
        groups[key].append(number)
    return name, groups


def _spelt(key, numbers, is_ordered):
    texts = list(map(str, numbers))
    return {"key": str(key), "ids": " ".join(texts if is_ordered else sorted(texts)), "id": len(texts)}


def by_groups(rng, it, others):
    it = _for_function(it)
    name, groups = _by_plain_key(rng, it)
    if not groups:
        return None
    is_ordered, verb = it.is_ordered, rng.choice(["map_groups", "reduce", "value_counts"])
    if verb == "map_groups":
        flow = it.flow.map_groups(lambda it: [_spelt(it[name][0].as_py(), it["id"].to_pylist(), is_ordered)], name)
    elif verb == "reduce":
        totals = it.flow.reduce(operator.add, key=name, value=lambda row: [row["id"]])
        flow = totals.map(lambda pair: _spelt(*pair, is_ordered))
    else:
        flow = it.flow.value_counts(name).map(lambda row: _spelt(row[name], [0] * row["count"], is_ordered))
        groups = {key: [0] * len(numbers) for key, numbers in groups.items()}
    rows = [_spelt(*pair, is_ordered) for pair in groups.items()]
    return as_from_python(flow, rows, f"{it.story}\n  .{verb}(key={name!r})", None, is_ordered=False)


STEPS = [where, where, select, select, group_by, group_by, distinct, sort, sort, join, join, join, join, join_asof]
STEPS += [window, window]
STEPS += [by_function, by_function, keep, map_batches, limit, sample, union, union, by_groups, by_groups]
#: The step that most depends on what each of these leaves behind.
FOLLOWERS = {window: where, join: where, group_by: where, sort: group_by, by_function: join}
