"""How a running job is getting on, from two snapshots of its counters."""

from dataclasses import dataclass
from typing import Any

from hws.report.summary import share, usages_of
from hws.report.wording import amount, duration, printable, size


@dataclass(frozen=True)
class Snapshot:
    seconds: float
    input_done: float | None
    #: The records and bytes that have entered the job.
    records: int
    bytes: int
    #: The seconds worked, by filter and instance.
    working: dict[tuple[str, int], float]
    #: The records that each filter has records_in.
    records_in: dict[str, float]


START = Snapshot(0.0, 0.0, 0, 0, {}, {})


def take_snapshot(counters: dict[str, Any]) -> Snapshot:
    usages = usages_of(counters).values()
    # A stream that reads through a hidden filter is counted on both sides of it.
    read = [
        stream
        for name, stream in counters["streams"].items()
        if name.startswith("read -> ") and f"{name} (file)" not in counters["streams"]
    ]
    generated = sum(usage.total("records_out") for usage in usages if not usage.total("records_in"))
    return Snapshot(
        counters["seconds"],
        counters["input_done"],
        sum(stream["records"] for stream in read) or int(generated),
        sum(stream["bytes"] for stream in read),
        {(usage.name, one["instance"]): one["working_seconds"] for usage in usages for one in usage.instances},
        {usage.name: usage.total("records_in") for usage in usages},
    )


def describe_pace(first: Snapshot, previous: Snapshot, now: Snapshot) -> str:
    """The time left goes by the pace since `first`, and the rate and the busiest filter by that since `previous`."""
    phrases = [duration(now.seconds)]
    if now.input_done is not None:
        phrases.insert(0, f"{int(now.input_done * 100)}% of input")
        gained = now.input_done - (first.input_done or 0)
        if gained > 0 and now.input_done < 1:
            phrases.append(f"about {duration((1 - now.input_done) / gained * (now.seconds - first.seconds))} left")
    if (interval := now.seconds - previous.seconds) > 0:
        worked = {key: seconds - previous.working.get(key, 0) for key, seconds in now.working.items()}
        (name, _), seconds = max(worked.items(), key=lambda pair: pair[1], default=(("", 0), 0))
        # While nothing enters, the job goes at the pace of its busiest filter.
        records = now.records - previous.records or now.records_in.get(name, 0) - previous.records_in.get(name, 0)
        phrases.append(f"{amount(max(0, records) / interval)} records/s")
        if now.bytes > previous.bytes:
            phrases.append(f"{size((now.bytes - previous.bytes) / interval)}/s")
        if seconds > 0:
            phrases.append(f"busiest: {printable(name)} ({share(seconds, interval):.0%})")
    return ", ".join(phrases)
