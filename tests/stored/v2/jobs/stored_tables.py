"""The table filters with half of their rows, by keys of many types. It is stored with and without a budget."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
from halfway import Numbers

import hws
import hws.filters

KEYS = ("whole", "narrow", "text", "day", "moment", "real", "price", "gaps")


def rows(numbers):
    """Each of KEYS has one value for each remainder of n by 7."""
    keys = [n % 7 for n in numbers]
    days = [datetime.datetime(2024, 1, 1 + key) for key in keys]
    return pa.record_batch(
        {
            "n": list(numbers),
            "whole": keys,
            "narrow": pa.array(keys, pa.int32()),
            "text": [f"k{key}" for key in keys],
            "day": [day.date() for day in days],
            "moment": pa.array(days, pa.timestamp("us", "UTC")),
            "real": [key / 2 for key in keys],
            "price": pa.array([Decimal(key) / 4 for key in keys], pa.decimal128(9, 2)),
            "gaps": [key or None for key in keys],
            "pad": ["x" * 300] * len(keys),
        }
    )


class Rows(Numbers):
    def emit(self, n):
        self.send({"text": f"k{n % 7}", "n": n}, "records")
        self.send((f"k{n % 7}", n), "pairs")
        if n % 20 == 19:
            numbers = np.arange(n - 19, n + 1)
            self.send_batch(rows(numbers.tolist()))
            self.send_batch(np.column_stack([numbers % 7, numbers]), "arrays")
        if n in (0, 299, 300, 599):
            self.send_batch(rows({0: [0, 1], 299: [2], 300: [3, 4], 599: [5]}[n]), "few")


def after_all(row, count):
    return row


topology = hws.Topology("tables")
topology.filter("rows", Rows)
table = topology.stream("rows").where("n >= 0", route="round-robin")
records, few = topology.stream("rows.records"), topology.stream("rows.few")
ended = topology.items(pa.table(rows(range(6))))


def write(name, flow):
    flow.write(f"out/{name}.jsonl")


write("select", table.where("whole = 3").select("n", twice="2 * n"))
for key in KEYS:
    write(f"totals_{key}", table.group_by(key, total="sum(n)", count="count(*)", mean="avg(n)", least="min(n)"))
    write(f"join_{key}", table.select("n", key).join(few.select(key, partner="n"), on=key).select("n", "partner"))
for key in ("whole", "text", "day"):
    write(f"counts_{key}", table.group_by(key, count="count(*)"))
    write(f"medians_{key}", table.group_by(key, middle="median(n)"))
    write(f"different_{key}", table.group_by(key, different="count(distinct n // 14)", last="max(text)"))
    write(f"distinct_{key}", table.select(key, "gaps").distinct(key))
write("two_keys", table.group_by(["text", "n % 2"], total="sum(price)"))
write("no_key", table.group_by(total="sum(n)", odd="count(*) filter (n % 2 = 1)"))
write("of_records", records.group_by("text", total="sum(n)"))
write("distinct_rows", table.select("text", odd="n % 2").distinct())

for key in ("whole", "text", "moment"):
    write(f"sort_{key}", table.sort([key, "n"], descending=[True, False]).select("n", size="length(pad)"))
write("sort_limit", table.sort("n * 7 % 600", limit=5).select("n"))
write("sort_records", records.sort("n", descending=True).select("n"))
# These two have finished, and their results wait for the side input.
count = records.group_by(n="count(*)")
write("sorted_early", ended.sort("n", descending=True).select("n").map(after_all, count))
write("summed_early", ended.group_by("n % 2", total="sum(n)").map(after_all, count))

left = table.select("n", "text")
write("join_ended", left.join(ended.select("text", partner="n"), on="text", how="left").select("n", "partner"))
write("join_file", left.join(topology.read("in/partners.csv"), on="text").select("n", "partner"))
write("join_broadcast", left.join(few.select("text", partner="n"), on="text", broadcast=True).select("n", "partner"))
write("join_outer", left.select("n").join(table.select(m="n", n="n + 590"), on="n", how="outer"))
widths = table.select("n", "whole").join(few.select("narrow", partner="n"), on="whole", right_on="narrow")
write("join_widths", widths.select("n", "partner"))

for key in ("whole", "text", "day"):
    write(f"sum_{key}", table.through(hws.filters.SumByKey, params={"key": key, "value": "n"}))
for port in ("pairs", "arrays"):
    write(f"sum_{port}", topology.stream(f"rows.{port}").through(hws.filters.SumByKey))
    topology.filter(f"combine_{port}", "hws.filters:SumByKey", instances=2)
    topology.stream(f"rows.{port}", f"combine_{port}", encoders=["combine"], route="labeled", key=0)
    topology.write(f"combine_{port}", f"out/combine_{port}.jsonl")
