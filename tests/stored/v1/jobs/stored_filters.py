"""The standard filters that need no kernel, each with half of its input."""

import datetime

import numpy as np
import pyarrow as pa
from halfway import Numbers

import hws


class Rows(Numbers):
    def emit(self, n):
        date = datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=n)
        self.send({"key": f"k{n % 7}", "n": n, "date": date.isoformat()})
        self.send((n % 7, n), "pairs")
        self.send((n % 3, np.array([n, 1])), "arrays")
        if n < 400:
            self.send({"id": n, "left": -n}, "left")
        if n % 2:
            self.send({"id": 600 - n, "right": n}, "right")
        self.send({"n": n}, "timed")
        if n in (200, 310):
            self.send({"n": n - 100}, "timed")
        if n % 20 == 19:
            numbers = list(range(n - 19, n + 1))
            self.send_batch(pa.record_batch({"key": [f"k{it % 7}" for it in numbers], "n": numbers}), "tables")


def scaled(pair, factor):
    return pair[1] * factor


def union(one, other):
    return one | other


topology = hws.Topology("filters")
topology.filter("rows", Rows)


def add(name, use, source, labeled_by=None, **params):
    topology.filter(name, f"hws.filters:{use}", instances=1 if labeled_by is None else 2, params=params)
    topology.stream(source, name, **({} if labeled_by is None else {"route": "labeled", "key": labeled_by}))
    topology.write(name, f"out/{name}.jsonl")


add("apply", "Apply", "rows.pairs", function=scaled, arguments={"factor": 3})
add("sum_pairs", "SumByKey", "rows.pairs", 0)
add("sum_arrays", "SumByKey", "rows.arrays", 0)
add("sum_tables", "SumByKey", "rows.tables", "key", key="key", value="n")
add("least", "ReduceByKey", "rows", "key", function="min", key="key", value="n")
add("union", "ReduceByKey", "rows.pairs", 0, function=union)
add("smallest", "TopK", "rows", k=3, key="n", smallest=True)
add("smallest_tables", "TopK", "rows.tables", k=3, key="n", smallest=True)
add("bins", "Histogram", "rows", bins=[0, 100, 450, 599], field="n")
add("bins_tables", "Histogram", "rows.tables", bins=3, range=[0, 600], field="n")
add("counted", "CountWindow", "rows.pairs", 0, size=10, slide=5)
add("arrived", "TumblingWindow", "rows", "key", size=3600, key="key")

for name, params in {"inner": {"merge": True}, "outer": {"how": "outer"}}.items():
    topology.filter(name, "hws.filters:Join", instances=2, params={"key": "id", **params})
    topology.stream("rows.left", f"{name}.left", route="labeled", key="id")
    topology.stream("rows.right", f"{name}.right", route="labeled", key="id")
    topology.write(name, f"out/{name}.jsonl")

topology.filter("seconds", "hws.filters:Watermarks", params={"time": "n", "lateness": 5})
topology.stream("rows.timed", "seconds")
add("tumbling", "TumblingWindow", "seconds", size=70, time="n", key=False, aggregate="sum", value="n")
topology.write("tumbling.late", "out/late.jsonl")

topology.filter("dates", "hws.filters:Watermarks", params={"time": "date", "idle": 1000})
topology.stream("rows", "dates")
add("sliding", "SlidingWindow", "dates", "key", size=120, slide=40, time="date", key="key", aggregate="mean", value="n")
