"""How fast buses go around virtual stations, by day, radius and time of day. The positions are synthetic.

Days and radii are the tuples, and the bulky data goes from one activity to the next as files in them.
"""

from pathlib import Path

from steps import drop_duplicates, fetch, split_into_days

from hws.workflow import Program, RFunction, Workflow

workflow = Workflow(
    "buses",
    params={
        "first": "2024-03-04",
        "days": 3,
        "buses": 12,
        "hours": 2,
        "radii": [100, 400],
        "minutes": [30],
        "stops": "${here}/data/synthetic_stops.csv",
        "output": "buses.csv",
        "provenance": True,
    },
)
params = workflow.params
workflow.provenance = params["provenance"]

period = workflow.relation("period", rows=[{name: params[name] for name in ("first", "days", "buses", "hours")}])
positions = (
    period.split_map(split_into_days)
    .map(fetch, retries=2)
    .map(drop_duplicates)
    .map(Program(["Rscript", "remove_outliers.R", "{positions}"]), timeout=600)
)

radii = workflow.sweep("radii", radius=params["radii"], stops=[Path(params["stops"])])
stations = radii.map(Program(["build_stations.py", "{stops}", "{radius}"]))
slots = workflow.sweep("slots", minutes=params["minutes"])

pairs = workflow.query(
    "select * from positions, stations, slots order by day, radius, minutes",
    positions=positions,
    stations=stations,
    slots=slots,
    name="pairs",
)
pairs.map(RFunction("aggregate.R", "aggregate_cells")).save(params["output"])
