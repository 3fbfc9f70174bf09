"""Filters written in an unlucky order: the costly steps come first, and the one that drops most comes last."""

import hashlib
from typing import Any

from hws.workflow import Workflow


def score(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "score": hashlib.pbkdf2_hmac("sha256", b"%d" % row["n"], b"score", 500)[0]}


def is_sound(row: dict[str, Any]) -> bool:
    return hashlib.pbkdf2_hmac("sha256", b"%d" % row["n"], b"sound", 500)[0] >= 16


workflow = Workflow("filters", params={"count": 40_000})
(
    workflow.sweep("numbers", n=range(workflow.params["count"]))
    .map(score, writes=["score"])
    .filter(is_sound, reads=["n"])
    .filter(lambda row: row["score"] >= 32, reads=["score"], name="scores_well")
    .filter(lambda row: row["n"] % 10 == 0, reads=["n"], name="is_sampled")
    .save("answer.csv")
)
