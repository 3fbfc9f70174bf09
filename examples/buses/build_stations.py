"""A script: the first stop that is in no station yet founds one, with all such stops within the radius."""

import csv
import math
import sys
from statistics import fmean

Point = tuple[float, float]


def metres(first: Point, second: Point) -> float:
    return 111_195 * math.hypot(first[0] - second[0], (first[1] - second[1]) * math.cos(math.radians(-19.92)))


def merge_stops(path: str, radius: float) -> list[Point]:
    with open(path, newline="") as file:
        free = [(float(stop["lat"]), float(stop["lon"])) for stop in csv.DictReader(file)]
    stations = []
    while free:
        members = [stop for stop in free if metres(stop, free[0]) <= radius]
        stations.append((fmean(stop[0] for stop in members), fmean(stop[1] for stop in members)))
        free = [stop for stop in free if stop not in members]
    return stations


if __name__ == "__main__":
    _, stops, radius = sys.argv
    with open("stations.csv", "w", newline="") as table:
        rows = [(number, *point) for number, point in enumerate(merge_stops(stops, float(radius)))]
        csv.writer(table).writerows([("station", "lat", "lon"), *rows])
    with open("output.csv", "w") as output:
        output.write(f"radius,stations\n{radius},stations.csv\n")
