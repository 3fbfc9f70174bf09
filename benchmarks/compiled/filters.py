"""A trigger, and a chain of four steps. Each is plain, and has a subclass that is compiled."""

import math
from typing import Any

import numpy as np

import hws

Hit = dict[str, Any]


class Trigger(hws.Filter):
    """Counts the hits of each channel, and sends those near the centre that have much energy."""

    def __init__(self, radius: float, threshold: float) -> None:
        self.radius = radius
        self.threshold = threshold

    def start(self) -> None:
        self.seen = np.zeros(64, np.int64)

    def process(self, port: str, hit: Hit) -> None:
        self.seen[hit["channel"]] += 1
        if hit["x"] ** 2 + hit["y"] ** 2 < self.radius**2 and hit["energy"] > self.threshold:
            self.send({"channel": hit["channel"], "energy": hit["energy"] * 1.02})

    def finish(self) -> None:
        for channel, count in enumerate(self.seen.tolist()):
            self.send({"channel": channel, "count": count}, "seen")


class Calibrate(hws.Filter):
    def process(self, port: str, hit: Hit) -> None:
        hit["energy"] = hit["energy"] * (1 + hit["channel"] / 1000) - 0.1
        self.send(hit)


class Measure(hws.Filter):
    def process(self, port: str, hit: Hit) -> None:
        radius = math.sqrt(hit["x"] * hit["x"] + hit["y"] * hit["y"])
        self.send({"channel": hit["channel"], "radius": radius, "energy": hit["energy"]})


class Cut(hws.Filter):
    def process(self, port: str, hit: Hit) -> None:
        if hit["radius"] < 2 and hit["energy"] > 1:
            self.send(hit)


class Spectrum(hws.Filter):
    def start(self) -> None:
        self.counts: dict[int, int] = {}

    def process(self, port: str, hit: Hit) -> None:
        level = int(hit["energy"])
        self.counts[level] = self.counts.get(level, 0) + 1

    def finish(self) -> None:
        for level, count in self.counts.items():
            self.send({"level": level, "count": count})


@hws.compiled
class CompiledTrigger(Trigger):
    pass


@hws.compiled
class CompiledCalibrate(Calibrate):
    pass


@hws.compiled
class CompiledMeasure(Measure):
    pass


@hws.compiled
class CompiledCut(Cut):
    pass


@hws.compiled
class CompiledSpectrum(Spectrum):
    pass
