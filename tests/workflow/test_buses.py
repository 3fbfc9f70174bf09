"""The bus example against a plain serial script, which shares only the generator with it."""

import csv
import itertools
import json
import math
import runpy
import shutil
import zipfile
from collections import defaultdict

import pytest
from launching import EXAMPLES

BUSES = EXAMPLES / "buses"


def metres(a, b):
    return 111195 * math.hypot(a["lat"] - b["lat"], (a["lon"] - b["lon"]) * math.cos(math.radians(19.92)))


def read_numbers(path):
    with open(path, newline="") as file:
        return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def clean_day(folder, day):
    runpy.run_path(BUSES / "synthetic.py")["write_day"](folder / "day.zip", day, 12, 2)
    with zipfile.ZipFile(folder / "day.zip") as archive:
        texts = [json.dumps(report) for name in archive.namelist() for report in json.loads(archive.read(name))]
    unique = sorted(map(json.loads, set(texts)), key=lambda report: (report["bus"], report["minute"]))
    sane = [one for one in unique if one["speed"] <= 120 and metres(one, {"lat": -19.92, "lon": -43.94}) <= 20000]
    leaps = [
        a["bus"] == b["bus"] and metres(a, b) > 2000 * (b["minute"] - a["minute"]) for a, b in itertools.pairwise(sane)
    ]
    kept = [one for one, *sides in zip(sane, [False, *leaps], [*leaps, False], strict=True) if not all(sides)]
    assert len(texts) > len(unique) > len(sane) > len(kept)
    return kept, len(texts) - len(unique), len(unique) - len(kept)


def stations_of(radius):
    groups = []
    for stop in read_numbers(BUSES / "data" / "synthetic_stops.csv"):
        near = [group for group in groups if metres(group[0], stop) <= radius]
        near[0].append(stop) if near else groups.append([stop])
    return [{axis: sum(stop[axis] for stop in group) / len(group) for axis in ("lat", "lon")} for group in groups]


def cells_of(positions, radius):
    stations, speeds = stations_of(radius), defaultdict(list)
    for position in positions:
        distance, station = min((metres(position, one), number) for number, one in enumerate(stations))
        if distance < radius:
            speeds[station, position["minute"] // 30 * 30].append(position["speed"])
    return [
        {"slot": slot, "station": station, "count": len(seen), "speed": pytest.approx(sum(seen) / len(seen))}
        for (station, slot), seen in sorted(speeds.items())
    ]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_example_matches_a_serial_script_and_a_new_radius_runs_alone(flow):
    shutil.copytree(BUSES, flow.folder, dirs_exist_ok=True)
    flow.resume(days=2, radii="[400]", ranks=2)
    calls = flow.resume(days=2)
    assert {name: count for name, count in calls.items() if count} == {
        "build_stations": 1,
        "pairs": 1,
        "aggregate_cells": 2,
    }
    rows = list(csv.DictReader(flow.lines("buses.csv")))
    assert [(row["day"], row["radius"]) for row in rows] == list(
        itertools.product(["2024-03-04", "2024-03-05"], ["100", "400"])
    )
    for row in rows:
        positions, duplicates, outliers = clean_day(flow.folder, row["day"])
        assert (int(row["duplicates"]), int(row["outliers"])) == (duplicates, outliers)
        assert read_numbers(row["cells"]) == cells_of(positions, int(row["radius"]))
