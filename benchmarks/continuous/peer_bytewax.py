"""The windowed count in Bytewax: large batches, parsing by the batch, and no system clock to consult."""

import os
from datetime import datetime, timedelta, timezone
from operator import itemgetter
from pathlib import Path
from typing import Any

import bytewax.operators as op
from bytewax.connectors.files import DirSink, DirSource
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, count_window

SIZE = 60
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def parse(lines: list[str]) -> list[tuple[str, datetime]]:
    pairs = (line.split(",") for line in lines)
    return [(key, datetime.fromtimestamp(float(time), timezone.utc)) for time, key in pairs]


def show(result: tuple[str, Any]) -> tuple[str, str]:
    key, (window, count) = result
    return key, f"{key}\t{window * SIZE}\t{(window + 1) * SIZE}\t{count}"


flow = Dataflow("windows")
source = DirSource(Path(os.environ["EVENTS"]), batch_size=int(os.environ["BATCH"]))
events = op.flat_map_batch("parse", op.input("read", flow, source), parse)
# A clock that stands still is cheaper, and keeps a slow run from making records late.
clock = EventClock(itemgetter(1), timedelta(seconds=5), now_getter=lambda: EPOCH, to_system_utc=lambda _: None)
counts = count_window("count", events, clock, TumblingWindower(timedelta(seconds=SIZE), EPOCH), itemgetter(0))
op.output("write", op.map("show", counts.down, show), DirSink(Path(), 2, lambda number, _: f"counts-{number}.txt"))
