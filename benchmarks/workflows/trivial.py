"""Squares numbers, one activation each."""

from hws.workflow import Workflow

workflow = Workflow("trivial", params={"count": 100_000})
numbers = workflow.sweep("numbers", n=range(workflow.params["count"]))
numbers.map(lambda row: {"n": row["n"], "square": row["n"] ** 2}).save("answer.csv")
