"""A synthetic feed of posts, and the filters that find its top hashtags."""

import heapq
import math
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import hws

TOPICS = ["aurora", "comet", "coral", "eclipse", "glacier", "lichen", "monsoon", "neutrino", "plankton", "quake"]
LANGUAGES = ["en", "en", "en", "pt", "pt", "es", "ja"]


class Feed(hws.Filter):
    """Makes up `rate` posts a second. Every ten seconds another topic is in fashion."""

    endless = True
    resume = "attributes"

    def __init__(self, rate: float, seed: int = 1) -> None:
        self.rate = rate
        self.chance = random.Random(seed)
        self.number = 0

    def generate(self) -> Iterator[Any]:
        due = time.time()
        while True:
            if (early := due - time.time()) > 0:
                yield hws.Wait(early)
            else:
                self.number += 1
                yield self.post(due)
                due += 1 / self.rate

    def post(self, now: float) -> dict[str, Any]:
        ranks = (int(self.chance.expovariate(0.5)) for _ in range(self.chance.randint(0, 3)))
        tags = [f"#{TOPICS[(int(now // 10) + rank) % len(TOPICS)]}" for rank in ranks]
        return {
            "number": self.number,
            "time": now - self.chance.uniform(0, 0.3),  # Posts are under way for a while, and overtake each other.
            "language": self.chance.choice(LANGUAGES),
            "text": " ".join(["Look at this", *tags]),
        }


class Hashtags(hws.Filter):
    """Sends (tag, time) for each different tag of a post."""

    def process(self, port: str, post: dict[str, Any]) -> None:
        for tag in sorted(set(re.findall(r"#\w+", post["text"].casefold()))):
            self.send((tag, post["time"]))


class Leaders(hws.Filter):
    """Sends the top tags of each window, once the watermark says that all instances have reported on it."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.windows: dict[tuple[float, float], dict[str, int]] = defaultdict(dict)

    def process(self, port: str, count: dict[str, Any]) -> None:
        self.windows[count["start"], count["end"]][count["key"]] = count["value"]

    def on_watermark(self, time: float) -> None:
        for start, end in sorted(window for window in self.windows if window[0] < time):
            counts = self.windows.pop((start, end))
            best = heapq.nsmallest(self.top, counts.items(), key=lambda item: (-item[1], item[0]))
            self.send({"start": start, "end": end, "top": dict(best)})

    def finish(self) -> None:
        self.on_watermark(math.inf)
