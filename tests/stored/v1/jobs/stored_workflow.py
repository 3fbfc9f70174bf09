"""A workflow with each kind of result that the store keeps."""

from pathlib import Path

from hws.workflow import Program, Workflow, current

workflow = Workflow("stored", params={"sides": [2, 3], "factor": 10})


def scale(row):
    return {**row, "scaled": row["side"] * workflow.params["factor"] + int(Path("in/offset.txt").read_text())}


def draw(row):
    picture = current().folder / "picture.txt"
    picture.write_text("#" * row["side"])
    return {**row, "picture": picture}


def measure(row):
    for copy in range(2):
        yield {"code": row["code"], "copy": copy, "length": len(row["picture"].read_text())}


def is_large(row):
    return row["length"] > 2


def total(rows):
    return {"code": rows[0]["code"], "length": sum(row["length"] for row in rows)}


boxes = workflow.sweep("boxes", code=["007", "012"], side=workflow.params["sides"])
boxes.map(scale).save("out/scaled.jsonl")
boxes.map(draw).split_map(measure).filter(is_large).reduce(total, by=["code"]).save("out/totals.jsonl")
areas = boxes.map(Program(["./area", "{code}", "{side}"]), name="area")
areas.save("out/areas.jsonl")
sums = workflow.query("select code, sum(area) as area from areas group by code order by code", areas=areas)
sums.reduce(Program(["./count"]), name="count").save("out/count.jsonl")
