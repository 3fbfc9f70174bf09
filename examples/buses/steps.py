"""The activities that are Python functions."""

import csv
import datetime
import json
import zipfile
from collections.abc import Iterator
from typing import Any

import synthetic

from hws.workflow import current

Row = dict[str, Any]


def split_into_days(period: Row) -> Iterator[Row]:
    first = datetime.date.fromisoformat(period["first"])
    for number in range(period["days"]):
        yield {"day": first + datetime.timedelta(number), "buses": period["buses"], "hours": period["hours"]}


def fetch(row: Row) -> Row:
    archive = current().folder / "synthetic_day.zip"
    synthetic.write_day(archive, row["day"].isoformat(), row["buses"], row["hours"])
    return {"day": row["day"], "archive": archive}


def drop_duplicates(row: Row) -> Row:
    with zipfile.ZipFile(row["archive"]) as archive:
        reports = [report for name in archive.namelist() for report in json.loads(archive.read(name))]
    unique = {(report["bus"], report["minute"]): report for report in reports}
    positions = current().folder / "positions.csv"
    with positions.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["bus", "minute", "lat", "lon", "speed"])
        writer.writeheader()
        writer.writerows(unique[key] for key in sorted(unique))
    return {"day": row["day"], "positions": positions, "duplicates": len(reports) - len(unique)}
