"""Tasks of very different lengths, in no helpful order. Each computes until it has used its CPU time."""

import time
from typing import Any

from hws.workflow import Workflow


def work(task: dict[str, Any]) -> dict[str, Any]:
    until = time.thread_time() + task["seconds"]
    while time.thread_time() < until:
        sum(range(1000))
    return task


workflow = Workflow("uneven", params={"tasks": "tasks.jsonl"})
workflow.relation("tasks", path=workflow.params["tasks"]).map(work).save("answer.csv")
