"""Squares numbers, one process each."""

from hws.workflow import Program, Workflow

workflow = Workflow("console", params={"count": 2000})
numbers = workflow.sweep("numbers", n=range(workflow.params["count"]))
numbers.map(Program(["sh", "square.sh", "{n}", "output.csv"])).save("answer.csv")
