"""Stands in for a city's server of bus positions. All of it is made up, and the same for the same day.

A day is a zip with a JSON file for each minute. Like a real feed it repeats reports, and some are wrong.
Run this file to write data/synthetic_stops.csv anew.
"""

import json
import math
import random
import zipfile
from pathlib import Path
from typing import Any

CENTRE = (-19.92, -43.94)
DEGREES_PER_METRE = 1 / 111_195
LINES = 4
FIRST_MINUTE = 6 * 60


def point_on(line: int, metres: float) -> tuple[float, float]:
    """Each line is a ring around the centre."""
    radius = 1000 + 300 * line
    north, east = radius * math.sin(metres / radius), radius * math.cos(metres / radius)
    longitude = CENTRE[1] + east * DEGREES_PER_METRE / math.cos(math.radians(CENTRE[0]))
    return round(CENTRE[0] + north * DEGREES_PER_METRE, 6), round(longitude, 6)


def write_day(path: Path, day: str, buses: int, hours: int) -> None:
    chance = random.Random(day)
    travelled = [chance.uniform(0, 6000) for _ in range(buses)]
    latest: dict[int, dict[str, Any]] = {}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for minute in range(FIRST_MINUTE, FIRST_MINUTE + 60 * hours):
            for bus in range(buses):
                speed = round(chance.uniform(0, 45), 1)
                travelled[bus] += speed * 1000 / 60
                if bus not in latest or chance.random() > 0.1:  # Or else its last report comes again.
                    latitude, longitude = point_on(bus % LINES, travelled[bus])
                    report = {"bus": f"{bus:04}", "minute": minute, "lat": latitude, "lon": longitude, "speed": speed}
                    faults = [{"speed": 250.0}, {"lat": 0.0, "lon": 0.0}, {"lat": round(latitude + 0.08, 6)}, {}]
                    latest[bus] = report | chance.choices(faults, [1, 1, 1, 97])[0]
            # A member's date is fixed, so that the same day gives the same bytes.
            member = zipfile.ZipInfo(f"{minute:04}.json")
            archive.writestr(member, json.dumps(list(latest.values())), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    stops = [point_on(line, metres) for line in range(LINES) for metres in range(0, 6200 + 1900 * line, 330)]
    lines = [f"{number},{latitude},{longitude}\n" for number, (latitude, longitude) in enumerate(stops)]
    (Path(__file__).parent / "data" / "synthetic_stops.csv").write_text("".join(["stop,lat,lon\n", *lines]))
