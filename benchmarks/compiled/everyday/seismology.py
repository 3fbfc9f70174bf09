# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs
import math
from collections import defaultdict, deque
from datetime import timedelta

import numpy as np

import hws


class StaLta(hws.Filter):
    def start(self):
        self.sta, self.lta = defaultdict(float), defaultdict(lambda: 1.0)
        self.triggered = set()

    def process(self, port, sample):
        station, energy = sample["station"], sample["amplitude"] ** 2
        self.sta[station] += (energy - self.sta[station]) / 10
        self.lta[station] += (energy - self.lta[station]) / 200
        ratio = self.sta[station] / self.lta[station]
        if ratio > 2.0 and station not in self.triggered:
            self.triggered.add(station)
            self.send({"station": station, "time": sample["time"], "ratio": ratio})
        elif ratio < 1.0:
            self.triggered.discard(station)


class Gaps(hws.Filter):
    def start(self):
        self.last = {}

    def process(self, port, sample):
        previous = self.last.get(sample["station"])
        if previous is not None and sample["time"] - previous > timedelta(seconds=30):
            self.send({"station": sample["station"], "gap": (sample["time"] - previous).total_seconds()})
        self.last[sample["station"]] = sample["time"]


class Nearby(hws.Filter):
    def __init__(self, lat=35.7, lon=139.7, km=3000):
        self.lat, self.lon, self.km = lat, lon, km

    def distance(self, lat, lon):
        phi1, phi2 = map(math.radians, (self.lat, lat))
        half_lon = math.radians(lon - self.lon) / 2
        a = math.sin((phi2 - phi1) / 2) ** 2 + math.cos(phi1) * math.cos(phi2) * math.sin(half_lon) ** 2
        return 2 * 6371 * math.asin(math.sqrt(a))

    def process(self, port, event):
        km = self.distance(event["lat"], event["lon"])
        if km <= self.km:
            self.send({**event, "km": round(km, 1)})


class RunningRms(hws.Filter):
    def start(self):
        self.window, self.total = deque(), 0.0

    def process(self, port, sample):
        self.window.append(sample["amplitude"] ** 2)
        self.total += self.window[-1]
        if len(self.window) > 50:
            self.total -= self.window.popleft()
        rms = math.sqrt(max(self.total, 0) / len(self.window))
        if rms > 1.2:
            self.send((sample["station"], rms))


class NoiseByHour(hws.Filter):
    def start(self):
        self.power, self.count = np.zeros(24), np.zeros(24, dtype=int)

    def process(self, port, sample):
        hour = sample["time"].hour
        self.power[hour] += sample["amplitude"] ** 2
        self.count[hour] += 1

    def finish(self):
        self.send((self.power.tolist(), self.count.tolist()))


class Biquad(hws.Filter):
    def start(self):
        self.b, self.a = (0.2, 0.4, 0.2), (-0.37, 0.2)
        self.memory = {}

    def process(self, port, sample):
        z = self.memory.setdefault(sample["station"], [0, 0])
        x = sample["amplitude"]
        y = self.b[0] * x + z[0]
        z[0] = self.b[1] * x - self.a[0] * y + z[1]
        z[1] = self.b[2] * x - self.a[1] * y
        self.send({"station": sample["station"], "filtered": y, "rectified": max(y, 0)})
